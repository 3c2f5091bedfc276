"""The automatic thread count, which must not make a run slow beside a busy process."""

import os
import subprocess
import sys

import pytest

from tests.engine.helpers import ROOT, build_model
from training.core import openmp
from training.model import runtime


@pytest.mark.parametrize(
    ("learner", "core_count", "openmp_is_configured", "expected"),
    [
        ("sac", 2, True, 2),
        ("sac", 2, False, 1),
        ("sac", 1, False, 1),
        ("sac", 16, False, 8),
        ("ppo", 4, True, 1),
        ("dqn", 4, True, 1),
    ],
)
def test_a_core_stays_free_unless_idle_threads_sleep(
    monkeypatch, learner, core_count, openmp_is_configured, expected
):
    monkeypatch.setattr(openmp, "IS_CONFIGURED", openmp_is_configured)
    monkeypatch.setattr(runtime, "count_available_cores", lambda: core_count)
    assert runtime.resolve_runtime(build_model("CartPole-v1", learner), core_count).threads == expected


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux builds of torch use GNU OpenMP")
@pytest.mark.parametrize(("imports", "expected"), [("training, torch", True), ("torch, training", False)])
def test_the_spin_count_takes_effect_only_if_torch_is_imported_later(imports, expected):
    variables = {name: value for name, value in os.environ.items() if name != "GOMP_SPINCOUNT"}
    command = [sys.executable, "-c", f"import {imports}; print(training.core.openmp.IS_CONFIGURED)"]
    variables["OMP_DISPLAY_ENV"] = "VERBOSE"
    result = subprocess.run(command, cwd=ROOT, env=variables, capture_output=True, text=True)
    assert result.stdout == f"{expected}\n"
    assert ("GOMP_SPINCOUNT = '300'" in result.stderr) == expected
