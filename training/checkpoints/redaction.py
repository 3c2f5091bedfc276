"""Masks the secrets in a checkpoint and in a run's history before other users can read them."""

import re
import shutil
import tempfile
import zipfile
from typing import IO

from training.checkpoints import archive
from training.checkpoints.record import FILE_BYTES, Code, History
from training.core.redaction.documents import split_secrets
from training.core.redaction.masker import Masker

_ENVIRONMENT_CLASS = re.compile(r"^class \w+\([^)]*(Env|Wrapper)", re.MULTILINE)


def redact_checkpoint(file: IO[bytes]) -> IO[bytes]:
    """Return `file` at position 0 if its spec has no secrets, and else a temporary copy with them masked."""
    with archive.open_archive(file) as (manifest, source):
        spec, secrets = split_secrets(manifest.spec)
        if secrets:
            file = tempfile.TemporaryFile()  # noqa: SIM115 - the caller closes it
            with zipfile.ZipFile(file, "w") as target:
                target.writestr(
                    archive.MANIFEST, manifest.model_copy(update={"spec": spec}).model_dump_json()
                )
                for name in (
                    name for module in manifest.modules for name in archive.get_member_names(module)
                ):
                    with source.open(name) as reader, target.open(name, "w", force_zip64=True) as writer:
                        shutil.copyfileobj(reader, writer)
    file.seek(0)
    return file


def redact_history(history: History, masker: Masker) -> History:
    """Keep only the texts that define the environment and plugins, with their secrets masked.

    `masker` first collects the secrets of all the texts, so that it also masks them in later messages.
    """
    masker.add_sources(history.texts.values())
    hashes = {
        code.sha256
        for record in history.records
        for name, code in record.code.items()
        if code.sha256 in history.texts and _is_definition(name, code, history.texts[code.sha256])
    }
    texts = {sha256: history.texts[sha256] for sha256 in sorted(hashes)}
    return History(records=history.records, texts=mask_texts(texts, masker))


def mask_texts(texts: dict[str, str], masker: Masker) -> dict[str, str]:
    """Mask each source text, omitting one that the masks lengthen past `FILE_BYTES`."""
    masked_texts = {sha256: masker.mask_source(text) for sha256, text in texts.items()}
    return {sha256: text for sha256, text in masked_texts.items() if len(text) <= FILE_BYTES}


def _is_definition(name: str, code: Code, text: str) -> bool:
    if code.is_definition is not None:
        return code.is_definition
    return not name.endswith(".py") or bool(_ENVIRONMENT_CLASS.search(text))
