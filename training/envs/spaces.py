"""Observations as dicts of arrays by key (`Parts`), and the spaces that describe them."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Space, Tuple

from training.core.errors import refusal
from training.spec import limits

DEFAULT_KEY = "observation"  # the key of an observation that is a single array
MASK = "action_mask"
STATE = "@state"  # the global state, for a centralized critic

ObservationPath = tuple[str | int, ...]
# "pictures" means "auto" for images, and "last" for small grids.
Channels = Literal["auto", "first", "last", "pictures"]
SUPPORTED_SPACES = (Box, Discrete, MultiDiscrete, MultiBinary)


@dataclass(frozen=True)
class Spaces:
    """The observation and action spaces of an agent or a module.

    Attributes:
        parts: The Gymnasium space of each observation key, without a batch axis. Nested keys are joined with
            dots, and an observation that is one array has the key "observation".
        action: The action space.
        slots: The number of agent slots, each of which is one agent in one sub-environment.
        frames: The number of stacked frames, for each key that is a frame stack.
        channels: The position of the environment's channel axis. The first connector moves it last.
        unsupported: The type name of each key that is never read.
        binary: The keys with the bounds 0 and 1, which their encoded space may lack.
    """

    parts: dict[str, Any]
    action: Any
    slots: int = 1
    frames: dict[str, int] = field(default_factory=dict)
    channels: Channels = "auto"
    unsupported: dict[str, str] = field(default_factory=dict)
    binary: frozenset[str] = frozenset()

    @property
    def inputs(self) -> dict[str, Any]:
        """The spaces that connectors transform and networks read: all of `parts` except the action mask."""
        return {name: space for name, space in self.parts.items() if name != MASK}

    def with_parts(self, changed: dict[str, Any]) -> "Spaces":
        """Return a copy with the spaces in `changed` added or replaced. Those keys lose their `frames` entry."""
        frames = {name: count for name, count in self.frames.items() if name not in changed}
        return replace(self, parts={**self.parts, **changed}, frames=frames)


def iter_leaf_spaces(
    space: Space[Any], path: ObservationPath = ()
) -> Iterator[tuple[ObservationPath, Space[Any]]]:
    if isinstance(space, Dict | Tuple):
        for key, subspace in space.spaces.items() if isinstance(space, Dict) else enumerate(space.spaces):
            yield from iter_leaf_spaces(subspace, (*path, key))
    else:
        yield path, space


def format_observation_key(path: ObservationPath) -> str:
    return ".".join(map(str, path)) or DEFAULT_KEY


def get_storage_dtype(space: Any) -> np.dtype[Any]:
    return np.dtype(np.float32) if space.dtype == np.float16 else space.dtype


def floats(shape: tuple[int, ...], dtype: Any = np.float32) -> Box:
    """Return an unbounded `Box` with the given `shape` and `dtype`."""
    return Box(-np.inf, np.inf, shape, dtype)


def check_observation_size(shape: tuple[int, ...], *path: str) -> None:
    """Raise `SpecError` if `shape` exceeds the limit. Call it before a Box allocates per-element bounds."""
    if math.prod(shape) > limits.LAYER_OUTPUT:
        raise refusal(f"an observation may hold {limits.LAYER_OUTPUT:,} values", *path)


def get_float_dtype(space: Any) -> type[np.floating[Any]]:
    """Return the narrowest float dtype that holds the values of `space`."""
    return np.float32 if np.can_cast(space.dtype, np.float32) else np.float64


def is_image(space: Any) -> bool:
    """Return whether `space` is a 3-D or uint8 2-D Box whose two largest axes have a length of at least 8."""
    if not isinstance(space, Box) or len(space.shape) not in (2, 3):
        return False
    sides = sorted(space.shape)[-2:]
    return min(sides) >= 8 and (space.dtype == np.uint8 or len(space.shape) == 3)


def has_channels_first(space: Any, channels: Channels) -> bool:
    """Return whether the first of three axes holds the channels.

    Unless `channels` says so, it does if only the other two are equal, or if it is the shortest, has length 4 or
    less, and the last is longer than 4.
    """
    if len(space.shape) != 3 or channels == "last" or (channels == "pictures" and not is_image(space)):
        return False
    first, middle, last = space.shape
    return channels == "first" or first != middle == last or (first <= 4 < last and first < middle)


def get_input_scale(space: Any) -> float:
    """Return the factor for network inputs: 1 / upper bound for a uint8 Box, and otherwise 1."""
    return 1 / max(int(space.high.max()), 1) if isinstance(space, Box) and space.dtype == np.uint8 else 1.0


def get_choice_counts(space: Any) -> list[int] | None:
    """Return the size of each factor of a discrete space, or None for a Box."""
    if isinstance(space, Discrete):
        return [int(space.n)]
    if isinstance(space, MultiDiscrete):
        return space.nvec.ravel().tolist()
    return [2] * math.prod(space.shape) if isinstance(space, MultiBinary) else None


def get_action_format(space: Any) -> tuple[int, type[np.generic]]:
    """Return the width and dtype of a policy's actions: an index per factor, or a float per element."""
    return math.prod(space.shape), np.float32 if isinstance(space, Box) else np.int64


def get_bounded_mask(space: Box) -> np.ndarray:
    """Return the mask of elements with two finite bounds. Some environments use the largest float for none."""
    return (np.abs(space.low.astype(float)) < 1e18) & (np.abs(space.high.astype(float)) < 1e18)


def has_unit_bounds(space: Any) -> np.ndarray:
    """Return the mask of the values of a Box or a MultiBinary whose bounds are 0 and 1."""
    if isinstance(space, MultiBinary):
        return np.ones(space.shape, bool)
    return (space.low == 0) & (space.high == 1)


def format_space(space: Any) -> str:
    if not isinstance(space, Box):
        return str(space)
    low, high = np.unique(space.low), np.unique(space.high)
    bounds = (
        f", {low[0]:g}..{high[0]:g}" if len(low) == len(high) == 1 and get_bounded_mask(space).all() else ""
    )
    return f"Box({'x'.join(map(str, space.shape)) or 'scalar'}, {space.dtype}{bounds})"


def format_observation_spaces(parts: dict[str, Any]) -> str:
    if list(parts) == [DEFAULT_KEY]:
        return format_space(parts[DEFAULT_KEY])
    return ", ".join(f"{name}: {format_space(space)}" for name, space in parts.items())


def to_json(space: Any) -> dict[str, Any]:
    if isinstance(space, Box):
        bounds = {"low": _encode_bounds(space.low), "high": _encode_bounds(space.high)}
        return {"type": "Box", "shape": list(space.shape), "dtype": space.dtype.name, **bounds}
    if isinstance(space, Discrete):
        return {"type": "Discrete", "n": int(space.n), "start": int(space.start)}
    if isinstance(space, MultiDiscrete):
        return {"type": "MultiDiscrete", "nvec": space.nvec.tolist(), "start": space.start.tolist()}
    return {"type": "MultiBinary", "n": np.asarray(space.n).tolist()}


def _encode_bounds(values: np.ndarray) -> list[str]:
    """Return bounds as strings, since JSON has no infinity. Identical bounds are stored once."""
    flat = values.ravel().astype(np.uint8) if values.dtype == bool else values.ravel()
    return [repr(value) for value in (flat[:1] if (flat == flat[:1]).all() else flat).tolist()]


def from_json(data: dict[str, Any]) -> Space[Any]:
    if data["type"] == "Box":
        dtype, shape = np.dtype(data["dtype"]), tuple(data["shape"])
        parse_number = float if dtype.kind == "f" else int
        low, high = (
            np.resize(np.array([*map(parse_number, data[key])], dtype), shape) for key in ("low", "high")
        )
        return Box(low, high, shape, dtype.type)
    if data["type"] == "Discrete":
        return Discrete(data["n"], start=data["start"])
    if data["type"] == "MultiDiscrete":
        return MultiDiscrete(data["nvec"], start=data["start"])
    return MultiBinary(data["n"])
