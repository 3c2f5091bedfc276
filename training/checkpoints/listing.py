"""The names of the checkpoint files in a run directory. Does not import torch."""

from pathlib import Path

BEST = "best.zip"
LOCK_FILE = ".lock"  # in the run directory; its trainer holds an exclusive flock on it


def format_file_name(step: int) -> str:
    return f"step-{step:013}.zip"


def list_checkpoints(directory: Path) -> list[Path]:
    """Return the periodic checkpoints in `directory`, by ascending step."""
    return sorted(directory.glob("step-*.zip"))
