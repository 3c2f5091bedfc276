import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from training.data.sum_tree import SumTree
from training.learners.common.optimizers import Optimizer, minimise
from training.learners.ppo import compute_clipped_surrogate
from training.networks.kernels import dense, tanh
from training.ops import losses
from training.ops.distributions import Categorical, Gaussian, SquashedGaussian, apply_mask
from training.ops.moments import Moments
from training.ops.returns import Trajectories, compute_advantages, compute_discounted_sums, n_step_return
from training.spec.learners import OptimizerSpec

T = torch.tensor
seeds = st.integers(0, 10**6)


def test_advantages_do_not_leak_across_episodes():
    zero, valid = torch.zeros(3), torch.ones(3, dtype=torch.bool)
    ends = {"terminated": T([False, False, True]), "truncated": T([False, True, False])}
    steps = Trajectories(reward=T([1.0, 1, 100]), value=zero, next_value=zero, valid=valid, **ends)
    assert compute_advantages(steps, gamma=T(0.9), gae_lambda=T(1.0)).tolist() == pytest.approx([1.9, 1, 100])


@given(st.integers(1, 70), seeds)
def test_the_scan_equals_the_recursion(length, seed):
    rng = np.random.default_rng(seed)
    values, discounts = (
        rng.normal(size=(length, 2)),
        rng.random((length, 2)) * (rng.random((length, 2)) > 0.2),
    )
    expected = np.zeros((length + 1, 2))
    for t in reversed(range(length)):
        expected[t] = values[t] + discounts[t] * expected[t + 1]
    np.testing.assert_allclose(compute_discounted_sums(values, discounts), expected[:-1], atol=1e-12)
    np.testing.assert_allclose(compute_discounted_sums(T(values), T(discounts)), expected[:-1], atol=1e-12)


@pytest.mark.parametrize(("terminated", "target"), [(False, 3.5), (True, 1.5)])
def test_a_short_n_step_window_is_discounted_by_its_length(terminated, target):
    total, discount = n_step_return(T([[1.0, 1, 0]]), T([2.0]), T([terminated]), gamma=T(0.5))
    assert (total + discount * 8).tolist() == [target]


@given(st.lists(st.integers(0, 9), min_size=1, max_size=6).filter(sum), seeds)
def test_merged_moments_equal_those_of_all_rows(sizes, seed):
    batches = [
        np.random.default_rng([seed, index]).normal(1e3, 2, (size, 3)) for index, size in enumerate(sizes)
    ]
    moments = Moments.create_empty((3,))
    for batch in batches:
        moments = moments.add_rows(batch)
    rows = np.concatenate(batches)
    np.testing.assert_allclose([moments.mean, moments.variance], [rows.mean(0), rows.var(0)], atol=1e-8)


def test_a_column_of_values_does_not_broadcast():
    values, weight = T([1.0, 3]), T([0.5, 0.5])
    assert losses.compute_squared_error(values, values, weight) == 0
    with pytest.raises(RuntimeError), pytest.warns(UserWarning, match="size"):
        losses.compute_squared_error(values[:, None], values, weight)


@pytest.mark.parametrize(
    ("ratio", "advantage", "value", "gradient"),
    [(1.0, 10, 10, 10), (2.0, 10, 12, 0), (0.5, 10, 5, 10), (2.0, -10, -20, -10), (0.5, -10, -8, 0)],
)
def test_the_surrogate_is_flat_only_past_the_bound_that_the_advantage_favors(
    ratio, advantage, value, gradient
):
    ratio = T([ratio], requires_grad=True)
    surrogate = compute_clipped_surrogate(ratio, T([advantage]), clip=T(0.2))
    assert (surrogate.item(), torch.autograd.grad(surrogate, ratio)[0].item()) == pytest.approx(
        (value, gradient)
    )


def test_statistics_exclude_padding():
    weight, target = T([0.5, 0.5, 0]), T([10.0, 30, 999])
    assert losses.standardize_values(target, weight)[:2].tolist() == pytest.approx([-1, 1])
    assert losses.compute_explained_variance(T([15.0, 25, 0]), target, weight) == pytest.approx(0.75)
    assert losses.compute_explained_variance(target, torch.full((3,), 0.1), weight).isnan()
    assert not losses.standardize_values(torch.full((7,), 0.3), torch.full((7,), 1 / 7)).any()


def test_dueling_centers_each_row():
    assert losses.combine_dueling_streams(torch.zeros(2, 1), T([[1.0, 3], [10, 30]])).tolist() == [
        [-1, 1],
        [-10, 10],
    ]


@pytest.mark.parametrize(("mask", "entropy"), [([True, False, True], 0.6931), ([False] * 3, math.log(3))])
def test_masked_logits_keep_finite_gradients(mask, entropy):
    logits = torch.zeros(1, 1, 3, requires_grad=True)
    policy = Categorical(apply_mask(logits, T(mask)))
    assert policy.entropy().item() == pytest.approx(entropy, abs=1e-4)
    total = policy.entropy() + policy.log_prob(T([[0]])) + policy.kl(policy)
    assert torch.autograd.grad(total, logits)[0].isfinite().all()


def test_tanh_does_not_saturate_the_log_probability():
    _, log_prob = SquashedGaussian(T([[10.0]]), T([[0.0]])).sample_with_log_prob(T([[0.0]]))
    assert log_prob.item() == pytest.approx(17.6948, abs=1e-4)


@given(seeds)
def test_distributions_agree_with_torchs(seed):
    torch.manual_seed(seed)
    reference = torch.distributions
    logits, (means, log_stds) = torch.randn(2, 5, 3, 4), torch.randn(2, 2, 5, 3)
    for actual, expected in (
        (
            [Categorical(row_logits) for row_logits in logits],
            [reference.Categorical(logits=row_logits) for row_logits in logits],
        ),
        (list(map(Gaussian, means, log_stds)), list(map(reference.Normal, means, log_stds.exp()))),
    ):
        action = expected[0].sample()
        torch.testing.assert_close(actual[0].log_prob(action), expected[0].log_prob(action).sum(1))
        torch.testing.assert_close(actual[0].entropy(), expected[0].entropy().sum(1))
        torch.testing.assert_close(
            actual[0].kl(actual[1]), reference.kl_divergence(*expected).sum(1), rtol=1e-4, atol=1e-5
        )


def test_gumbel_noise_samples_the_probabilities():
    noise = T(np.random.default_rng(0).gumbel(size=(20_000, 1, 3)))
    samples = Categorical(T([[[0.1, 0.2, 0.7]]]).log()).sample(noise)
    assert (samples.flatten().bincount() / 20_000).tolist() == pytest.approx([0.1, 0.2, 0.7], abs=0.01)


@pytest.mark.parametrize(
    ("optimizer_type", "torch_class", "settings"),
    [
        ("adam", torch.optim.Adam, {"eps": 1e-5}),
        ("adamw", torch.optim.AdamW, {"weight_decay": 0.1}),
        ("rmsprop", torch.optim.RMSprop, {"alpha": 0.9}),
        ("sgd", torch.optim.SGD, {"momentum": 0.5}),
    ],
)
def test_optimizers_and_their_clip_match_torchs(optimizer_type, torch_class, settings):
    network, reference, x = torch.nn.Linear(4, 3), torch.nn.Linear(4, 3), 3 * torch.randn(20, 8, 4)
    reference.load_state_dict(network.state_dict())
    optimizer = Optimizer(
        network.parameters(), OptimizerSpec.parse({"type": optimizer_type, **settings}), 0.01, 2.0
    )
    other = torch_class(reference.parameters(), lr=0.01, **settings)
    for batch in x:
        norms = minimise(network(batch).square().mean(), optimizer)
        other.zero_grad()
        reference(batch).square().mean().backward()
        torch.testing.assert_close(
            norms["grad_norm"], torch.nn.utils.clip_grad_norm_(reference.parameters(), 2.0)
        )
        other.step()
    torch.testing.assert_close(network.state_dict(), reference.state_dict())


def test_wide_kernels_and_their_derivatives_match_the_reference():
    inputs = [torch.randn(shape, requires_grad=True) for shape in ((200, 130), (140, 130), (140,))]

    def compute_derivatives(linear, squash):
        loss = squash(linear(*inputs) / 10).square().mean()
        first = torch.autograd.grad(loss, inputs, create_graph=True)
        return loss, first, torch.autograd.grad(sum(gradient.square().sum() for gradient in first), inputs)

    torch.testing.assert_close(
        compute_derivatives(dense, tanh), compute_derivatives(torch.nn.functional.linear, torch.tanh)
    )
    rounded = dense(*inputs, bf16=True)
    assert rounded.dtype == torch.float32
    assert 1e-4 < (rounded - dense(*inputs)).abs().mean() < 0.1


def test_the_sum_tree_samples_by_priority():
    tree, index = SumTree(5000), np.array([0, 31, 32, 4999])
    tree.set(np.arange(5000), 1.0)
    tree.set(np.arange(5000), 0.0)
    tree.set(index, np.array([1.0, 2, 3, 4]))
    samples, counts = np.unique(tree.sample(20_000, np.random.default_rng(0)), return_counts=True)
    assert samples.tolist() == index.tolist()
    assert counts / 20_000 == pytest.approx([0.1, 0.2, 0.3, 0.4], abs=0.015)
