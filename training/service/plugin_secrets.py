"""Masks the secret literals of the operator's plugins, which an exception in them may quote."""

from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from training.core.redaction.masker import Masker
from training.core.sources import list_loaded_user_files


@lru_cache(maxsize=1)
def _build_masker(paths: tuple[Path, ...]) -> Masker:
    masker = Masker()
    masker.add_environment_variables()
    for path in paths:
        with suppress(OSError):
            masker.add_sources([path.read_text(encoding="utf-8", errors="replace")])
    return masker


def mask_plugin_secrets(message: str) -> str:
    """Mask `message` with the secrets of the user modules that this process has imported."""
    return _build_masker(tuple(list_loaded_user_files())).mask_text(message)
