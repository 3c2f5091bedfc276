"""Identifies a data file or directory by its whole content. A large one is read again only after it changes."""

import hashlib
import logging
import os
import time
from collections.abc import Callable
from contextlib import suppress
from itertools import islice
from pathlib import Path

import platformdirs
from pydantic import ValidationError

from training.checkpoints.record import Data, Sample

log = logging.getLogger(__name__)

_CHUNK_BYTES = 2**20
_MIN_CACHED_BYTES = 2**24
_MIN_CACHED_AGE_SECONDS = 2  # a write within one tick of the file system's clock leaves the times unchanged

# The limits that define `Data.sample`. Stored records depend on them.
_UNSAMPLED_BYTES = 2**28  # of all the paths of one record
_SAMPLE_BYTES = 2**20
_SAMPLE_ENTRIES = 10_000


def hash_data(path: Path, path_count: int, heartbeat: Callable[[], None] = lambda: None) -> Data:
    """Hash `path`, one of the `path_count` data paths of a record, calling `heartbeat` after each chunk.

    A file's hash is that of `sha256sum`. A directory's also covers the relative paths of its files.
    """
    entries = [path] if path.is_file() else list(path.rglob("*"))
    stats = {file: file.stat() for file in sorted(filter(Path.is_file, entries))}
    size = sum(stat.st_size for stat in stats.values())
    cache_file = _get_cache_file(stats, path, path_count)
    with suppress(OSError, ValidationError):
        return Data.model_validate_json(cache_file.read_bytes())
    if size > _UNSAMPLED_BYTES:
        log.warning("Hashing %s (%s bytes). Later runs reuse the hash until it changes.", path, f"{size:,}")
    is_cacheable = size >= _MIN_CACHED_BYTES and all(
        time.time() - stat.st_ctime >= _MIN_CACHED_AGE_SECONDS for stat in stats.values()
    )
    sizes = {file: stat.st_size for file, stat in stats.items()}
    sample_sizes = {file: sizes[file] for file in sorted(islice(entries, _SAMPLE_ENTRIES)) if file in sizes}
    sample_size, sample = sum(sample_sizes.values()), None
    if sample_size > _UNSAMPLED_BYTES // path_count:
        sample_sizes = {file: min(sizes[file], _SAMPLE_BYTES // len(sample_sizes)) for file in sample_sizes}
    if sample_sizes != sizes:
        sample = Sample(sha256=_hash_files(path, sample_sizes, heartbeat), size=sample_size)
    data = Data(sha256=_hash_files(path, sizes, heartbeat), size=size, sample=sample)
    if is_cacheable:
        with suppress(OSError):  # a partial file fails validation, and is written again
            cache_file.parent.mkdir(parents=True, exist_ok=True)
            cache_file.write_text(data.model_dump_json())
    return data


def _get_cache_file(stats: dict[Path, os.stat_result], path: Path, path_count: int) -> Path:
    """The key has each `st_ctime`, which also changes when a program restores the modification time."""
    key = hashlib.sha256(repr((path.absolute(), path_count)).encode())
    for file, stat in stats.items():
        key.update(repr((str(file), stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)).encode())
    return platformdirs.user_cache_path("gymdeck") / "data-hashes" / f"{key.hexdigest()}.json"


def _hash_files(root: Path, byte_counts: dict[Path, int], heartbeat: Callable[[], None]) -> str:
    """Hash each file's path relative to `root`, and its first `byte_counts[file]` bytes."""
    digest = hashlib.sha256()
    for file, remaining in byte_counts.items():
        if file != root:
            digest.update(os.fsencode(file.relative_to(root)))
        with file.open("rb") as content:
            while chunk := content.read(min(remaining, _CHUNK_BYTES)):
                digest.update(chunk)
                remaining -= len(chunk)
                heartbeat()
    return digest.hexdigest()
