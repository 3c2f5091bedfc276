"""Finds the runs in a directory, and uploads each to a server."""

import logging
from collections.abc import Iterator
from pathlib import Path

from training.core.errors import InputError
from training.remote.api import Api
from training.remote.branches import OlderCopy
from training.remote.sources import DirectorySource, Source
from training.remote.uploader import RunUploader

log = logging.getLogger(__name__)

MAX_RUNS = 500


def _is_run(directory: Path) -> bool:
    return (directory / "spec.yaml").is_file() and (directory / "metrics.jsonl").is_file()


def _find_sources(root: Path) -> Iterator[Source]:
    """Yield the run directories under `root`, and then the event file directories that are outside them."""
    if _is_run(root):
        yield DirectorySource(root)
        return
    from training.remote import events  # protobuf is slow to import

    run_directories = sorted(file.parent for file in root.rglob("spec.yaml") if _is_run(file.parent))
    event_directories = {
        file.parent for file in root.rglob(events.PATTERN) if not set(file.parents) & set(run_directories)
    }
    if len(run_directories) + len(event_directories) > MAX_RUNS:
        raise InputError(f"{root}: contains more than {MAX_RUNS} runs; push its subdirectories separately")
    yield from map(DirectorySource, run_directories)
    for directory in sorted(event_directories):
        sources = list(events.read_sources(directory, directory.relative_to(root.parent).as_posix()))
        if len(sources) > MAX_RUNS:
            raise InputError(
                f"{directory}: its steps restart {len(sources):,} times; the limit is {MAX_RUNS} runs"
            )
        yield from sources


def push_runs(api: Api, directory: Path) -> Iterator[tuple[Path, int]]:
    """Upload each run under `directory`, and yield its path and its id on the server."""
    if not directory.is_dir():
        raise InputError(f"{directory}: no such directory")
    has_sources = False
    for source in _find_sources(directory.resolve()):
        has_sources = True
        try:
            run_id = RunUploader(api, source).send_all()
        except OlderCopy as error:
            log.warning("%s", error)
            run_id = error.run_id
        yield source.path, run_id
    if not has_sources:
        raise InputError(f"{directory}: contains neither a run nor TensorBoard event files with scalars")
