"""Estimates the memory that training needs from the model's shapes, before anything is allocated."""

import math

from training.core.errors import prefix_error_path, refusal
from training.data.replay import WINDOW_ROW_BYTES
from training.data.rollout_buffer import get_observation_bytes
from training.learners.common.base import Learner
from training.networks.towers import count_activations
from training.spec import Spec, limits
from training.spec.learners import TRPO, OffPolicySpec

_FLOAT_BYTES = 4
_TENSORS_PER_LAYER = 3  # a layer's output before and after its activation, and its gradient
_TRPO_TENSORS_PER_LAYER = 6  # a Fisher-vector product also retains the backward graph


def check_footprint(spec: Spec, learners: dict[str, Learner]) -> None:
    """Raise `SpecError`, at the responsible key, if an estimate exceeds its limit."""
    _check_rollout_buffers(spec, learners)
    for name, learner in learners.items():
        acting_bytes = learner.spaces.slots * _estimate_sample_bytes(
            learner, count_activations(learner.policy)
        )
        _check_limit(
            acting_bytes, limits.UPDATE_BYTES, f"acting in {spec.env.copies:,} copies", "env", "copies"
        )
        if spec.modules[name].learns and learner.spaces.slots:
            _check_trust_region(spec, learner)
            with prefix_error_path("modules", name, "learner"):
                _check_update(learner)
                _check_priorities(learner)


def _check_limit(size: int, limit: int, subject: str, *path: str) -> None:
    if size > limit:
        raise refusal(
            f"{subject} would take {size / 2**30:,.1f} GB, and the limit is {limit // 2**30} GB", *path
        )


def _check_rollout_buffers(spec: Spec, learners: dict[str, Learner]) -> None:
    step_bytes = sum(
        learner.spaces.slots
        * (
            get_observation_bytes(learner.spaces.parts)
            + _FLOAT_BYTES * sum(learner.state_sizes.values())
            + 16
        )
        for learner in learners.values()
    )
    max_observation_bytes = max(get_observation_bytes(learner.spaces.parts) for learner in learners.values())
    env_description = f"{spec.env.copies:,} copies, with observations of {max_observation_bytes:,} bytes,"
    _check_limit(
        2 * step_bytes, limits.ROLLOUT_BUFFER_BYTES, f"one step of {env_description}", "env", "copies"
    )
    rollout = f"{spec.rollout_length:,} steps of {env_description}"
    _check_limit((spec.rollout_length + 1) * step_bytes, limits.ROLLOUT_BUFFER_BYTES, rollout, "rollout")


def _estimate_sample_bytes(learner: Learner, layer_outputs: int = 0) -> int:
    """Return the bytes of one observation, both as stored and as floats, plus `layer_outputs` floats."""
    parts = learner.spaces.parts
    inputs = sum(math.prod(space.shape) for space in parts.values())
    return get_observation_bytes(parts) + _FLOAT_BYTES * (inputs + layer_outputs)


def _check_trust_region(spec: Spec, learner: Learner) -> None:
    if isinstance(learner.spec, TRPO):
        rows = spec.rollout_length * learner.spaces.slots
        size = rows * _estimate_sample_bytes(
            learner, _TRPO_TENSORS_PER_LAYER * count_activations(learner.policy)
        )
        _check_limit(size, limits.UPDATE_BYTES, f"TRPO's step over all {rows:,} samples", "rollout")


def _check_update(learner: Learner) -> None:
    rows = learner.rows_per_step
    size = rows * _estimate_sample_bytes(learner, _TENSORS_PER_LAYER * count_activations(learner.networks))
    if isinstance(learner.spec, OffPolicySpec):
        size += rows * _estimate_sample_bytes(learner)  # the next observations
    if atoms := getattr(learner.spec, "quantiles", None):  # every pair of an atom and a target
        size += _TENSORS_PER_LAYER * _FLOAT_BYTES * rows * atoms**2 * getattr(learner.spec, "critics", 1)
    subject = f"a gradient step on {rows:,} samples"
    _check_limit(size, limits.UPDATE_BYTES, subject, "minibatch")
    if isinstance(learner.spec, OffPolicySpec):
        size += rows * learner.spec.n_step * WINDOW_ROW_BYTES
        _check_limit(
            size, limits.UPDATE_BYTES, f"{subject} of {learner.spec.n_step:,} rewards each", "n_step"
        )


def _check_priorities(learner: Learner) -> None:
    spec = learner.spec
    if isinstance(spec, OffPolicySpec) and spec.prioritized and spec.buffer > limits.PRIORITIZED:
        raise refusal(f"prioritized replay holds at most {limits.PRIORITIZED:,} transitions", "buffer")
