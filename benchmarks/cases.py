"""The work that Gymdeck and its peers are timed on. Each case is stated once and translated for both sides."""

from dataclasses import dataclass, replace
from typing import Any

import gymnasium
from gymnasium.spaces import Box, Dict

WIDE = {"hidden": (256, 256), "activation": "relu"}


def make_dict_pendulum(**kwargs: Any) -> gymnasium.Env:
    space = Dict(angle=Box(-1, 1, (2,)), speed=Box(-8, 8, (1,)))
    env = gymnasium.make("Pendulum-v1", disable_env_checker=True)
    return gymnasium.wrappers.TransformObservation(env, lambda x: {"angle": x[:2], "speed": x[2:]}, space)


gymnasium.register("DictPendulum-v0", make_dict_pendulum)


@dataclass(frozen=True)
class Case:
    learner: str
    env: str
    copies: int
    rollout: int
    minibatch: int
    passes: int  # epochs over a rollout buffer, or gradient steps per iteration from replay
    steps: int  # of the run that is timed for a few seconds; it decides whether `compile: auto` compiles
    hidden: tuple[int, ...] = (64, 64)
    activation: str = "tanh"
    memory: int = 0
    layer_norm: bool = False
    peers: tuple[str, ...] = ("sb3", "sbx")
    quantiles: int | None = None
    gsde: bool = False

    @property
    def atari(self) -> bool:
        return self.env.startswith("ALE/")

    @property
    def is_wide(self) -> bool:
        return self.atari or self.hidden[0] >= 256

    @property
    def warmup(self) -> int:
        return 0 if self.learner in ("ppo", "trpo") else 256

    def to_spec(self) -> dict[str, Any]:
        learner: dict[str, Any] = {"type": self.learner, "minibatch": self.minibatch}
        learner |= (
            {"updates": self.passes, "warmup": self.warmup, "buffer": 100_000, "n_step": 1}
            if self.warmup
            else {"epochs": self.passes}
        )
        learner |= {"dueling": False, "double": False, "loss": "huber"} if self.learner == "dqn" else {}
        learner |= {"lr": 3e-4} if self.learner in ("ppo", "sac") else {}
        learner |= {"temperature": 1} if self.learner in ("sac", "crossq") else {}
        learner |= {"quantiles": self.quantiles} if self.quantiles else {}
        learner |= {"gsde": {"every": self.rollout}} if self.gsde else {}
        mlp = {
            "type": "mlp",
            "hidden": list(self.hidden),
            "activation": self.activation,
            "layer_norm": self.layer_norm,
        }
        network: dict[str, Any] = {"shared": True} if self.atari else {"encoder": mlp}
        if self.memory:  # sb3-contrib puts the memory first, and the dense layers after it
            memory, head = {"type": "lstm", "size": self.memory, "sequence": 16}, mlp
            network = {
                "encoder": {"type": "mlp", "hidden": []},
                "memory": memory,
                "head": head,
                "critic_head": head,
            }
        return {
            "steps": self.steps,
            "rollout": self.rollout,
            "env": {"id": self.env, "copies": self.copies},
            "modules": {"default": {"connectors": [], "network": network, "learner": learner}},
            "evaluation": {"every": self.steps, "episodes": 1, "max_steps": 10},  # the peers do not evaluate
        }


CASES = {
    "ppo-cartpole": Case("ppo", "CartPole-v1", 8, 128, 256, 4, 2_000_000),
    "ppo-halfcheetah": Case("ppo", "HalfCheetah-v5", 1, 2048, 64, 10, 1_000_000),
    "ppo-lstm": Case("ppo", "CartPole-v1", 8, 128, 256, 4, 1_000_000, memory=64, peers=("sb3",)),
    "trpo-halfcheetah": Case("trpo", "HalfCheetah-v5", 8, 512, 128, 10, 1_000_000, peers=("sb3",)),
    "dqn-cartpole": Case("dqn", "CartPole-v1", 1, 256, 64, 128, 500_000, **WIDE),
    "sac-halfcheetah": Case("sac", "HalfCheetah-v5", 1, 1, 256, 1, 500_000, **WIDE),
    "td3-halfcheetah": Case("td3", "HalfCheetah-v5", 1, 1, 256, 1, 500_000, **WIDE),
    "ppo-pong": Case("ppo", "ALE/Pong-v5", 8, 128, 256, 4, 2_000_000, peers=("sb3",)),
    # Cases that nothing was tuned on.
    "ppo-acrobot-32": Case("ppo", "Acrobot-v1", 1, 512, 32, 4, 100_000, hidden=(32,)),
    "ppo-pendulum-256-copies": Case("ppo", "Pendulum-v1", 256, 16, 1024, 4, 2_000_000, hidden=(128, 128)),
    "ppo-hopper-1024": Case(
        "ppo", "Hopper-v5", 16, 64, 256, 2, 1_000_000, hidden=(1024, 1024), activation="relu"
    ),
    "ppo-dict": Case("ppo", "benchmarks.cases:DictPendulum-v0", 16, 64, 128, 4, 500_000, peers=("sb3",)),
    "dqn-lunarlander-layer-norm": Case(
        "dqn", "LunarLander-v3", 4, 2, 128, 2, 200_000, (128, 128), "relu", layer_norm=True, peers=("sb3",)
    ),
    "qrdqn-acrobot": Case("dqn", "Acrobot-v1", 1, 4, 128, 4, 500_000, quantiles=25, peers=("sb3",), **WIDE),
    "tqc-pendulum": Case("sac", "Pendulum-v1", 1, 1, 256, 1, 500_000, quantiles=25, **WIDE),
    "crossq-pendulum": Case("crossq", "Pendulum-v1", 1, 1, 256, 1, 500_000, **WIDE),
    "sac-gsde": Case(
        "sac",
        "MountainCarContinuous-v0",
        1,
        32,
        512,
        32,
        500_000,
        activation="relu",
        gsde=True,
        peers=("sb3",),
    ),
    "sac-pendulum-64": Case("sac", "Pendulum-v1", 4, 1, 64, 4, 200_000, activation="relu"),
}
CASES["ppo-cartpole-short"] = replace(CASES["ppo-cartpole"], steps=500_000)  # too short to be compiled
CASES["ppo-halfcheetah-short"] = replace(CASES["ppo-halfcheetah"], steps=100_000)

TENSOR_CASES = {
    "ppo": Case("ppo", "tensor/CartPole-v1", 8, 128, 256, 4, 1_024_000),
    "dqn": Case("dqn", "tensor/CartPole-v1", 4, 1, 64, 1, 48_000, activation="relu"),
    "sac": Case("sac", "tensor/Pendulum-v1", 1, 1, 128, 1, 8_000, activation="relu"),
    # Nothing was tuned on this one.
    "ppo-pendulum": Case("ppo", "tensor/Pendulum-v1", 32, 64, 512, 2, 204_800, hidden=(32, 32)),
}

EPISODES = 20


@dataclass(frozen=True)
class Task:
    """Solved when the greedy return over EPISODES, taken `every` so many steps, reaches `goal`."""

    learner: str
    env: str
    goal: float
    every: int
    zoo: dict[str, Any]  # RL Baselines3 Zoo's settings; those under `falling` go linearly to zero


TASKS = {
    "cartpole-ppo": Task(
        "PPO", "CartPole-v1", 475, 1024,
        {"steps": 100_000, "copies": 8, "n_steps": 32, "batch_size": 256, "gae_lambda": 0.8, "gamma": 0.98,
         "n_epochs": 20, "learning_rate": 1e-3, "clip_range": 0.2, "falling": ("learning_rate", "clip_range")},
    ),
    "acrobot-ppo": Task(
        "PPO", "Acrobot-v1", -100, 4096,
        {"steps": 1_000_000, "copies": 16, "normalize": True, "n_steps": 256, "gae_lambda": 0.94, "n_epochs": 4},
    ),
    "pendulum-sac": Task("SAC", "Pendulum-v1", -200, 500, {"steps": 20_000, "copies": 1, "learning_rate": 1e-3}),
    "lunarlander-ppo": Task(
        "PPO", "LunarLander-v3", 200, 32_768,
        {"steps": 1_000_000, "copies": 16, "n_steps": 1024, "batch_size": 64, "gae_lambda": 0.98, "gamma": 0.999,
         "n_epochs": 4, "ent_coef": 0.01},
    ),
}  # fmt: skip

# The study of default settings. They are chosen on the first set of tasks, and reported on the second.
STUDY_STEPS = {"ppo": 100_000, "trpo": 100_000, "dqn": 50_000, "sac": 6_000, "td3": 6_000}
DEFAULTS_EPISODES = 5
TUNING_TASKS = {
    "ppo": ("CartPole-v1", "Pendulum-v1", "InvertedDoublePendulum-v5", "Hopper-v5", "Reacher-v5"),
    "trpo": ("CartPole-v1", "Pendulum-v1"),
    "dqn": ("CartPole-v1",),
    "sac": ("Pendulum-v1",),
    "td3": ("Pendulum-v1",),
}
HELD_OUT_TASKS = {
    "ppo": (
        "Acrobot-v1",
        "LunarLander-v3",
        "InvertedPendulum-v5",
        "HalfCheetah-v5",
        "Walker2d-v5",
        "Pusher-v5",
    ),
    "trpo": ("Acrobot-v1", "HalfCheetah-v5"),
    "dqn": ("Acrobot-v1", "FrozenLake-v1"),
    "sac": ("InvertedPendulum-v5",),
    "td3": ("InvertedPendulum-v5",),
}

# The comparison of the default normalizers with `connectors: []`.
HOSTILE_STEPS = 20_480
CARTPOLE_SOLVED_RETURN = 475
PPO_TUNED_WITHOUT_NORMALIZATION = {
    "type": "ppo",
    "lr": 1e-3,
    "lr_vf": 2e-3,
    "gamma": 0.98,
    "gae_lambda": 0.8,
    "epochs": 10,
    "minibatch": 256,
}
