"""In each autoreset mode, a vector environment gives the same data as separate sub-environments."""

import copy
from contextlib import closing

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorWrapper
from gymnasium.wrappers import TransformObservation
from gymnasium.wrappers.vector import NumpyToTorch
from hypothesis import given
from hypothesis import strategies as st

import gymdeck
from tests.engine.helpers import SMALL, Rig, build_model, build_spec, train_run
from tests.engine.tiny import Bit, Counter, Uneven
from training.acting.evaluation import evaluate
from training.core.errors import RunError, SpecError
from training.deploy.video import record_video
from training.envs.dry_run import dry_run
from training.envs.info import InfoAggregator, VectorInfoAggregator
from training.envs.layout import probe_layout
from training.envs.vector import Environments

CARTPOLES = "gymnasium.envs.classic_control.cartpole:CartPoleVectorEnv"
ENV_CLASSES = {"Counter": Counter, "Bit": Bit, "Uneven": Uneven}
each_mode = pytest.mark.parametrize("mode", [mode.value for mode in AutoresetMode])


class FinalObservationWrapper(VectorWrapper):
    """Returns the final observations of same-step resets as one array, as GPU simulators do, or omits them."""

    def __init__(self, env, finals):
        super().__init__(env)
        self.finals = finals

    def step(self, actions):
        observation, *rest, info = self.env.step(actions)
        info.pop("_final_obs", None)
        finals = info.pop("final_obs", None)
        if finals is not None and self.finals == "stacked":
            rows = [
                current if final is None else final
                for current, final in zip(observation, finals, strict=True)
            ]
            info["final_observation"] = np.stack(rows)
        return observation, *rest, info


def make_vector_env(num_envs, mode="NextStep", kind="Counter", finals=None, **kwargs):
    def make_env():
        # SyncVectorEnv keeps no copy of a final observation, and Counter reuses its array.
        return TransformObservation(ENV_CLASSES[kind](**kwargs), copy.deepcopy, None)

    env = SyncVectorEnv([make_env] * num_envs, autoreset_mode=mode)
    return FinalObservationWrapper(env, finals) if finals else env


gymnasium.register("tiny/Together-v0", vector_entry_point=make_vector_env)


def get_transitions(experience):
    """Return (observation, next observation, terminated, truncated) for the first sub-environment."""
    observations, finals = (
        experience.observation["observation"][..., 0],
        iter(experience.final["observation"][:, 0]),
    )
    next_observations = np.array(
        [
            next(finals) if end else x
            for end, x in zip(experience.ended.flat, observations[1:].flat, strict=True)
        ]
    )
    columns = (
        observations[:-1],
        next_observations.reshape(observations[1:].shape),
        experience.terminated,
        experience.truncated,
    )
    return list(zip(*(column[:, 0][experience.valid[:, 0]].tolist() for column in columns), strict=True))


@each_mode
@pytest.mark.parametrize("ending", ["terminated", "truncated"])
def test_no_transition_leads_from_a_final_to_a_first_observation(mode, ending):
    rig = Rig("Together", kwargs={"mode": mode, "length": 2, "ending": ending}, copies=2, rollout=6)
    episode = [(0, 1, False, False), (1, 2, ending == "terminated", ending == "truncated")]
    assert get_transitions(rig.collect_experience()) == episode * (2 if mode == "NextStep" else 3)
    assert {(result.episode.length, result.episode.mean_return) for result in rig.results} == {(2, 2)}


@each_mode
@pytest.mark.parametrize("rollout", [1, 2, 3, 5])
def test_replay_holds_the_final_observation_and_no_reset(mode, rollout):
    kwargs = {"mode": mode, "length": 2, "ending": "truncated"}
    rig = Rig("Together", {"type": "dqn", "n_step": 1, "buffer": 40}, kwargs, copies=2, rollout=rollout)
    for _ in range(30 // rollout):
        rig.run_iteration()
    source = rig.learner.source
    batch = source.gather_batch(np.flatnonzero(source.replay.usable))
    pairs = torch.cat([batch.observation["observation"], batch.next_observation["observation"]], 1)
    assert set(map(tuple, pairs.tolist())) == {(0, 1), (1, 2)}
    assert batch.rewards.eq(1).all() and not batch.terminated.any()


def test_final_observations_may_come_as_one_array():
    kwargs = {"mode": "SameStep", "finals": "stacked", "length": 2, "ending": "truncated"}
    assert get_transitions(Rig("Together", kwargs=kwargs, copies=2, rollout=2).collect_experience())[1] == (
        1,
        2,
        False,
        True,
    )


def test_a_truncation_whose_final_observation_is_lost_fails():
    kwargs = {"mode": "SameStep", "finals": "dropped"}
    assert Rig("Together", kwargs=kwargs, rollout=4).collect_experience().terminated.sum() == 1
    with pytest.raises(RunError, match=r"no info\['final_obs'\]"):
        Rig("Together", kwargs=kwargs | {"ending": "truncated"}, rollout=4).collect_experience()


@each_mode
def test_an_evaluation_does_not_favor_short_episodes_and_aggregates_info(mode):
    model = build_model(
        "Together", kwargs={"mode": mode, "kind": "Uneven"}, copies=2, settings={"env.info.success": "mean"}
    )
    result = evaluate(model, 4, ("test",))
    assert (result["return"], result["info"], "errors" in result) == (5.5, {"success": 0.55}, False)


@each_mode
def test_an_evaluations_limit_ends_episodes_that_never_would(mode):
    model = build_model(
        "Together", kwargs={"mode": mode, "length": 10**6}, copies=2, evaluation={"max_steps": 4}
    )
    assert [row["length"] for row in evaluate(model, 5, ("test",))["episodes"]] == [4] * 5


@each_mode
def test_masks_and_nested_observations_are_learned_from(tmp_path, mode):
    kwargs = {"mode": mode, "kind": "Bit", "observations": "nested", "mask": "info"}
    module = {"network": {"encoder": SMALL}}
    summary = train_run(
        tmp_path, "Together", {"type": "ppo", "lr": 0.02}, kwargs, module, 8, steps=1024, rollout=16
    )
    assert (summary["evaluation"]["return"], summary["env_errors"]) == (1, 0)


def test_an_error_aborts_every_episode_and_the_run_continues(tmp_path):
    summary = train_run(
        tmp_path,
        "Together",
        kwargs={"fault": "raise", "after": 25},
        copies=2,
        steps=80,
        rollout=4,
        evaluation={"episodes": 2},
    )
    assert (summary["status"], summary["env_errors"]) == ("finished", 1)


def test_a_function_of_num_envs_may_use_tensors(tmp_path):
    def make_tensor_env(num_envs):
        return NumpyToTorch(gymnasium.make_vec("CartPole-v1", num_envs, max_episode_steps=3))

    spec = {"steps": 64, "rollout": 8, "modules": {"default": {"learner": "ppo"}}}
    run = gymdeck.train(spec, env=make_tensor_env, out=tmp_path)
    assert (run.summary["evaluation"]["return"], run.summary["env_errors"]) == (3, 0)


def test_a_vector_class_records_a_video_and_is_evaluated_on_its_single_version(tmp_path):
    model = build_model("CartPole-v1", settings={"env.id": CARTPOLES})
    assert record_video(model, tmp_path / "video.webm")["frames"] > 5
    held_out = build_model("CartPole-v1", settings={"env.id": CARTPOLES, "evaluation.env.id": "CartPole-v1"})
    assert evaluate(held_out, 2, ("test",))["length"] > 5


def test_episodes_of_one_step_pass_the_dry_run():
    assert dry_run(build_model("Together", kwargs={"length": 1}).spec.env).kind == "single"


def test_a_time_limit_applies_if_sub_environments_can_be_reset():
    rig = Rig("Together", kwargs={"mode": "Disabled"}, rollout=3, settings={"env.max_episode_steps": 2})
    assert get_transitions(rig.collect_experience()) == [
        (0, 1, False, False),
        (1, 2, False, True),
        (0, 1, False, False),
    ]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"env.max_episode_steps": 2}, "env.max_episode_steps: .*its own time limit"),
        ({"env.kwargs.num_envs": 2}, "env.kwargs.num_envs: .*set env.copies instead"),
    ],
)
def test_an_inapplicable_setting_is_rejected(settings, message):
    with pytest.raises(SpecError, match=message):
        build_model("Together", settings=settings)


def test_a_missing_autoreset_mode_is_rejected(tmp_path):
    def make_env_without_mode(num_envs):
        env = make_vector_env(num_envs)
        env.metadata = {}
        return env

    with pytest.raises(ValueError, match="autoreset_mode"):
        gymdeck.train({"modules": {"default": {"learner": "ppo"}}}, env=make_env_without_mode, out=tmp_path)


@given(
    st.sampled_from(["last", "sum", "mean", "max", "min"]),
    st.lists(st.tuples(st.sampled_from([-2.0, 0.5, 3.0, np.nan]), st.booleans()), max_size=6),
)
def test_vector_info_is_aggregated_like_single_env_info(reduction, steps):
    batch, single = VectorInfoAggregator({"x": reduction}, 2), InfoAggregator({"x": reduction})
    for value, present in steps:
        batch.add({"x": np.array([9, value]), "_x": np.array([True, present])}, np.ones(2, bool))
        single.add({"x": value} if present else {})
    assert batch.pop_result(1) == single.get_result()


def test_a_key_that_only_starts_with_final_is_aggregated():
    batch, ones = VectorInfoAggregator({}, 2), np.ones(2)
    batch.add({"final_distance": ones, "final_obs": ones, "final_info": {"x": ones}}, np.ones(2, bool))
    assert batch.pop_result(0).numbers == {"final_distance": 1}


def test_mask_beside_a_nested_dict_applies_to_its_keys():
    batch = VectorInfoAggregator({}, 2)
    info = {"episode": {"r": np.array([1.0, 0.0])}, "_episode": np.array([True, False])}
    batch.add(info, np.ones(2, bool))
    assert (batch.pop_result(0).numbers, batch.pop_result(1).numbers) == ({"episode.r": 1}, {})


class Countdown(gymnasium.Env):
    """Episodes take 2 to 4 steps and return 1. Only `reset` gives `level`."""

    observation_space, action_space = gymnasium.spaces.Box(0, 9, (1,)), gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.remaining = int(self.np_random.integers(2, 5))
        return np.zeros(1, np.float32), {"level": 5, "remaining": self.remaining}

    def step(self, action):
        self.remaining -= 1
        done = self.remaining == 0
        return np.zeros(1, np.float32), float(done), done, False, {"remaining": self.remaining}


class WithoutFinalInfo(VectorWrapper):
    """Reports the last step's values at the top level, as Isaac Lab does."""

    def step(self, actions):
        *rest, info = self.env.step(actions)
        remaining = (
            np.where(info["_final_info"], 0, info["remaining"]) if "final_info" in info else info["remaining"]
        )
        return *rest, {"remaining": remaining}


def make_countdown(num_envs, mode, final_info=True):
    env = SyncVectorEnv([Countdown] * num_envs, autoreset_mode=mode)
    return gymnasium.wrappers.vector.RecordEpisodeStatistics(env if final_info else WithoutFinalInfo(env))


gymnasium.register("tiny/Countdown-v0", vector_entry_point=make_countdown)


@pytest.mark.parametrize(
    "kwargs", [{"mode": "NextStep"}, {"mode": "SameStep"}, {"mode": "SameStep", "final_info": False}]
)
def test_episode_reports_its_last_steps_info_and_not_the_resets(kwargs):
    rig = Rig("Countdown", kwargs=kwargs, copies=3, rollout=20)
    rig.collect_experience()
    assert len(rig.results) > 10
    for result in rig.results:
        numbers = dict(result.episode.info.numbers)
        del numbers["episode.t"], numbers["episode.l"]  # Gymnasium 1.3 miscounts the length under SAME_STEP
        assert numbers == {"remaining": 0, "episode.r": 1}


def test_atari_episode_reports_its_last_steps_lives():
    pytest.importorskip("ale_py")
    env_spec = build_spec("ALE/Breakout-v5").env
    with closing(Environments(env_spec, probe_layout(env_spec), [0], vector="registered")) as environments:
        environments.slots.action["agent"][:] = 1  # FIRE
        while not (episodes := environments.step().episodes):
            pass
    assert episodes[0].info.numbers["lives"] == 0


def test_envpool_runs_a_task_without_a_time_limit():
    pytest.importorskip("envpool")
    env_spec = build_spec("CliffWalking-v1").env
    with closing(Environments(env_spec, probe_layout(env_spec), [0, 1], vector="envpool")) as environments:
        assert not any(environments.step().episodes for _ in range(300))  # action 0 never reaches the goal
