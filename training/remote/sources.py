"""The interface through which an uploader reads a local run, and its implementation for a run directory."""

import fcntl
import hashlib
import json
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import IO, Any, Protocol

from pydantic import ValidationError

from training.checkpoints import listing
from training.checkpoints.record import FILE_NAME, History
from training.checkpoints.redaction import redact_history
from training.checkpoints.rewinds import ReportId, Rewind, parse_report_ids, read_rewinds
from training.core.errors import InputError
from training.core.redaction.documents import split_secrets
from training.core.redaction.masker import Masker
from training.spec.documents import read_file, validate

Document = dict[str, Any]


class Source(Protocol):
    """A local run. Its identity and state contain no secrets."""

    path: Path

    @property
    def is_training(self) -> bool:
        """Whether a trainer is known to be writing to it."""

    def read_identity(self) -> Document:
        """Return the run's `key`, `origin` and `spec`."""

    def read_state(self) -> Document:
        """Return `status` and, where they exist, `summary`, `notices` and `history`."""

    def open_reports(self) -> IO[bytes]:
        """Open the reports, in the format of metrics.jsonl."""

    def get_last_report(self) -> ReportId | None: ...

    def has_report(self, report: ReportId) -> bool: ...

    def get_rewinds(self) -> list[Rewind]:
        """Return the rewinds, oldest first."""

    def list_checkpoint_paths(self) -> list[Path]: ...


class DirectorySource:
    """A run directory. `get_recovery_path` returns the checkpoint that is about to be replaced, and is not uploaded."""

    def __init__(self, path: Path, get_recovery_path: Callable[[], Path | None] = lambda: None) -> None:
        self.path, self._get_recovery_path = path, get_recovery_path
        self._history: Document | None = None
        self._redacted_history: Document | None = None

    @cached_property
    def _masker(self) -> Masker:
        masker = Masker(split_secrets(read_file(self.path / "spec.yaml"))[1])
        masker.add_environment_variables()
        return masker

    @property
    def is_training(self) -> bool:
        try:
            with (self.path / listing.LOCK_FILE).open("rb") as lock_file:
                fcntl.flock(lock_file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except OSError as error:  # the file may be missing, or its file system may have no locks
            return isinstance(error, BlockingIOError)
        return False

    def _read_json(self, name: str) -> Any:
        try:
            return json.loads((self.path / name).read_bytes())
        except FileNotFoundError:
            return None
        except ValueError as error:
            raise InputError(f"{self.path / name}: damaged ({error})") from None

    def read_identity(self) -> Document:
        spec = read_file(self.path / "spec.yaml")
        # Validation fills in the keys that were added after the run was written. It fails if a plugin is missing.
        with suppress(InputError):
            spec = validate(spec).document()
        with self.open_reports() as reports:
            key = self._read_json("id.json") or hashlib.sha256(reports.readline()).hexdigest()
        return {"key": key, "origin": "local", "spec": split_secrets(spec)[0]}

    def _read_history(self) -> Document | None:
        """Return the redacted history. It is parsed only after a change, since a live run polls every second."""
        history = self._read_json(FILE_NAME)
        if history and history != self._history:
            try:
                redacted = redact_history(History.model_validate(history), self._masker)
            except ValidationError as error:
                raise InputError(f"{self.path / FILE_NAME}: damaged ({error.errors()[0]['msg']})") from None
            self._history, self._redacted_history = history, redacted.model_dump()
        return self._redacted_history

    def read_state(self) -> Document:
        summary, history = self._read_json("summary.json"), self._read_history()
        return {
            "status": summary["status"] if summary else "stopped",
            "summary": self._masker.mask_strings(summary),
            "notices": self._masker.mask_strings(self._read_json("notices.json") or []),
            "history": history,
        }

    def open_reports(self) -> IO[bytes]:
        try:
            return (self.path / "metrics.jsonl").open("rb")
        except FileNotFoundError:
            raise InputError(f"{self.path}: contains no metrics.jsonl") from None

    def get_last_report(self) -> ReportId | None:
        with self.open_reports() as file:
            last_lines = deque(file, maxlen=2)  # the last one may be incomplete
        return next(parse_report_ids(reversed(last_lines)), None)

    def has_report(self, report: ReportId) -> bool:
        step_text = str(report.step).encode()
        with self.open_reports() as file:
            return report in parse_report_ids(line for line in file if step_text in line)

    def get_rewinds(self) -> list[Rewind]:
        return read_rewinds(self.path)

    def list_checkpoint_paths(self) -> list[Path]:
        directory = self.path / "checkpoints"
        return [
            *directory.glob(listing.BEST),
            *(path for path in listing.list_checkpoints(directory) if path != self._get_recovery_path()),
        ]
