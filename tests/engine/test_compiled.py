"""A compiled update must equal the eager one, on the CPU and on CUDA."""

import json
import subprocess
import sys
from importlib.util import find_spec
from unittest.mock import Mock

import pytest
import torch

from tests.engine.helpers import (
    SMALL,
    build_document,
    build_spec,
    needs_cuda,
    process_options,
    read_reports,
    run_cli,
    train_run,
)
from training.accel import library_cache
from training.accel.runner import Runner
from training.checkpoints import checkpoint
from training.run.listener import Listener
from training.run.trainer import Trainer
from training.spec import to_yaml

cuda = pytest.param("cuda", marks=needs_cuda)
DECAY_SCHEDULE = [[0, 1e-2], [96, 1e-3]]
LEARNERS = {
    "ppo": {
        "epochs": 2,
        "minibatch": 8,
        "lr": DECAY_SCHEDULE,
        "clip": DECAY_SCHEDULE,
        "entropy": DECAY_SCHEDULE,
        "kl_penalty": True,
        "optimizer": "adamw",
        "optimizer_vf": {"type": "sgd", "momentum": 0.5},
    },
    "trpo": {"epochs": 2, "minibatch": 8, "lr_vf": DECAY_SCHEDULE, "cg_iterations": 2},
    "dqn": {"lr": DECAY_SCHEDULE, "epsilon": [[0, 1], [96, 0]], "target_every": 16, "prioritized": True},
    "sac": {"lr": DECAY_SCHEDULE},
    "td3": {"lr": DECAY_SCHEDULE, "noise": DECAY_SCHEDULE, "optimizer_vf": "rmsprop", "noise_memory": 4},
    "qrdqn": {"type": "dqn", "quantiles": 5, "tau": 0.5, "target_every": 16},
    "tqc": {"type": "sac", "quantiles": 5, "critics": 3, "gsde": {"every": 4}},
    "discrete sac": {"type": "sac"},
    "crossq": {},
}
IN_CI = ("ppo", "sac")


@pytest.mark.parametrize("device", ["cpu", cuda])
@pytest.mark.parametrize(
    "learner",
    [name if name in IN_CI else pytest.param(name, marks=pytest.mark.extended) for name in LEARNERS],
)
def test_compiled_equals_eager_across_schedules_and_a_resume(tmp_path, learner, device):
    replayed = {} if "epochs" in LEARNERS[learner] else {"warmup": 16, "updates": 3, "minibatch": 8}
    settings = {"type": learner, **LEARNERS[learner], **replayed}
    env, states = "CartPole-v1" if learner in ("trpo", "dqn", "qrdqn", "discrete sac") else "Pendulum-v1", []
    for mode in ("off", "on"):
        run = {
            "copies": 2,
            "rollout": 8,
            "runtime": {"compile": mode, "device": device},
            "evaluation": {"episodes": 1},
        }
        for steps in (48, 96):
            summary = train_run(
                tmp_path / mode,
                env,
                settings,
                module={"network": {"encoder": SMALL}},
                steps=steps,
                resume=steps > 48,
                **run,
            )
            assert summary["status"] == "finished", summary["error"]
        assert summary["runtime"]["compile"] == (mode == "on")
        compiling = ["time/compile" in report["metrics"] for report in read_reports(tmp_path / mode)]
        assert compiling[:2] == [False, mode == "on"]
        state = checkpoint.read_checkpoint(checkpoint.locate_checkpoint(tmp_path / mode))[1]["default"]
        states.append({key: state[key] for key in ("networks", "targets", "optimizers")})
    torch.testing.assert_close(*states, rtol=2e-3, atol=2e-4)


@pytest.mark.parametrize("device", ["cpu", cuda])
@pytest.mark.parametrize(
    ("precision", "mode"), [pytest.param("float32", "on", marks=pytest.mark.extended), ("bf16", "off")]
)
def test_a_pixel_task_is_learned_at_either_precision(tmp_path, device, precision, mode):
    run = {
        "copies": 8,
        "rollout": 16,
        "steps": 1280,
        "runtime": {"device": device, "precision": precision, "threads": 1, "compile": mode},
    }
    summary = train_run(
        tmp_path, "Bit", {"type": "ppo", "lr": 1e-3, "epochs": 4}, {"observations": "image"}, **run
    )
    assert (summary["runtime"]["device"], summary["evaluation"]["return"]) == (device, 1)
    assert summary["runtime"]["compile"] == (mode == "on")
    assert checkpoint.load_model(checkpoint.locate_checkpoint(tmp_path))[0].step == 1280


def test_a_failed_compile_leaves_an_eager_run_and_a_warning(tmp_path):
    (tmp_path / "spec.yaml").write_text(
        to_yaml(build_document(steps=16, rollout=8, runtime={"compile": "on"}))
    )
    broken = {"CXX": "false", "TORCHINDUCTOR_CACHE_DIR": str(tmp_path / "cache")}
    result = run_cli("train", tmp_path / "spec.yaml", "--out", tmp_path / "run", **broken)
    assert result.returncode == 0 and "Compiling failed" in result.stderr
    assert json.loads((tmp_path / "run/summary.json").read_text())["runtime"]["compile"] is False


def test_a_failed_compile_is_a_notice_of_the_run(tmp_path, monkeypatch):
    monkeypatch.setenv("CXX", "false")
    monkeypatch.setattr(library_cache, "get_library", Mock(side_effect=OSError("No space left on device")))
    listener = Mock(Listener)
    summary = Trainer(build_spec(steps=16, rollout=8, runtime={"compile": "on"}), listener, tmp_path).run()
    assert (summary["status"], summary["runtime"]["compile"]) == ("finished", False)
    listener.on_notice.assert_called_once_with(
        "fallback",
        "Compiling failed, so the run continues without it, more slowly.",
        "No space left on device",
    )


def test_a_compile_that_a_stop_interrupts_sends_no_notice(tmp_path, monkeypatch):
    def stop_during_build(*arguments, **options):
        trainer.stop()
        raise RuntimeError("the compiler was killed by SIGINT")

    monkeypatch.setenv("CXX", "false")
    monkeypatch.setattr(library_cache, "get_library", stop_during_build)
    listener = Mock(Listener)
    trainer = Trainer(build_spec(steps=64, rollout=8, runtime={"compile": "on"}), listener, tmp_path)
    assert trainer.run()["status"] == "stopped"
    listener.on_notice.assert_not_called()


def test_a_torch_that_lacks_what_the_compiler_imports_runs_eagerly(tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path))
    monkeypatch.delattr("training.accel.compiler", raising=False)
    monkeypatch.delitem(sys.modules, "training.accel.compiler", raising=False)
    monkeypatch.setitem(sys.modules, "torch._inductor", None)
    runner = Runner(compiled=True)
    assert runner.wrap(lambda batch: {"twice": 2 * batch["x"]})({"x": torch.tensor(3)}) == {"twice": 6}
    assert not runner.compiled and "Compiling failed" in caplog.text


@pytest.mark.skipif(not find_spec("triton"), reason="this build of torch has no Triton")
def test_a_process_that_loaded_triton_exits_without_stderr_output():
    code = "from training.core.startup import import_and_freeze; import_and_freeze('triton')"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, **process_options()).stderr == ""


def test_building_a_model_does_not_import_sympy():
    script = "import sys; from tests.engine.helpers import build_model; build_model(); print('sympy' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "False\n"
