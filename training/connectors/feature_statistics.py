"""The statistics by which `normalize_observations` standardizes the features of one observation key."""

from typing import Any, NamedTuple

import numpy as np

from training.ops import collectives
from training.ops.arrays import Array, as_double, copy_to_numpy, is_tensor, like, namespace, to_numpy
from training.ops.moments import Moments

_OUTLIER_DEVIATIONS = 20.0
_MIN_SAMPLES_TO_DETECT_OUTLIERS = 32
_MIN_DEVIATION_IN_ULPS = 32


class FeatureStatistics(NamedTuple):
    """The fields are all NumPy values or all tensors. Each array has the shape of one observation.

    The policy is a function of the standardized observation, so every change of `applied` changes the policy
    without a gradient step. A running mean also follows a policy that drifts, and so hides the drift from it.
    Hence `applied` follows `running` only as far as a tolerance requires.
    """

    applied: Moments
    running: Moments
    is_binary: Array  # every sample was 0 or 1
    is_flag: Array  # passes unchanged
    ignores_constants: Any  # a feature whose applied variance is 0 gives 0

    @classmethod
    def create_empty(cls, shape: tuple[int, ...]) -> "FeatureStatistics":
        empty = Moments.create_empty(shape)
        return cls(empty, empty, np.ones(shape, bool), np.zeros(shape, bool), ignores_constants=True)

    def add_rows(
        self, rows: Array, declared_binary: Array, tolerance: Any, resolution: float
    ) -> "FeatureStatistics":
        """Return the statistics with every rank's `rows` counted.

        `declared_binary` marks the features whose space has the bounds 0 and 1. The applied mean may differ from
        the running mean by `tolerance` standard deviations, and the applied standard deviation from the running
        one by a factor of 1 + `tolerance`. `resolution` is the machine epsilon of the observation's type.
        """
        row_moments = Moments.from_rows(self._clip_outliers(rows))
        rows_are_binary = ((rows == 0) | (rows == 1)).all(0)
        if is_tensor(rows) and not is_tensor(self.is_binary):
            row_moments, rows_are_binary = row_moments.to_numpy(), to_numpy(rows_are_binary)
        running, is_binary = self.running, self.is_binary
        for moments, mask in collectives.all_gather_object((row_moments, rows_are_binary)):
            running, is_binary = running.merge_with(moments), is_binary & mask

        # A constant 1 may be a measurement, whose treatment must not depend on its unit.
        key_is_mask = is_binary.all() & (running.mean.max() > running.mean.min())
        is_flag = is_binary & (declared_binary | (running.variance > 0) | key_is_mask)
        applied = _clip_moments(self.applied, running, tolerance, resolution)
        return FeatureStatistics(applied, running, is_binary, is_flag, ignores_constants=True)

    def _clip_outliers(self, rows: Array) -> Array:
        """Bound each row's influence. A lasting change of scale still multiplies the variance at every update."""
        samples, mean, variance = self.running
        has_scale = (variance > 0) & (samples >= _MIN_SAMPLES_TO_DETECT_OUTLIERS)
        xp = namespace(variance)
        radius = xp.where(has_scale, _OUTLIER_DEVIATIONS * xp.sqrt(variance), np.inf)
        low, high = mean - radius, mean + radius
        if not is_tensor(variance):
            low, high = like(rows, low), like(rows, high)
        return as_double(rows).clip(low, high)

    def merge_key(self, other: "FeatureStatistics") -> "FeatureStatistics":
        """Return the statistics for two keys that must be standardized identically."""
        is_binary = self.is_binary & other.is_binary
        return self._replace(
            applied=self.applied.merge_with(other.applied),
            running=self.running.merge_with(other.running),
            is_binary=is_binary,
            is_flag=is_binary & (self.is_flag | other.is_flag),
        )

    def compute_affine_terms(self, epsilon: float) -> tuple[Array, Array]:
        """Return the offset and the scale of (x - offset) * scale.

        The network has learned nothing about a constant feature, and no unit is known for it, so its scale is 0.
        """
        is_ignored = self.ignores_constants & (self.applied.variance == 0)
        xp = namespace(is_ignored)
        scale = xp.where(is_ignored, 0, self.applied.compute_scale(epsilon))
        return xp.where(self.is_flag, 0, self.applied.mean), xp.where(self.is_flag, 1, scale)

    def get_update_state(self) -> dict[str, Any]:
        """Return what a checkpoint stores beside `applied`."""
        return {
            "running": self.running.to_state(),
            "is_binary": copy_to_numpy(self.is_binary),
            "is_flag": copy_to_numpy(self.is_flag),
            "ignores_constants": bool(self.ignores_constants),
        }

    @classmethod
    def from_state(cls, applied: dict[str, Any], update_state: dict[str, Any] | None) -> "FeatureStatistics":
        """A checkpoint without `update_state` was trained with every feature standardized, and acts that way."""
        moments = Moments(**applied)
        if update_state is None:
            no_features = np.zeros(moments.mean.shape, bool)
            return cls(moments, moments, no_features, no_features, ignores_constants=False)
        fields: dict[str, Any] = update_state | {"running": Moments(**update_state["running"])}
        return cls(moments, **fields)


def _clip_moments(applied: Moments, running: Moments, tolerance: Any, resolution: float) -> Moments:
    """Return the moments nearest to `applied` that are within `tolerance` of `running`."""
    xp = namespace(running.mean)
    # The lower bound keeps rounding errors from being amplified to a full standard deviation.
    min_variance = xp.square(_MIN_DEVIATION_IN_ULPS * resolution * running.mean) * (running.variance > 0)
    variance = xp.maximum(running.variance, min_variance)
    radius, ratio = tolerance * xp.sqrt(variance), (1 + tolerance) ** 2
    return Moments(
        running.samples,
        applied.mean.clip(running.mean - radius, running.mean + radius),
        applied.variance.clip(variance / ratio, variance * ratio),
    )
