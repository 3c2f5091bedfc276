"""The first sub-environments of a vector environment, for an evaluation that reuses training's instance."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium.vector import VectorWrapper


class SubsetWrapper(VectorWrapper):
    """Exposes `count` sub-environments of an `env` that resets itself.

    The other sub-environments repeat these actions, and their results are discarded.
    """

    def __init__(self, env: Any, count: int) -> None:
        super().__init__(env)
        self._count = count

    def reset(self, *, seed: Any = None, options: Any = None) -> Any:
        return self._select_rows(self.env.reset(seed=seed, options=options))

    def step(self, actions: Any) -> Any:
        return self._select_rows(self.env.step(actions[np.arange(self.env.num_envs) % self._count]))

    def _select_rows(self, value: Any) -> Any:
        if isinstance(value, Mapping):
            return {key: self._select_rows(item) for key, item in value.items()}
        if isinstance(value, tuple):
            return tuple(map(self._select_rows, value))
        is_batched = tuple(getattr(value, "shape", ()))[:1] == (self.env.num_envs,)
        return value[: self._count] if is_batched else value
