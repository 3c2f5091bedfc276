"""Synchronizes a run to a server. Each operation is idempotent, and sends only new data."""

import hashlib
import json
import socket
from collections.abc import Iterator
from contextlib import suppress
from typing import IO

from training.checkpoints import archive, listing
from training.checkpoints.redaction import redact_checkpoint
from training.checkpoints.superseded import is_superseded_best
from training.remote.api import Api, StaleCursor
from training.remote.branches import choose_branch, get_directory_id
from training.remote.sources import Document, Source

CHUNK_BYTES = 2**22
_TAIL_BYTES = 256  # hashed before a cursor; reports contain timings, so a rewritten file differs in them
_MAX_ATTEMPTS = 5  # to send the reports while another uploader changes them


class RunUploader:
    """Uploads one run. `live` means that it runs in the trainer's process, which can honor a stop request."""

    def __init__(self, api: Api, source: Source, *, live: bool = False) -> None:
        self.api, self.source, self._live = api, source, live
        self.run_id: int | None = None
        self._has_opened = False
        self._cursor = ""
        self._fingerprints: set[str] = set()
        self._sent_history: Document | None = None

    def open_run(self) -> int:
        """Find, rewind or create the run on the server, and return its id. Raises `OlderCopy`."""
        last_report = self.source.get_last_report()
        identity: Document = self.source.read_identity() | {
            "machine": socket.gethostname(),
            "starts_training": self._live and not self._has_opened,
        }
        probe = {"list_branches": True, "last_report": last_report and last_report._asdict()}
        response = self.api.request_json("POST", "local-runs", content=_encode_json(identity | probe))
        if branches := response.get("branches"):
            choice = choose_branch(self.source, identity["key"], last_report, branches)
            response = self.api.request_json("POST", "local-runs", content=_encode_json(identity | choice))
        self._cursor, self._fingerprints = response["cursor"], set(response["checkpoints"])
        self.run_id, self._has_opened, self._sent_history = response["id"], True, None
        return response["id"]

    def send_reports(self) -> None:
        """Raises `StaleCursor` if another uploader has sent reports first. The run must then be opened again."""
        directory_id = get_directory_id(self.source)
        with self.source.open_reports() as file:
            for start, lines, cursor in _iter_chunks(file, self._cursor):
                query = {"cursor": cursor, "previous_cursor": self._cursor, "directory_id": directory_id}
                path = f"local-runs/{self.run_id}/reports"
                try:
                    self.api.request_json("POST", path, params=query | {"first": start == 0}, content=lines)
                except StaleCursor:
                    self.run_id = None
                    raise
                self._cursor = cursor

    def send_checkpoints(self) -> None:
        # Another thread may open a different run meanwhile.
        run_id, fingerprints = self.run_id, self._fingerprints
        # The best and superseded checkpoints are listed before other copies of their steps.
        visited_steps = set()
        for path in self.source.list_checkpoint_paths() if run_id else ():
            with suppress(FileNotFoundError), path.open("rb") as file:  # the trainer may have pruned it
                manifest = archive.read_manifest(file, verify=False)
                if manifest.step in visited_steps:
                    continue
                visited_steps.add(manifest.step)
                best, superseded = path.name == listing.BEST, is_superseded_best(path)
                fingerprint = f"{manifest.step}:{manifest.seconds}:{'superseded' if superseded else best}"
                if fingerprint not in fingerprints:
                    query = {"fingerprint": fingerprint, "best": best, "superseded_best": superseded}
                    with redact_checkpoint(file) as upload:
                        files = {"file": (path.name, upload)}
                        self.api.request_json(
                            "POST", f"local-runs/{run_id}/checkpoints", params=query, files=files
                        )
                    fingerprints.add(fingerprint)

    def send_state(self, *, training: bool) -> bool:
        """Send the status, summary, notices and history. Return whether a user has requested a stop."""
        state = self.source.read_state()
        if training:
            state |= {"status": "running", "summary": None, "live": self._live}
        history, update = state.get("history"), dict(state)
        if history == self._sent_history:  # it may be large
            update.pop("history", None)
        response = self.api.request_json("PATCH", f"local-runs/{self.run_id}", content=_encode_json(update))
        self._sent_history = history
        return response["stop_requested"]

    def send_all(self) -> int:
        """Send everything that is new, and return the run's id. Raises `OlderCopy`."""
        for attempt in range(1, _MAX_ATTEMPTS + 1):
            try:
                run_id = self.run_id or self.open_run()
                self.send_reports()
                break
            except StaleCursor:
                if attempt == _MAX_ATTEMPTS:
                    raise
        self.send_checkpoints()
        # A live uploader's own process holds the lock until it has sent the final state.
        self.send_state(training=not self._live and self.source.is_training)
        return run_id


def _encode_json(document: Document) -> bytes:
    """Serialize as ASCII. httpx's `json=` raises on the lone surrogates that an environment's error may contain."""
    return json.dumps(document).encode()


def _compute_cursor(file: IO[bytes], offset: int) -> str:
    start = file.seek(max(0, offset - _TAIL_BYTES))
    return f"{offset}:{hashlib.sha256(file.read(offset - start)).hexdigest()[:16]}"


def _iter_chunks(file: IO[bytes], cursor: str) -> Iterator[tuple[int, bytes, str]]:
    """Yield the offset, the complete lines and the next cursor of each chunk after `cursor`.

    If a resume has rewritten the file before `cursor`, start from the beginning.
    """
    offset = int(cursor.partition(":")[0] or 0)
    if _compute_cursor(file, offset) != cursor:
        offset = file.seek(0)
    while lines := b"".join(line for line in file.readlines(CHUNK_BYTES) if line.endswith(b"\n")):
        yield offset, lines, _compute_cursor(file, offset + len(lines))
        offset = file.seek(offset + len(lines))
