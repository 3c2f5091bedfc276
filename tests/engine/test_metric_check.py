"""A metric that names a key which the environment's `info` lacks is caught before training."""

import gymnasium
import pytest

from tests.engine.helpers import build_spec, train_run
from tests.engine.tiny import Counter
from training.core.errors import SpecError
from training.model.describe import describe_model


class SuccessAtEnd(Counter):
    def step(self, action):
        *result, info = super().step(action)
        return *result, {"is_success": True} if info["success"] else {"distance": 1.0}


gymnasium.register("metric/SuccessAtEnd-v0", SuccessAtEnd)


def get_notices(metric, length=3, **settings):
    checked = build_spec(
        "metric/SuccessAtEnd-v0", kwargs={"length": length}, evaluation={"metric": metric}, settings=settings
    )
    return [notice["message"] for notice in describe_model(checked)["notices"]]


@pytest.mark.parametrize(
    ("typed_key", "intended_key", "length"),
    [
        ("is_sucess", "is_success", 1000),
        ("Is_Success", "is_success", 3),
        ("success", "is_success", 3),
        ("distnce", "distance", 10**7),
    ],
)
def test_a_misspelt_key_is_rejected(typed_key, intended_key, length):
    with pytest.raises(SpecError, match=rf"evaluation\.metric: .*did you mean '{intended_key}'"):
        get_notices(f"info/{typed_key}", length)


def test_a_provided_key_passes():
    assert get_notices("info/is_success") == get_notices("info/distance") == []


def test_a_key_that_only_a_trained_policy_may_produce_gets_a_notice():
    (notice,) = get_notices("info/jackpot")
    assert notice.startswith("may give no score: random play never produced info['jackpot']")


def test_a_similar_key_that_env_info_declares_gets_a_notice():
    (notice,) = get_notices("info/distance2", **{"env.info": {"distance2": "sum"}})
    assert "did you mean 'distance'" in notice


def test_the_key_is_looked_up_in_the_evaluation_environment():
    assert get_notices("info/success", **{"evaluation.env": {"id": "tiny/Counter-v0"}}) == []


def test_training_with_a_misspelt_key_is_rejected_and_leaves_no_directory(tmp_path):
    with pytest.raises(SpecError, match="did you mean 'success'"):
        train_run(tmp_path / "run", steps=8, rollout=8, evaluation={"metric": "info/sucess"})
    assert not (tmp_path / "run").exists()


def test_an_unknown_kwarg_of_the_evaluation_environment_is_reported_at_its_own_key():
    with pytest.raises(SpecError, match=r"^evaluation\.env\.kwargs\.lenght: unknown parameter"):
        get_notices("info/is_success", **{"evaluation.env": {"kwargs": {"lenght": 5}}})
