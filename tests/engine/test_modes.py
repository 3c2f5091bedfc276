"""A plugin's BatchNorm and dropout, under every learner."""

from typing import Literal

import pytest
import torch
from torch import nn

from tests.engine.helpers import Rig, build_spec, flatten_weights, train_run
from training.model.describe import describe_model
from training.networks.modes import get_plugin_layers
from training.plugins import Encoder, EncoderSpec, implements


class RegularizedSpec(EncoderSpec):
    """BatchNorm, a dense layer and dropout."""

    type: Literal["test_regularized"] = "test_regularized"
    dropout: float = 0.5


@implements(RegularizedSpec)
class Regularized(Encoder):
    size = 32

    def __init__(self, spec, inputs, style):
        super().__init__()
        self.layers = nn.Sequential(nn.BatchNorm1d(2), nn.Linear(2, 32), nn.ReLU(), nn.Dropout(spec.dropout))

    def forward(self, parts):
        return self.layers(parts["observation"])


REPLAY_SETTINGS = {"warmup": 0, "updates": 2, "minibatch": 8}
LEARNERS = {
    "ppo": {"epochs": 2},
    "trpo": {"epochs": 2},
    "dqn": REPLAY_SETTINGS | {"target_every": 16},
    "sac": REPLAY_SETTINGS,
    "td3": REPLAY_SETTINGS,
}


def make_arguments(learner, dropout=0.5, **settings):
    network = {"encoder": {"type": "test_regularized", "dropout": dropout}}
    kwargs = {"actions": "discrete" if learner == "dqn" else "box"}
    return "Bit", {"type": learner, **LEARNERS[learner], **settings}, kwargs, {"network": network}


def train_iterations(iteration_count, *arguments, compiled=False):
    rig = Rig(*arguments, rollout=16)
    for _ in range(iteration_count):
        experience = rig.collect_experience()
        rig.model.runner.compiled = compiled  # for the update alone
        rig.learner.learn(experience, True)
        rig.learner.metrics.flush_steps()
        assert rig.model.runner.compiled == compiled, "compiling failed"
        rig.model.runner.compiled = False
    return rig.learner


def get_batch_norms(network):
    return [layer for layer in network.modules() if isinstance(layer, nn.BatchNorm1d)]


@pytest.mark.parametrize("learner", LEARNERS)
def test_every_network_is_in_eval_mode_after_an_update(learner):
    built = train_iterations(1, *make_arguments(learner))
    networks = [*built.networks.values(), *built.targets.values()]
    assert not any(layer.training for network in networks for layer in network.modules())


@pytest.mark.parametrize(
    ("learner", "passes"),
    [("ppo", [1, 2]), ("trpo", [1, 2]), ("dqn", [2]), ("sac", [2, 2, 2]), ("td3", [1, 2, 2])],
)
def test_statistics_count_only_the_batches_that_a_network_learns_from(learner, passes):
    layers = get_batch_norms(train_iterations(1, *make_arguments(learner)).networks)
    assert [layer.num_batches_tracked for layer in layers] == passes


def test_with_no_learning_rate_the_kl_is_zero_and_nothing_is_clipped():
    report = train_iterations(2, *make_arguments("ppo", lr=1e-12, target_kl=1e-6)).report()
    assert report["kl"] == pytest.approx(0, abs=1e-9)
    assert (report["clip_fraction"], report["updates"]) == (0, 4)


def test_trpo_takes_its_step_within_the_limit():
    report = train_iterations(1, *make_arguments("trpo")).report()
    assert 0.002 < report["kl"] <= 0.01


@pytest.mark.parametrize("learner", ["dqn", "sac", "td3"])
def test_targets_copy_the_statistics(learner):
    rig = Rig(*make_arguments(learner), rollout=16)
    rig.run_iteration()
    for name, target in rig.learner.targets.items():
        for copied, online in zip(
            get_batch_norms(target), get_batch_norms(rig.learner.networks[name]), strict=True
        ):
            assert online.running_var[1] < 1
            assert torch.equal(copied.running_var, online.running_var)


@pytest.mark.parametrize("learner", LEARNERS)
def test_dropout_takes_part_in_updates(learner):
    with_dropout, without_dropout = (
        flatten_weights(train_iterations(1, *make_arguments(learner, p)).networks) for p in (0.5, 0)
    )
    assert not torch.equal(with_dropout, without_dropout)


@pytest.mark.parametrize("learner", LEARNERS)
def test_dropout_neither_reads_nor_moves_the_global_random_stream(learner):
    learned = []
    for seed in (1, 2):
        rig = Rig(*make_arguments(learner), rollout=16)
        experience = rig.collect_experience()
        before = torch.manual_seed(seed).get_state()
        rig.learner.learn(experience, True)
        learned.append(flatten_weights(rig.learner.networks))
        assert torch.equal(torch.get_rng_state(), before)
    assert torch.equal(*learned)


@pytest.mark.extended
def test_a_compiled_step_drops_and_counts_as_an_eager_one():
    arguments = make_arguments("sac", optimizer="sgd", lr=0.01)
    eager, compiled = (train_iterations(2, *arguments, compiled=mode) for mode in (False, True))
    for key in ("networks", "targets"):
        torch.testing.assert_close(compiled.state()[key], eager.state()[key], rtol=1e-3, atol=1e-5)


def test_a_single_sub_environment_solves_its_task(tmp_path):
    env, learner, _, module = make_arguments("ppo", lr=0.01, epochs=4)
    assert train_run(tmp_path, env, learner, {}, module, rollout=32, steps=512)["evaluation"]["return"] == 1


def test_dropout_in_an_on_policy_learners_policy_gets_a_notice():
    [notice] = describe_model(build_spec(*make_arguments("ppo")))["notices"]
    assert (notice["key"], "dropout" in notice["message"]) == ("modules.default.network", True)


def test_built_in_networks_are_never_switched():
    network = {"memory": "lstm", "decoder": True, "head": {"hidden": [4], "layer_norm": True}}
    assert (
        get_plugin_layers(Rig("Bit", "ppo", {"observations": "mixed"}, {"network": network}).learner.networks)
        == []
    )
