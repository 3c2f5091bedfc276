"""Unpacks what each release stored. `make.py`, as of the commit that added a release, describes its contents."""

import tarfile
from pathlib import Path

RELEASES = ["a2e3adf", "f69d771"]


def unpack_release(release, name, target):
    with tarfile.open(Path(__file__).parent / release / f"{name}.tar.xz") as archive:
        archive.extractall(target, filter="data")
    return target
