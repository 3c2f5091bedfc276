"""Quantile critics, CrossQ's normalization, and SAC over discrete actions."""

import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn.functional import batch_norm, huber_loss

from tests.engine.helpers import SMALL, Rig, build_model, make_replay_batch, set_output
from training.core.errors import SpecError
from training.learners import dqn, sac
from training.networks import renorm
from training.ops.quantiles import compute_quantile_loss, compute_quantile_midpoints, truncate_atoms


def build_learner(settings, **kwargs):
    return build_model("Bit", settings, kwargs, {"network": {"encoder": SMALL}}).learners["default"]


@pytest.mark.parametrize(("target", "loss"), [(2.0, 0.375), (-2.0, 1.125)])
def test_the_quantile_loss_weights_each_side_by_its_fraction(target, loss):
    assert compute_quantile_loss(torch.zeros(1, 1), torch.tensor([0.25]), torch.tensor([[target]])) == loss


@given(st.integers(0, 999), st.integers(1, 6), st.integers(1, 6))
def test_the_quantile_loss_has_the_gradient_of_the_papers_formula(seed, count, targets):
    torch.manual_seed(seed)
    atoms, target, fractions = (
        torch.randn(3, count, requires_grad=True),
        2 * torch.randn(3, targets),
        compute_quantile_midpoints(count, "cpu"),
    )
    gaps = target[:, None] - atoms[:, :, None]
    reference = (fractions[:, None] - (gaps < 0).float()).abs() * huber_loss(
        gaps, 0 * gaps.detach(), reduction="none"
    )
    losses = reference.mean((1, 2)), compute_quantile_loss(atoms, fractions, target)
    torch.testing.assert_close(*losses)
    torch.testing.assert_close(*(torch.autograd.grad(loss.sum(), atoms) for loss in losses))


def test_truncation_drops_the_highest_of_the_pooled_atoms():
    assert truncate_atoms([torch.tensor([[1.0, 2]]), torch.tensor([[8.0, 9]])], 1).tolist() == [[1, 2]]


def test_qr_dqn_bootstraps_from_the_atoms_of_the_legal_action_with_the_best_mean():
    qr = build_learner({"type": "dqn", "quantiles": 2, "dueling": False, "gamma": 0.5}, mask="info")
    actions = qr.policy.noise_shape[-1]
    # The first action is forbidden. Any after the second has one high atom, and a lower mean.
    set_output(qr.target.network.head, [50.0, 2, *[-9] * (actions - 2), 50, 4, *[9] * (actions - 2)])
    batch = make_replay_batch(
        size=qr.spaces.inputs["observation"].shape[0], next_mask=[False] + [True] * (actions - 1)
    )
    assert dqn.compute_quantile_target(
        qr.policy, qr.target.network, batch, qr.gamma, double=False
    ).tolist() == [[2, 3]]


class Fixed:
    def __init__(self, *values):
        self.values = torch.tensor([values])

    def __call__(self, observation, action):
        return self.values, None

    def compute_all_values(self, observation):
        return self.values, None

    def distribution(self, observation):
        return self

    def sample_with_log_prob(self, noise):
        return None, self.values[0]


def test_tqc_shifts_each_retained_atom_by_the_entropy():
    critics, half = [Fixed(1.0, 2.0), Fixed(8.0, 9.0)], torch.tensor(0.5)
    target = sac.compute_quantile_target(
        Fixed(-2.0), critics, make_replay_batch(0.0), None, half, half, dropped=1
    )
    assert target.tolist() == [[2, 2.5]]


def test_discrete_sac_takes_the_expectation_over_the_legal_actions():
    policy = Rig("Bit", "sac", {"mask": "info"}).learner.policy
    actions = policy.noise_shape[-1]
    set_output(policy.head, [0.0] * actions)
    observation = {"observation": torch.zeros(1, *policy.trunk.inputs["observation"].shape)}
    observation["action_mask"] = torch.arange(actions)[None] < 2
    critics = [Fixed(1.0, 7.0, *[99.0] * (actions - 2)), Fixed(3.0, 5.0, *[99.0] * (actions - 2))]
    value, entropy = sac.compute_discrete_value(policy, critics, observation, torch.tensor(0.5))
    assert (value.item(), entropy.item()) == pytest.approx((3 + 0.5 * math.log(2), math.log(2)))


def test_discrete_sac_aims_at_no_more_entropy_than_its_masks_allow():
    masked = build_learner({"type": "sac", "target_entropy": 5}, mask="info")
    batch = make_replay_batch()._replace(observation={"action_mask": torch.tensor([[True, False]])})
    assert masked._compute_target_entropy(batch) == 0


@pytest.mark.parametrize("settings", [{"quantiles": 5}, {"gsde": True}])
def test_what_needs_continuous_actions_is_rejected_for_discrete_sac(settings):
    with pytest.raises(SpecError, match=f"learner.{next(iter(settings))}: needs continuous actions"):
        build_model("CartPole-v1", {"type": "sac", **settings})


def test_renormalization_starts_as_batch_normalization_and_ends_as_its_running_statistics():
    layer, x = renorm.BatchRenorm(3), 2 * torch.randn(50, 3) + 1
    torch.testing.assert_close(layer(x), batch_norm(x, None, None, training=True, eps=renorm.EPSILON))
    torch.testing.assert_close(layer.mean, 0.01 * x.mean(0))
    layer.passes.fill_(renorm.WARM_UP + 1)
    expected = layer.eval()(x)
    torch.testing.assert_close(layer.train()(x), expected)


def test_crossq_passes_its_critics_once_per_update_and_has_no_targets():
    rig = Rig(
        "Pendulum-v1", {"type": "crossq", "warmup": 0, "updates": 6, "minibatch": 8, "critics": 3}, rollout=8
    )
    rig.run_iteration()
    passes = {
        name: {layer.passes.item() for layer in network.modules() if isinstance(layer, renorm.BatchRenorm)}
        for name, network in rig.learner.networks.items()
    }
    assert passes == {"policy": {2}, "critic": {6}, "temperature": set()}
    assert (len(rig.learner.critics), len(rig.learner.targets)) == (3, 0)


def test_the_reported_percentiles_are_those_of_the_rewards():
    settings = {
        "type": "dqn",
        "quantiles": 10,
        "gamma": 0,
        "n_step": 1,
        "lr": 0.1,
        "minibatch": 256,
        "dueling": False,
    }
    qr = build_learner(settings)
    rewards = torch.linspace(0, 100, 256)[:, None]
    batch = make_replay_batch(size=qr.spaces.inputs["observation"].shape[0])
    batch = type(batch)(*(field if field is None else _repeat_rows(field) for field in batch))
    for _ in range(300):
        metrics, _ = qr.update(batch._replace(rewards=rewards, weight=batch.weight / 256))
    assert [metrics[f"return_p{share}"].item() for share in (10, 50, 90)] == pytest.approx(
        [15, 55, 95], abs=3
    )


def _repeat_rows(field):
    return (
        {name: _repeat_rows(part) for name, part in field.items()}
        if isinstance(field, dict)
        else torch.cat([field] * 256)
    )
