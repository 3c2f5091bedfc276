"""Training on CUDA matches training on the CPU. A fake device is used where there is no real one."""

import subprocess
import sys

import pynvml
import pytest
import torch

from tests.engine.fake_cuda import FakeCuda
from tests.engine.helpers import SMALL, build_document, build_spec, needs_cuda, process_options, train_run
from training import load_policy
from training.accel.verification import measure_effects, require_agreement
from training.checkpoints import checkpoint
from training.model import gpus
from training.run import local_run, usage
from training.run.listener import Listener
from training.run.trainer import Trainer

EPOCHS = {"epochs": 2, "minibatch": 8}
TRPO = {"type": "trpo", "cg_iterations": 2, **EPOCHS}
REPLAY = {"warmup": 16, "updates": 3, "minibatch": 8, "buffer": 200}
CNN = {"type": "cnn", "filters": [[4, 3, 2]], "hidden": [16]}
PIXELS = {"observations": "image"}


def build_module_settings(**keys):
    return {"network": {"encoder": SMALL, **keys}}


# An environment, its learner, its kwargs and the rest of its module.
CASES = {
    "ppo": (
        "Pendulum-v1",
        {"type": "ppo", "kl_penalty": True, "target_kl": 1, **EPOCHS},
        {},
        build_module_settings(),
    ),
    "ppo-lstm": (
        "CartPole-v1",
        {"type": "ppo", **EPOCHS},
        {},
        build_module_settings(memory={"type": "lstm", "size": 8}),
    ),
    "ppo-factors": (
        "Bit",
        {"type": "ppo", **EPOCHS},
        {"observations": "nested", "actions": "multi_discrete"},
        {},
    ),
    "ppo-decoder": (
        "Bit",
        {"type": "ppo", **EPOCHS},
        PIXELS,
        build_module_settings(encoder=CNN, decoder=True),
    ),
    "ppo-self-play": (
        "TugOfWar",
        {"type": "ppo", **EPOCHS},
        {},
        build_module_settings() | {"self_play": {"every": 16}},
    ),
    "trpo": ("Pendulum-v1", TRPO, {}, build_module_settings()),
    "trpo-gru": ("CartPole-v1", TRPO, {}, build_module_settings(memory={"type": "gru", "size": 8})),
    "trpo-pixels": ("Bit", TRPO, PIXELS, build_module_settings(encoder=CNN)),
    "dqn-masks": (
        "Bit",
        {"type": "dqn", "prioritized": True, **REPLAY},
        {"mask": "info"},
        build_module_settings(),
    ),
    "dqn-frames": (
        "Bit",
        {"type": "dqn", **REPLAY},
        PIXELS,
        build_module_settings(encoder=CNN) | {"connectors": ["frame_stack"]},
    ),
    "sac": (
        "Pendulum-v1",
        {"type": "sac", **REPLAY},
        {},
        build_module_settings() | {"connectors": ["normalize_observations"]},
    ),
    "td3": ("Pendulum-v1", {"type": "td3", "noise_memory": 5, **REPLAY}, {}, build_module_settings()),
    "qr-dqn": ("CartPole-v1", {"type": "dqn", "quantiles": 4, **REPLAY}, {}, build_module_settings()),
    "tqc-gsde": (
        "Pendulum-v1",
        {"type": "sac", "quantiles": 4, "gsde": True, **REPLAY},
        {},
        build_module_settings(),
    ),
    "sac-masks": ("Bit", {"type": "sac", **REPLAY}, {"mask": "info"}, build_module_settings()),
    "crossq": ("Pendulum-v1", {"type": "crossq", "optimizer": "sgd", **REPLAY}, {}, build_module_settings()),
}


def train_with_resume(path, case, **runtime):
    run = {"copies": 2, "rollout": 8, "runtime": runtime, "evaluation": {"episodes": 1, "max_steps": 5}}
    for steps in (48, 80):
        summary = train_run(path, *CASES[case], steps=steps, resume=steps > 48, **run)
        assert summary["status"] == "finished", summary["error"]
        assert summary["runtime"]["device"] == runtime["device"]
        assert summary["runtime"]["compile"] == (runtime["compile"] == "on")
        assert summary["runtime"]["cuda_graphs"] == (runtime["compile"] != "off")
    _, states = checkpoint.read_checkpoint(checkpoint.locate_checkpoint(path))
    return {key: states["default"][key] for key in ("networks", "targets")}


@pytest.mark.parametrize("case", CASES)
def test_a_fake_device_trains_resumes_and_saves_as_the_cpu_does(tmp_path, case):
    expected = train_with_resume(tmp_path / "cpu", case, device="cpu", compile="off")
    with FakeCuda() as cuda:
        trained = train_with_resume(tmp_path / "cuda", case, device="cuda", compile="off")
    assert cuda.counts["uploads"] > 0
    torch.testing.assert_close(trained, expected, rtol=2e-3, atol=2e-4)
    load_policy(tmp_path / "cuda")


@pytest.mark.parametrize("mode", [pytest.param(mode, marks=needs_cuda) for mode in ("off", "auto", "on")])
@pytest.mark.parametrize("case", CASES)
def test_a_real_device_trains_resumes_and_saves_as_the_cpu_does(tmp_path, case, mode):
    expected = train_with_resume(tmp_path / "cpu", case, device="cpu", compile="off")
    trained = train_with_resume(tmp_path / "cuda", case, device="cuda", compile=mode)
    torch.testing.assert_close(trained, expected, rtol=2e-3, atol=2e-4)


@pytest.mark.parametrize(
    ("case", "uploads", "waits"), [("ppo", 19, 20), ("dqn-frames", 24, 9), ("sac", 19, 9)]
)
def test_an_iteration_of_8_steps_has_a_bounded_number_of_transfers(tmp_path, case, uploads, waits):
    runtime = {"device": "cuda", "compile": "off"}
    with FakeCuda() as cuda:
        trainer = Trainer(
            build_spec(*CASES[case], copies=2, rollout=8, runtime=runtime), Listener(), tmp_path
        )
        for _ in range(3):
            trainer.run_iteration()
        cuda.counts.clear()
        trainer.collector.collect(lambda: None)
        trainer.collector.learn(measure=False)
    assert cuda.counts["uploads"] <= uploads and cuda.counts["waits"] <= waits, cuda.counts


def test_replay_that_exceeds_free_gpu_memory_stays_on_the_host(tmp_path):
    expected = train_with_resume(tmp_path / "cpu", "dqn-frames", device="cpu", compile="off")
    with FakeCuda(free=1000):
        trained = train_with_resume(tmp_path / "cuda", "dqn-frames", device="cuda", compile="off")
        trainer = Trainer(build_spec(*CASES["dqn-frames"], runtime={"device": "cuda"}), Listener(), tmp_path)
        assert trainer.model.learners["default"].source.replay.action.is_cpu
    torch.testing.assert_close(trained, expected, rtol=2e-3, atol=2e-4)


def test_an_auto_run_that_was_on_the_cpu_resumes_on_a_gpu(tmp_path, monkeypatch):
    def train_and_get_device(steps):
        run = {"steps": steps, "rollout": 8, "resume": steps > 8, "runtime": {"compile": "off"}}
        return train_run(tmp_path, *CASES["ppo-decoder"], **run)["runtime"]["device"]

    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    assert train_and_get_device(8) == "cpu"
    with FakeCuda():
        assert train_and_get_device(16) == "cuda"


def test_a_listed_gpu_that_cannot_run_a_kernel_reports_an_error(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 100)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    last = gpus.list_gpus()[-1]
    assert last.id == "99" and last.fault


@pytest.mark.parametrize(("precision", "rounded"), [("float32", False), ("bf16", True)])
def test_float32_disables_tf32_for_the_duration_of_the_run(tmp_path, precision, rounded):
    observed_flags = set()
    run_spec = build_spec(steps=8, rollout=8, runtime={"precision": precision})
    local_run.train(
        run_spec, tmp_path, on_report=lambda report: observed_flags.add(torch.backends.cudnn.allow_tf32)
    )
    assert observed_flags == {rounded} and torch.backends.cudnn.allow_tf32


@pytest.mark.parametrize(("output", "change"), [(2, 1), (1, 0), (torch.nan, 1)])
def test_a_graph_that_disagrees_with_the_eager_step_is_rejected(output, change):
    def measure_step(output, change):
        return measure_effects(lambda x: [weights.add_(change * x).sum() * 0 + output], inputs, [weights])

    weights, inputs = torch.zeros(3), [torch.ones(3)]
    require_agreement(measure_step(1, 1), measure_step(1, 1))
    with pytest.raises(ArithmeticError, match="differs from the eager step"):
        require_agreement(measure_step(output, change), measure_step(1, 1))
    assert weights.tolist() == [0, 0, 0]


@pytest.mark.parametrize("setting", ["fp32_precision", "cudnn.conv.fp32_precision"])
def test_a_run_trains_under_the_users_fp32_precision_and_preserves_it(tmp_path, setting):
    code = f"""
import torch, gymdeck
torch.backends.{setting} = "ieee"
cudnn = torch.backends.cudnn
previous = cudnn.conv.fp32_precision, cudnn.rnn.fp32_precision
gymdeck.train({build_document("CartPole-v1", steps=16, rollout=8)}, out={str(tmp_path)!r})
assert (cudnn.conv.fp32_precision, cudnn.rnn.fp32_precision) == previous
"""
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, **process_options())
    assert result.returncode == 0, result.stderr


def test_a_mig_slice_reports_its_memory_and_no_utilization(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "MIG-0f2c7f8e-1b7d-5c3e-9a41-6d2f0b8c7e15")
    monkeypatch.setattr(pynvml, "nvmlInit", lambda: None)
    monkeypatch.setattr(torch.cuda, "_raw_device_uuid_nvml", lambda: ["GPU-5a1e4c3b"])
    monkeypatch.setattr(torch.cuda, "memory_reserved", lambda device: 2**21)
    monkeypatch.setattr(usage, "_MIN_INTERVAL_SECONDS", 0)
    report = usage.Usage(torch.device("cuda:0")).report()
    assert report["system/gpu_memory"] == 2 and "system/gpu" not in report
