import pytest
import torch
from torch.func import functional_call

from training.accel.flat_parameters import FlatParameters
from training.core.errors import RunError
from training.ops.distributions import Categorical, Gaussian
from training.ops.trust_region import apply_trust_region_step, make_fisher_product, solve_conjugate_gradient
from training.spec.learners import TRPO

T = torch.tensor


def test_conjugate_gradient_solves_and_leaves_its_input():
    matrix, b = T([[4.0, 1], [1, 3]]), T([1.0, 2])
    solution = solve_conjugate_gradient(matrix.mv, b, 2, 0)
    assert solution.x.tolist() == pytest.approx([1 / 11, 7 / 11], abs=1e-6)
    assert b.tolist() == [1, 2]
    assert solve_conjugate_gradient(matrix.mv, b, 50, 1e-10).iterations == 2


@pytest.mark.parametrize(
    "make_distribution",
    [lambda x: Categorical(x.view(-1, 2, 2)), lambda x: Gaussian(*x.chunk(2, 1))],
    ids=["categorical", "gaussian"],
)
def test_the_fisher_product_is_the_hessian_of_the_kl(make_distribution):
    network = torch.nn.Sequential(torch.nn.Linear(2, 3), torch.nn.Tanh(), torch.nn.Linear(3, 4)).double()
    flat, x = FlatParameters(network.parameters()), torch.randn(6, 2).double()
    old = make_distribution(network(x).detach())

    def compute_kl_at(vector):
        chunks = zip(
            network.named_parameters(), vector.split([p.numel() for p in flat.parameters]), strict=True
        )
        return old.kl(
            make_distribution(functional_call(network, {n: v.view_as(p) for (n, p), v in chunks}, x))
        ).mean()

    product = make_fisher_product(
        flat.parameters, make_distribution(network(x)), lambda new: old.kl(new).mean()
    )
    hessian = torch.autograd.functional.hessian(compute_kl_at, flat.vector.clone())
    for vector in torch.randn(2, len(flat.vector)).double():
        torch.testing.assert_close(product(vector), hessian @ vector)


def update_log_std(objective, start=0.0, **limits):
    log_std, tried = torch.nn.Parameter(T([[start]])), []
    flat, old = FlatParameters([log_std]), Gaussian(torch.zeros(1, 1), T([[start]]))

    def compute_kl(outputs):
        value = old.kl(Gaussian(old.mean, outputs[0])).sum()
        tried.append((outputs[0].item(), value.item()))
        return value

    settings = TRPO(max_kl=0.5, cg_damping=0, backtrack=0.5, **limits)
    outcome = apply_trust_region_step(
        [log_std],
        flat.vector,
        lambda: (log_std * 1,),
        lambda out: objective(out[0].sum()),
        compute_kl,
        settings,
    )
    return outcome, log_std.detach(), tried[1:]


def test_a_step_needs_both_the_kl_and_a_gain():
    outcome, log_std, tried = update_log_std(lambda x: -x)
    assert tried == [pytest.approx((-0.7071, 0.8495), abs=1e-4), pytest.approx((-0.3536, 0.1605), abs=1e-4)]
    assert (outcome.result, outcome.backtracks) == ("taken", 1)
    assert log_std.item() == pytest.approx(-0.3536, abs=1e-4)


def test_slack_widens_the_limit():
    assert update_log_std(lambda x: -x, kl_slack=2)[1].item() == pytest.approx(-0.7071, abs=1e-4)


def test_a_rejected_step_restores_the_parameters_exactly():
    outcome, log_std, _ = update_log_std(
        lambda x: x - 1e6 * (x - 0.1234567) ** 2, 0.1234567, line_search_steps=4
    )
    assert outcome.result == "refused"
    assert torch.equal(log_std, T([[0.1234567]]))


def test_a_vanishing_gradient_skips_the_step():
    outcome, log_std, _ = update_log_std(lambda x: 0 * x)
    assert (outcome.result, log_std.item()) == ("skipped", 0)


@pytest.mark.parametrize("bad", [torch.nan, torch.inf])
def test_a_gradient_that_is_not_finite_raises_an_error_that_names_it(bad):
    with pytest.raises(RunError, match="policy gradient"):
        update_log_std(lambda x: bad * x)


def test_a_solution_that_is_not_finite_raises_an_error_that_names_it():
    flat = FlatParameters([x := torch.nn.Parameter(torch.zeros(1))])
    with pytest.raises(RunError, match="conjugate-gradient solution"):
        apply_trust_region_step(
            [x],
            flat.vector,
            lambda: (x * 1,),
            lambda out: out[0].sum(),
            lambda out: (torch.nan * out[0] ** 2).sum(),
            TRPO(),
        )
