"""Checks that a spec's modules are compatible with their `start_from` checkpoints."""

from functools import lru_cache
from typing import Any

from training.checkpoints.schema import CheckpointSchema, read_schema
from training.core.errors import InputError, refusal
from webapp import inspector
from webapp.runs import storage


def check_compatibility(spec: dict[str, Any], sources: dict[str, str]) -> None:
    """Raise `SpecError` if a `start_from` would fail the run. `sources` maps each reference to its file."""
    schemas = {}
    for module_id, module in spec["modules"].items():
        if start_from := module["start_from"]:
            try:
                schemas[start_from["checkpoint"]] = _read_checkpoint_schema(sources[start_from["checkpoint"]])
            except InputError as error:
                raise refusal(str(error), "modules", module_id, "start_from", "checkpoint") from None
    if schemas:
        inspector.check_start_from(spec, schemas).raise_for_problems()


@lru_cache(maxsize=32)
def _read_checkpoint_schema(name: str) -> CheckpointSchema:
    """Read a stored checkpoint's structure. It is cached, since the builder validates after every edit."""
    try:
        with storage.backend.open(name) as file:
            return read_schema(file)
    except storage.backend.errors as error:
        raise InputError(f"the checkpoint cannot be read from storage ({type(error).__name__})") from None
