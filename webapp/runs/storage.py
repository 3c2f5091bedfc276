"""Files in the configured storage: a local directory or an S3 bucket."""

import os
import shutil
import uuid
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import IO, cast

from django.core.files import File
from django.core.files.storage import FileSystemStorage, default_storage
from django.db import transaction
from tqdm.utils import CallbackIOWrapper


class DirectoryStorage(FileSystemStorage):
    """A local directory. Files are fsynced before a row refers to them, so a power failure leaves none empty."""

    errors: tuple[type[Exception], ...] = (OSError,)

    @staticmethod
    def is_permanent_error(error: Exception) -> bool:
        """Return whether `error` is permanent, so that a retry cannot help."""
        return isinstance(error, FileNotFoundError | PermissionError)

    def _save(self, name: str, content: File) -> str:
        name = super()._save(name, content)  # type: ignore[misc]
        with self.open(name) as file:
            os.fsync(file.fileno())
        return name

    def open_stream(self, name: str) -> IO[bytes]:
        return Path(self.path(name)).open("rb")


backend = cast(DirectoryStorage, default_storage)  # or `s3.BucketStorage`, which has the same interface


def get_run_directory(run_id: int) -> str:
    """Return the run's storage directory, whose contents are deleted when the run is purged."""
    return f"runs/{run_id}"


def make_checkpoint_name(run_id: int, lease: int = 0, suffix: str = ".zip") -> str:
    """Return a unique file name. It includes `lease`, to distinguish orphaned files from active uploads."""
    return f"{get_run_directory(run_id)}/checkpoints/{lease}-{uuid.uuid4().hex}{suffix}"


def delete_checkpoints(run_id: int, up_to_lease: int, keep: Collection[str]) -> None:
    with suppress(FileNotFoundError):
        directory = PurePosixPath(make_checkpoint_name(run_id)).parent
        for name in backend.listdir(str(directory))[1]:
            lease = name.partition("-")[0]
            if lease.isdecimal() and int(lease) <= up_to_lease and str(directory / name) not in keep:
                backend.delete(str(directory / name))


def upload_file(path: Path, name: str, on_progress: Callable[[], None] = lambda: None) -> str:
    """Store `path` as `name`, and return the stored name. `on_progress` is called after each chunk is read."""
    with path.open("rb") as file:
        return backend.save(name, File(cast(IO[bytes], CallbackIOWrapper(lambda size: on_progress(), file))))


def download_file(name: str, path: Path) -> Path:
    with backend.open_stream(name) as source, path.open("wb") as target:
        shutil.copyfileobj(source, target)
    return path


def copy_file(source: str, target: str) -> str:
    with backend.open(source) as file:
        return backend.save(target, file)


def walk_directory(directory: str) -> Iterator[str]:
    """Yield the name of every file and subdirectory in `directory`, recursively, and then `directory` itself."""
    with suppress(FileNotFoundError):
        subdirectories, files = backend.listdir(directory)
        yield from (f"{directory}/{name}" for name in files)
        for name in subdirectories:
            yield from walk_directory(f"{directory}/{name}")
        yield directory


def delete_files(names: Iterable[str | None]) -> None:
    for name in filter(None, names):
        backend.delete(name)


def delete_on_commit(names: Iterable[str | None]) -> None:
    """Delete the files when the transaction commits. A failure is only logged, since the commit is final."""
    transaction.on_commit(lambda: delete_files(names), robust=True)
