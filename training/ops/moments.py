"""A running mean and variance, of NumPy arrays or of tensors."""

from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from training.ops import collectives
from training.ops.arrays import Array, as_double, copy_to_numpy, is_tensor, maximum, namespace


def count_window_samples(slots: int, minimum: int) -> int:
    """Return the sample count of 128 steps in every rank's `slots`, and at least `minimum`.

    Fewer steps of many parallel environments would cover only the start of an episode.
    """
    return max(128 * slots * collectives.get_world_size(), minimum)


class Moments(NamedTuple):
    """The fields are an integer and NumPy values, or three float64 tensors."""

    samples: Any
    mean: Array
    variance: Array

    @classmethod
    def create_empty(cls, shape: tuple[int, ...]) -> "Moments":
        """Return the moments of no samples. Standardizing by them is the identity."""
        return cls(0, np.zeros(shape), np.ones(shape))

    @classmethod
    def from_rows(cls, rows: Array) -> "Moments":
        """Compute the moments in double precision. A constant column has a variance of exactly 0."""
        if not (row_count := len(rows)):
            return cls.create_empty(tuple(rows.shape[1:]))
        rows = as_double(rows)
        shifted = rows - rows[0]
        mean = shifted.sum(0) / row_count
        # Torch computes `number / tensor` from a reciprocal, so `merge` would not get a weight of exactly 1.
        samples = mean.new_full((), row_count) if is_tensor(rows) else row_count
        return cls(samples, rows[0] + mean, ((shifted - mean) ** 2).sum(0) / row_count)

    @classmethod
    def from_all_ranks(cls, rows: Array) -> "Moments":
        """Return the moments of every rank's `rows`."""
        return reduce(cls.merge_with, collectives.all_gather_object(cls.from_rows(rows)))

    def merge_with(self, other: "Moments") -> "Moments":
        """Return the moments of the samples of both (Chan et al. 1979)."""
        samples = self.samples + other.samples
        weight, delta = other.samples / maximum(samples, 1), other.mean - self.mean
        variance = (1 - weight) * self.variance + weight * other.variance + weight * (1 - weight) * delta**2
        return Moments(samples, self.mean + weight * delta, variance)

    def add_rows(self, rows: Array) -> "Moments":
        """Return the moments with every rank's `rows` counted."""
        return reduce(Moments.merge_with, collectives.all_gather_object(Moments.from_rows(rows)), self)

    def compute_scale(self, epsilon: float = 1e-8) -> Array:
        """Return the reciprocal of the standard deviation as float32. `epsilon`, added to the variance, may be 0."""
        rounding_noise = (1e-12 * self.mean) ** 2 + 1e-36
        scale = 1 / namespace(self.mean).sqrt(self.variance + epsilon + rounding_noise)
        return scale.float() if is_tensor(scale) else np.float32(scale)

    def to_numpy(self) -> "Moments":
        """Return a copy that consists of an integer and NumPy arrays."""
        return Moments(int(self.samples), copy_to_numpy(self.mean), copy_to_numpy(self.variance))

    def to_state(self) -> dict[str, Any]:
        """Return the checkpoint entry from which `Moments(**entry)` restores the moments."""
        return self.to_numpy()._asdict()
