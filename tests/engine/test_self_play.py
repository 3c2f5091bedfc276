"""Self-play snapshots are immutable, and teammates do not count as opponents."""

import numpy as np
import pytest
import torch

from tests.engine.helpers import SMALL, build_model, build_spec, set_output
from training.acting.evaluation import evaluate
from training.acting.rollout import compute_return_margin
from training.checkpoints import checkpoint
from training.core.errors import SpecError
from training.run.listener import Listener
from training.run.setup import Origin
from training.run.trainer import Trainer


@pytest.mark.parametrize(("teams", "wins", "losses"), [([], 1 / 2, 1 / 8), (["red_*", "blue_*"], 3 / 4, 0)])
def test_the_best_policy_beats_random_play_two_against_two(teams, wins, losses):
    model = build_model(
        "TugOfWar", kwargs={"effort": bool(teams)}, module={"self_play": {"teams": teams}}, copies=8
    )
    set_output(model.learners["default"].policy.head, [0.0, 9.0])
    rates = evaluate(model, 400, ("test",))["against_random"]["default"]
    assert (rates["win_rate"], rates["loss_rate"]) == pytest.approx((wins, losses), abs=0.06)


@pytest.mark.parametrize(
    ("others", "teams", "expected"),
    [
        ({"a": 1, "b": -1}, [], 2),
        ({"a": 1}, [], 0),
        ({"a": 3, "b": 1}, [], -2),
        ({"a1": 3, "a2": -3}, ["a*"], 1),
    ],
)
def test_the_margin_is_relative_to_the_best_opposing_team(others, teams, expected):
    assert compute_return_margin(1, others, teams) == expected


@pytest.mark.parametrize(
    ("teams", "message"), [(["*"], "no agent to play against"), (["green_*"], "matches no")]
)
def test_teams_must_partition_the_agents(teams, message):
    with pytest.raises(SpecError, match=f"self_play.teams.*{message}"):
        build_model("TugOfWar", module={"self_play": {"teams": teams}})


def run_iterations(path, learner, iteration_count, origin=None):
    module = {
        "self_play": {"every": 32, "latest": 0},
        "connectors": ["normalize_observations"],
        "network": {"encoder": SMALL},
    }
    trainer = Trainer(
        build_spec("TugOfWar", learner, module=module, copies=2, rollout=16, steps=999),
        Listener(),
        path,
        origin,
    )
    for _ in range(iteration_count):
        trainer.run_iteration()
    return trainer


DQN = {"type": "dqn", "warmup": 0, "updates": 1, "epsilon": [[0, 1], [128, 0]]}


@pytest.mark.parametrize("learner", ["ppo", DQN])
def test_an_opponent_uses_its_own_normalizer(tmp_path, learner):
    actor = run_iterations(tmp_path, learner, 4).collector.actors["default"]
    normalized = actor.columns.observation["observation"]
    raw_observation = {"observation": np.float32([[65]])}
    assert len(set(actor.opponents.values())) > 1
    for slot, opponent in actor.opponents.items():
        assert (
            normalized[slot]
            == opponent.connectors["normalize_observations"].transform(raw_observation)["observation"]
        )


def test_a_snapshot_keeps_its_statistics_and_epsilon_through_training_and_a_resume(tmp_path):
    def describe_snapshot(trainer):
        opponent = trainer.setup.pools["default"].snapshots[1]
        normalized = opponent.connectors["normalize_observations"].transform(
            {"observation": np.float32([[20]])}
        )
        values, _ = opponent.policy({"observation": torch.from_numpy(normalized["observation"])})
        return values.tolist(), opponent.policy.epsilon.item()

    trainer = run_iterations(tmp_path, DQN, 1)
    initial = describe_snapshot(trainer)
    trainer.run_iteration()
    trainer.end()
    assert initial[1] == 0.75
    assert (
        describe_snapshot(trainer)
        == describe_snapshot(run_iterations(tmp_path, DQN, 1, Origin(checkpoint.locate_checkpoint(tmp_path))))
        == initial
    )
