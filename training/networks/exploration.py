"""Exploration noise processes, which may be correlated over time. Each returns [steps, slots, ...]."""

import math
from collections.abc import Callable

import numpy as np

NoiseSampler = Callable[[np.random.Generator, int], np.ndarray]
"""The type of `Policy.noise`, which returns independent rows."""


class IndependentNoise:
    """Samples new noise at every step."""

    def __init__(self, sampler: NoiseSampler, slots: int) -> None:
        self.sampler, self.slots = sampler, slots

    def sample_steps(self, rng: np.random.Generator, steps: int) -> np.ndarray:
        rows = self.sampler(rng, steps * self.slots)
        return rows.reshape(steps, self.slots, *rows.shape[1:])


class HeldNoise(IndependentNoise):
    """Reuses each sample for `every` steps."""

    def __init__(self, sampler: NoiseSampler, slots: int, every: int) -> None:
        super().__init__(sampler, slots)
        self.every, self._step_count = every, 0

    def sample_steps(self, rng: np.random.Generator, steps: int) -> np.ndarray:
        samples = []
        for step in range(self._step_count, self._step_count + steps):
            if step % self.every == 0:
                (self._current,) = super().sample_steps(rng, 1)
            samples.append(self._current)
        self._step_count += steps
        return np.stack(samples)


class OrnsteinUhlenbeckNoise(IndependentNoise):
    """Samples standard normal noise with a correlation of exp(-k / `memory`) between steps k apart."""

    def __init__(self, sampler: NoiseSampler, slots: int, memory: float) -> None:
        super().__init__(sampler, slots)
        self.decay = math.exp(-1 / memory)
        self._previous: np.ndarray | None = None

    def sample_steps(self, rng: np.random.Generator, steps: int) -> np.ndarray:
        noise = super().sample_steps(rng, steps)
        for step_noise in noise:
            if self._previous is not None:
                step_noise[:] = self.decay * self._previous + math.sqrt(1 - self.decay**2) * step_noise
            self._previous = step_noise
        return noise
