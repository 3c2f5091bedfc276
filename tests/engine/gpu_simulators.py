"""Fakes with the interfaces of Isaac Lab's `DirectRLEnv` and ManiSkill 3.0's `BaseEnv`, on the CPU.

In both, an observation is the episode's step count, and each step's reward is 1.
"""

from functools import partial
from types import SimpleNamespace

import gymnasium
import torch
from gymnasium.envs.registration import WrapperSpec
from gymnasium.spaces import Box, Dict
from gymnasium.vector.utils import batch_space

COUNT_SPACE = Box(-float("inf"), float("inf"), (1,))


class IsaacCfg:
    """As in Isaac Lab 2, which gives no final observation."""

    def __init__(self):
        self.scene, self.episode_length = SimpleNamespace(num_envs=4096), 3

    def from_dict(self, data):
        for key, value in data.items():
            if not hasattr(self, key):
                raise KeyError(f"Key not found under namespace: /{key}")
            setattr(self, key, value)


class FinalObservationCfg(IsaacCfg):
    compute_final_obs = False


class IsaacEnv(gymnasium.Env):
    """Takes its size from `cfg`, resets in the same step, and reuses its buffers and its `extras`."""

    is_vector_env = True
    metadata = {"render_modes": [None, "human", "rgb_array"]}
    open_instance = None
    created_sizes = []

    def __init__(self, cfg, render_mode=None, **kwargs):
        if IsaacEnv.open_instance is not None:
            raise RuntimeError("Simulation context already exists. Cannot create a new one.")
        IsaacEnv.open_instance = self
        self.cfg, self.render_mode, self.num_envs = cfg, render_mode, cfg.scene.num_envs
        self.created_sizes.append(self.num_envs)
        self.single_observation_space = Dict(policy=COUNT_SPACE, critic=COUNT_SPACE)
        self.single_action_space = COUNT_SPACE
        self.observation_space = self.action_space = batch_space(COUNT_SPACE, self.num_envs)
        self.counts, self.extras = torch.zeros(self.num_envs, 1), {}

    def get_observation(self):
        return {"policy": self.counts, "critic": -self.counts}

    def reset(self, seed=None, options=None):
        self.counts.zero_()
        return self.get_observation(), self.extras

    def step(self, action):
        assert action.to("cpu").shape == (self.num_envs, 1)
        self.counts += 1
        timed_out = self.counts[:, 0] >= self.cfg.episode_length
        self.extras |= {"success": timed_out, "log": {"Episode_Reward/alive": torch.tensor(1.0)}}
        if timed_out.any() and getattr(self.cfg, "compute_final_obs", False):
            self.extras["final_obs"] = {name: group.clone() for name, group in self.get_observation().items()}
        self.counts[timed_out] = 0
        terminated = torch.zeros_like(timed_out)
        return self.get_observation(), torch.ones(self.num_envs), terminated, timed_out, self.extras

    def close(self):
        if IsaacEnv.open_instance is self:
            IsaacEnv.open_instance = None


class ManiSkillEnv(gymnasium.Env):
    """Never resets by itself. Sub-environment 1 succeeds, and so terminates, at its second step."""

    __module__ = "mani_skill.envs.sapien_env"
    metadata = {"render_modes": ["rgb_array"]}
    backends = []

    def __init__(self, num_envs=1, sim_backend="auto", render_mode=None):
        self.backends.append(
            sim_backend if sim_backend != "auto" else f"physx_{'cuda' if num_envs > 1 else 'cpu'}"
        )
        self.num_envs, self.render_mode = num_envs, render_mode
        self.single_observation_space, self.single_action_space = COUNT_SPACE, Box(-1, 1, (1,))
        self.observation_space = batch_space(COUNT_SPACE, num_envs)
        self.action_space = (
            batch_space(self.single_action_space, num_envs) if num_envs > 1 else Box(-1, 1, (1,))
        )
        self.elapsed_steps = torch.zeros(num_envs, dtype=torch.int32)

    def get_info(self):
        success = (torch.arange(self.num_envs) == 1) & (self.elapsed_steps == 2)
        return {"elapsed_steps": self.elapsed_steps.clone(), "success": success}

    def reset(self, seed=None, options=None):
        self.elapsed_steps[(options or {}).get("env_idx", slice(None))] = 0
        return self.elapsed_steps[:, None].float(), self.get_info() | {"reconfigure": False}

    def step(self, action):
        assert len(action) == self.num_envs or self.num_envs == 1
        self.elapsed_steps += 1
        info, truncated = self.get_info(), torch.zeros(self.num_envs, dtype=torch.bool)
        return (
            self.elapsed_steps[:, None].float(),
            torch.ones(self.num_envs),
            info["success"],
            truncated,
            info,
        )

    def render(self):
        return torch.full((self.num_envs, 32, 32, 3), 200, dtype=torch.uint8)


class BatchedTimeLimit(gymnasium.Wrapper):
    """Replaces the `TimeLimit` that `gymnasium.make` adds, whose truncation is one flag."""

    def __init__(self, env, max_episode_steps):
        super().__init__(env.env)
        self.max_episode_steps = env._max_episode_steps

    def step(self, action):
        observation, reward, terminated, _, info = self.env.step(action)
        return observation, reward, terminated, self.unwrapped.elapsed_steps >= self.max_episode_steps, info


class CPUGymWrapper(gymnasium.Wrapper):
    def __init__(self, env):
        super().__init__(env)
        self.observation_space = COUNT_SPACE

    def reset(self, **kwargs):
        return self.env.reset(**kwargs)[0][0].numpy(), {}

    def step(self, action):
        observation, *rest, _ = self.env.step(action)
        return observation[0].numpy(), *(value.item() for value in rest), {}


def make_maniskill(env_id, **kwargs):
    return ManiSkillEnv(**kwargs)


for name, cfg_class in {"Isaac": "IsaacCfg", "IsaacFinal": "FinalObservationCfg"}.items():
    gymnasium.register(
        f"tiny/{name}-v0",
        f"{__name__}:IsaacEnv",
        disable_env_checker=True,
        kwargs={"env_cfg_entry_point": f"{__name__}:{cfg_class}", "rsl_rl_cfg_entry_point": "unused:Cfg"},
    )
gymnasium.register(
    "tiny/ManiSkill-v0",
    entry_point=partial(make_maniskill, env_id="ManiSkill-v0"),
    vector_entry_point=partial(make_maniskill, env_id="ManiSkill-v0"),
    max_episode_steps=3,
    disable_env_checker=True,
    additional_wrappers=(
        WrapperSpec("MSTimeLimit", f"{__name__}:BatchedTimeLimit", {"max_episode_steps": 3}),
    ),
)
