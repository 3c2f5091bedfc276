"""Evaluates a checkpoint with its run's settings, or on another split, level or environment."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from training.acting.evaluation import Evaluation, evaluate
from training.checkpoints import checkpoint
from training.envs.held_out import require_compatible_layout
from training.envs.layout import probe_layout
from training.model.model import Model
from training.spec import Spec, validate
from training.spec.scoring import build_evaluation_spec


def evaluate_checkpoint(
    path: Path, episodes: int | None = None, settings: Iterable[tuple[str, Any]] = ()
) -> Evaluation:
    """Evaluate with `settings`, which may change `env`, `evaluation` and `seed` if the spaces stay compatible."""
    _, model = checkpoint.load_model(checkpoint.locate_checkpoint(path))
    spec = validate(build_evaluation_spec(model.spec.document(), settings))
    return evaluate_with_spec(spec, model, episodes or spec.evaluation.episodes)


def evaluate_with_spec(
    spec: Spec,
    model: Model,
    episodes: int,
    on_progress: Callable[[int, int], None] = lambda done, total: None,
) -> Evaluation:
    """Replace `model.spec` with `spec`, an evaluation spec, and evaluate the model."""
    layout = (
        model.layout
        if spec.env == model.spec.env
        else require_compatible_layout(spec, probe_layout(spec.env), model.layout)
    )
    model.spec = spec
    return evaluate(model, episodes, ("command",), on_progress, layout=layout)
