"""Reads a spec from a preset, a file, or a checkpoint whose run is to be repeated. Does not import torch."""

from pathlib import Path
from typing import Any, NamedTuple

from training.checkpoints.archive import read_manifest
from training.checkpoints.record import Record
from training.spec import presets


class NamedSpec(NamedTuple):
    document: dict[str, Any]
    record: Record | None = None  # the provenance of the checkpoint's run


def read_spec(source: str) -> NamedSpec:
    if not source.lower().endswith(".zip"):
        return NamedSpec(presets.read_file_or_preset(source))
    manifest = read_manifest(Path(source).expanduser(), verify=False)
    return NamedSpec(manifest.spec, manifest.record)
