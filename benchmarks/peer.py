"""Trains one case with Stable-Baselines3, sb3-contrib or SBX, in the peers' own environment.

peer.py speed CASE PEER THREADS    prints the step count, a line at a time, until it is ended
peer.py solve TASK SEED SECONDS    prints the training seconds to the task's goal, or inf after SECONDS
peer.py score STEPS SEED           prints SBX's SAC score on HalfCheetah-v5
peer.py defaults LEARNER TASK SEED prints the default settings' greedy return after each tenth of the steps
peer.py zoo FILE ENV ALGORITHM SEED prints the final return of a Zoo entry
"""

import importlib
import os
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
import stable_baselines3 as sb3
import torch
from gymnasium.spaces import Dict
from ruamel.yaml import YAML
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_atari_env, make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.utils import LinearSchedule
from stable_baselines3.common.vec_env import (
    DummyVecEnv,
    SubprocVecEnv,
    VecFrameStack,
    VecNormalize,
    sync_envs_normalization,
)

from benchmarks.cases import CASES, DEFAULTS_EPISODES, EPISODES, STUDY_STEPS, TASKS, Case
from training.zoo.entries import parse_literal


class IterationCallback(BaseCallback):
    """Calls `function` after each iteration's updates, and stops the training when it returns False."""

    def __init__(self, function: Any) -> None:
        super().__init__()
        self.function, self.should_continue = function, True

    def _on_rollout_start(self) -> None:
        self.should_continue = not self.model.num_timesteps or self.function(self.model.num_timesteps)

    def _on_step(self) -> bool:
        return self.should_continue


def build_model(case: Case, peer: str, processes: bool) -> Any:
    vector = SubprocVecEnv if processes else DummyVecEnv
    if case.atari:
        atari_env = make_atari_env(
            f"ale_py:{case.env}", case.copies, 0, env_kwargs={"frameskip": 1}, vec_env_cls=vector
        )
        env: Any = VecFrameStack(atari_env, 4)
    else:
        env = make_vec_env(case.env, case.copies, 0, vec_env_cls=vector)

    if peer == "sbx":
        import jax

        activation: Any = getattr(jax.nn, case.activation)
    else:
        activation = {"tanh": torch.nn.Tanh, "relu": torch.nn.ReLU}[case.activation]
    if case.layer_norm:
        activation_class = activation

        def activation() -> torch.nn.Module:
            return torch.nn.Sequential(torch.nn.LayerNorm(case.hidden[0], eps=1e-3), activation_class())

    network = {} if case.atari else {"net_arch": list(case.hidden), "activation_fn": activation}
    name, policy = case.learner.upper(), "CnnPolicy" if case.atari else "MlpPolicy"
    policy = "MultiInputPolicy" if isinstance(env.observation_space, Dict) else policy
    if case.warmup:
        settings = {
            "train_freq": case.rollout,
            "gradient_steps": case.passes,
            "learning_starts": case.warmup - 1,
        }
        settings["buffer_size"] = 100_000
    elif case.learner == "trpo":
        settings = {"n_steps": case.rollout, "n_critic_updates": case.passes, "cg_max_steps": 10}
    else:
        settings = {"n_steps": case.rollout, "n_epochs": case.passes}
    if case.quantiles:
        name, network["n_quantiles"] = {"DQN": "QRDQN", "SAC": "TQC"}[name], case.quantiles
    if case.gsde:
        settings["use_sde"] = True
    name = name.replace("CROSSQ", "CrossQ")
    if case.memory:
        name, policy, network["lstm_hidden_size"] = "RecurrentPPO", "MlpLstmPolicy", case.memory
    package = "sbx" if peer == "sbx" else "stable_baselines3" if hasattr(sb3, name) else "sb3_contrib"
    learner = getattr(importlib.import_module(package), name)
    return learner(
        policy,
        env,
        batch_size=case.minibatch,
        policy_kwargs=network,
        seed=0,
        device=os.environ.get("PEER_DEVICE", "cpu"),
        **settings,
    )


def print_steps(name: str, peer: str, threads: str) -> None:
    torch.set_num_threads(int(threads.rstrip("p")))
    case = CASES[name]

    def print_step(step: int) -> bool:
        if step >= case.warmup:
            print(step, flush=True)
        return True

    build_model(case, peer, processes=threads.endswith("p")).learn(case.steps, IterationCallback(print_step))


def time_solving(name: str, seed: str, limit: str) -> None:
    torch.set_num_threads(1)
    task = TASKS[name]
    settings = dict(task.zoo)
    steps, copies, normalize = settings.pop("steps"), settings.pop("copies"), settings.pop("normalize", False)
    for key in settings.pop("falling", ()):
        settings[key] = lambda remaining_fraction, start=settings[key]: remaining_fraction * start
    env, eval_env = (
        make_vec_env(task.env, copies, int(seed)),
        make_vec_env(task.env, EPISODES, int(seed) + 10**6),
    )
    if normalize:
        env, eval_env = VecNormalize(env), VecNormalize(eval_env, training=False, norm_reward=False)
    model = getattr(sb3, task.learner)("MlpPolicy", env, seed=int(seed), device="cpu", **settings)
    state = {"seconds": 0.0, "since": time.perf_counter(), "step": 0, "solved": False}

    def evaluate_if_due(step: int) -> bool:
        if step // task.every > state["step"] // task.every:
            state["seconds"] += time.perf_counter() - state["since"]
            sync_envs_normalization(env, eval_env)
            state["solved"] = evaluate_policy(model, eval_env, EPISODES)[0] >= task.goal
            state["since"], state["step"] = time.perf_counter(), step
        return not state["solved"] and state["seconds"] < float(limit)

    model.learn(steps, IterationCallback(evaluate_if_due))
    print(state["seconds"] if state["solved"] else np.inf)


def print_sbx_score(steps: str, seed: str) -> None:
    import sbx

    model = sbx.SAC("MlpPolicy", "HalfCheetah-v5", learning_starts=10_000, seed=int(seed)).learn(int(steps))
    print(evaluate_policy(model, make_vec_env("HalfCheetah-v5", 1, 10**6), 10)[0])


def train_with_defaults(learner: str, task: str, seed: str) -> None:
    torch.set_num_threads(1)
    name, steps = learner.upper(), STUDY_STEPS[learner]
    package = sb3 if hasattr(sb3, name) else importlib.import_module("sb3_contrib")
    model = getattr(package, name)("MlpPolicy", task, seed=int(seed), device="cpu")
    eval_env, curve = make_vec_env(task, DEFAULTS_EPISODES, int(seed) + 10**6), []

    def evaluate_if_due(step: int) -> bool:
        if step >= (len(curve) + 1) * steps / 10:
            curve.append(float(evaluate_policy(model, eval_env, DEFAULTS_EPISODES)[0]))
        return True

    model.learn(steps, IterationCallback(evaluate_if_due))
    evaluate_if_due(model.num_timesteps)
    print(curve)


def train_zoo_entry(path: str, env_id: str, algorithm: str, seed: str) -> None:
    """The entry's keys go to SB3 as the Zoo's training script passes them, for those that are compared."""
    torch.set_num_threads(1)
    settings = dict(YAML(typ="safe").load(Path(path))[env_id])
    steps, policy = int(settings.pop("n_timesteps")), settings.pop("policy")
    env = make_vec_env(env_id, settings.pop("n_envs", 1), int(seed))
    eval_env = make_vec_env(env_id, EPISODES, int(seed) + 10**6)
    if settings.pop("normalize", False):
        env = VecNormalize(env, gamma=settings.get("gamma", 0.99))
        eval_env = VecNormalize(eval_env, training=False, norm_reward=False)
    for key, value in settings.items():
        if str(value).startswith("lin_"):
            settings[key] = LinearSchedule(float(value.removeprefix("lin_")), 0, 1)
    settings["policy_kwargs"] = parse_literal(settings.get("policy_kwargs"), "policy_kwargs")
    name = algorithm.upper()
    package = sb3 if hasattr(sb3, name) else importlib.import_module("sb3_contrib")
    model = getattr(package, name)(policy, env, seed=int(seed), device="cpu", **settings).learn(steps)
    sync_envs_normalization(env, eval_env)
    print(evaluate_policy(model, eval_env, EPISODES)[0])


if __name__ == "__main__":
    {
        "zoo": train_zoo_entry,
        "speed": print_steps,
        "solve": time_solving,
        "score": print_sbx_score,
        "defaults": train_with_defaults,
    }[sys.argv[1]](*sys.argv[2:])
