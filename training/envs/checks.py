"""Validates an environment's outputs, which an array assignment would silently broadcast or round."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Discrete, MultiBinary, MultiDiscrete

from training.core.errors import RunError
from training.envs.spaces import format_space
from training.ops.arrays import Array, to_numpy

_FLOAT32_MAX = float(np.finfo(np.float32).max)

WarningCallback = Callable[[str], None]
"""A callback that receives a warning about a harmless mismatch."""


class EnvOutputError(RunError):
    """An environment's output is invalid. This is a bug, so the environment is not restarted."""

    def __init__(self, description: str) -> None:
        super().__init__(f"the environment gave {description}")
        self.description = description


def _format_value(value: Any) -> str:
    return " ".join(f"{value!r:.120}".split())


def as_array(value: Any, subject: str) -> np.ndarray:
    """Return `value`, which may be a tensor on any device, as a numeric array, or raise `EnvOutputError`."""
    if hasattr(value, "detach"):
        value = value.detach().cpu()
    try:
        array = np.asarray(value)
    except ValueError:
        raise EnvOutputError(f"an {subject} with rows of different lengths: {_format_value(value)}") from None
    if array.dtype.kind not in "biuf":
        raise EnvOutputError(f"an {subject} that is not numeric: {_format_value(value)}")
    return array


def reshape_checked(array: np.ndarray, shape: tuple[int, ...], subject: str) -> np.ndarray:
    """Return `array` reshaped to `shape`. Only axes of length 1 may differ, so no value changes its position."""
    if array.shape == shape:
        return array
    if array.squeeze().shape != tuple(size for size in shape if size != 1):
        raise EnvOutputError(
            f"an {subject} of shape {array.shape}, expected {shape}: {_format_value(array.tolist())}"
        )
    return array.reshape(shape)


def _get_discrete_range(space: Any) -> tuple[Any, Any] | None:
    if isinstance(space, Discrete):
        return int(space.start), int(space.start + space.n - 1)
    if isinstance(space, MultiDiscrete):
        return space.start, space.start + space.nvec - 1
    return (0, 1) if isinstance(space, MultiBinary) else None


class SpaceValidator:
    """Validates the values of one observation key against `space`."""

    def __init__(
        self, space: Any, subject: str, notify: WarningCallback, batch: tuple[int, ...] = ()
    ) -> None:
        """`batch` is the shape of the axes that precede those of `space`."""
        self.space, self.subject, self.notify = space, subject, notify
        self.shape, self.dtype = (*batch, *space.shape), space.dtype
        self.range = _get_discrete_range(space)

    def validate(self, value: Any) -> Any:
        if self.range is None:
            if type(value) is np.ndarray and value.shape == self.shape and value.dtype == self.dtype:
                return value
        elif type(value) is int and not self.shape and self.range[0] <= value <= self.range[1]:
            return value
        return self._convert_and_check(value)

    def _convert_and_check(self, value: Any) -> np.ndarray:
        array = reshape_checked(as_array(value, self.subject), self.shape, self.subject)
        if self.range is not None:
            low, high = self.range
            self._reject_invalid(array, (array < low) | (array > high), "outside its space")
        if array.dtype != self.dtype:
            self._require_lossless(array)
        if self.range is None and isinstance(value, np.ndarray) and not np.can_cast(array.dtype, self.dtype):
            self.notify(f"the {self.subject} has dtype {array.dtype}, but its space has dtype {self.dtype}")
        return array

    def _require_lossless(self, array: np.ndarray) -> None:
        if self.dtype.kind != "f":
            with np.errstate(invalid="ignore"):
                changed = array.astype(self.dtype) != array
            self._reject_invalid(array, changed, f"as {array.dtype}, which does not fit its space")

    def _reject_invalid(self, array: np.ndarray, invalid_mask: np.ndarray, reason: str) -> None:
        if invalid_mask.any():
            raise EnvOutputError(
                f"the {self.subject} value {array[invalid_mask][0]!s} {reason} {format_space(self.space)}"
            )


class DeviceValidator(SpaceValidator):
    """Validates only the shape, for Box values that stay on their device."""

    def validate(self, value: Any) -> Any:
        return reshape_checked(value.detach(), self.shape, self.subject)


def require_finite(values: Array, subject: str) -> None:
    """Raise `EnvOutputError` if a value is NaN or exceeds the range of float32, which networks compute in."""
    if not isinstance(values, np.ndarray):
        if not values.is_floating_point() or not values.numel() or values.abs().max().item() < _FLOAT32_MAX:
            return
        values = to_numpy(values)
    if values.dtype.kind != "f":
        return
    if float(np.vdot(values, values)) < _FLOAT32_MAX:  # fast path for nearly all inputs
        return
    if np.isnan(values).any():
        raise EnvOutputError(f"NaN {subject}")
    if (max_magnitude := float(np.abs(values).max())) > _FLOAT32_MAX:
        raise EnvOutputError(
            f"an infinite {subject}" + (f": {max_magnitude:g}" if max_magnitude < math.inf else "")
        )


def format_bounds_warning(values: np.ndarray, space: Any, subject: str) -> str | None:
    """Return a warning if `space` is a Box and `values` exceed its bounds, or else None."""
    if not isinstance(space, Box) or ((values >= space.low) & (values <= space.high)).all():
        return None
    return f"the {subject} is out of bounds: it spans {values.min():g} to {values.max():g} in {format_space(space)}"


def as_reward(value: Any) -> float:
    try:
        if not isinstance(value, str | bytes):
            return float(value.item() if hasattr(value, "item") else value)
    except (TypeError, ValueError, RuntimeError):
        pass
    raise EnvOutputError(f"the reward {value!r:.80}, which is not one number")


def require_info(info: Any) -> None:
    if not isinstance(info, dict):
        raise EnvOutputError(f"the info {info!r:.80}; info must be a dict, so return {{}} if there is none")


def unpack_reset_result(result: Any) -> tuple[Any, dict[Any, Any]]:
    if not (isinstance(result, tuple | list) and len(result) == 2):
        raise EnvOutputError(
            f"{_format_value(result)} from reset, expected (observation, info). {OLD_GYM_HINT}"
        )
    require_info(result[1])
    return result[0], result[1]


OLD_GYM_HINT = (
    "That is the old Gym API: reset must take a seed and return (observation, info), and step must return "
    "(observation, reward, terminated, truncated, info). Shimmy's GymV21CompatibilityV0 adapts such an environment"
)
