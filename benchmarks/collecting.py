"""What collecting adds to a multi-agent environment's own cost: python -m benchmarks.collecting"""

import time
from statistics import median
from typing import Any

import numpy as np
import pettingzoo
import torch
from gymnasium.spaces import Box, Discrete

from benchmarks.common import print_header, print_row
from training.acting.actors import TrainingActor
from training.acting.rollout import Rollout
from training.envs import catalog
from training.envs.layout import probe_layout
from training.envs.vector import Environments
from training.model.model import Model
from training.spec import Spec, validate

SPREAD, NUM_ENVS, STEPS, ROUNDS = "mpe/simple_spread-v4", 8, 200, 5


class IdleAgents(pettingzoo.ParallelEnv):
    """Any number of agents, and no work."""

    metadata = {"name": "crowd"}

    def __init__(self, agents: int) -> None:
        self.possible_agents = self.agents = [f"agent_{index}" for index in range(agents)]
        self.observations = dict.fromkeys(self.agents, np.zeros(8, np.float32))
        self.rewards, self.flags = dict.fromkeys(self.agents, 1.0), dict.fromkeys(self.agents, False)

    def observation_space(self, agent: str) -> Box:
        return Box(-1, 1, (8,))

    def action_space(self, agent: str) -> Discrete:
        return Discrete(4)

    def reset(self, seed: Any = None, options: Any = None) -> Any:
        return self.observations, {}

    def step(self, actions: Any) -> Any:
        return self.observations, self.rewards, self.flags, self.flags, {}


def make_spec(name: str, **kwargs: Any) -> Spec:
    return validate(
        {
            "rollout": STEPS,
            "env": {"id": name, "copies": NUM_ENVS, "kwargs": kwargs},
            "modules": {"all": {"learner": "ppo"}},
        }
    )


def measure_collection_rate(spec: Spec) -> float:
    """Return the environment steps per second through connectors, policy and rollout buffer, on one core."""
    model, rng = Model(spec, probe_layout(spec.env)), np.random.default_rng(0)
    player = TrainingActor(model.learners["all"], model.pipelines.modules["all"], rng, dense=False)
    rollout = Rollout(
        Environments(spec.env, model.layout, list(range(NUM_ENVS))), model.pipelines, {"all": player}, rng
    )
    start = time.perf_counter()
    with torch.inference_mode():
        for _ in range(STEPS):
            rollout.step()
    return NUM_ENVS * STEPS / (time.perf_counter() - start)


def measure_env_rate(spec: Spec) -> float:
    env = catalog.make_env(spec.env)
    env.reset(seed=0)
    action_rows = np.random.default_rng(0).integers(5, size=(NUM_ENVS * STEPS, len(env.agents))).tolist()
    actions = [dict(zip(env.agents, values, strict=True)) for values in action_rows]
    start = time.perf_counter()
    for action in actions:
        env.step(action)
        if not env.agents:
            env.reset()
    return len(actions) / (time.perf_counter() - start)


def main() -> None:
    torch.set_num_threads(1)
    pettingzoo.register("parallel", "crowd-v0", IdleAgents)
    rate, env_rate = map(
        median,
        zip(
            *(
                (measure_collection_rate(make_spec(SPREAD)), measure_env_rate(make_spec(SPREAD)))
                for _ in range(ROUNDS)
            ),
            strict=True,
        ),
    )
    print_header("case", "measured")
    print_row(SPREAD, f"{rate:,.0f} steps/s, {rate / env_rate:.0%} of the bare environment's {env_rate:,.0f}")
    for agents in (10, 100):
        rate = median(measure_collection_rate(make_spec("crowd-v0", agents=agents)) for _ in range(ROUNDS))
        print_row(f"{agents} idle agents", f"{1e6 / rate / agents:.2f} µs per agent step")


if __name__ == "__main__":
    main()
