"""Tests hindsight experience replay."""

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.engine.helpers import Rig, build_model, train_run
from training.acting.evaluation import evaluate
from training.core.errors import SpecError
from training.data.hindsight import Relabeler
from training.envs.goals import Goals
from training.ops.trees import unbind


class Walk(gymnasium.Env):
    """Reaches 1, 2, 3 in its first episode, 11, 12, 13 in its second, and so on. Its goal methods are not batched."""

    observation_space = Dict({key: Box(-1, 9999, (1,)) for key in ("achieved_goal", "desired_goal")})
    action_space = Discrete(2)

    def __init__(self, length=3, crashes=False):
        self.length, self.crashes, self.start = length, crashes, -10

    def _get_observation(self):
        return {"achieved_goal": np.float32([self.position]), "desired_goal": np.float32([-1])}

    def reset(self, *, seed=None, options=None):
        self.position = self.start = self.start + 10
        return self._get_observation(), {}

    def step(self, action):
        self.position += 1
        is_last_step = self.position - self.start == self.length
        return self._get_observation(), -1.0, is_last_step and self.crashes, is_last_step, {}

    def compute_terminated(self, achieved, desired, info):
        return bool(np.linalg.norm(achieved - desired) == 0)

    def compute_reward(self, achieved, desired, info):
        return 5.0 if self.compute_terminated(achieved, desired, info) else -1.0


class Bits(gymnasium.Env):
    """Flip one bit a step, until they match the goal (Andrychowicz et al. 2017)."""

    observation_space = Dict({key: MultiBinary(10) for key in ("achieved_goal", "desired_goal")})
    action_space = Discrete(10)

    def _get_observation(self):
        return {"achieved_goal": self.bits.copy(), "desired_goal": self.goal}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.bits, self.goal = self.np_random.integers(2, size=(2, 10), dtype=np.int8)
        return self._get_observation(), {}

    def step(self, action):
        self.bits[action] ^= 1
        done = bool(self.compute_terminated(self.bits, self.goal, {}))
        return self._get_observation(), done - 1.0, done, False, {"is_success": done}

    def compute_terminated(self, achieved, desired, info):
        return (achieved == desired).all(-1)

    def compute_reward(self, achieved, desired, info):
        return self.compute_terminated(achieved, desired, info) - 1.0


gymnasium.register("tiny/Walk-v0", Walk)
gymnasium.register("tiny/Bits-v0", Bits, max_episode_steps=10)


def make_rig(env, learner, *arguments, **keywords):
    rig = Rig(env, learner, *arguments, **keywords)
    if relabeler := rig.learner.source.relabeler:
        instance = gymnasium.make(f"tiny/{env}-v0")
        relabeler.goals = Goals(lambda: instance, instance.observation_space["achieved_goal"])
    return rig


def sample_relabeled_rows(strategy, iterations=1, kwargs=None, connectors=(), rollout=6, **learner):
    """Return the set of (achieved goal, new goal, reward, terminated) among the relabeled samples of a batch."""
    hindsight = {
        "type": "dqn",
        "hindsight": {"strategy": strategy},
        "warmup": 10**6,
        "minibatch": 500,
        **learner,
    }
    rig = make_rig("Walk", hindsight, kwargs, {"connectors": [*connectors]}, rollout=rollout, copies=2)
    for _ in range(iterations):
        rig.run_iteration()
        (batch,) = unbind(rig.learner.source.sample_minibatches(1, 0, 0)[1])
    goal = batch.observation["desired_goal"][:, 0]
    assert goal.equal(batch.next_observation["desired_goal"][:, 0])
    assert (batch.steps[goal >= 0] == 1).all() and (goal >= 0).float().mean() == pytest.approx(0.8, abs=0.07)
    columns = batch.next_observation["achieved_goal"][:, 0], goal, batch.rewards[:, 0], batch.terminated
    return {row for row in zip(*(column.tolist() for column in columns), strict=True) if row[1] >= 0}


@pytest.mark.parametrize(("strategy", "goals"), [("future", {2, 3}), ("final", {3}), ("episode", {1, 2, 3})])
def test_the_step_into_2_gets_goals_of_its_episode_with_their_reward_and_termination(strategy, goals):
    actual = {row for row in sample_relabeled_rows(strategy) if row[0] == 2}
    assert actual == {(2, goal, 5 if goal == 2 else -1, goal == 2) for goal in goals}


@settings(max_examples=15)
@given(
    st.sampled_from(["future", "final", "episode"]), st.integers(1, 9), st.integers(1, 5), st.integers(1, 12)
)
def test_goals_stay_in_their_episode_as_replay_wraps_around(strategy, length, rollout, iterations):
    for reached, goal, _, _ in sample_relabeled_rows(
        strategy, iterations, {"length": length}, rollout=rollout, buffer=20
    ):
        assert goal // 10 == reached // 10 and goal % 10 > 0
        assert goal >= reached or strategy == "episode"


def test_termination_unrelated_to_the_original_goal_is_retained():
    assert (3, 1, -1, True) in sample_relabeled_rows("episode", kwargs={"crashes": True})


def test_a_reward_connector_before_replay_applies_to_the_new_rewards():
    assert {reward for _, _, reward, _ in sample_relabeled_rows("future", connectors=["clip_rewards"])} == {
        -1,
        1,
    }


def test_both_goals_are_normalized_equally_though_the_desired_one_never_varies():
    rig = make_rig(
        "Walk", {"type": "dqn", "hindsight": True}, module={"connectors": ["normalize_observations"]}
    )
    rig.run_iteration()
    both = dict.fromkeys(("achieved_goal", "desired_goal"), np.float32([[2]]))
    normalized = rig.actor.pipelines.named["normalize_observations"].transform(both)
    assert normalized["achieved_goal"] == normalized["desired_goal"] and abs(normalized["desired_goal"]) < 3


@pytest.mark.parametrize(
    ("env", "connectors", "reason"),
    [
        ("CartPole-v1", [], "needs a Dict observation"),
        ("Walk", ["frame_stack"], "frame_stack comes before replay"),
        (
            "Walk",
            [{"type": "filter_observations", "drop": ["achieved_goal"]}],
            "needs achieved_goal in replay",
        ),
    ],
)
def test_hindsight_is_rejected_where_it_is_unsupported(env, connectors, reason):
    with pytest.raises(SpecError, match=f"learner.hindsight: .*{reason}"):
        build_model(env, {"type": "dqn", "hindsight": True}, module={"connectors": connectors})


def test_resumed_run_relabels_restored_transitions_without_another_warmup(tmp_path, monkeypatch):
    transition_counts, relabeled_rows = [], []
    relabel = Relabeler.relabel

    def record_relabeling(relabeler, index, windows):
        changed = relabel(relabeler, index, windows)
        transition_counts.append(relabeler.replay.transition_count)
        relabeled_rows.extend(index[changed].tolist())
        return changed

    monkeypatch.setattr(Relabeler, "relabel", record_relabeling)
    learner = {"type": "sac", "hindsight": True, "warmup": 8, "minibatch": 8, "buffer": 200}
    for steps in (30, 60):
        transition_counts.clear()
        relabeled_rows.clear()
        summary = train_run(
            tmp_path, "Walk", learner, steps=steps, resume=steps > 30, evaluation={"episodes": 1}
        )
        assert (summary["status"], summary["steps"]) == ("finished", steps), summary["error"]

    # The resumed run samples after each of its steps, from a buffer that starts with the 30 saved transitions.
    assert transition_counts == [*range(31, 61)]
    saved_row_count = 40  # ten episodes of three transitions and a final observation
    assert min(relabeled_rows) < saved_row_count < max(relabeled_rows)


@pytest.mark.parametrize("hindsight", [True, False])
def test_bits_are_flipped_with_hindsight_and_not_without(hindsight):
    learner = {"type": "dqn", "hindsight": hindsight, "lr": 5e-3, "gamma": 0.8, "n_step": 1, "minibatch": 128}
    learner |= {"updates": 30, "warmup": 320, "target_every": 320, "epsilon": 0.3}
    module = {
        "connectors": ["normalize_observations"],
        "network": {"encoder": {"hidden": [128], "activation": "relu"}},
    }
    rig = make_rig("Bits", learner, module=module, copies=16, rollout=10)
    for _ in range(50):
        rig.run_iteration()
    success = evaluate(rig.model, 48, ("test",))["info"]["is_success"]
    assert success > 0.85 if hindsight else success < 0.2
