"""Isaac Lab's and ManiSkill's environments are a batched `gymnasium.Env`. These adapters make them a `VectorEnv`."""

import copy
import inspect
import pkgutil
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, Literal

import gymnasium
from gymnasium.envs.registration import EnvSpec as Registration
from gymnasium.spaces import Dict
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from training.envs.checks import as_array
from training.envs.errors import ENV_EXCEPTIONS
from training.spec.environment import EnvSpec

Simulator = Literal["isaac_lab", "maniskill"]

UNBATCHING_WRAPPER = "CPUGymWrapper"  # ManiSkill's, which turns a batch of one into an ordinary environment
_CFG_KEY = "env_cfg_entry_point"  # where Isaac Lab registers a task's configuration class
_PRIVILEGED_GROUP = "critic"  # Isaac Lab's observation group that a deployed policy cannot have


def detect_from_class(env_class: Any) -> Simulator | None:
    if not (inspect.isclass(env_class) and issubclass(env_class, gymnasium.Env)):
        return None
    if any(base.__module__.startswith("mani_skill.envs") for base in env_class.__mro__):
        return "maniskill"
    return "isaac_lab" if getattr(env_class, "is_vector_env", False) is True else None


def detect_from_instance(env: Any) -> Simulator | None:
    while isinstance(env, gymnasium.Wrapper) and type(env).__name__ != UNBATCHING_WRAPPER:
        env = env.env
    return detect_from_class(type(env))


def detect_from_registration(registration: Registration) -> Simulator | None:
    if any(wrapper.name == "MSTimeLimit" for wrapper in registration.additional_wrappers):
        return "maniskill"
    if _CFG_KEY in registration.kwargs:
        return "isaac_lab"
    with suppress(*ENV_EXCEPTIONS):  # making the environment reports an entry point that does not import
        return detect_from_class(_load_entry_point(registration.entry_point))
    return None


def _load_entry_point(entry_point: Any) -> Any:
    return pkgutil.resolve_name(entry_point) if isinstance(entry_point, str) else entry_point


def make_registered(simulator: Simulator, env_id: str, spec: EnvSpec, kwargs: dict[str, Any]) -> Any:
    """Return the batched `gymnasium.Env`. `kwargs` holds `num_envs` and `env.kwargs`."""
    registered_kwargs = gymnasium.registry[env_id].kwargs
    if simulator == "maniskill":
        # ManiSkill picks the CPU for one sub-environment, after which PhysX cannot start on the GPU.
        if spec.copies > 1 and "sim_backend" not in registered_kwargs:
            kwargs = {"sim_backend": "physx_cuda"} | kwargs
        return gymnasium.make(env_id, spec.max_episode_steps, disable_env_checker=True, **kwargs)
    if _CFG_KEY in registered_kwargs:
        overrides = dict(kwargs)
        num_envs, render_mode = overrides.pop("num_envs"), overrides.pop("render_mode", None)
        cfg = _load_entry_point(registered_kwargs[_CFG_KEY])
        cfg = cfg() if callable(cfg) else copy.deepcopy(cfg)
        if overrides:
            cfg.from_dict(overrides)
        cfg.scene.num_envs = num_envs
        kwargs = {"cfg": cfg, "render_mode": render_mode}
    return gymnasium.make(env_id, max_episode_steps=-1, disable_env_checker=True, **kwargs)


class _Adapter(VectorEnv[Any, Any, Any]):
    def __init__(self, env: Any, autoreset_mode: AutoresetMode, single_observation_space: Any) -> None:
        self.env, self.spec, self.render_mode = env, env.spec, env.render_mode
        self.metadata = {**env.metadata, "autoreset_mode": autoreset_mode}
        self.num_envs = env.get_wrapper_attr("num_envs")
        self.single_observation_space = single_observation_space
        self.single_action_space = env.get_wrapper_attr("single_action_space")
        self.observation_space = batch_space(single_observation_space, self.num_envs)
        self.action_space = batch_space(self.single_action_space, self.num_envs)

    @property
    def unwrapped(self) -> Any:
        return self.env.unwrapped

    def close_extras(self, **kwargs: Any) -> None:
        self.env.close()


class ManiSkillAdapter(_Adapter):
    """Adapts ManiSkill, which resets only by `options["env_idx"]`. Its `make_vec` fails on Gymnasium 1."""

    def __init__(self, env: Any) -> None:
        super().__init__(env, AutoresetMode.DISABLED, env.get_wrapper_attr("single_observation_space"))

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        return self.env.reset(
            seed=seed, options=options and {"env_idx": options["reset_mask"].nonzero()[:, 0]}
        )

    def step(self, actions: Any) -> Any:
        return self.env.step(actions)

    def render(self) -> Any:
        return as_array(self.env.render(), "image")


class IsaacLabAdapter(_Adapter):
    """Adapts Isaac Lab, which resets in the same step.

    If it cannot return the final observation, the previous observation is used.
    """

    def __init__(self, env: Any) -> None:
        space = env.get_wrapper_attr("single_observation_space")
        if isinstance(space, Dict):
            space = Dict({name: group for name, group in space.items() if name != _PRIVILEGED_GROUP})
        super().__init__(env, AutoresetMode.SAME_STEP, space)
        cfg = getattr(env.unwrapped, "cfg", None)
        if cfg is not None and hasattr(cfg, "compute_final_obs"):
            cfg.compute_final_obs = True
        self._gives_final_observation = hasattr(cfg, "compute_final_obs")
        self._previous_observation: Any = None

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        observation, info = self.env.reset(seed=seed)
        self._store_observation(observation)
        return observation, info

    def step(self, actions: Any) -> Any:
        observation, reward, terminated, truncated, info = self.env.step(actions)
        if not self._gives_final_observation:
            info = {"final_obs": self._previous_observation, **info}
            self._store_observation(observation)
        return observation, reward, terminated, truncated, info

    def _store_observation(self, observation: Any) -> None:
        if not self._gives_final_observation:
            self._previous_observation = _clone_tensors(observation)

    def render(self) -> Any:
        return (self.env.render(),)


def _clone_tensors(observation: Any) -> Any:
    """Return a deep copy, because Isaac Lab may reuse an observation's buffer in the next step."""
    if isinstance(observation, Mapping):
        return {name: _clone_tensors(value) for name, value in observation.items()}
    return tuple(map(_clone_tensors, observation)) if isinstance(observation, tuple) else observation.clone()


ADAPTERS: dict[Simulator, Any] = {"isaac_lab": IsaacLabAdapter, "maniskill": ManiSkillAdapter}
