from copy import deepcopy
from typing import Literal

import numpy as np
import pytest
import torch

from tests.engine.helpers import SMALL, Rig, build_model, flatten_weights, set_output
from training.accel.flat_parameters import FlatParameters
from training.core.errors import RunError
from training.core.registry import implements
from training.learners.common.targets import Target
from training.networks.memory import Memory
from training.spec import SpecError
from training.spec.networks import MemorySpec

CARTPOLE = "CartPole-v1"


class SumSpec(MemorySpec):
    """A recurrent layer that counts steps."""

    type: Literal["sum"] = "sum"


@implements(SumSpec)
class Sum(Memory):
    size = state_size = 1

    def __init__(self, spec, inputs, style):
        super().__init__()

    def forward(self, features, state):
        sums = state[:, None] + torch.ones_like(features[..., :1]).cumsum(1)
        return sums, sums[:, -1]


@pytest.mark.parametrize("learner", ["ppo", "trpo", "dqn", "sac", "td3"])
@pytest.mark.parametrize(
    "network", [{}, {"encoder": {"type": "cnn", "filters": [[4, 3, 2]]}, "decoder": True}]
)
def test_every_parameter_has_exactly_one_optimizer(learner, network):
    kwargs = {"observations": "mixed", "actions": "box" if learner != "dqn" else "discrete"}
    built = build_model("Bit", learner, kwargs, {"network": network}).learners["default"]
    owned = [id(parameter) for optimizer in built.optimizers.values() for parameter in optimizer.parameters]
    assert sorted(owned) == sorted(map(id, built.networks.parameters()))


@pytest.mark.parametrize(
    ("rates", "frozen"), [({"lr_vf": 0}, "critic"), ({"lr": 0, "lr_vf": 1e-3}, "policy")]
)
@pytest.mark.parametrize("learner", [{"type": "ppo"}, {"type": "td3", "warmup": 0}])
def test_a_zero_learning_rate_freezes_exactly_its_network(learner, rates, frozen):
    rig = Rig("Pendulum-v1", learner | rates, module={"network": {"encoder": SMALL}}, rollout=8)
    before = {name: flatten_weights(network) for name, network in rig.learner.networks.items()}
    rig.run_iteration()
    assert [
        name for name, old in before.items() if torch.equal(old, flatten_weights(rig.learner.networks[name]))
    ] == [frozen]


def test_the_critics_settings_default_to_the_policys():
    settings = {"type": "ppo", "lr": [[0, 1e-3], [10, 0]], "optimizer": "sgd", "grad_clip_vf": 9}
    critic = build_model(CARTPOLE, settings).learners["default"].optimizers["critic"]
    assert (critic.schedule, critic.kind, critic.clip) == ([(0, 1e-3), (10, 0)], "sgd", 9)


def test_a_shared_encoder_has_one_optimizer_and_rejects_a_second_learning_rate():
    rig = Rig(CARTPOLE, module={"network": {"shared": True}})
    rig.run_iteration()
    assert list(rig.learner.optimizers) == ["shared"]
    assert rig.model.count_parameters("default") == 320 + 4160 + 130 + 65
    with pytest.raises(SpecError, match=r"learner\.lr_vf: a shared encoder has one optimizer"):
        build_model(CARTPOLE, {"type": "ppo", "lr_vf": 1e-3}, module={"network": {"shared": True}})


def test_the_critics_gradient_does_not_shrink_the_policys_step():
    def train_policy(scale):
        rig = Rig(CARTPOLE, {"type": "ppo", "optimizer": "sgd"}, rollout=32)
        batch = rig.learner.prepare(rig.collect_experience())[0].batch
        rig.learner.step(batch._replace(value_target=scale * batch.value_target))
        return flatten_weights(rig.learner.policy)

    assert torch.equal(train_policy(1), train_policy(1000))


def test_65_samples_in_minibatches_of_64_count_once_each_and_stay_finite():
    rig = Rig(CARTPOLE, {"type": "ppo", "minibatch": 64, "epochs": 1}, rollout=65)
    samples, _ = rig.learner.prepare(rig.collect_experience())
    batches = list(rig.learner.minibatches(samples))
    assert [int(batch.weight.count_nonzero()) for batch in batches] == [33, 32]
    counted = torch.cat([batch.value_target[batch.weight > 0] for batch in batches])
    assert torch.equal(counted.sort().values, samples.batch.value_target.sort().values)
    rig.run_iteration()
    assert flatten_weights(rig.learner.networks).isfinite().all()


def test_value_clipping_is_off_by_default():
    rig = Rig(module={"network": {"encoder": {"type": "mlp", "hidden": []}}}, rollout=1)
    batch = rig.learner.prepare(rig.collect_experience())[0].batch  # the old value is 0
    set_output(rig.learner.critic.head, [1.0])
    assert rig.learner.step(batch._replace(value_target=torch.tensor([100.0])))["grad_norm_vf"] == 198


@pytest.mark.parametrize("memory", [None, {"type": "lstm", "sequence": 5}, {"type": "gru", "sequence": 5}])
@pytest.mark.parametrize("env", [CARTPOLE, "Pendulum-v1"])
def test_the_learner_first_computes_the_behavior_distribution(env, memory):
    connectors = ["frame_stack", "previous_action_reward", "normalize_observations"]
    rig = Rig(
        env,
        module={"network": {"memory": memory}, "connectors": connectors},
        copies=3,
        rollout=40,
        dense=False,
    )
    for _ in range(2):
        rig.run_iteration()
        experience = rig.collect_experience()
        samples, old = rig.learner.prepare(experience)
        batch = samples.batch
        torch.testing.assert_close(old.log_prob(batch.action), batch.log_prob)
        assert batch.log_prob[batch.weight > 0].sum() == pytest.approx(experience.log_prob.sum(), rel=1e-5)


@pytest.mark.parametrize("sequence", [2, 4])
def test_memory_stays_inside_episodes_and_padding_does_not_count(sequence):
    rig = Rig(module={"network": {"memory": {"type": "sum", "sequence": sequence}}}, rollout=5)
    experience = rig.collect_experience()
    assert (experience.observation["@memory"][:5].ravel() + 1).tolist() == [1, 2, 3, 1, 2]
    batch = rig.learner.prepare(experience)[0].batch
    real = batch.weight > 0
    assert rig.learner.policy.trunk(batch.observation)[0][real].ravel().tolist() == [1, 2, 3, 1, 2]
    assert batch.weight[real].tolist() == pytest.approx([0.2] * 5)
    assert not batch.observation["observation"][~real].any()
    assert batch.advantage[real].mean() == pytest.approx(0, abs=1e-6)


def test_the_reported_kl_is_exact_and_after_the_update():
    rig = Rig(CARTPOLE, {"type": "ppo", "lr": 1e-2}, rollout=64)
    experience = rig.collect_experience()
    observation = {"observation": torch.from_numpy(experience.observation["observation"][:-1, 0])}
    old = torch.distributions.Categorical(logits=rig.learner.policy.distribution(observation).logits.detach())
    rig.learner.learn(experience, True)
    new = torch.distributions.Categorical(logits=rig.learner.policy.distribution(observation).logits.detach())
    report = rig.learner.report()
    assert report["kl"] == pytest.approx(torch.distributions.kl_divergence(old, new).mean().item(), rel=1e-3)
    assert report["entropy"] == pytest.approx(new.entropy().mean().item(), rel=1e-4)


def test_a_minibatch_past_target_kl_changes_nothing():
    stopped = Rig(CARTPOLE, {"type": "ppo", "lr": 1e-2, "epochs": 50, "target_kl": 1e-6})
    one_step = Rig(CARTPOLE, {"type": "ppo", "lr": 1e-2, "epochs": 1})
    stopped.run_iteration()
    one_step.run_iteration()
    assert stopped.learner.report()["updates"] == 1
    for key in ("networks", "optimizers"):
        torch.testing.assert_close(
            stopped.learner.state()[key], one_step.learner.state()[key], rtol=0, atol=0
        )


@pytest.mark.parametrize(("target", "coefficient"), [(1e-9, 0.4), (10, 0.1)])
def test_the_kl_penalty_adapts(target, coefficient):
    rig = Rig(CARTPOLE, {"type": "ppo", "kl_penalty": {"target": target}})
    rig.run_iteration()
    assert rig.learner.report()["kl_coefficient"] == coefficient


@pytest.mark.parametrize(
    ("setting", "metric", "sign"),
    [({"kl_penalty": {"coefficient": 50}}, "kl", -1), ({"entropy": 5}, "entropy", 1)],
)
def test_a_loss_term_moves_its_metric_in_the_expected_direction(setting, metric, sign):
    def measure_metric(settings):
        rig = Rig(CARTPOLE, {"type": "ppo", "lr": 3e-3, **settings})
        rig.run_iteration()
        return rig.learner.report()[metric]

    assert sign * (measure_metric(setting) - measure_metric({})) > 0


@pytest.mark.parametrize("memory", [None, "lstm", "gru"])
def test_trpo_steps_within_its_limit(memory):
    rig = Rig("Pendulum-v1", "trpo", module={"network": {"memory": memory}}, rollout=128)
    rig.run_iteration()
    report = rig.learner.report()
    assert 0.002 < report["kl"] <= report["kl_limit"] == 0.01
    assert (report["refused_steps"], report["skipped_steps"]) == (0, 0)
    assert 1 <= report["cg_iterations"] <= 10


def test_trpo_reports_a_skip_when_all_advantages_are_zero():
    rig = Rig("Counter", "trpo", {"length": 1}, rollout=7)
    before = flatten_weights(rig.learner.policy)
    rig.run_iteration()
    assert torch.equal(before, flatten_weights(rig.learner.policy))
    assert rig.learner.report()["skipped_steps"] == 1


def test_a_gradient_that_overflows_fails_with_the_metric_name():
    with pytest.raises(RunError, match="critic gradient norm"):
        Rig(kwargs={"reward": 1e30}, rollout=8).run_iteration()


def test_the_target_sync_does_not_drift():
    rig = Rig("Counter", {"type": "dqn", "target_every": 10, "warmup": 0}, rollout=4)
    synced = []
    for _ in range(10):
        rig.run_iteration()
        synced += [rig.step] * torch.equal(
            flatten_weights(rig.learner.policy), flatten_weights(rig.learner.target.network)
        )
    assert synced == [12, 20, 32, 40]
    assert rig.learner.report()["target_syncs"] == 4


def test_priorities_follow_the_td_errors_and_weights_undo_them():
    settings = {
        "type": "dqn",
        "warmup": 0,
        "lr": 0,
        "dueling": False,
        "prioritized": {"alpha": 0.5, "beta": 1},
        "gamma": 0,
    }
    rig = Rig("Counter", settings, {"reward": 9.0}, rollout=8)
    set_output(rig.learner.policy.head, [8.0, 5.0])
    rig.run_iteration()
    replay = rig.learner.source.replay
    index = np.flatnonzero(replay.usable)
    priority = 1 + replay.action[index].ravel().numpy()  # errors of 1 and of 4
    assert replay.tree.leaves[index] == pytest.approx(priority, abs=1e-5)
    assert 64 * rig.learner.source.gather_batch(index).weight.numpy() == pytest.approx(1 / priority, abs=1e-5)


@pytest.mark.parametrize(("target", "direction"), [(-50, -1), (50, 1)])
def test_sacs_temperature_moves_toward_its_target_entropy(target, direction):
    rig = Rig(
        "Pendulum-v1",
        {"type": "sac", "warmup": 0, "target_entropy": target, "temperature": 1},
        module={"network": {"encoder": SMALL}},
    )
    rig.run_iteration()
    assert rig.learner.log_temperature.sign() == direction


def test_td3_delays_its_policy_and_targets():
    rig = Rig(
        "Pendulum-v1", {"type": "td3", "warmup": 0, "tau": 0.25}, module={"network": {"encoder": SMALL}}
    )
    start = flatten_weights(rig.learner.policy)
    rig.run_iteration()
    assert torch.equal(start, flatten_weights(rig.learner.policy))
    rig.run_iteration()
    moved = flatten_weights(rig.learner.policy)
    assert not torch.equal(start, moved)
    torch.testing.assert_close(flatten_weights(rig.learner.target_policy.network), start.lerp(moved, 0.25))


def test_trpo_sends_a_heartbeat_with_every_fisher_product():
    def count_heartbeats(iterations):
        settings = {"type": "trpo", "cg_iterations": iterations, "cg_tolerance": 0, "line_search_steps": 1}
        rig, calls = Rig(CARTPOLE, settings, rollout=32), []
        experience = rig.collect_experience()
        rig.model.runner.heartbeat = lambda: calls.append(None)
        rig.learner.learn(experience, False)
        return len(calls)

    assert count_heartbeats(5) - count_heartbeats(2) == 3


@pytest.mark.parametrize(("learner", "width"), [("ppo", 64), ("dqn", 256)])
def test_the_automatic_encoder_is_sized_for_the_learner(learner, width):
    assert build_model(CARTPOLE, learner).learners["default"].policy.trunk.size == width


def test_gradient_steps_begin_after_the_warm_up_and_carry_their_fractions():
    rig = Rig("Counter", {"type": "dqn", "warmup": 6}, module={"network": {"encoder": SMALL}}, rollout=3)
    updates = []
    for _ in range(5):
        rig.run_iteration()
        updates.append(rig.learner.counters["updates"])
    assert updates == [0, 0, 1, 2, 3]  # three quarters of a gradient step per iteration


def build_trained_and_fresh_td3():
    arguments = "Pendulum-v1", {"type": "td3", "warmup": 0}, None, {"network": {"encoder": SMALL}}
    rig = Rig(*arguments, rollout=4)
    rig.run_iteration()
    return rig.learner, build_model(*arguments, seed=1).learners["default"]


def test_a_loaded_learner_has_the_saved_weights_optimizers_counters_and_random_stream():
    trained, fresh = build_trained_and_fresh_td3()
    fresh.load_state(trained.state())
    for key in ("networks", "targets", "optimizers", "counters"):
        torch.testing.assert_close(fresh.state()[key], trained.state()[key], rtol=0, atol=0)
    assert fresh.rng.random() == trained.rng.random()


def test_start_from_also_initializes_the_targets():
    trained, fresh = build_trained_and_fresh_td3()
    fresh.start_from(trained.state()["networks"])
    assert torch.equal(flatten_weights(fresh.networks), flatten_weights(trained.networks))
    for name, target in fresh.targets.items():
        assert torch.equal(flatten_weights(target), flatten_weights(trained.networks[name]))


def test_replay_and_target_sync_counters_are_saved_under_the_names_of_released_checkpoints():
    arguments = (
        "Counter",
        {"type": "dqn", "warmup": 3, "target_every": 2},
        None,
        {"network": {"encoder": SMALL}},
    )
    rig, fresh = Rig(*arguments, rollout=3), build_model(*arguments).learners["default"]
    rig.run_iteration()
    fresh.load_state(rig.learner.state())
    component_counters = {"_owed": 0.75, "_random_until": 3, "_waited": 0, "_synced_at": 3}
    assert fresh.counters == {"updates": 0, "target_syncs": 1}
    assert fresh.state()["counters"] == fresh.counters | component_counters


def test_polyak_update_is_independent_of_the_optimizers_parameter_order():
    network, other = torch.nn.Linear(2, 2), torch.nn.Parameter(torch.ones(3))
    optimizer = FlatParameters([other, network.bias, torch.nn.Parameter(torch.ones(1)), network.weight])
    target, before = Target(network, optimizer), flatten_weights(network)
    optimizer.vector.add_(torch.arange(10.0))
    target.follow(tau=torch.tensor(0.5))
    torch.testing.assert_close(flatten_weights(target.network), (before + flatten_weights(network)) / 2)


def collect_stale_experience(rig):
    """Return a second rollout that was collected before the learner trained on the first."""
    first = deepcopy(rig.collect_experience())
    second = rig.collect_experience()
    rig.learner.learn(first, measure=False)
    return second


def test_experience_of_older_weights_is_rejected_without_its_log_probabilities():
    rig = Rig(CARTPOLE, rollout=8)
    with pytest.raises(RunError, match="has changed since it acted"):
        rig.learner.learn(collect_stale_experience(rig), measure=False)


def test_an_actor_whose_weights_may_lag_records_the_behavior_log_probabilities():
    rig = Rig(CARTPOLE, {"type": "ppo", "lr": 0.01}, rollout=8, dense=False)
    samples, current = rig.learner.prepare(collect_stale_experience(rig))
    assert samples.batch.log_prob.tolist() == pytest.approx([-np.log(2)] * 8, abs=0.01)
    assert (current.log_prob(samples.batch.action) - samples.batch.log_prob).abs().max() > 0.05


def test_no_log_probability_is_computed_while_acting_where_weights_cannot_lag():
    assert Rig(CARTPOLE, rollout=8).collect_experience().log_prob is None
