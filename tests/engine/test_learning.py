"""Each learner must solve a tiny task in each space that it supports."""

import pytest

from tests.engine.helpers import SMALL, read_reports, train_run
from tests.engine.tiny import OBSERVATIONS

LEARNERS = {
    "ppo": {"type": "ppo", "lr": 0.01, "epochs": 4},
    "trpo": {"type": "trpo", "max_kl": 0.05, "epochs": 2, "lr_vf": 0.01},
    "dqn": {"type": "dqn", "lr": 0.01, "warmup": 64, "updates": 8, "minibatch": 32},
    "sac": {"type": "sac", "lr": 0.01, "warmup": 128, "updates": 30, "minibatch": 32, "temperature": 0.05},
    "td3": {"type": "td3", "lr": 0.003, "lr_vf": 0.01, "warmup": 256, "updates": 30, "minibatch": 32},
}
CNN = {"type": "cnn", "filters": [[4, 3, 3]], "hidden": [16]}


def train_and_evaluate(path, learner, network, steps=6000, stop_at=0.9, **kwargs):
    evaluation = {"every": 256, "episodes": 32, "stop_at": stop_at}
    run = {"copies": 8, "rollout": 16, "steps": steps, "evaluation": evaluation, "runtime": {"threads": 1}}
    return train_run(path, "Bit", LEARNERS[learner], kwargs, {"network": network}, **run)["evaluation"][
        "return"
    ]


@pytest.mark.parametrize("observations", OBSERVATIONS)
@pytest.mark.parametrize("learner", LEARNERS)
def test_every_observation_space(tmp_path, learner, observations):
    encoder = CNN if observations in ("image", "channels_first", "mixed") else SMALL
    actions = "box" if learner in ("sac", "td3") else "discrete"
    assert (
        train_and_evaluate(
            tmp_path, learner, {"encoder": encoder}, observations=observations, actions=actions
        )
        > 0.85
    )


@pytest.mark.parametrize("actions", ["multi_discrete", "multi_binary", "box"])
@pytest.mark.parametrize("learner", ["ppo", "trpo"])
def test_every_other_action_space(tmp_path, learner, actions):
    assert train_and_evaluate(tmp_path, learner, {"encoder": SMALL}, actions=actions) > 0.85


@pytest.mark.parametrize("learner", ["ppo", "trpo"])
@pytest.mark.parametrize("memory", ["lstm", "gru", None])
def test_a_delayed_response_needs_memory(tmp_path, learner, memory):
    network = {"encoder": SMALL, "memory": memory and {"type": memory, "size": 16, "sequence": 4}}
    reached = train_and_evaluate(
        tmp_path, learner, network, steps=12_000 if memory else 6000, stop_at=1, delay=2
    )
    assert reached == 1 if memory else reached < 0.75


@pytest.mark.parametrize("learner", LEARNERS)
def test_the_reconstruction_loss_falls_while_a_pixel_task_is_solved(tmp_path, learner):
    network = {
        "encoder": CNN,
        "decoder": {"channels": 4, "filters": [[4, 3, 2], [3, [3, 4], [3, 2]]], "weight": 5},
    }
    actions = "box" if learner in ("sac", "td3") else "discrete"
    steps = 2560 if learner in ("ppo", "trpo") else 1280
    assert (
        train_and_evaluate(tmp_path, learner, network, steps, None, observations="image", actions=actions)
        > 0.8
    )
    losses = [
        loss
        for report in read_reports(tmp_path)
        if (loss := report["metrics"].get("module/default/reconstruction_loss"))
    ]
    assert losses[-1] < losses[0] / 2
    assert (tmp_path / "reconstructions-default.png").read_bytes().startswith(b"\x89PNG")
