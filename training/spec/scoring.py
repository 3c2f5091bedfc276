"""Builds the spec for evaluating a checkpoint with a user's overrides."""

from collections.abc import Iterable
from typing import Any

from training.core.errors import prefix_error_path, refusal
from training.spec.documents import validate_section, with_settings
from training.spec.experiment import EvaluationSpec, merge_env_overrides

Document = dict[str, Any]


def build_evaluation_spec(trained: Document, settings: Iterable[tuple[str, Any]]) -> Document:
    """Return `trained` with `settings` applied and the evaluation environment as its `env`.

    The precedence is: settings under `env`, then `evaluation.env`, then the run's `env`.
    """
    sections: dict[str, list[tuple[str, Any]]] = {"env": [], "evaluation": [], "seed": []}
    for key, value in settings:
        section = key.partition(".")[0].lower()
        if section not in sections:
            raise refusal("an evaluation may change only env, evaluation and seed", *key.split("."))
        sections[section].append((key, value))
    document = with_settings(trained, sections["evaluation"] + sections["seed"])
    with prefix_error_path("evaluation"):
        evaluation = validate_section(EvaluationSpec, document["evaluation"])
    evaluation_sections = {
        "env": merge_env_overrides(document["env"], evaluation.env),
        "evaluation": evaluation.document() | {"env": {}},
    }
    return with_settings(document | evaluation_sections, sections["env"])


def add_evaluation_options(
    settings: list[tuple[str, Any]], *, seed: int | None, explore: bool
) -> list[tuple[str, Any]]:
    """Return `settings` plus the overrides for the `seed` and `explore` options."""
    if seed is not None:
        settings = [*settings, ("seed", seed)]
    return [*settings, ("evaluation.explore", True)] if explore else settings
