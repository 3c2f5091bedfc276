"""Functions that accept NumPy arrays and tensors alike, so that a computation is written once for both."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

Array = Any
"""A NumPy array or a tensor."""

Parts = dict[str, Array]
"""A batch of observations: an array for each observation key, all with the same leading axes."""

_HOST_TYPES = (np.ndarray, np.generic, float, int)


def is_tensor(array: Array) -> bool:
    """Return False for NumPy's arrays and scalars and for Python's numbers, without importing torch."""
    return not isinstance(array, _HOST_TYPES)


def namespace(array: Array) -> Any:
    """Return the array API module for `array`: NumPy, or the torch wrapper of `array_api_compat` for a tensor."""
    if isinstance(array, _HOST_TYPES):
        return np
    from array_api_compat import torch

    return torch


def like(array: Array, constant: Array) -> Array:
    """Return the NumPy array `constant` in the library and on the device of `array`. Its dtype is preserved."""
    if isinstance(array, _HOST_TYPES):
        return constant
    return namespace(array).asarray(constant, device=array.device)


class Constant:
    """A NumPy array that is cached on each device where it is used. `set` updates the cached tensors in place."""

    def __init__(self, values: np.ndarray) -> None:
        self.values = values
        self._tensors: dict[Any, Array] = {}

    def set(self, values: np.ndarray) -> None:
        self.values = values
        for tensor in self._tensors.values():
            tensor.copy_(tensor.new_tensor(values))

    def like(self, array: Array) -> Array:
        """Return the values in the library and on the device of `array`."""
        if isinstance(array, np.ndarray):
            return self.values
        if array.device not in self._tensors:
            import torch

            if type(array) is not torch.Tensor:  # an export's fake tensor, which must not be cached
                return like(array, self.values)
            self._tensors[array.device] = to_device(self.values, array.device)
        return self._tensors[array.device]


class DeviceBuffer:
    """A replacement for a `Constant` whose values are computed on a device, and therefore stored there."""

    def __init__(self, tensor: Array) -> None:
        self._tensor = tensor

    def set(self, values: Array) -> None:
        self._tensor.copy_(values)

    def like(self, array: Array) -> Array:
        return to_numpy(self._tensor) if isinstance(array, np.ndarray) else self._tensor


def to_numpy(array: Array) -> np.ndarray:
    """Return `array` as a NumPy array, which shares the memory of a CPU tensor."""
    return array if isinstance(array, _HOST_TYPES) else array.cpu().numpy()  # type: ignore[return-value]


def copy_to_numpy(array: Array) -> np.ndarray:
    return np.array(to_numpy(array))


def to_device(values: Any, device: Any) -> Any:
    """Return copies on `device` of a NumPy array, a number or a named tuple of those. Numbers become float64.

    The tensors can be updated in place both in and outside of inference mode.
    """
    import torch

    if isinstance(values, tuple):
        return type(values)(*(to_device(field, device) for field in values))
    array = np.asarray(values, np.float64 if type(values) is int else None)
    with torch.inference_mode(False):
        return torch.tensor(array, device=device)


def assign_state[Value](target: Value, value: Any, condition: Any = True) -> Value:
    """Return `value` if the scalar `condition` is true, else `target`. Use it as `x = assign_state(x, value)`.

    A `target` that is a tensor, or a named tuple of tensors, is updated in place and returned, as a traced step
    requires. NumPy values are never modified.
    """
    destination: Any = target
    if isinstance(destination[-1] if isinstance(destination, tuple) else destination, _HOST_TYPES):
        return value if condition else target
    if isinstance(destination, tuple):
        for field, new_field in zip(destination, value, strict=True):
            assign_state(field, new_field, condition)
    elif is_tensor(value := select_if(condition, value, destination)):
        destination.copy_(value)
    elif isinstance(value, np.ndarray):
        destination.copy_(destination.new_tensor(value))
    else:
        destination.fill_(value)
    return target


def may_be_true(condition: Any) -> bool:
    """Return the scalar `condition`, or True for a tensor, whose value a traced step must not read.

    It guards work that NumPy can skip. The guarded code must still pass `condition` to `select_if` or `assign_state`.
    """
    return bool(condition) if isinstance(condition, _HOST_TYPES) else True


def select_if(condition: Any, if_true: Any, if_false: Any) -> Any:
    """Return `where(condition, if_true, if_false)` for a scalar `condition`, without NumPy's overhead."""
    if isinstance(condition, _HOST_TYPES):
        return if_true if condition else if_false
    return namespace(condition).where(condition, if_true, if_false)


def maximum(first: Any, second: Any) -> Any:
    """Return the greater of two scalars. If either is a tensor, `first` must be."""
    return first.clamp(min=second) if is_tensor(first) else max(first, second)


def minimum(first: Any, second: Any) -> Any:
    """Return the lesser of two scalars. If either is a tensor, `first` must be."""
    return first.clamp(max=second) if is_tensor(first) else min(first, second)


def stack_arrays(arrays: Sequence[Array]) -> Array:
    """Stack arrays or scalars along a new first axis. For small arrays `np.array` is faster than `np.stack`."""
    return np.array(arrays) if isinstance(arrays[0], _HOST_TYPES) else namespace(arrays[0]).stack(arrays)


def to_torch_dtype(dtype: Any) -> Any:
    """Return the torch dtype that corresponds to the NumPy `dtype`."""
    import torch

    return torch.from_numpy(np.empty(0, dtype)).dtype


def make_zeros_factory(device: Any) -> Callable[[tuple[int, ...], Any], Array]:
    """Return a function like `np.zeros` that allocates on `device`, or `np.zeros` itself if `device` is None."""
    if device is None:
        return np.zeros
    import torch

    return lambda shape, dtype: torch.zeros(shape, dtype=to_torch_dtype(dtype), device=device)


def concatenate_arrays(arrays: list[Array]) -> Array:
    return namespace(arrays[0]).concat(arrays)


def as_float(array: Array) -> Array:
    """Return `array`, a NumPy array or a tensor, as float32. It is not copied if it has that dtype."""
    return array.astype(np.float32, copy=False) if isinstance(array, np.ndarray) else array.float()


def as_double(array: Array) -> Array:
    """Return `array` as float64. It is not copied if it has that dtype."""
    return array.astype(np.float64, copy=False) if isinstance(array, np.ndarray) else array.double()


def select_rows_where(condition: Array, chosen: Array, other: Array) -> Array:
    """Return the rows of `chosen` where the boolean vector `condition` is true, and those of `other` elsewhere.

    `condition` is [rows], and the other arguments and the result are [rows, ...].
    """
    return namespace(other).where(condition.reshape(-1, *[1] * (other.ndim - 1)), chosen, other)
