"""Compiled CPU steps and loops against their eager definitions."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn.functional import conv2d

from training.accel import cpu_rewrites, programs
from training.accel.runner import Runner, scan


def create_runner():
    return Runner(compiled=True, on_fallback=lambda text, detail: pytest.fail(detail))


def create_swapping_step(total):
    """The carry's tensors trade positions, and a result is a view of the old carry."""

    def step(carry, row):
        first, second = carry
        total.add_(row["x"].sum())
        return (second, first + row["x"]), {"old": first[:1], "total": total * 1}

    return step


def test_a_loop_equals_the_eager_scan_at_any_length(monkeypatch):
    monkeypatch.setattr(programs, "_MAX_UNROLLED_STEPS", 4)
    total, expected_total, runner, heartbeats = torch.zeros(1), torch.zeros(1), create_runner(), []
    runner.heartbeat = lambda: heartbeats.append(None)
    run_loop = runner.scan(create_swapping_step(total))
    carry = expected_carry = torch.zeros(3), torch.ones(3)
    results, expected_results = [], []
    for length in (2, 1, 3, 4, 11, 3):
        sequences = {"x": torch.arange(3.0 * length).view(length, 3)}
        carry, result = run_loop(carry, sequences)
        expected_carry, expected = scan(create_swapping_step(expected_total), expected_carry, sequences)
        results.append((carry, result))
        expected_results.append((expected_carry, expected))
    # Comparing afterwards shows that a later call overwrites no earlier result.
    torch.testing.assert_close((results, total), (expected_results, expected_total), rtol=0, atol=0)
    assert len(heartbeats) == 24


def test_a_loop_replays_operators_that_inductor_does_not_generate():
    kernel = torch.randn(2, 1, 3, 3)

    def step(_, image):
        values, indices = conv2d(image, kernel).flatten().sort()
        return None, (values * torch.tensor([*range(32)]), indices, image.flatten().cumsum(0))

    images = torch.randn(5, 1, 1, 6, 6)
    torch.testing.assert_close(create_runner().scan(step)(None, images), scan(step, None, images))


def test_an_index_out_of_bounds_raises_and_the_step_stays_usable():
    table = torch.arange(4.0)
    look_up = create_runner().wrap(lambda index: table[index] * 2)
    assert look_up(torch.tensor([3])).tolist() == [6]
    with pytest.raises(RuntimeError, match="out of bounds"):
        look_up(torch.tensor([4]))
    assert look_up(torch.tensor([1])).tolist() == [2]


def test_rewritten_matmuls_and_tanh_equal_torchs():
    def step(factors, x):
        return {
            name: torch.addmm(bias, left, right.t()) for name, (bias, left, right) in factors.items()
        }, x.tanh()

    shapes = {"thin": (300, 1, 70), "unrolled": (5, 8, 19), "reduced": (3, 37, 5), "blas": (64, 64, 64)}
    factors = {
        name: (torch.randn(columns), torch.randn(rows, terms), torch.randn(columns, terms))
        for name, (rows, terms, columns) in shapes.items()
    }
    x = torch.cat([torch.linspace(-12, 12, 4001), torch.tensor([0, 1e-20, torch.inf, -torch.inf, torch.nan])])
    products, tanh = create_runner().wrap(step)(factors, x)
    torch.testing.assert_close(products, step(factors, x)[0], rtol=1e-5, atol=1e-5)
    torch.testing.assert_close(tanh, x.tanh(), rtol=1e-6, atol=0, equal_nan=True)
    assert tanh[:-1].abs().max() <= 1


@given(st.floats(width=32, allow_nan=False))
def test_the_approximate_tanh_is_accurate_odd_and_bounded(value):
    x = torch.tensor([value, -value])
    result, negated = cpu_rewrites.approximate_tanh(x).tolist()
    assert result == pytest.approx(x.double().tanh()[0].item(), rel=1e-6, abs=1e-37)
    assert negated == -result and abs(result) <= 1
