"""Connectors that encode, normalize, clip and flatten observations."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial, reduce
from typing import Any

import numpy as np
from gymnasium.spaces import Box, MultiBinary

from training.connectors.base import ObservationConnector
from training.connectors.feature_statistics import FeatureStatistics
from training.connectors.filtering import select_keys
from training.core.registry import implements
from training.envs.spaces import (
    DEFAULT_KEY,
    MASK,
    STATE,
    Spaces,
    check_observation_size,
    floats,
    get_choice_counts,
    get_float_dtype,
    get_input_scale,
    get_storage_dtype,
    has_channels_first,
    has_unit_bounds,
    is_image,
)
from training.ops import collectives
from training.ops.arrays import (
    Array,
    Constant,
    DeviceBuffer,
    Parts,
    as_double,
    as_float,
    assign_state,
    concatenate_arrays,
    is_tensor,
    like,
    namespace,
    to_device,
)
from training.ops.moments import Moments, count_window_samples
from training.spec import connectors as specs

_UPDATE_STATE = "@update"  # in the normalizer's state, beside the observation keys


class PartwiseConnector(ObservationConnector):
    """Applies a separate function to each of some observation keys. It is inactive if there are none."""

    def __init__(self, spec: Any, spaces: Spaces) -> None:
        super().__init__(spec, spaces)
        plans = {
            name: plan for name, space in spaces.inputs.items() if (plan := self.plan_transform(name, space))
        }
        self.functions = {name: function for name, (function, _) in plans.items()}
        self.spaces = spaces.with_parts({name: space for name, (_, space) in plans.items()})
        self.active = bool(plans)

    def plan_transform(self, name: str, space: Any) -> tuple[Callable[[Array], Array], Box] | None:
        """Return the function for the key `name` and its output space, or None to leave the key unchanged."""
        raise NotImplementedError

    def transform(self, parts: Parts) -> Parts:
        return parts | {name: function(parts[name]) for name, function in self.functions.items()}


def make_one_hot_encoder(sizes: list[int], start: Any = 0) -> Callable[[Array], Array]:
    """Return a function from [rows, factors] indices to the concatenated one-hot vectors of the factors."""
    factor = np.repeat(np.arange(len(sizes)), sizes)
    value = np.concatenate([np.arange(size) for size in sizes]) + np.resize(start, len(sizes))[factor]
    factors, values = Constant(factor), Constant(value)
    return lambda x: as_float(x.reshape(x.shape[0], -1)[:, factors.like(x)] == values.like(x))


def _as_type(x: Array, dtype: Any) -> Array:
    """Return `x` as `dtype`, which is float32 or float64."""
    return as_float(x) if dtype == np.float32 else as_double(x)


class EncodeObservations(PartwiseConnector):
    """The default first connector. Each output is a Box of floats or of uint8, and images are channels-last.

    Floats are float32. With `precise`, values that need float64 keep it, for a normalizer that follows.
    """

    def __init__(self, spec: Any, spaces: Spaces, precise: bool = False) -> None:
        self.precise = precise
        binary = frozenset(
            name
            for name, space in spaces.inputs.items()
            if isinstance(space, Box | MultiBinary) and has_unit_bounds(space).all()
        )
        super().__init__(spec, replace(spaces, binary=binary))

    def plan_transform(self, name: str, space: Any) -> tuple[Callable[[Array], Array], Box] | None:
        if not isinstance(space, MultiBinary) and (sizes := get_choice_counts(space)):
            check_observation_size((sum(sizes),), "env", "id")
            return make_one_hot_encoder(sizes, space.start), Box(0, 1, (sum(sizes),), np.float32)
        shape: tuple[int, ...] = space.shape or (1,)
        is_channels_first = has_channels_first(space, self.spaces.channels)
        if is_channels_first:
            shape = (*shape[1:], shape[0])
        elif is_image(space):
            shape = (*shape, 1)[:3]
        dtype = get_float_dtype(space) if self.precise and not is_image(space) else np.float32
        needs_cast = get_storage_dtype(space) not in (dtype, np.uint8)
        if not (needs_cast or is_channels_first) and shape == space.shape:
            return None

        def encode_values(x: Array) -> Array:
            x = namespace(x).permute_dims(x, (0, 2, 3, 1)) if is_channels_first else x.reshape(-1, *shape)
            return _as_type(x, dtype) if needs_cast else x

        if get_storage_dtype(space) == np.uint8:
            return encode_values, Box(0, int(space.high.max()), shape, np.uint8)
        return encode_values, floats(shape, dtype)


class RoundToFloat32(PartwiseConnector):
    """A default connector that casts the remaining float64 keys of a module without a normalizer."""

    def __init__(self, spaces: Spaces) -> None:
        super().__init__(None, spaces)
        self.spaces.frames.update(spaces.frames)

    def plan_transform(self, name: str, space: Any) -> tuple[Callable[[Array], Array], Box] | None:
        return _plan_float32_cast(space)


def _plan_float32_cast(space: Any) -> tuple[Callable[[Array], Array], Box] | None:
    return (as_float, floats(space.shape)) if space.dtype == np.float64 else None


@implements(specs.NormalizeObservations)
class NormalizeObservations(PartwiseConnector):
    """On the host, rows are buffered until they number a sixteenth of those counted, or span 64 steps.

    After `move_statistics`, each call of `observe` updates the statistics.
    """

    running = is_traceable = True
    shared_keys: tuple[str, ...] = ()  # keys that share their statistics, set by `build_module`

    def __init__(self, spec: specs.NormalizeObservations, spaces: Spaces) -> None:
        self.tolerance: Any = 0.0 if spec.tolerance == "auto" else spec.tolerance
        self._excluded = select_keys(spaces, spec.exclude, "exclude")
        super().__init__(spec, spaces)
        inputs = {name: spaces.parts[name] for name in self.functions if name not in self._excluded}
        self._types = {name: get_float_dtype(space) for name, space in inputs.items()}
        self._resolutions = {name: float(np.finfo(dtype).eps) for name, dtype in self._types.items()}
        self._declared_binary = {
            name: has_unit_bounds(space) | (name in spaces.binary) for name, space in inputs.items()
        }
        self._warmup_samples = count_window_samples(spaces.slots, minimum=1024)
        self._buffer: list[Parts] = []
        self._buffered_row_count = self._merged_row_count = 0
        self._terms: dict[str, tuple[Constant | DeviceBuffer, ...]] = {
            name: (Constant(np.empty(0)), Constant(np.empty(0))) for name in inputs
        }
        self._statistics = {
            name: FeatureStatistics.create_empty(space.shape) for name, space in inputs.items()
        }
        self._update_terms()

    def plan_transform(self, name: str, space: Any) -> tuple[Callable[[Array], Array], Box] | None:
        if name in self._excluded:
            return _plan_float32_cast(space)
        if is_image(space) and space.dtype == np.uint8 and max(space.shape[:2]) > self.spec.images_up_to:
            return None
        return partial(self._standardize_key, name), Box(
            -self.spec.clip, self.spec.clip, space.shape, np.float32
        )

    @property
    def moments(self) -> dict[str, Moments]:
        """A NumPy copy of the applied moments of each normalized key."""
        return {name: statistics.applied.to_numpy() for name, statistics in self._statistics.items()}

    def move_statistics(self, device: Any, rollout_length: int) -> None:
        if is_tensor(self.tolerance):
            return
        if self._buffer:
            self._flush_buffer()
        self.tolerance = to_device(self.tolerance, device)
        for name, statistics in self._statistics.items():
            self._statistics[name] = to_device(statistics, device)
            self._declared_binary[name] = to_device(self._declared_binary[name], device)
            # A step that is already traced holds the tensors that `like` returns.
            self._terms[name] = tuple(DeviceBuffer(term.like(self.tolerance)) for term in self._terms[name])

    def _update_terms(self) -> None:
        """Recompute the offset and the scale that `transform` applies to each key."""
        for name, statistics in self._statistics.items():
            if name in self.shared_keys:
                statistics = reduce(
                    FeatureStatistics.merge_key, (self._statistics[key] for key in self.shared_keys)
                )
            offset, scale = statistics.compute_affine_terms(self.spec.epsilon)
            self._terms[name][0].set(_as_type(offset, self._types[name]))
            self._terms[name][1].set(scale)

    def _standardize_key(self, name: str, x: Array) -> Array:
        mean, scale = self._terms[name]
        return as_float(((x - mean.like(x)) * scale.like(x)).clip(-self.spec.clip, self.spec.clip))

    @property
    def needs_doubles(self) -> bool:
        """Whether rounding a key to float32 would change it by over a thousandth of its standard deviation."""
        for name, moments in self.moments.items():
            deviation, magnitude = np.sqrt(moments.variance), np.abs(moments.mean)
            varies = deviation > 1e-14 * magnitude
            if self._types[name] == np.float64 and (varies & (magnitude * 2**-24 > 1e-3 * deviation)).any():
                return True
        return False

    def observe(self, parts: Parts, acting: np.ndarray | None) -> None:
        """Count the rows that `acting` selects. After `move_statistics` it may be None, which selects all."""
        rows = parts if acting is None else {name: parts[name][acting] for name in self._statistics}
        if is_tensor(self.tolerance):
            if acting is None or acting.any():
                self._add_rows({name: self._to_tensor(rows[name]) for name in self._statistics})
            return
        assert acting is not None
        self._buffer.append(rows)
        # Ranks must merge at the same steps, so they count every slot, whether it acts or not.
        row_count = (
            int(np.count_nonzero(acting))
            if collectives.get_world_size() == 1
            else len(acting) * collectives.get_world_size()
        )
        self._buffered_row_count += row_count
        if 16 * self._buffered_row_count >= self._merged_row_count or len(self._buffer) >= 64:
            self._flush_buffer()

    def _to_tensor(self, rows: Array) -> Array:
        return rows if is_tensor(rows) else like(self.tolerance, rows)

    def _flush_buffer(self) -> None:
        self._add_rows(
            {name: concatenate_arrays([rows[name] for rows in self._buffer]) for name in self._statistics}
        )
        self._buffer, self._buffered_row_count = [], 0
        self._merged_row_count = self._count_merged_rows()

    def _count_merged_rows(self) -> int:
        return max((int(statistics.running.samples) for statistics in self._statistics.values()), default=0)

    def _add_rows(self, rows: Parts) -> None:
        for name, statistics in self._statistics.items():
            updated = statistics.add_rows(
                rows[name],
                self._declared_binary[name],
                tolerance=self.tolerance * (statistics.running.samples >= self._warmup_samples),
                resolution=self._resolutions[name],
            )
            self._statistics[name] = assign_state(statistics, updated)
        self._update_terms()

    def state(self) -> dict[str, Any]:
        applied = {name: moments._asdict() for name, moments in self.moments.items()}
        update_state = {name: statistics.get_update_state() for name, statistics in self._statistics.items()}
        return applied | {_UPDATE_STATE: update_state} if applied else {}

    def load_state(self, state: dict[str, Any]) -> None:
        """A key that was not saved, such as the global state of a new critic, keeps its statistics."""
        for name, statistics in self._statistics.items():
            if name in state:
                loaded = FeatureStatistics.from_state(state[name], state.get(_UPDATE_STATE, {}).get(name))
                self._statistics[name] = assign_state(statistics, loaded)
        self._merged_row_count = self._count_merged_rows()
        self._update_terms()


@implements(specs.ClipObservations)
class ClipObservations(PartwiseConnector):
    def plan_transform(self, name: str, space: Any) -> tuple[Callable[[Array], Array], Box] | None:
        if is_image(space) and space.dtype == np.uint8:
            return None
        low, high = self.spec.low, self.spec.high
        dtype = get_float_dtype(space)
        return lambda x: _as_type(x, dtype).clip(low, high), Box(low, high, space.shape, dtype)


def flatten_observation(parts: Parts, scales: dict[str, float], dtype: Any = np.float32) -> Array:
    """Return the keys in `scales`, scaled, flattened and concatenated to [rows, features]."""
    rows = [_as_type(parts[name], dtype).reshape(parts[name].shape[0], -1) for name in scales]
    rows = [row if scale == 1 else row * scale for row, scale in zip(rows, scales.values(), strict=True)]
    return rows[0] if len(rows) == 1 else namespace(rows[0]).concat(rows, axis=1)


@implements(specs.Flatten)
class Flatten(ObservationConnector):
    def __init__(self, spec: specs.Flatten, spaces: Spaces) -> None:
        inputs = {name: space for name, space in sorted(spaces.parts.items()) if name not in (MASK, STATE)}
        self._scales = {name: get_input_scale(space) for name, space in inputs.items()}
        self._unchanged_keys = [name for name in spaces.parts if name not in inputs]
        self._type = np.float64 if any(space.dtype == np.float64 for space in inputs.values()) else np.float32
        flat = floats((sum(math.prod(space.shape) for space in inputs.values()),), self._type)
        parts = {DEFAULT_KEY: flat} | {name: spaces.parts[name] for name in self._unchanged_keys}
        super().__init__(spec, replace(spaces, parts=parts, frames={}))

    def transform(self, parts: Parts) -> Parts:
        return {DEFAULT_KEY: flatten_observation(parts, self._scales, self._type)} | {
            name: parts[name] for name in self._unchanged_keys
        }
