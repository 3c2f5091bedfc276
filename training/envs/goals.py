"""Calls a goal-conditioned environment's `compute_reward` and `compute_terminated` for hindsight relabeling.

The calling convention is that of Stable-Baselines3's `HerReplayBuffer`: a batch of achieved goals, a batch of
desired goals, and an array with each step's `info`. Methods that accept only one goal are called once per row.
"""

import copy
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import VectorWrapper

from training.core.errors import RunError
from training.envs.errors import ENV_EXCEPTIONS, describe_error
from training.envs.info_codec import MAX_ARRAY_SIZE

ACHIEVED, DESIRED = "achieved_goal", "desired_goal"

_MAX_COPIED_SIZE = 10_000  # elements; a larger attribute, such as a data set, is shared with the clone


def _list_layers(env: Any) -> list[Any]:
    """Return the wrappers of `env`, outermost first, followed by the unwrapped environment."""
    if isinstance(env, gymnasium.Wrapper | VectorWrapper):
        return [env, *_list_layers(env.env)]
    return [env] if env.unwrapped is env else [env, env.unwrapped]


def _find_owner_index(layers: list[Any], method_name: str) -> int | None:
    """Return the index of the outermost layer that has the method, since a wrapper may override it."""
    return next((index for index, layer in enumerate(layers) if hasattr(layer, method_name)), None)


def has_compute_reward(env: Any) -> bool:
    return _find_owner_index(_list_layers(env), "compute_reward") is not None


@cache
def _get_class_without_finalizer(env_class: type) -> type:
    """Return `env_class`, or a subclass with a no-op `__del__`, so that a clone cannot close the shared simulator."""
    if not hasattr(env_class, "__del__"):
        return env_class
    return type(env_class.__name__, (env_class,), {"__del__": lambda self: None})


def _copy_attribute(value: Any) -> Any:
    if isinstance(value, np.random.Generator | np.random.RandomState):
        return copy.deepcopy(value)
    if isinstance(value, np.ndarray):
        return value.copy() if value.size <= _MAX_COPIED_SIZE else value
    if isinstance(value, list | dict | set | deque) and len(value) <= _MAX_COPIED_SIZE:
        return copy.copy(value)
    return value


def _clone_layers(env: Any) -> list[Any]:
    """Like `_list_layers`, but each layer is a clone, so a method's side effects do not affect the episode.

    Clones share the simulator, because a second instance may need a license or a robot.
    """
    clones: list[Any] = []
    inner_layer = None
    for layer in reversed(_list_layers(env)):
        try:
            clone: Any = object.__new__(_get_class_without_finalizer(layer.__class__))
        except TypeError:  # an extension type, whose state is not in `__dict__`
            clone = layer
        else:
            for name, value in vars(layer).items():
                vars(clone)[name] = clones[0] if clones and value is inner_layer else _copy_attribute(value)
        clones.insert(0, clone)
        inner_layer = layer
    return clones


class _StubMethodError(RunError):
    """The method is a stub, like those of Gymnasium-Robotics's `GoalEnv` base class."""


def _to_vector(values: Any, row_count: int) -> np.ndarray:
    if hasattr(values, "detach"):
        values = values.detach().cpu()
    if values is None:  # a stub method whose body is `pass`
        raise NotImplementedError
    return np.asarray(values, np.float32).reshape(row_count)


def _call_batched(method: Any, achieved: np.ndarray, desired: np.ndarray, infos: np.ndarray) -> np.ndarray:
    """Call `method` once, on a batch padded to a length other than 1 and the size of any goal axis.

    The result of a method that handles only one goal then has the wrong size, and `_to_vector` raises.
    """
    row_count = len(achieved)
    while row_count == 1 or row_count in achieved.shape[1:]:
        row_count += 1
    rows = np.arange(row_count) % len(achieved)
    return _to_vector(method(achieved[rows], desired[rows], infos[rows]), row_count)[: len(achieved)]


def _call_per_row(method: Any, *columns: np.ndarray) -> np.ndarray:
    return np.concatenate([_to_vector(method(*row), 1) for row in zip(*columns, strict=True)])


def _call_one_row_batches(method: Any, *columns: np.ndarray) -> np.ndarray:
    return _call_per_row(method, *(column[:, None] for column in columns))


class _MethodCaller:
    """Calls one goal method by the first calling convention that succeeds, and discards the earlier conventions."""

    def __init__(self, name: str) -> None:
        self.name = name
        self._conventions: list[Callable[..., np.ndarray]] = [
            _call_batched,
            _call_per_row,
            _call_one_row_batches,
        ]
        self._is_verified = False

    def __call__(self, method: Any, *columns: np.ndarray) -> np.ndarray:
        errors = []
        for index, call in enumerate(self._conventions):
            try:
                values = call(method, *columns)
            except ENV_EXCEPTIONS as error:
                errors.append(error)
                continue
            del self._conventions[:index]
            if call is _call_batched and not self._verify_batched(method, columns, values):
                del self._conventions[0]
                return self(method, *columns)
            return values
        is_stub = isinstance(errors[0], NotImplementedError)
        descriptions = "; per row: ".join(dict.fromkeys(map(describe_error, errors[:2])))
        raise (_StubMethodError if is_stub else RunError)(
            f"{self.name}(achieved_goal, desired_goal, info) raised {descriptions}. The replayed info holds "
            f"numbers, strings, lists, dicts and arrays of up to {MAX_ARRAY_SIZE} elements; other values are None"
        ) from errors[0]

    def _verify_batched(self, method: Any, columns: tuple[np.ndarray, ...], values: np.ndarray) -> bool:
        """Return False if the batched `values` differ from those of one-row batches.

        This detects a method that reduces over the batch axis. It compares once, when `values` first vary.
        """
        if not self._is_verified and np.ptp(values) > 0:
            self._is_verified = True
            with suppress(*ENV_EXCEPTIONS):
                return np.allclose(_call_one_row_batches(method, *columns), values, rtol=1e-4, atol=1e-6)
        return True


class Goals:
    """Computes rewards and terminations for relabeled goals.

    `get_env` returns the current environment, which is recreated after an error. `space` is the space of one goal.
    """

    def __init__(self, get_env: Callable[[], Any], space: Any) -> None:
        self._get_env, self._space = get_env, space
        self._reward_caller = _MethodCaller("compute_reward")
        self._terminated_caller = _MethodCaller("compute_terminated")
        self._has_terminated_stub = False

    def compute_reward(self, achieved: np.ndarray, desired: np.ndarray, infos: np.ndarray) -> np.ndarray:
        """Return each row's reward, after the reward wrappers outside the layer that has `compute_reward`."""
        layers = _clone_layers(self._get_env())
        owner_index = _find_owner_index(layers, "compute_reward")
        assert owner_index is not None
        method = layers[owner_index].compute_reward
        rewards = self._reward_caller(
            method, self._cast_to_space(achieved), self._cast_to_space(desired), infos
        )
        for layer in reversed(layers[:owner_index]):
            if isinstance(layer, gymnasium.RewardWrapper):
                distinct_rewards, inverse = np.unique(rewards, return_inverse=True)
                wrapped_rewards = [layer.reward(reward) for reward in distinct_rewards.tolist()]
                rewards = _to_vector(wrapped_rewards, len(distinct_rewards))[inverse]
        if not np.isfinite(rewards).all():
            raise RunError("the environment's compute_reward returned NaN or infinity")
        return rewards

    def compute_terminated(
        self, achieved: np.ndarray, desired: np.ndarray, infos: np.ndarray
    ) -> np.ndarray | None:
        """Return each row's termination flag, or None if the environment does not implement the method."""
        if self._has_terminated_stub:
            return None
        layers = _clone_layers(self._get_env())
        if (owner_index := _find_owner_index(layers, "compute_terminated")) is None:
            return None
        method = layers[owner_index].compute_terminated
        try:
            flags = self._terminated_caller(
                method, self._cast_to_space(achieved), self._cast_to_space(desired), infos
            )
        except _StubMethodError:
            self._has_terminated_stub = True
            return None
        return flags.astype(bool)

    def _cast_to_space(self, goals: np.ndarray) -> np.ndarray:
        return goals.reshape(-1, *self._space.shape).astype(self._space.dtype)
