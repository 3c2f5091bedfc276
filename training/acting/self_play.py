"""The pool of a module's past policies, which are its opponents in self-play."""

import copy
from collections import deque
from typing import Any

import numpy as np
from torch import Tensor

from training.acting.actors import Opponent
from training.connectors.pipelines import ModulePipelines
from training.networks.policies import Policy
from training.spec.experiment import SelfPlay


class OpponentPool:
    """A snapshot holds all that determines an action: weights, normalizer statistics and exploration parameters."""

    def __init__(
        self, spec: SelfPlay, policy: Policy, pipelines: ModulePipelines, rng: np.random.Generator
    ) -> None:
        self.spec, self.policy, self.pipelines, self.rng = spec, policy, pipelines, rng
        self.snapshots: deque[Opponent] = deque(maxlen=spec.pool)
        self.add_snapshot()

    def add_snapshot(self) -> None:
        policy = copy.deepcopy(self.policy).requires_grad_(False)
        self.snapshots.append(Opponent(policy, copy.deepcopy(self.pipelines.running_observation_connectors)))

    def sample_opponent(self, episode: int) -> tuple[int, Opponent] | None:
        if self.rng.random() < self.spec.latest:
            return None
        return int(self.rng.integers(2**31)), self.snapshots[self.rng.integers(len(self.snapshots))]

    def state(self) -> dict[str, Any]:
        opponents = {str(index): opponent for index, opponent in enumerate(self.snapshots)}
        return {
            "snapshots": {key: opponent.policy.state_dict() for key, opponent in opponents.items()},
            "exploration": {
                key: _get_exploration_buffers(opponent.policy) for key, opponent in opponents.items()
            },
            "connectors": {
                key: {name: connector.state() for name, connector in opponent.connectors.items()}
                for key, opponent in opponents.items()
            },
            "random": self.rng.bit_generator.state,
        }

    def load_state(self, state: dict[str, Any] | None) -> None:
        """Restore the snapshots, taking missing values from the current policy.

        `state` is None when a fork enables self-play.
        """
        self.snapshots.clear()
        if state is None:
            self.add_snapshot()
            return
        self.rng.bit_generator.state = state["random"]
        for key in map(str, range(len(state["snapshots"]))):
            self.add_snapshot()
            opponent = self.snapshots[-1]
            opponent.policy.load_state_dict(state["snapshots"][key])
            for name, saved in state.get("exploration", {}).get(key, {}).items():
                opponent.policy.get_buffer(name).copy_(saved)
            for name, saved in state.get("connectors", {}).get(key, {}).items():
                opponent.connectors[name].load_state(saved)


def _get_exploration_buffers(policy: Policy) -> dict[str, Tensor]:
    """Return the buffers, such as epsilon, that a schedule sets and that `state_dict` omits."""
    return {
        name: buffer for name, buffer in policy.named_buffers(recurse=False) if buffer.is_floating_point()
    }
