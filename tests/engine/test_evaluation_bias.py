"""An evaluation overstates neither its score nor its certainty, and final evaluations are comparable."""

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete
from hypothesis import given
from hypothesis import strategies as st

import gymdeck
from tests.engine.helpers import build_model, read_reports, train_run
from training.acting.evaluation import evaluate
from training.ops.statistics import summarize_values
from training.spec.evaluation_text import format_evaluation


class Lottery(gymnasium.Env):
    """One step with a constant observation. 30% of the episodes fail, which may raise an exception."""

    observation_space, action_space = Box(0, 1, (1,)), Discrete(2)

    def __init__(self, raises=False):
        self.raises = raises

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.zeros(1, np.float32), {}

    def step(self, action):
        succeeded = bool(self.np_random.random() > 0.3)
        if self.raises and not succeeded:
            raise ValueError("the solver diverged")
        info = {"is_success": succeeded, "crashed": not succeeded}
        return np.zeros(1, np.float32), float(succeeded), True, False, info


class Levels(gymnasium.Env):
    """The observation and the reward are a random level's index. Each step consumes `action` random numbers."""

    observation_space, action_space = Box(0, 1e6, (1,)), Discrete(5)

    def __init__(self, level_count=10**6, uses_global_generator=False):
        self.level_count, self.uses_global_generator = level_count, uses_global_generator

    def _sample_numbers(self, count):
        return (np.random if self.uses_global_generator else self.np_random).random(count)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.level = np.floor(self._sample_numbers(1) * self.level_count).astype(np.float32)
        return self.level, {}

    def step(self, action):
        self._sample_numbers(action)
        return self.level, float(self.level[0]), True, False, {}


gymnasium.register("bias/Lottery-v0", Lottery)
gymnasium.register("bias/Levels-v0", Levels)


def train_with_errors(directory, **evaluation):
    evaluation |= {"every": 16, "episodes": 32}
    return train_run(
        directory,
        "bias/Lottery-v0",
        kwargs={"raises": True},
        copies=16,
        steps=32,
        rollout=1,
        evaluation=evaluation,
    )


@pytest.mark.parametrize(
    ("key", "goal", "stop_at"), [("is_success", "maximize", 0.5), ("crashed", "minimize", 0.5)]
)
def test_aborted_episodes_count_as_the_worst_outcome_of_a_rate(tmp_path, key, goal, stop_at):
    summary = train_with_errors(tmp_path, metric=f"info/{key}", goal=goal, stop_at=stop_at)
    assert (summary["status"], summary["steps"], summary["best"]) == ("finished", 32, None)
    assert not (tmp_path / "checkpoints/best.zip").exists()
    evaluation = summary["evaluation"]
    failure_rate = evaluation["errors"] / (32 + evaluation["errors"])
    assert 0.1 < failure_rate < 0.5
    assert evaluation["info"] == {key: pytest.approx(failure_rate if key == "crashed" else 1 - failure_rate)}
    assert "cannot select the best checkpoint" in (tmp_path / "notices.json").read_text()


def test_an_evaluation_with_aborted_episodes_has_no_mean_return(tmp_path):
    summary = train_with_errors(tmp_path, stop_at=0.99)
    assert (summary["steps"], summary["best"], summary["evaluation"]["return"]) == (32, None, None)
    metrics = read_reports(tmp_path)[-1]["metrics"]
    assert {name: value for name, value in metrics.items() if name.startswith("evaluation/") and value} == {
        "evaluation/errors": summary["evaluation"]["errors"],
        "evaluation/completed_return": 1,
    }
    assert format_evaluation(summary["evaluation"], episodes=True).startswith("no mean return")


def get_final_levels(directory, **settings):
    summary = train_run(directory, "bias/Levels-v0", **{"rollout": 4, "steps": 8, "copies": 2} | settings)
    return [episode["return"] for episode in summary["evaluation"]["episodes"]]


def test_runs_of_different_lengths_play_the_same_final_episodes(tmp_path):
    evaluation = {"episodes": 2, "every": 8}
    levels = get_final_levels(tmp_path / "short", evaluation=evaluation)
    assert get_final_levels(tmp_path / "long", steps=24, evaluation=evaluation) == levels
    assert len({report["metrics"]["evaluation/return"] for report in read_reports(tmp_path / "long")}) == 3
    assert get_final_levels(tmp_path / "other seed", seed=1, evaluation=evaluation) != levels


@pytest.mark.parametrize("uses_global_generator", [False, True])
def test_final_episodes_depend_on_neither_the_policy_nor_num_envs(tmp_path, uses_global_generator):
    kwargs = {"uses_global_generator": uses_global_generator}
    levels = get_final_levels(tmp_path / "first", kwargs=kwargs)
    assert len(set(levels)) == 10
    assert get_final_levels(tmp_path / "random policy", kwargs=kwargs, learner="random") == levels
    assert get_final_levels(tmp_path / "one copy", kwargs=kwargs, copies=1) == levels


def test_one_deterministic_game_has_no_interval(tmp_path):
    document = {"env": {"id": "classic/tictactoe-v3"}, "modules": {"default": {"learner": "ppo"}}}
    document |= {"steps": 16, "rollout": 2, "evaluation": {"episodes": 32, "copies": 4}}
    evaluation = gymdeck.train(document, out=tmp_path).summary["evaluation"]
    statistics = evaluation["spread"]["return"]
    assert [statistics[key] for key in ("count", "samples", "low", "high")] == [32, 1, None, None]
    assert "32 (1 distinct)" in format_evaluation(evaluation)


def test_repeats_of_deterministic_levels_keep_their_weight_and_add_no_samples():
    result = evaluate(build_model("bias/Levels-v0", kwargs={"level_count": 3}, copies=4), 60, ("test",))
    statistics, returns = result["spread"]["return"], [episode["return"] for episode in result["episodes"]]
    assert (statistics["samples"], statistics["mean"]) == (3, pytest.approx(np.mean(returns)))
    assert statistics["high"] - statistics["mean"] == pytest.approx(4.3027 * np.std(returns) / np.sqrt(2))


def test_equal_outcomes_of_random_episodes_are_independent_samples():
    statistics = evaluate(build_model("bias/Lottery-v0", copies=4), 400, ("test",))["spread"]["return"]
    assert "samples" not in statistics and statistics["high"] - statistics["low"] < 0.1


@given(st.lists(st.integers(-5, 5), min_size=2, max_size=8), st.integers(2, 5))
def test_repeating_every_sample_leaves_the_interval_unchanged(values, repeat_count):
    expected, actual = (
        summarize_values(values),
        summarize_values(values * repeat_count, sample_count=len(values)),
    )
    assert (actual["low"], actual["high"]) == pytest.approx((expected["low"], expected["high"]))
