"""An unknown key in `env.kwargs` is reported at that key, with the parameters that the constructor accepts."""

import gymnasium
import pytest

from tests.engine.helpers import build_spec
from tests.engine.tiny import Counter
from training.core.errors import SpecError
from training.envs.layout import probe_layout


class Forwarding(Counter):
    def __init__(self, speed=1, **kwargs):
        kwargs.pop("consumed", None)
        super().__init__(**kwargs)
        self.speed = speed + 1


gymnasium.register("tiny/Forwarding-v0", Forwarding)


def get_problems(env_id, **kwargs):
    with pytest.raises(SpecError) as caught:
        probe_layout(build_spec("Counter", kwargs=kwargs, settings={"env.id": env_id}).env)
    return {problem.key: problem.message for problem in caught.value.problems}


def test_each_unknown_key_is_reported_with_the_accepted_parameters():
    accepted = "Pendulum-v1 accepts render_mode, g"
    assert get_problems("Pendulum-v1", g=9.0, rendermode=None, mass=2) == {
        "env.kwargs.rendermode": f"unknown parameter 'rendermode'; did you mean 'render_mode'? {accepted}",
        "env.kwargs.mass": f"unknown parameter 'mass'. {accepted}",
    }


@pytest.mark.parametrize(
    ("env_id", "key", "expected"),
    [
        ("tests.engine.tiny:Counter", "lenght", "length"),
        ("tiny/Forwarding-v0", "lenght", "length"),
        ("tiny/Forwarding-v0", "sped", "speed"),
        ("tensor/CartPole-v1", "render", "render_mode"),
        ("Hopper-v5", "frameskip", "frame_skip"),
        ("classic/tictactoe-v3", "screen_heigt", "screen_height"),
        ("mpe/simple-v3", "max_cycle", "max_cycles"),
    ],
)
def test_a_misspelled_key_suggests_the_nearest_parameter(env_id, key, expected):
    problems = get_problems(env_id, **{key: 1})
    assert list(problems) == [f"env.kwargs.{key}"]
    assert f"did you mean {expected!r}?" in problems[f"env.kwargs.{key}"]


def test_an_unrelated_type_error_is_not_attributed_to_a_key_that_the_constructor_consumes():
    problems = get_problems("tiny/Forwarding-v0", consumed=1, speed="fast")
    assert list(problems) == ["env.kwargs"]
    assert problems["env.kwargs"].startswith("TypeError: can only concatenate str")
