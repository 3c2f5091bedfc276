"""Checks which spec keys may change when a run is resumed or forked from a checkpoint."""

from copy import deepcopy
from typing import Any

from training.core.errors import KeyPath, Problem, SpecError
from training.spec.documents import iter_differences
from training.spec.environment import normalize_env_id
from training.spec.labels import LABELS

# These keys determine the networks' shapes, or initialize a value that the checkpoint stores.
_KEYS_FIXED_BY_CHECKPOINT = (
    "dueling",
    "quantiles",
    "critics",
    "gsde",
    "log_std",
    "central_critic",
    "temperature",
    "coefficient",
)


def _can_change_on_resume(path: KeyPath) -> bool:
    return path[0] in ("steps", "runtime", *LABELS) or path == ("evaluation", "stop_at")


def _can_change_on_fork(path: KeyPath) -> bool:
    if path[0] == "modules":
        is_learner_setting = (
            path[2:3] == ("learner",) and path[-1] not in _KEYS_FIXED_BY_CHECKPOINT and path[3:4] != ("type",)
        )
        return is_learner_setting or path[2:3] in [("frozen",), ("self_play",), ("start_from",)]
    mutable_keys = ("seed", "rollout", "evaluation", "checkpoint", "report_every")
    return path[0] in mutable_keys or path[:2] in [("env", "copies"), ("env", "info")]


def _omit_tolerances(document: dict[str, Any]) -> dict[str, Any]:
    """Return a copy without the normalizers' `tolerance`, which may change: it is valid for any stored statistics."""
    document = deepcopy(document)
    for section in (document, *document["modules"].values()):
        for connector in section["connectors"]:
            if connector["type"] == "normalize_observations":
                connector.pop("tolerance", None)
    return document


def check_continuation(before: dict[str, Any], after: dict[str, Any], fork: bool = False) -> None:
    """Raise `SpecError` for each key that differs between `before` and `after` and may not change.

    A resume may change the labels, `steps`, `evaluation.stop_at` and `runtime`. A fork may also change the settings
    that do not affect the networks. Both documents must have their defaults filled in.
    """
    reason = (
        "a fork cannot change this"
        if fork
        else "a resume may change only steps, evaluation.stop_at and runtime"
    )
    if len({normalize_env_id(spec["env"]["id"].rpartition(":")[2]) for spec in (before, after)}) == 1:
        after = after | {"env": after["env"] | {"id": before["env"]["id"]}}
    problems = [
        Problem(path, reason)
        for path in iter_differences(_omit_tolerances(before), _omit_tolerances(after))
        if not _can_change_on_resume(path) and not (fork and _can_change_on_fork(path))
    ]
    if problems:
        raise SpecError(problems)
