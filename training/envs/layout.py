"""An environment's agents, spaces and capabilities, which are probed once and saved in checkpoints."""

import time
from contextlib import closing, suppress
from dataclasses import dataclass, field
from functools import reduce
from operator import getitem
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Discrete, MultiBinary, MultiDiscrete

from training.core.errors import InputError, RunError, refusal
from training.envs import catalog
from training.envs.checks import (
    DeviceValidator,
    EnvOutputError,
    SpaceValidator,
    WarningCallback,
    as_array,
    require_info,
    reshape_checked,
    unpack_reset_result,
)
from training.envs.classes import EnvKind
from training.envs.errors import ENV_EXCEPTIONS, is_old_gym, make_run_error
from training.envs.goals import ACHIEVED, DESIRED, has_compute_reward
from training.envs.spaces import (
    DEFAULT_KEY,
    MASK,
    STATE,
    SUPPORTED_SPACES,
    Channels,
    ObservationPath,
    Spaces,
    format_observation_key,
    from_json,
    get_choice_counts,
    iter_leaf_spaces,
    to_json,
)
from training.ops.arrays import Parts
from training.spec.environment import EnvSpec

SOLE_AGENT = "agent"  # the id of a Gymnasium environment's agent
MAX_PROBE_ATTEMPTS = 3  # exceptions after which probing fails


@dataclass(frozen=True)
class Agent:
    """One agent's observation spaces by key (`parts`), and its action space."""

    parts: dict[str, Any]
    paths: dict[str, ObservationPath]  # into a raw observation; the mask may be in `info` instead
    action: Any
    unsupported: dict[str, str] = field(default_factory=dict)  # the types of keys that must be dropped


def format_observation_name(agent: str, key: str) -> str:
    key_suffix = "" if key == DEFAULT_KEY else f" {key!r}"
    return f"observation{key_suffix}" + ("" if agent == SOLE_AGENT else f" for {agent}")


class ObservationWriter:
    """Validates an agent's raw observations, and copies them into one array per observation key."""

    def __init__(
        self,
        name: str,
        agent: Agent,
        notify: WarningCallback,
        rows: int | None = None,
        *,
        on_device: bool = False,
    ) -> None:
        """If `rows` is set, each observation is a batch of that many rows."""
        validator_class = DeviceValidator if on_device else SpaceValidator
        self.name, self.agent, self.action = name, agent, agent.action
        self.batch = () if rows is None else (rows,)
        self.validators = {
            key: validator_class(space, format_observation_name(name, key), notify, self.batch)
            for key, space in agent.parts.items()
            if key != MASK
        }
        self.array_validator = (
            self.validators[DEFAULT_KEY]
            if agent.paths == {DEFAULT_KEY: ()} and MASK not in agent.parts
            else None
        )

    def write(self, parts: Parts, row: int | slice, observation: Any, info: dict[str, Any]) -> None:
        if type(info) is not dict:
            require_info(info)
        if self.array_validator:
            parts[DEFAULT_KEY][row] = self.array_validator.validate(observation)
            return
        for key, validator in self.validators.items():
            parts[key][row] = validator.validate(self._get_value(observation, key))
        if MASK in self.agent.paths:
            parts[MASK][row] = self._convert_mask(self._get_value(observation, MASK))
        elif MASK in self.agent.parts:
            parts[MASK][row] = self._convert_mask(info[MASK]) if MASK in info else True
            if self.batch and f"_{MASK}" in info:  # marks the sub-environments that returned a mask
                parts[MASK][~as_array(info[f"_{MASK}"], MASK)] = True

    def _get_value(self, observation: Any, key: str) -> Any:
        try:
            return reduce(getitem, self.agent.paths[key], observation)
        except (LookupError, TypeError):
            raise EnvOutputError(
                f"no {format_observation_name(self.name, key)} in {observation!r:.120}"
            ) from None

    def _convert_mask(self, mask: Any) -> np.ndarray:
        """Return one flag per choice of each factor. A MultiBinary mask marks the bits that may be set."""
        subject = format_observation_name(self.name, MASK)
        if isinstance(self.action, MultiDiscrete) and isinstance(mask, tuple | list):
            mask = np.concatenate([np.reshape(factor, (*self.batch, -1)) for factor in mask], axis=-1)
        flags = as_array(mask, subject).reshape(*self.batch, -1)
        if isinstance(self.action, MultiBinary):
            flags = np.stack([np.ones_like(flags), flags], axis=-1).reshape(*self.batch, -1)
        return reshape_checked(flags, (*self.batch, *self.agent.parts[MASK].shape), subject)


@dataclass(frozen=True)
class Layout:
    id: str
    kind: EnvKind
    agents: dict[str, Agent]
    state: Box | None  # the global state's space
    time_limited: bool
    atari: bool
    channels: Channels = "pictures"  # the behavior of checkpoints that lack this field
    gives_cuda: bool = False  # every array of an observation is a CUDA tensor
    computes_reward: bool = False  # has `compute_reward`, for hindsight replay

    def get_spaces(self, num_envs: int, with_state: bool) -> dict[str, Spaces]:
        state = {STATE: self.state} if with_state else {}
        return {
            name: Spaces(
                agent.parts | state,
                agent.action,
                num_envs,
                channels=self.channels,
                unsupported=agent.unsupported,
            )
            for name, agent in self.agents.items()
        }

    @property
    def hindsight_unsupported_reason(self) -> str | None:
        """The reason why hindsight replay is unsupported, or None."""
        parts = next(iter(self.agents.values())).parts
        if not {ACHIEVED, DESIRED} <= parts.keys():
            return f"needs a Dict observation with an array each under {ACHIEVED} and {DESIRED}"
        if not self.computes_reward:
            return "needs a Gymnasium environment with compute_reward(achieved_goal, desired_goal, info)"
        goals = parts[ACHIEVED], parts[DESIRED]
        if goals[0].shape != goals[1].shape or not all(
            isinstance(space, Box | MultiBinary) for space in goals
        ):
            return "needs both goals to be Boxes or MultiBinary, of one shape"
        return None

    def to_json(self) -> dict[str, Any]:
        agents = [
            {
                "id": name,
                "parts": {key: to_json(space) for key, space in agent.parts.items()},
                "paths": agent.paths,
                "action": to_json(agent.action),
                "unsupported": agent.unsupported,
            }
            for name, agent in self.agents.items()
        ]
        return {
            **vars(self),
            "agents": agents,
            "state": to_json(self.state) if self.state is not None else None,
        }

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> "Layout":
        agents = {
            agent["id"]: Agent(
                {key: from_json(space) for key, space in sorted(agent["parts"].items())},
                {key: tuple(path) for key, path in agent["paths"].items()},
                from_json(agent["action"]),
                agent.get("unsupported", {}),
            )
            for agent in data["agents"]
        }
        return cls(**{**data, "agents": agents, "state": data["state"] and from_json(data["state"])})


def probe_layout(spec: EnvSpec) -> Layout:
    """Create and reset one instance, and return its layout. Only `info` reveals an action mask."""
    attempt_count = 0
    while True:
        attempt_count += 1
        try:
            with closing(catalog.make_env(spec)) as env:
                return _build_layout(spec, env, seed=attempt_count - 1)
        except (InputError, RunError) as error:
            if attempt_count == MAX_PROBE_ATTEMPTS or not isinstance(
                error.__cause__, ConnectionError | TimeoutError
            ):
                raise
            time.sleep(0.5)
        except ENV_EXCEPTIONS as error:
            if attempt_count == MAX_PROBE_ATTEMPTS or is_old_gym(error):
                raise make_run_error(error) from error


def _build_layout(spec: EnvSpec, env: Any, seed: int) -> Layout:
    name, kind = catalog.resolve_env_id(spec)
    reset_output = env.reset(seed=seed)
    infos = env.infos if kind == "turns" else unpack_reset_result(reset_output)[1]
    if catalog.is_batched(spec):
        agents = {
            SOLE_AGENT: _build_agent(env.single_observation_space, env.single_action_space, MASK in infos)
        }
    elif kind == "single":
        agents = {SOLE_AGENT: _build_agent(env.observation_space, env.action_space, MASK in infos)}
    else:
        mask_in_info = any(isinstance(info, dict) and MASK in info for info in infos.values())
        agents = {
            str(agent): _build_agent(env.observation_space(agent), env.action_space(agent), mask_in_info)
            for agent in env.possible_agents
        }
    state = getattr(env.unwrapped, "state_space", None) if kind != "single" else None
    time_limit = spec.max_episode_steps or (kind == "single" and env.spec and env.spec.max_episode_steps)
    return Layout(
        name,
        kind,
        agents,
        state=state if isinstance(state, Box) else None,
        time_limited=bool(time_limit),
        atari=catalog.is_atari(spec),
        channels=spec.channels,
        computes_reward=kind == "single" and has_compute_reward(env),
        gives_cuda=catalog.is_batched(spec) and _is_on_cuda(reset_output[0], agents[SOLE_AGENT]),
    )


def _is_on_cuda(observation: Any, agent: Agent) -> bool:
    with suppress(LookupError, TypeError):  # the first step reports a missing key
        parts = [reduce(getitem, path, observation) for path in agent.paths.values()]
        return all(getattr(array, "is_cuda", False) for array in parts)
    return False


def _build_agent(observation: Any, action: Any, mask_in_info: bool) -> Agent:
    if not isinstance(action, Box | Discrete | MultiDiscrete | MultiBinary):
        raise refusal(f"actions of type {type(action).__name__} are not supported", "env", "id")
    sizes = get_choice_counts(action)
    parts, paths, unsupported = {}, dict[str, ObservationPath](), {}
    for path, space in iter_leaf_spaces(observation):
        if not isinstance(space, SUPPORTED_SPACES):
            unsupported[format_observation_key(path)] = type(space).__name__
        elif sizes and path[:1] == (MASK,):
            paths[MASK] = (MASK,)
        else:
            parts[format_observation_key(path)], paths[format_observation_key(path)] = space, path
    if unsupported and not parts:
        raise refusal(
            f"observations of type {', '.join(unsupported.values())} are not supported", "env", "id"
        )
    if not parts:
        raise refusal("the observation is empty", "env", "id")
    if sizes and (mask_in_info or MASK in paths):
        parts[MASK] = Box(0, 1, (sum(sizes),), np.bool_)
    return Agent(dict(sorted(parts.items())), paths, action, unsupported)
