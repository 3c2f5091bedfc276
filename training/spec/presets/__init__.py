"""Example specs. Each file starts with two comment lines: a summary, and the measured result."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from training.core.errors import InputError, format_suggestion
from training.spec.documents import read_document, read_file

PRESET_DIRECTORY = Path(__file__).parent


@dataclass(frozen=True)
class Preset:
    name: str
    text: str
    summary: str
    measured: str

    @property
    def document(self) -> dict[str, Any]:
        return read_document(self.text)


@cache
def list_preset_names() -> list[str]:
    return sorted(path.stem for path in PRESET_DIRECTORY.glob("*.yaml"))


@cache
def load_preset(name: str) -> Preset:
    if name not in list_preset_names():
        raise InputError(f"no preset {name!r}" + format_suggestion(name, list_preset_names()))
    text = (PRESET_DIRECTORY / f"{name}.yaml").read_text(encoding="utf-8")
    summary, measured = (line.removeprefix("# ") for line in text.splitlines()[:2])
    return Preset(name, text, summary, measured)


def read_file_or_preset(source: str) -> dict[str, Any]:
    """Return the document in the file `source`, or else that of the preset with that name."""
    path = Path(source).expanduser()
    if source in list_preset_names() and not path.is_file():
        return load_preset(source).document
    if not path.exists():
        raise InputError(f"{source}: no such file or preset" + format_suggestion(source, list_preset_names()))
    return read_file(path)
