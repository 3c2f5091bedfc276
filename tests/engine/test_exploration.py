"""gSDE, Ornstein-Uhlenbeck noise, value clipping and DQN's soft target."""

import numpy as np
import pytest
import torch

from tests.engine.helpers import SMALL, Rig, flatten_weights
from training.data.batches import OnPolicyBatch
from training.learners.ppo import compute_critic_loss


def build_policy(learner):
    return Rig("Pendulum-v1", learner, module={"network": {"encoder": SMALL}}).learner.policy


def test_gsde_holds_each_slots_noise_regardless_of_chunk_size():
    process, rng = (
        build_policy({"type": "ppo", "gsde": {"every": 3}}).noise_process(2),
        np.random.default_rng(0),
    )
    noise = np.concatenate([process.sample_steps(rng, steps) for steps in (2, 5)])[:, :, 0, 0]
    assert (np.diff(noise[:, 0]) != 0).tolist() == [False, False, True, False, False, True]
    assert noise[0, 0] != noise[0, 1]


@pytest.mark.parametrize("learner", ["ppo", "sac"])
def test_gsde_acts_from_the_distribution_that_it_learns_with(learner):
    policy, rows = build_policy({"type": learner, "gsde": True}), 20_000
    parts = {"observation": torch.ones(rows, 3)}
    with torch.no_grad():
        action = policy.act(parts, torch.from_numpy(policy.noise(np.random.default_rng(0), rows))).action
        mean, log_std = policy.distribution(parts)
    samples = action.atanh() if learner == "sac" else action
    assert samples.std().item() == pytest.approx(log_std[0].exp().item(), rel=0.02)
    assert samples.mean().item() == pytest.approx(mean[0].item(), abs=0.01)


def test_ornstein_uhlenbeck_noise_has_unit_variance_and_the_configured_correlation():
    process, rng = (
        build_policy({"type": "td3", "noise_memory": 10}).noise_process(20_000),
        np.random.default_rng(0),
    )
    noise = np.concatenate([process.sample_steps(rng, steps) for steps in (4, 7)])[..., 0]
    assert noise.std(axis=1) == pytest.approx(np.ones(11), abs=0.02)
    assert np.corrcoef(noise[0], noise[10])[0, 1] == pytest.approx(np.exp(-1), abs=0.02)


@pytest.mark.parametrize(
    ("clip", "loss", "gradient"), [(None, 9801, -198), (2.0, 9801, -198), (0.5, 9900.25, 0)]
)
def test_value_clipping_stops_a_value_that_has_moved_far(clip, loss, gradient):
    value, one = torch.ones(1, requires_grad=True), torch.ones(1)
    batch = OnPolicyBatch({}, one, one, one, value_target=100 * one, weight=one, old_value=0 * one)
    actual = compute_critic_loss(value, batch, clip and torch.tensor(clip))
    assert (actual.item(), torch.autograd.grad(actual, value)[0].item()) == (loss, gradient)


def test_value_clipping_holds_the_critic_near_its_values():
    def get_value_change(clip):
        rig = Rig("Pendulum-v1", {"type": "ppo", "value_clip": clip, "epochs": 100, "lr": 1e-3}, rollout=32)
        rig.run_iteration()
        return rig.learner.value({"observation": torch.tensor([[1.0, 0, 0]])}).abs().item()

    assert get_value_change(0.01) < get_value_change(None) / 2


def test_dqns_target_moves_tau_of_the_way():
    rig = Rig(
        "CartPole-v1", {"type": "dqn", "tau": 0.25, "target_every": 8, "warmup": 0, "lr": 0.1}, rollout=8
    )
    before = flatten_weights(rig.learner.target.network)
    rig.run_iteration()
    torch.testing.assert_close(
        flatten_weights(rig.learner.target.network), before.lerp(flatten_weights(rig.learner.policy), 0.25)
    )
