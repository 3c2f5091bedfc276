"""Aggregates the numbers in an environment's `info` over an episode, with the reductions in `env.info`."""

import operator
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import lru_cache
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np

from training.envs.checks import as_array

MAX_KEYS = 50  # reported keys, in addition to those that the spec names
_MAX_STORED_KEYS = 1000  # per episode, since an environment may add a new key at each step
_MAX_MAGNITUDE = 1e100  # larger values are treated as infinite, since their sums would overflow

_NUMBER_TYPES = (int, float, np.integer, np.floating, np.bool_)
_FLAG_TYPES = (bool, np.bool_)
_FLAG_KEYS = ("is_success", "success")  # many environments report these as 0.0 or 1.0
_AUTORESET_KEYS = ("final_obs", "final_observation", "final_info")
_REDUCERS: dict[str, Callable[[Any, Any], Any]] = {
    "sum": operator.add,
    "mean": operator.add,
    "max": np.maximum,
    "min": np.minimum,
}


class EpisodeInfo(NamedTuple):
    """One episode's aggregated `info`. `flags` names the boolean keys, which default to false."""

    numbers: Mapping[str, float] = {}
    flags: frozenset[str] = frozenset()


NO_INFO = EpisodeInfo()


class InfoAggregator:
    """Aggregates one agent's `info` over an episode. Nested dicts give keys such as `costs.fuel`."""

    def __init__(self, reductions: Mapping[str, str]) -> None:
        self._reductions = {key: reduction for key, reduction in reductions.items() if reduction != "last"}
        self._sums = {key: 0.0 for key, reduction in reductions.items() if reduction == "sum"}
        self.clear()

    def clear(self) -> None:
        self._latest: dict[Any, Any] = {}
        self._combined: dict[str, float] = {}
        self._counts: dict[str, int] = {}

    def add(self, info: Mapping[Any, Any], prefix: str = "") -> None:
        if len(self._latest) > _MAX_STORED_KEYS and not prefix:
            self._latest = {key: self._latest[key] for key in self._combined}
        for key, value in info.items():
            if prefix:
                key = f"{prefix}{key}"
            if isinstance(value, _NUMBER_TYPES):
                self._add_value(key, value)
            elif isinstance(value, dict):
                if not prefix:
                    self.add(value, f"{key}.")
            elif isinstance(value, np.ndarray) and value.size == 1 and value.dtype.kind in "biuf":
                self._add_value(key, value.item())

    def _add_value(self, key: Any, value: Any) -> None:
        number = float(value)
        if not -_MAX_MAGNITUDE < number < _MAX_MAGNITUDE:
            return
        self._latest[key] = value
        if key in self._reductions:
            if key in self._combined:
                number = _REDUCERS[self._reductions[key]](self._combined[key], number)
            self._combined[key] = number
            self._counts[key] = self._counts.get(key, 0) + 1

    def get_result(self) -> EpisodeInfo:
        if not (self._latest or self._sums):
            return NO_INFO
        numbers = self._sums | self._latest | self._combined
        for key, count in self._counts.items():
            if self._reductions[key] == "mean":
                numbers[key] /= count
        flags = [
            key for key, value in self._latest.items() if isinstance(value, _FLAG_TYPES) or key in _FLAG_KEYS
        ]
        return EpisodeInfo(
            {_to_printable(key): float(value) for key, value in numbers.items()},
            frozenset(map(_to_printable, flags)),
        )


def _iterate_masked(info: Mapping[Any, Any], rows: np.ndarray) -> Iterator[tuple[Any, Any, np.ndarray]]:
    """Yield each key of a vector `info`, its value, and those of `rows` that its mask `_key` marks."""
    for key, value in info.items():
        if str(key).startswith("_") or key in _AUTORESET_KEYS:
            continue
        mask = info.get(f"_{key}")
        if getattr(mask, "shape", None) in (rows.shape, (*rows.shape, 1)):
            yield key, value, rows & as_array(mask, f"info['_{key}']").ravel().astype(bool)
        else:
            yield key, value, rows


def split_info(info: Mapping[Any, Any], rows: np.ndarray) -> dict[int, dict[Any, Any]]:
    """Return the `info` of each sub-environment that `rows` marks. A value with no batch axis goes to all."""
    row_infos: dict[int, dict[Any, Any]] = {row: {} for row in np.flatnonzero(rows).tolist()}
    for key, value, key_rows in _iterate_masked(info, rows):
        if isinstance(value, dict):
            value = split_info(value, key_rows)
        elif tuple(getattr(value, "shape", ()))[:1] != rows.shape:
            value = [value] * len(rows)
        for row in np.flatnonzero(key_rows).tolist():
            row_infos[row][key] = value[row]
    return row_infos


class VectorInfoAggregator:
    """Aggregates a vector environment's `info`: an array per key, with an optional mask under `_key`."""

    def __init__(self, reductions: Mapping[str, str], num_envs: int) -> None:
        self._reductions, self._num_envs = reductions, num_envs
        self.clear()

    def clear(self) -> None:
        self._columns: dict[str, _Column] = {}

    def add(self, info: Mapping[Any, Any], rows: np.ndarray, prefix: str = "") -> None:
        """Add one step's `info` for the sub-environments that the boolean mask `rows` marks."""
        for key, value, key_rows in _iterate_masked(info, rows):
            name = f"{prefix}{key}"
            if isinstance(value, dict) and not prefix:
                self.add(value, key_rows, f"{key}.")
            elif (values := self._to_column(value)) is not None:
                if name not in self._columns and len(self._columns) < _MAX_STORED_KEYS:
                    self._columns[name] = _Column(self._reductions.get(name, "last"), values)
                if name in self._columns:
                    self._columns[name].add(values, key_rows)

    def _to_column(self, value: Any) -> np.ndarray | None:
        if getattr(value, "shape", None) not in ((self._num_envs,), (self._num_envs, 1)):
            return None
        values = np.asarray(value.detach().cpu() if hasattr(value, "detach") else value).ravel()
        if values.dtype == object and all(item is None or isinstance(item, _NUMBER_TYPES) for item in values):
            # Gymnasium stores np.bool_ as objects.
            values = np.array([item if item is not None else False for item in values])
        return values if values.dtype.kind in "biuf" else None

    def pop_result(self, env_index: int) -> EpisodeInfo:
        """Return and clear the aggregated `info` of sub-environment `env_index`."""
        aggregator = InfoAggregator(self._reductions)
        aggregator.add(
            {
                name: column.pop_value(env_index)
                for name, column in self._columns.items()
                if column.counts[env_index]
            }
        )
        return aggregator.get_result()


class _Column:
    """The running aggregate of one key, for each sub-environment."""

    def __init__(self, reduction: str, example: np.ndarray) -> None:
        self.reduction, self.is_flag = reduction, example.dtype == bool
        self.values, self.counts = np.zeros(len(example)), np.zeros(len(example), np.int64)

    def add(self, values: np.ndarray, rows: np.ndarray) -> None:
        values = values.astype(np.float64)
        rows = rows & (np.abs(values) < _MAX_MAGNITUDE)
        if self.reduction != "last":
            values = np.where(self.counts > 0, _REDUCERS[self.reduction](self.values, values), values)
        self.values[rows] = values[rows]
        self.counts += rows

    def pop_value(self, env_index: int) -> float | bool:
        value = self.values[env_index] / (self.counts[env_index] if self.reduction == "mean" else 1)
        self.counts[env_index] = 0
        return bool(value) if self.is_flag and value in (0, 1) else value


def aggregate_agent_infos(infos: list[EpisodeInfo]) -> EpisodeInfo:
    """Average each key over the agents that reported it, and each flag over all agents."""
    flags = frozenset(key for info in infos for key in info.flags)
    filled = [dict.fromkeys(sorted(flags), 0.0) | dict(info.numbers) for info in infos]
    keys = dict.fromkeys(key for numbers in filled for key in numbers)
    return EpisodeInfo(
        {key: fmean(numbers[key] for numbers in filled if key in numbers) for key in keys}, flags
    )


class InfoKeys:
    """Selects the keys that a run reports: `named_keys`, and the first `MAX_KEYS` others that appear."""

    def __init__(self, named_keys: Iterable[str] = ()) -> None:
        self._keys = set(named_keys)
        self._max_keys = len(self._keys) + MAX_KEYS
        self._flags: dict[str, float] = {}

    def build_rows(self, infos: list[EpisodeInfo]) -> list[dict[str, float]]:
        """Return each episode's values under `info/<key>`, with 0 for a known flag that it lacks."""
        for info in infos:
            for key in info.numbers:
                if len(self._keys) < self._max_keys:
                    self._keys.add(key)
                if key in info.flags and key in self._keys:
                    self._flags[f"info/{key}"] = 0.0
        return [
            self._flags | {f"info/{key}": value for key, value in info.numbers.items() if key in self._keys}
            for info in infos
        ]


@lru_cache(maxsize=_MAX_STORED_KEYS, typed=True)
def _to_printable(key: Any) -> str:
    """Return `key` without unprintable characters, because a database rejects NUL."""
    return "".join(character for character in str(key) if character.isprintable())
