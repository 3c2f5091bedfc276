"""The settings and services that are passed to a learner's constructor."""

from dataclasses import dataclass

import numpy as np
import torch

from training.accel.runner import Runner
from training.connectors.pipelines import ModulePipelines
from training.learners.common.metrics import Metrics
from training.learners.common.replay_source import ReplaySource
from training.learners.common.schedules import Schedules
from training.networks.layers import Style
from training.spec.experiment import ModuleSpec
from training.spec.learners import OffPolicySpec


@dataclass(frozen=True)
class Context:
    """The second argument of a learner's constructor: its module's settings, and the shared services."""

    module: ModuleSpec
    pipelines: ModulePipelines
    rollout_length: int  # the maximum number of transitions per agent slot between two calls of `learn`
    style: Style  # the layer defaults for building networks
    device: torch.device
    runner: Runner  # `runner.wrap(step)` runs a gradient step eagerly or compiled
    rng: np.random.Generator  # seeded, and saved in checkpoints
    metrics: Metrics
    schedules: Schedules
    source: ReplaySource | None  # None unless the module is off-policy, is trained and has agents


def build_context(
    module: ModuleSpec,
    pipelines: ModulePipelines,
    rollout_length: int,
    style: Style,
    device: torch.device,
    runner: Runner,
    rng: np.random.Generator,
) -> Context:
    source = None
    if isinstance(module.learner, OffPolicySpec) and module.learns and pipelines.spaces.slots:
        source = ReplaySource(module.learner, pipelines, rollout_length, device, rng)
    return Context(
        module, pipelines, rollout_length, style, device, runner, rng, Metrics(), Schedules(device), source
    )
