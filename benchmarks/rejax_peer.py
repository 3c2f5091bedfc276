"""Trains a case's seeds with Rejax, and prints the seconds that compiling took: rejax_peer.py CASE SEEDS STEPS"""

import sys
import time
from typing import Any

import jax
import rejax

from benchmarks.cases import TENSOR_CASES, Case


def build_learner(case: Case, steps: int) -> Any:
    network = {"hidden_layer_sizes": case.hidden, "activation": case.activation}
    shared = {"env": case.env.removeprefix("tensor/"), "num_envs": case.copies, "num_epochs": case.passes}
    shared |= {"total_timesteps": steps, "eval_freq": steps, "skip_initial_evaluation": True}
    replay = {"batch_size": case.minibatch, "buffer_size": 100_000, "fill_buffer": case.warmup}
    if case.learner == "ppo":
        minibatches = case.copies * case.rollout // case.minibatch
        return rejax.PPO.create(
            num_steps=case.rollout, num_minibatches=minibatches, agent_kwargs=network, **shared
        )
    if case.learner == "dqn":
        del network["hidden_layer_sizes"]  # always 64x64
        return rejax.DQN.create(ddqn=False, agent="QNetwork", agent_kwargs=network, **replay, **shared)
    return rejax.SAC.create(agent_kwargs=network, **replay, **shared)


if __name__ == "__main__":
    name, seeds, steps = sys.argv[1:]
    learner = build_learner(TENSOR_CASES[name], int(steps)).replace(eval_callback=lambda *_: ())
    keys = jax.random.split(jax.random.PRNGKey(0), int(seeds))
    train, argument = (jax.vmap(learner.train), keys) if len(keys) > 1 else (learner.train, keys[0])
    started = time.perf_counter()
    compiled = jax.jit(train).lower(argument).compile()
    print(time.perf_counter() - started)
    jax.block_until_ready(compiled(argument))
