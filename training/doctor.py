"""Tests the machine's capabilities for `gymdeck doctor`."""

import multiprocessing
import subprocess
import sysconfig
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal, NamedTuple

import torch
from torch import Tensor
from torch.nn.utils import parameters_to_vector

from training.accel.toolchain import find_cpp_compiler
from training.core.errors import RunError
from training.core.registry import format_plugin_errors, load_plugins
from training.core.versions import get_versions
from training.deploy import video
from training.envs import suites
from training.envs.layout import probe_layout
from training.model import gpus
from training.model.model import Model
from training.run.listener import Listener
from training.run.trainer import Trainer
from training.spec import validate

_EPOCHS = {"epochs": 2, "minibatch": 16}
_REPLAY = {"warmup": 16, "updates": 4, "minibatch": 16, "buffer": 1000}
_LEARNERS = {"ppo": _EPOCHS, "trpo": _EPOCHS, "dqn": _REPLAY, "sac": _REPLAY, "td3": _REPLAY}
_TOLERANCE = 0.02  # relative to the norm of the weight change on the CPU
_EXTRAS = {
    "mujoco": "mujoco",
    "Box2D": "box2d",
}  # the extra that installs each package of Gymnasium's own suites


class Finding(NamedTuple):
    """The result of one check. `absent` means optional and not installed; `fault` means installed but broken."""

    state: Literal["ok", "absent", "fault"]
    subject: str
    text: str


def run_checks() -> Iterator[Finding]:
    yield Finding("ok", "software", f"Python {get_versions()['python']}, torch {torch.__version__}")
    yield _check_compiler()
    yield from _check_gpus()
    yield _check_video("CartPole-v1")
    if find_spec("mujoco"):
        yield _check_video("InvertedPendulum-v5")
    yield from _check_suites()
    yield from (Finding("ok", f"plugin {name}", "loads") for name in load_plugins())
    yield from (Finding("fault", f"plugin {name}", error) for name, error in format_plugin_errors().items())


def _check_compiler() -> Finding:
    if not (compiler := find_cpp_compiler()):
        return Finding("absent", "compiler", "install g++ to speed up long runs")
    command = [compiler, "-fsyntax-only", "-I", sysconfig.get_path("include"), "-x", "c++", "-"]
    header = "Python.h" if torch.cuda.is_available() else "string"  # Triton builds Python extensions
    result = subprocess.run(
        command, input=f"#include <{header}>", capture_output=True, text=True, check=False
    )
    if result.returncode:
        return Finding("fault", "compiler", f"{compiler} fails on <{header}>. {result.stderr.strip()}")
    return Finding("ok", "compiler", compiler)


def _check_gpus() -> Iterator[Finding]:
    if not (gpu_statuses := gpus.list_gpus()):
        yield Finding("absent", "GPU", "PyTorch detects no GPU, so runs use the CPU")
    working_devices = []
    for index, gpu in enumerate(gpu_statuses):
        if gpu.fault:
            yield Finding("fault", f"GPU {gpu.id}", gpu.fault)
        else:
            properties = torch.cuda.get_device_properties(index)
            yield Finding(
                "ok", f"GPU {gpu.id}", f"{properties.name}, {properties.total_memory / 2**30:.0f} GB"
            )
            working_devices.append(f"cuda:{index}")
    if working_devices:
        yield from (compare_with_cpu(learner, working_devices[0]) for learner in _LEARNERS)


def compare_with_cpu(learner: str, device: str) -> Finding:
    subject, differences = f"{learner} on {device}", []
    expected = _measure_weight_change(learner, "cpu", use_cuda_graph=False)
    for mode, use_cuda_graph in (("eager", False), ("as a CUDA graph", True)):
        try:
            actual = _measure_weight_change(learner, device, use_cuda_graph=use_cuda_graph)
        except RunError as error:
            return Finding("fault", subject, f"{mode}: {error}")
        relative_error = float((actual - expected).norm() / expected.norm())
        if not relative_error < _TOLERANCE:
            return Finding(
                "fault", subject, f"{mode}, its updates differ from the CPU's by {relative_error:.0%}"
            )
        differences.append(f"{relative_error:.0e} {mode}")
    return Finding("ok", subject, f"differs from the CPU by {' and '.join(differences)}")


def _measure_weight_change(learner: str, device: str, *, use_cuda_graph: bool) -> Tensor:
    """Return the change of the weights over a few iterations, the first of which always runs eagerly."""
    document = {
        "steps": 96,
        "rollout": 16,
        "env": {"id": "CartPole-v1" if learner == "dqn" else "Pendulum-v1", "copies": 2},
        "modules": {"default": {"learner": {"type": learner, **_LEARNERS[learner]}}},
        "evaluation": {"every": 96, "episodes": 1, "max_steps": 2},
        "runtime": {"device": device, "compile": "auto" if use_cuda_graph else "off"},
    }
    with TemporaryDirectory() as directory:
        trainer = Trainer(validate(document), Listener(), Path(directory))
        networks = trainer.model.learners["default"].networks
        before = parameters_to_vector(networks.parameters()).detach()
        summary = trainer.run()
    if summary["error"]:
        raise RunError(summary["error"])
    if summary["runtime"]["cuda_graphs"] != use_cuda_graph:
        raise RunError("the CUDA graph was rejected, so runs fall back to eager execution")
    return (parameters_to_vector(networks.parameters()).detach() - before).cpu()


def _check_video(env_id: str) -> Finding:
    """Record a video in a subprocess, since a graphics driver may crash the process."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        error = pool.submit(_record_video, env_id).exception()
    subject = f"video of {env_id}"
    return Finding("fault", subject, str(error)) if error else Finding("ok", subject, "renders")


def _record_video(env_id: str) -> None:
    spec = validate(
        {"env": {"id": env_id, "max_episode_steps": 3}, "modules": {"default": {"learner": "ppo"}}}
    )
    with TemporaryDirectory() as directory:
        video.record_video(
            Model(spec, probe_layout(spec.env), for_training=False), Path(directory, "video.webm")
        )


def _check_suites() -> Iterator[Finding]:
    gymnasium_suites = [suites.Suite(package, "", f"gymdeck[{extra}]") for package, extra in _EXTRAS.items()]
    for package, suite in {suite.package: suite for suite in [*gymnasium_suites, *suites.SUITES]}.items():
        if not find_spec(package):
            yield Finding("absent", package, f"install {suite.requirement}")
        elif error := suites.load_suite(suite):
            yield Finding("fault", package, error)
        else:
            yield Finding("ok", package, "loads")
