"""Builds and drives real engine components from short specs."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from tests.engine import tiny  # noqa: F401  (registers the environments)
from training.acting.actors import TrainingActor
from training.acting.rollout import Rollout
from training.data.batches import ReplayBatch
from training.envs.layout import probe_layout
from training.envs.vector import Environments
from training.learners import dqn
from training.model.model import Model
from training.run import local_run
from training.spec import validate, with_settings

ROOT = Path(__file__).parents[2]
SMALL = {"type": "mlp", "hidden": [16]}
needs_cuda = [pytest.mark.cuda, pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")]


def build_document(env="Counter", learner="ppo", kwargs=None, module=None, copies=1, **rest):
    """Return a spec document with no normalizers unless `module` lists them, so that tests see raw values."""
    name = env if "-v" in env else f"tiny/{env}-v0"
    modules = {"default": {"learner": learner, "connectors": [], **(module or {})}}
    return {"env": {"id": name, "copies": copies, "kwargs": kwargs or {}}, "modules": modules, **rest}


def build_spec(*arguments, settings=None, **keywords):
    return validate(with_settings(build_document(*arguments, **keywords), (settings or {}).items()))


def build_model(*arguments, **keywords):
    run_spec = build_spec(*arguments, **keywords)
    return Model(run_spec, probe_layout(run_spec.env))


class Rig:
    """Runs a model in a real rollout, one iteration at a time."""

    def __init__(self, *arguments, dense=None, **keywords):
        self.model = model = build_model(*arguments, **keywords)
        pipelines, self.rng = model.pipelines, np.random.default_rng(0)
        dense = pipelines.every_slot_acts if dense is None else dense
        self.actors = {
            name: TrainingActor(model.learners[name], module_pipelines, self.rng, dense)
            for name, module_pipelines in pipelines.modules.items()
        }
        self.actor = next(iter(self.actors.values()))
        self.learner, self.results, self.rollout, self.step = self.actor.learner, [], None, 0

    def collect(self):
        """Run one rollout, and return each module's experience after its learner pipeline."""
        model = self.model
        if self.rollout is None:
            seeds = list(range(model.spec.env.copies))
            environments = Environments(
                model.spec.env, model.layout, seeds, with_state=model.pipelines.with_state
            )
            self.rollout = Rollout(environments, model.pipelines, self.actors, self.rng)
        else:
            for actor in self.actors.values():
                actor.buffer.restart()
        for _ in range(model.spec.rollout_length):
            self.results += self.rollout.step()
        self.step += model.spec.rollout_length * model.spec.env.copies
        experiences = {name: actor.buffer.get_experience() for name, actor in self.actors.items()}
        return {
            name: self.actors[name].pipelines.prepare(experience) if experience.valid.size else experience
            for name, experience in experiences.items()
        }

    def collect_experience(self):
        return self.collect()["default"]

    def run_iteration(self):
        experience = self.collect_experience()
        self.learner.advance_to(self.step)
        self.learner.learn(experience, True)
        self.learner.metrics.flush_steps()


def set_output(head, bias):
    """Make `head` return `bias` for any input."""
    layer = [module for module in head.modules() if isinstance(module, torch.nn.Linear)][-1]
    layer.weight.data.zero_()
    layer.bias.data.copy_(torch.tensor(bias))


def make_replay_batch(action=0, *, reward=1.0, noise=None, size=1, next_mask=None):
    """Return a batch of one transition, from an observation of zeros to an observation of ones."""
    next_observation = {"observation": torch.ones(1, size)}
    if next_mask is not None:
        next_observation["action_mask"] = torch.tensor([next_mask])
    return ReplayBatch(
        observation={"observation": torch.zeros(1, size)},
        action=torch.tensor([[action]]),
        rewards=torch.tensor([[reward]]),
        steps=torch.ones(1),
        terminated=torch.tensor([False]),
        next_observation=next_observation,
        weight=torch.ones(1),
        noise=None if noise is None else torch.tensor([noise]),
    )


def compute_q_target(learner, batch):
    return dqn.compute_td_target(
        learner.policy, learner.target.network, batch, learner.gamma, double=learner.spec.double
    )


def flatten_weights(network):
    return torch.cat([parameter.detach().flatten() for parameter in network.parameters()])


def train_run(path, *arguments, resume=False, **keywords):
    return local_run.train(build_spec(*arguments, **keywords), path, resume=resume)


def read_reports(path):
    return [json.loads(command_line) for command_line in (path / "metrics.jsonl").read_text().splitlines()]


def read_untimed_metrics(path):
    """Return each report's step and metrics, without timings and system usage."""
    timing_prefixes = ("time/", "speed/", "system/")
    return [
        (
            report["step"],
            {
                name: value
                for name, value in report["metrics"].items()
                if not name.startswith(timing_prefixes)
            },
        )
        for report in read_reports(path)
    ]


def process_options(plugins="tests.engine.tiny", **env):
    return {"cwd": ROOT, "env": {**os.environ, "GYMDECK_PLUGINS": plugins, **env}, "text": True}


def run_cli(*arguments, **options):
    command_line = [sys.executable, "-m", "training", *map(str, arguments)]
    return subprocess.run(command_line, capture_output=True, check=False, **process_options(**options))
