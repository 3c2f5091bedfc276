"""Immutable records of a run's state at an iteration boundary."""

import copy
from dataclasses import dataclass
from typing import Any, NamedTuple

from torch import Tensor

from training.acting.self_play import OpponentPool
from training.checkpoints.archive import Manifest
from training.checkpoints.checkpoint import State
from training.model.model import Model
from training.run.reports import Metrics
from training.spec import Spec


@dataclass(frozen=True)
class Progress:
    """A run's counters after its last completed iteration. All but `step` are stored in `Manifest.trainer`."""

    step: int = 0
    episodes: int = 0  # started
    best: float | None = None
    score: float | None = None  # of the latest evaluation
    errors: int = 0  # exceptions that the environment raised
    failed_evaluations: int = 0  # since the last one that completed
    unevaluated: Metrics | None = None  # this step's training metrics, while its evaluation is pending

    @classmethod
    def from_manifest(cls, manifest: Manifest) -> "Progress":
        fields = {key: value for key, value in manifest.trainer.items() if key != "runtime"}
        return cls(manifest.step, **{"score": fields["best"]} | fields)

    def has_met_goal(self, spec: Spec) -> bool:
        goal = spec.evaluation.stop_at
        return self.score is not None and goal is not None and spec.evaluation.has_reached(self.score, goal)

    def is_complete(self, spec: Spec) -> bool:
        return (self.step >= spec.steps or self.has_met_goal(spec)) and self.unevaluated is None


class Snapshot(NamedTuple):
    """The state after an iteration. Each dictionary is keyed by module ID. Replay is never copied.

    Collecting changes the connectors, so their state is copied at once. Only an update changes the learners, so
    their state is copied on write: until then `learners` is None, and the live learners are read.
    """

    progress: Progress
    connectors: dict[str, State]
    learners: dict[str, State] | None = None
    is_valid: bool = True  # False during an update that started without a copy of the learners


def take_snapshot(model: Model, progress: Progress) -> Snapshot:
    modules = model.pipelines.modules
    return Snapshot(progress, {name: _copy_state(pipelines.state()) for name, pipelines in modules.items()})


def get_learner_states(model: Model, pools: dict[str, OpponentPool], *, clone: bool) -> dict[str, State]:
    """Return each learner's state, with that of its self-play pool. A pool's weights never change."""
    states = {name: learner.state() for name, learner in model.learners.items()}
    if clone:
        states = _copy_state(states)
    for name, pool in pools.items():
        states[name]["pool"] = pool.state()
    return states


def restore_snapshot(model: Model, snapshot: Snapshot) -> None:
    """Roll the connectors and learners of `model` back to `snapshot`."""
    for name, pipelines in model.pipelines.modules.items():
        pipelines.load_state(snapshot.connectors[name])
    for name, state in (snapshot.learners or {}).items():
        model.learners[name].load_state(state)
        model.learners[name].advance_to(snapshot.progress.step)


def _copy_state(value: Any) -> Any:
    """Copy nested dictionaries of tensors. `deepcopy` is several times slower, since it copies whole storages."""
    if isinstance(value, dict):
        return {key: _copy_state(item) for key, item in value.items()}
    return value.detach().clone() if isinstance(value, Tensor) else copy.copy(value)
