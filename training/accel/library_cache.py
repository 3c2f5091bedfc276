"""The on-disk cache of compiled steps, which also holds Inductor's own files.

A step is `steps/KEY/DIGEST.so`, where DIGEST is the SHA-256 of the file. It is verified before it is loaded, since
mapping a truncated library kills the process with SIGBUS.
"""

import fcntl
import hashlib
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import filelock
import platformdirs

MAX_CACHE_BYTES = 2**30
_LOCK_NAME = "gymdeck.lock"


def get_cache_directory() -> Path:
    """Return the cache's directory, and point Inductor at it. Inductor's default does not survive a reboot."""
    directory = Path(os.environ.setdefault("TORCHINDUCTOR_CACHE_DIR", str(_get_default_directory())))
    directory.mkdir(parents=True, exist_ok=True)
    return directory


def _get_default_directory() -> Path:
    return platformdirs.user_cache_path("gymdeck") / "compiled"


def get_library(key: str, build: Callable[[Path], None], *, rebuild: bool = False) -> Path:
    """Return the path of the intact library for `key`, building it if there is none or if `rebuild` is set.

    `build(path)` writes the library to `path`. Of several processes that need one key, only the first builds it.
    """
    cache = get_cache_directory()
    entry = cache / "steps" / key
    if not rebuild and (library := _find_intact_library(entry)):
        with suppress(OSError):  # the cache may be read-only
            os.utime(entry)  # eviction goes by the time of last use
        return library
    with lock_for_build(cache), filelock.FileLock(entry / "lock"):
        return (not rebuild and _find_intact_library(entry)) or _build_entry(entry, build)


def _find_intact_library(entry: Path) -> Path | None:
    with suppress(FileNotFoundError):  # another process is replacing or evicting it
        return next((path for path in entry.glob("*.so") if _hash_file(path) == path.stem), None)
    return None


def _hash_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _build_entry(entry: Path, build: Callable[[Path], None]) -> Path:
    for path in entry.iterdir():
        if path.name != "lock":
            _remove_path(path)
    build(output := entry / "step.partial")
    return output.rename(entry / f"{_hash_file(output)}.so")


@contextmanager
def lock_for_build(cache: Path) -> Iterator[None]:
    """Clean up `cache`, and then hold a shared lock that keeps other processes from cleaning it during a build.

    Inductor builds in place and treats any existing file as complete. So the partial output of a killed
    assembler or linker would fail every later compilation.
    """
    with (cache / _LOCK_NAME).open("a") as lock:
        unfinished_paths = [*filter(_is_unfinished, [*cache.glob("*/*.so"), *cache.glob("*/*.o")])]
        with suppress(BlockingIOError):  # eviction can wait until no other process builds
            fcntl.flock(lock, fcntl.LOCK_EX | (0 if unfinished_paths else fcntl.LOCK_NB))
            for path in filter(_is_unfinished, unfinished_paths):
                path.unlink()
            _evict_entries(cache)
        fcntl.flock(lock, fcntl.LOCK_SH)
        yield


def _is_unfinished(binary: Path) -> bool:
    """Return whether the file's header, which the linker writes last, is missing."""
    try:
        with binary.open("rb") as file:
            return not any(file.read(4))
    except FileNotFoundError:
        return False


def _evict_entries(cache: Path) -> None:
    """Remove the least recently used entries beyond `MAX_CACHE_BYTES`.

    In a directory that the user chose, Inductor's files may belong to other programs, so only steps are counted.
    """
    entries = [*cache.glob("steps/*")]
    if cache == _get_default_directory():
        entries += [path for path in cache.iterdir() if path.name not in ("steps", _LOCK_NAME)]
    total_bytes = 0
    with suppress(FileNotFoundError):  # the user's own `torch.compile` may be renaming files
        for entry in sorted(entries, key=lambda path: path.stat().st_mtime, reverse=True):
            total_bytes += sum(path.stat().st_size for path in [entry, *entry.rglob("*")])
            if total_bytes > MAX_CACHE_BYTES:
                _remove_path(entry)


def _remove_path(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)
