"""The wrappers that a spec can name."""

import gymnasium
import pytest

from tests.engine.helpers import build_spec
from training.core.errors import SpecError
from training.envs.layout import probe_layout
from training.spec.wrappers import GymnasiumWrapper


@pytest.mark.parametrize("model", GymnasiumWrapper.__subclasses__())
def test_installed_gymnasium_has_the_wrapper(model):
    assert hasattr(gymnasium.wrappers, model.wrapper)


@pytest.mark.parametrize(
    ("env", "message"), [("CartPole-v1", "indices: .*4 values, so index 4"), ("FrozenLake-v1", "needs a Box")]
)
def test_mask_that_does_not_fit_the_observation_is_rejected(env, message):
    with pytest.raises(SpecError, match=message):
        probe_layout(
            build_spec(env, settings={"env.wrappers": [{"type": "mask_observation", "indices": [4]}]}).env
        )
