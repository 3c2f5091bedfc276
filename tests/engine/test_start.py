"""An incompatible `start_from` is rejected by both `check` and `train`."""

import pytest

from tests.engine.helpers import SMALL, build_model, build_spec, train_run
from training.checkpoints.start import apply_start_from, check_starts
from training.core.errors import SpecError

NORMALIZE, STACK = "normalize_observations", {"type": "frame_stack", "frames": 2}
SOURCE = {"connectors": [NORMALIZE, STACK]}


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    train_run(
        directory := tmp_path_factory.mktemp("source"), "CartPole-v1", module=SOURCE, steps=8, rollout=8
    )
    return SOURCE | {"start_from": {"checkpoint": str(directory)}}


@pytest.mark.parametrize(
    ("settings", "key", "message"),
    [
        ({"modules.default.network.encoder": SMALL}, "", "is 64x8 there and 16x8 here"),
        ({"env.id": "Acrobot-v1"}, "", "of ppo on CartPole-v1, was made for other networks or spaces"),
        ({"modules.default.network.memory": "lstm"}, "", "made for other networks"),
        ({"modules.default.learner": "random"}, "", "absent here"),
        (
            {"modules.default.connectors": [STACK]},
            "",
            "only one of the two modules has normalize_observations",
        ),
        ({"modules.default.connectors": [STACK, NORMALIZE]}, "", "is 4 there and 8 here"),
        ({"modules.default.start_from.module": "hero"}, ".module", "no module 'hero'; it has default"),
    ],
)
def test_an_incompatible_module_is_rejected_at_its_key(source, settings, key, message):
    model = build_model("CartPole-v1", module=source, settings=settings)
    for attempt in (lambda: check_starts(model.spec, {}), lambda: apply_start_from(model, {})):
        with pytest.raises(SpecError) as caught:
            attempt()
        (problem,) = caught.value.problems
        assert problem.key == f"modules.default.start_from{key}"
        assert message in problem.message and "damaged" not in problem.message


def test_another_learner_and_another_critic_are_compatible(source):
    settings = {"modules.default.network.critic_encoder": SMALL}
    assert check_starts(build_spec("CartPole-v1", "trpo", module=source, settings=settings), {}) is None
