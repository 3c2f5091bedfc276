"""Stable-Baselines3's algorithms: their default hyperparameters, and Gymdeck's name for each."""

from typing import Any

_OFF_POLICY = {
    "buffer_size": 1_000_000,
    "learning_starts": 100,
    "gamma": 0.99,
    "gradient_steps": 1,
    "n_steps": 1,
}
_Q = _OFF_POLICY | {"batch_size": 32, "tau": 1.0, "train_freq": 4, "target_update_interval": 10_000}
_CRITICS = _OFF_POLICY | {"batch_size": 256, "train_freq": 1}
_ON_POLICY = {"n_steps": 2048, "gamma": 0.99, "gae_lambda": 0.95, "normalize_advantage": True}
# The defaults of Stable-Baselines3 and sb3-contrib 2.9.
DEFAULTS: dict[str, dict[str, Any]] = {
    "ppo": _ON_POLICY
    | {
        "learning_rate": 3e-4,
        "batch_size": 64,
        "n_epochs": 10,
        "clip_range": 0.2,
        "ent_coef": 0.0,
        "max_grad_norm": 0.5,
    },
    "trpo": _ON_POLICY
    | {
        "learning_rate": 1e-3,
        "batch_size": 128,
        "n_critic_updates": 10,
        "cg_max_steps": 15,
        "cg_damping": 0.1,
        "target_kl": 0.01,
    },
    "dqn": _Q
    | {
        "learning_rate": 1e-4,
        "max_grad_norm": 10,
        "exploration_fraction": 0.1,
        "exploration_final_eps": 0.05,
    },
    "qrdqn": _Q
    | {
        "learning_rate": 5e-5,
        "max_grad_norm": 0,
        "exploration_fraction": 0.005,
        "exploration_final_eps": 0.01,
    },
    "sac": _CRITICS | {"learning_rate": 3e-4, "tau": 0.005},
    "tqc": _CRITICS | {"learning_rate": 3e-4, "tau": 0.005, "top_quantiles_to_drop_per_net": 2},
    "crossq": _CRITICS | {"learning_rate": 1e-3, "policy_delay": 3},
    "td3": _CRITICS
    | {
        "learning_rate": 1e-3,
        "tau": 0.005,
        "policy_delay": 2,
        "target_policy_noise": 0.2,
        "target_noise_clip": 0.5,
    },
}
RECURRENT_PPO_DEFAULTS = {"n_steps": 128, "batch_size": 128}  # where they differ from PPO's

_SHARED_NAMES = {"gamma": "gamma", "batch_size": "minibatch", "learning_rate": "lr"}
_REPLAY_NAMES = _SHARED_NAMES | {"buffer_size": "buffer", "learning_starts": "warmup", "n_steps": "n_step"}
_ADVANTAGE_NAMES = _SHARED_NAMES | {"gae_lambda": "gae_lambda", "normalize_advantage": "normalize_advantages"}
_Q_NAMES = _REPLAY_NAMES | {
    "tau": "tau",
    "target_update_interval": "target_every",
    "max_grad_norm": "grad_clip",
}
# The hyperparameters that convert by renaming only.
RENAMED_KEYS = {
    "ppo": _ADVANTAGE_NAMES
    | {
        "n_epochs": "epochs",
        "clip_range": "clip",
        "clip_range_vf": "value_clip",
        "ent_coef": "entropy",
        "max_grad_norm": "grad_clip",
    },
    "trpo": _ADVANTAGE_NAMES
    | {
        "learning_rate": "lr_vf",
        "n_critic_updates": "epochs",
        "target_kl": "max_kl",
        "cg_max_steps": "cg_iterations",
        "cg_damping": "cg_damping",
        "line_search_shrinking_factor": "backtrack",
        "line_search_max_iter": "line_search_steps",
    },
    "dqn": _Q_NAMES,
    "qrdqn": _Q_NAMES,
    "sac": _REPLAY_NAMES | {"tau": "tau"},
    "tqc": _REPLAY_NAMES | {"tau": "tau", "top_quantiles_to_drop_per_net": "drop_quantiles"},
    "crossq": _REPLAY_NAMES | {"policy_delay": "policy_delay"},
    "td3": _REPLAY_NAMES
    | {
        "tau": "tau",
        "policy_delay": "policy_delay",
        "target_policy_noise": "target_noise",
        "target_noise_clip": "target_noise_clip",
    },
}

ON_POLICY_ALGORITHMS = ("ppo", "trpo")
OFF_POLICY_ALGORITHMS = tuple(name for name in DEFAULTS if name not in ON_POLICY_ALGORITHMS)
# The algorithms that accept a key. These keys reveal an entry that was written for another algorithm.
ALGORITHMS_BY_KEY = {
    **dict.fromkeys(
        ("buffer_size", "learning_starts", "train_freq", "gradient_steps", "replay_buffer_class"),
        OFF_POLICY_ALGORITHMS,
    ),
    **dict.fromkeys(("n_epochs", "clip_range", "vf_coef"), ("ppo",)),
    **dict.fromkeys(("n_critic_updates", "cg_max_steps", "cg_damping"), ("trpo",)),
    **dict.fromkeys(("exploration_fraction", "exploration_final_eps"), ("dqn", "qrdqn")),
    "gae_lambda": ON_POLICY_ALGORITHMS,
    "tau": ("dqn", "qrdqn", "sac", "tqc", "td3"),
    **dict.fromkeys(("noise_type", "noise_std"), ("sac", "tqc", "crossq", "td3")),
    "ent_coef": ("ppo", "sac", "tqc", "crossq"),
    "top_quantiles_to_drop_per_net": ("tqc",),
}
