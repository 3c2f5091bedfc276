"""The interface through which a trainer reports: to a run directory, or to the worker on a server."""

from pathlib import Path
from typing import Any, NamedTuple

from training.checkpoints.record import Record

Summary = dict[str, Any]


class SavedCheckpoint(NamedTuple):
    """A completely written checkpoint. The listener may move or delete its files."""

    step: int
    path: Path
    replay: Path | None
    score: float | None
    best: bool
    is_recovery: bool  # needed only until the next checkpoint, in case the process dies


class Listener:
    def on_phase(self, name: str) -> None:
        """Handle a change of phase, to `compiling` or `training`."""

    def on_record(self, record: Record, texts: dict[str, str]) -> None:
        """Handle the record of what runs from now on. If `record.lapsed`, no earlier checkpoint is the best."""

    def on_heartbeat(self) -> None:
        """Handle a heartbeat, which comes about once a second while environments step or updates run."""

    def on_report(self, step: int, seconds: float, metrics: dict[str, float | None]) -> None:
        """Handle a report, which precedes its step's checkpoint. A second one for a step replaces the first."""

    def on_image(self, module: str, step: int, png: bytes) -> None:
        """Handle an image of a decoder's inputs above its reconstructions."""

    def on_notice(self, kind: str, text: str, detail: str) -> None:
        """Handle a message for the user, which has also been logged. It replaces the last one of its `kind`."""

    def on_checkpoint(self, saved: SavedCheckpoint) -> None:
        """Handle a checkpoint. A second one for a step replaces the first."""

    def on_end(self, summary: Summary) -> None:
        """Handle the summary, which comes last. If the run is blocked, another thread calls this."""
