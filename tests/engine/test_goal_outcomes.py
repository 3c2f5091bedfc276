"""Hindsight calls the goal methods as Stable-Baselines3 does, and reproduces the reward of real steps."""

import gc

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete
from gymnasium.vector import SyncVectorEnv
from gymnasium.wrappers import TransformReward
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as array_strategies

from tests.engine.helpers import Rig, train_run
from training.acting.rollout import Rollout
from training.core.errors import RunError
from training.envs.goals import Goals
from training.envs.info_codec import decode_infos, encode_info
from training.envs.vector import Environments
from training.ops.trees import unbind

GOAL_SPACE = Box(-99, 99, (1,))


class Track(gymnasium.Env):
    """Moves to 1, 2, 3, 4 whatever the action. The reward is 0 at the goal, and -1 elsewhere."""

    observation_space = Dict(achieved_goal=GOAL_SPACE, desired_goal=GOAL_SPACE)
    action_space = Discrete(2)

    def get_observation(self):
        return {"achieved_goal": np.float32([self.position]), "desired_goal": np.float32([self.goal])}

    def reset(self, *, seed=None, options=None):
        self.position, self.goal = 0, 3
        return self.get_observation(), {}

    def step(self, action):
        self.position += 1
        observation, info = self.get_observation(), {"motor": {"cost": np.float32([action])}, "unit": "N"}
        goals = (observation[key][None] for key in ("achieved_goal", "desired_goal"))
        return observation, float(self.compute_reward(*goals, [info])[0]), False, self.position == 4, info

    def compute_reward(self, achieved, desired, infos):
        return -np.sign(np.linalg.norm(achieved - desired, axis=1))


class InfoFactor(Track):
    """Action 1 triples the reward, which no additive correction reproduces."""

    def compute_reward(self, achieved, desired, infos):
        assert all(info["unit"] == "N" for info in infos)
        costs = np.concatenate([info.get("motor", {}).get("cost", [0]) for info in infos])
        return super().compute_reward(achieved, desired, infos) * (1 + 2 * costs)


class MovingGoal(Track):
    def step(self, action):
        _, reward, *rest = super().step(action)
        self.goal += 10 * (reward == 0)
        return self.get_observation(), reward, *rest


class StubTerminated(Track):
    def compute_terminated(self, achieved, desired, info):
        raise NotImplementedError


class EmptyTerminated(Track):
    def compute_terminated(self, achieved, desired, info):
        pass


class UnusedTerminated(Track):
    def compute_terminated(self, achieved, desired, info):
        return (achieved == desired).all(-1)


class StepWrapper(gymnasium.Wrapper):
    def __init__(self, env, transform):
        super().__init__(env)
        self.transform = transform

    def step(self, action):
        observation, reward, *rest = self.env.step(action)
        return observation, self.transform(reward, action, observation), *rest


def add_distance_penalty(reward, action, observation):
    return reward - abs(observation["achieved_goal"] - observation["desired_goal"]).item()


VARIANTS = {
    "sparse": Track,
    "info_factor": InfoFactor,
    "moving_goal": MovingGoal,
    "stub_terminated": StubTerminated,
    "empty_terminated": EmptyTerminated,
    "unused_terminated": UnusedTerminated,
    "action_cost": lambda: StepWrapper(Track(), lambda reward, action, _: reward - 0.5 * action),
    "scaling_step": lambda: StepWrapper(Track(), lambda reward, *_: 10 * reward),
    "reward_wrapper": lambda: TransformReward(Track(), lambda reward: 7 if reward == 0 else 2 * reward),
    "shaping": lambda: StepWrapper(Track(), add_distance_penalty),
}


class TrackVector(SyncVectorEnv):
    def __init__(self, num_envs, mode):
        super().__init__([InfoFactor] * num_envs, autoreset_mode=mode)
        self.compute_reward = InfoFactor().compute_reward


gymnasium.register("tiny/Track-v0", lambda variant: VARIANTS[variant]())
gymnasium.register("tiny/TrackVector-v0", vector_entry_point=TrackVector)


def make_rig(variant=None, env="Track", processes=1, connectors=(), rollout=40, **kwargs):
    learner = {"type": "dqn", "hindsight": True, "warmup": 10**6, "minibatch": 500, "n_step": 1}
    kwargs |= {"variant": variant} if variant else {}
    rig = Rig(env, learner, kwargs, {"connectors": [*connectors]}, copies=2, rollout=rollout)
    model = rig.model
    environments = Environments(model.spec.env, model.layout, [0, 1], processes=processes)
    rig.learner.source.relabeler.goals = Goals(lambda: environments.adapters[0].env, GOAL_SPACE)
    rig.rollout = Rollout(environments, model.pipelines, rig.actors, rig.rng)
    return rig


def collect_steps(rig):
    for _ in range(rig.model.spec.rollout_length):
        rig.rollout.step()
    rig.actor.learn_from_rollout(measure=False)
    return rig


def sample_batch(rig):
    ((_, batch),) = rig.learner.source.iter_minibatches(1, 0, 0)
    return next(unbind(batch))


def sample_rewards(rig):
    """Return the set of (goal reached, action, reward) among the relabeled samples of a batch."""
    batch = sample_batch(rig)
    achieved, desired = (batch.next_observation[key][:, 0] for key in ("achieved_goal", "desired_goal"))
    assert not batch.terminated.any()
    relabeled = (desired != 3) & (desired < 10)
    columns = achieved == desired, batch.action[:, 0], batch.rewards[:, 0].round(decimals=3)
    return set(zip(*(column[relabeled].tolist() for column in columns), strict=True))


def make_reward_table(reached, missed):
    """`reached` and `missed` hold the rewards of actions 0 and 1."""
    rewards = {True: reached, False: missed}
    return {(flag, action, rewards[flag][action]) for flag in rewards for action in (0, 1)}


SPARSE_REWARDS = make_reward_table((0, 0), (-1, -1))
INFO_FACTOR_REWARDS = make_reward_table((0, 0), (-1, -3))


@pytest.mark.parametrize(
    ("variant", "expected"),
    [
        ("sparse", SPARSE_REWARDS),
        ("moving_goal", SPARSE_REWARDS),
        ("stub_terminated", SPARSE_REWARDS),
        ("empty_terminated", SPARSE_REWARDS),
        ("unused_terminated", SPARSE_REWARDS),
        ("info_factor", INFO_FACTOR_REWARDS),
        ("action_cost", make_reward_table((0, -0.5), (-1, -1.5))),
        ("scaling_step", make_reward_table((0, 0), (-10, -10))),
        ("reward_wrapper", make_reward_table((7, 7), (-2, -2))),
    ],
)
def test_relabeled_rewards_are_those_that_step_would_return(variant, expected, caplog):
    assert sample_rewards(collect_steps(make_rig(variant))) == expected
    assert ("compute_reward returns" in caplog.text) == (variant in ("action_cost", "scaling_step"))


def test_reward_connector_applies_after_the_wrappers_term():
    rig = collect_steps(make_rig("action_cost", connectors=["clip_rewards"]))
    assert sample_rewards(rig) == make_reward_table((0, -0.5), (-1, -1))


def test_goal_dependent_term_outside_compute_reward_is_rejected():
    with pytest.raises(RunError, match=r"reward was -3, compute_reward returns -1 .*depends on the goal"):
        sample_batch(collect_steps(make_rig("shaping")))


@pytest.mark.parametrize("mode", ["NextStep", "SameStep", "Disabled"])
def test_vector_environment_passes_each_steps_info(mode):
    assert sample_rewards(collect_steps(make_rig(env="TrackVector", mode=mode))) == INFO_FACTOR_REWARDS


def test_subprocess_passes_each_steps_info():
    rig = make_rig("info_factor", processes=2)
    try:
        assert sample_rewards(collect_steps(rig)) == INFO_FACTOR_REWARDS
    finally:
        rig.rollout.environments.close()


@pytest.mark.parametrize(("variant", "stored_count"), [("sparse", 80), ("info_factor", 160)])
def test_info_is_stored_after_warmup_only_if_it_is_read(variant, stored_count):
    rig = collect_steps(make_rig(variant))
    sample_batch(rig)
    assert np.count_nonzero(collect_steps(rig).learner.source.replay.raw_steps.info != "") == stored_count


def test_saved_replay_retains_info():
    restored = make_rig("info_factor")
    assert restored.learner.source.replay.load_state(
        collect_steps(make_rig("info_factor")).learner.source.replay.state()
    )
    assert sample_rewards(restored) == INFO_FACTOR_REWARDS


@pytest.mark.parametrize(("variant", "expected"), [("sparse", SPARSE_REWARDS), ("info_factor", set())])
def test_replay_saved_without_info_is_relabeled_unless_info_is_read(variant, expected):
    state = collect_steps(make_rig(variant)).learner.source.replay.state()
    del state["info"], state["raw_reward"]
    restored = make_rig(variant)
    assert restored.learner.source.replay.load_state(state)
    assert sample_rewards(restored) == expected
    assert sample_rewards(collect_steps(restored)) == (expected or INFO_FACTOR_REWARDS)


def test_run_whose_reward_reads_info_resumes(tmp_path):
    learner = {"type": "dqn", "hindsight": True, "warmup": 8, "minibatch": 8, "buffer": 40}
    for steps in (32, 64):
        options = {"steps": steps, "resume": steps > 32, "evaluation": {"episodes": 1}}
        summary = train_run(tmp_path, "Track", learner, {"variant": "info_factor"}, **options)
        assert (summary["status"], summary["steps"]) == ("finished", steps), summary["error"]


def test_goal_method_does_not_change_the_running_instance():
    closed = []

    class Stateful(Track):
        def compute_reward(self, achieved, desired, infos):
            self.position += 1
            self.history.append(self.np_random.random())
            return super().compute_reward(achieved, desired, infos)

        def __del__(self):
            closed.append(True)

    env = Stateful()
    env.position, env.history, env.np_random = 0, [], np.random.default_rng(0)
    goals = np.float32([[1], [2]])
    wrapped = TransformReward(env, abs)
    assert Goals(lambda: wrapped, GOAL_SPACE).compute_reward(goals, goals, np.full(2, {})).tolist() == [0, 0]
    gc.collect()
    assert (env.position, env.history, closed) == (0, [], [])
    assert env.np_random.random() == np.random.default_rng(0).random()


@pytest.mark.parametrize(
    "compute_reward",
    [
        lambda a, d, _: -np.abs(a - d).sum(axis=1),
        lambda a, d, _: -np.abs(a - d).sum(axis=-1, keepdims=True),
        lambda a, d, _: -np.abs(a - d).sum(axis=0),  # one goal only, but a batch of two fits its result
        lambda a, d, _: -float(np.abs(a - d).sum()),
        lambda a, d, _: -np.abs(a - d).sum(axis=-1) * (np.abs(a - d).max() <= np.abs(a - d).max(axis=-1)),
        lambda a, d, _: -torch.from_numpy(a - d).abs().sum(dim=1),
    ],
)
def test_batched_and_single_goal_methods_give_the_same_rewards(compute_reward):
    env = Track()
    env.compute_reward = compute_reward
    achieved, desired = np.float32([[1, 2], [0, 7]]), np.zeros((2, 2))
    rewards = Goals(lambda: env, Box(-9, 9, (2,))).compute_reward(achieved, desired, np.full(2, {}))
    assert rewards.tolist() == [-3, -7]


JSON_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=5,
)


@given(JSON_VALUES, array_strategies.arrays(st.sampled_from(["f4", "f8", "i8", "u1", "?"]), (2, 3)))
def test_info_round_trips_as_one_line(value, array):
    encoded = encode_info({"value": value, "array": array, "scalar": array[0, 0], "image": np.zeros(999)})
    (info,) = decode_infos([encoded])
    assert encoded.isascii() and "\n" not in encoded and info["array"].dtype == array.dtype
    np.testing.assert_equal(info, {"value": value, "array": array, "scalar": array[0, 0], "image": None})
