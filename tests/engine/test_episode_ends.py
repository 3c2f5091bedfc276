import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tests.engine.helpers import Rig, build_model, compute_q_target, set_output
from training.acting.evaluation import evaluate
from training.core import seeds

LINEAR = {"network": {"encoder": {"type": "mlp", "hidden": []}}}


@pytest.mark.parametrize("dense", [True, False])
@pytest.mark.parametrize(("ending", "target"), [("truncated", 10), ("terminated", 1), ("both", 1)])
def test_only_a_time_limit_bootstraps_and_from_the_final_observation(ending, target, dense):
    rig = Rig(
        "Counter",
        {"type": "ppo", "gamma": 0.9},
        {"length": 1, "ending": ending},
        LINEAR,
        rollout=2,
        dense=dense,
    )
    set_output(rig.learner.critic.head, [100.0])
    rig.learner.critic.head[0].weight.data.fill_(-90)  # V(after reset) = 100, V(final) = 10
    assert rig.learner.prepare(rig.collect_experience())[0].batch.value_target.tolist() == pytest.approx(
        [target] * 2
    )


def test_the_specs_time_limit_truncates():
    experience = Rig(
        kwargs={"length": 9}, rollout=4, settings={"env.max_episode_steps": 2}
    ).collect_experience()
    assert experience.truncated.ravel().tolist() == [False, True] * 2
    assert not experience.terminated.any()


def test_no_transition_leads_from_a_final_to_a_first_observation():
    experience = Rig(kwargs={"length": 2}, rollout=4, copies=2).collect_experience()
    assert experience.observation["observation"][..., 0].T.tolist() == [[0, 1, 0, 1, 0]] * 2
    assert experience.final["observation"].ravel().tolist() == [2] * 4
    assert experience.reward.all()


def test_a_reused_observation_array_is_copied():
    assert Rig(rollout=3).collect_experience().observation["observation"][:3].ravel().tolist() == [0, 1, 2]


@given(st.integers(1, 5), st.integers(1, 7), st.sampled_from(["terminated", "truncated"]))
def test_the_dense_rollout_buffer_equals_the_general_one(length, rollout, ending):
    kwargs = {"length": length, "ending": ending}
    rigs = [
        Rig(kwargs=kwargs, module=LINEAR, copies=2, rollout=rollout, dense=dense) for dense in (True, False)
    ]
    for _ in range(3):
        dense_experience, general_experience = (rig.collect_experience() for rig in rigs)
        for name in ("observation", "action", "reward", "terminated", "truncated", "valid", "final"):
            np.testing.assert_equal(getattr(dense_experience, name), getattr(general_experience, name))


def fill_replay(iterations, learner=None, connectors=(), rollout=3, **kwargs):
    learner = {"type": "dqn", "warmup": 10**6, "buffer": 13, **(learner or {})}
    rig = Rig("Counter", learner, kwargs, {**LINEAR, "connectors": list(connectors)}, rollout=rollout)
    for _ in range(iterations):
        rig.run_iteration()
    return rig.learner, np.flatnonzero(rig.learner.source.replay.usable)


@pytest.mark.parametrize("iterations", [1, 2, 9, 10])
def test_replay_holds_the_final_observation_also_after_wrapping(iterations):
    learner, index = fill_replay(iterations, start=10, length=2, ending="truncated")
    windows = learner.source.replay.read_windows(index, 1)
    pairs = zip(
        windows.observation["observation"].ravel().tolist(),
        windows.next_observation["observation"].ravel().tolist(),
        strict=True,
    )
    assert set(pairs) == {(10, 11), (11, 12)}
    assert not windows.terminated.any()
    assert learner.source.replay.transition_count == len(index)


@pytest.mark.parametrize(("ending", "target"), [("truncated", 3.5), ("terminated", 1.5)])
def test_a_window_stops_at_the_episodes_end(ending, target):
    learner, index = fill_replay(2, {"n_step": 3, "gamma": 0.5, "dueling": False}, length=2, ending=ending)
    set_output(learner.target.network.head, [8.0, 8.0])
    assert compute_q_target(learner, learner.source.gather_batch(index[:1])).tolist() == [target]


@given(st.integers(1, 9), st.integers(1, 4), st.integers(2, 4), st.integers(1, 12))
def test_replay_rebuilds_the_stacks_that_the_policy_observed(length, rollout, frames, iterations):
    stack = [{"type": "frame_stack", "frames": frames}]
    learner, index = fill_replay(iterations, connectors=stack, rollout=rollout, length=length)
    windows = learner.source.replay.read_windows(index, 1)
    current_stacks, next_stacks = windows.observation["observation"], windows.next_observation["observation"]
    assert learner.source.replay.observation["observation"].shape[1:] == (1,)
    for stacks in (current_stacks, next_stacks):
        assert torch.equal(stacks, (stacks[:, -1:] - torch.arange(frames).flip(0)).clamp(min=0))
    assert torch.equal(next_stacks[:, -1], current_stacks[:, -1] + 1)


def test_replay_keeps_raw_values_and_normalizes_when_sampled():
    learner, index = fill_replay(
        3, connectors=["normalize_observations", "scale_rewards"], start=100, reward=50.0
    )
    assert learner.source.replay.observation["observation"][index].min() == 100
    assert set(learner.source.replay.reward[index]) == {50}
    batch = learner.source.gather_batch(index)
    assert batch.observation["observation"].abs().max() < 2
    assert batch.rewards.max() < 2


def test_evaluation_does_not_favor_short_episodes():
    result = evaluate(build_model("Uneven", copies=2), 4, ("test",))
    assert (result["return"], result["length"], result["modules"]) == (5.5, 5.5, {"default": 5.5})


def test_evaluation_caps_an_endless_episode(monkeypatch):
    monkeypatch.setattr("training.acting.evaluation.MAX_STEPS", 50)
    assert evaluate(build_model(kwargs={"length": 10**9}), 2, ("test",))["length"] == 50
    assert (
        evaluate(build_model(kwargs={"length": 10**9}, evaluation={"max_steps": 7}), 2, ("test",))["length"]
        == 7
    )


def test_sub_environments_of_two_run_seeds_have_distinct_seeds():
    assert len({number for seed in (0, 1) for number in seeds.generate_seeds(8, seed, "copies", 0)}) == 16
