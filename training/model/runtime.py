"""Resolves each `auto` of the runtime from the spec and the machine, never from a timing."""

import logging
import math
import os
import sys
from dataclasses import dataclass, replace
from statistics import fmean

import torch

from training.accel.toolchain import find_cpp_compiler
from training.core import openmp
from training.core.errors import refusal
from training.envs import catalog, native_vector
from training.envs.spaces import is_image
from training.learners.common.base import Learner
from training.model import gpus
from training.model.model import Model
from training.networks.modes import get_plugin_layers
from training.ops import collectives

log = logging.getLogger(__name__)

_GPU_MIN_PARAMETERS = 100_000  # parameters from which a GPU repays the transfers of every step
_PARALLEL_MIN_MULTIPLICATIONS = 2**23  # multiplications in one matmul, from which a second thread helps
_MAX_THREADS = 8
_COMPILE_SECONDS = 8  # what a run must save: a little under a cold compile, since later runs reuse it
_SAVED_PER_UPDATE, _SAVED_PER_ACT = 1e-3, 6e-5  # seconds of call overhead that a compiled graph saves
_SAVED_PER_TENSOR_STEP = 3e-4  # ... and what tracing a `TensorEnv` saves
_BATCH_MAX_PARAMETERS, _MAX_RUN_BATCH_SIZE = (
    1_000_000,
    64,
)  # parameters up to which runs share a process, and how many do
_SAVED_PER_PARAMETER = 2e-9  # seconds per update, from fusing the optimizer's passes
_FAST_ENV_MODULES = (
    "gymnasium.envs.classic_control.cartpole",
    "gymnasium.envs.toy_text",
    "gymnasium.envs.classic_control.mountain_car",
)


@dataclass(frozen=True)
class Runtime:
    device: str
    threads: int
    env_processes: int
    compile: bool
    precision: str
    cuda_graphs: bool = False
    members: int = 1  # the number of runs in this run's batch
    vector: native_vector.VectorSource = "copies"


def count_available_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _has_image_inputs(model: Model) -> bool:
    return any(
        is_image(space) for learner in model.learners.values() for space in learner.spaces.inputs.values()
    )


def should_use_gpu(model: Model) -> bool:
    return _has_image_inputs(model) or max(map(model.count_parameters, model.learners)) >= _GPU_MIN_PARAMETERS


def choose_device(model: Model) -> str:
    """Return the device to train on. `model` may be on any device."""
    device = model.spec.runtime.device
    local_rank_count = (
        int(os.environ.get("LOCAL_WORLD_SIZE", collectives.get_world_size()))
        if collectives.get_world_size() > 1
        else 1
    )
    if device == "auto":
        has_enough_gpus = should_use_gpu(model) and torch.cuda.device_count() >= local_rank_count
        device = (
            "cuda"
            if all(collectives.all_gather_object(has_enough_gpus and _is_gpu_usable(_get_rank_gpu())))
            else "cpu"
        )
    if device == "cuda" and collectives.get_world_size() > 1:
        device = _get_rank_gpu()
    if device != "cpu" and (error := gpus.get_device_error(device)):
        raise refusal(
            f"this machine has no {device} device that PyTorch can use: {error}", "runtime", "device"
        )
    return device


def _get_rank_gpu() -> str:
    return (
        f"cuda:{os.environ.get('LOCAL_RANK', collectives.get_rank())}"
        if collectives.get_world_size() > 1
        else "cuda"
    )


def _is_gpu_usable(device: str) -> bool:
    if error := gpus.get_device_error(device):
        log.warning("PyTorch cannot use the GPU, so the run takes the CPU: %s", error)
    return not error


def can_compile() -> bool:
    if find_cpp_compiler():
        return True
    log.warning("No C++ compiler was found, so updates run eagerly. Install g++ for faster long runs.")
    return False


def _supports_tensor_observations(model: Model) -> bool:
    """Return whether observations can stay tensors. An action mask from `info`, which has no path, cannot."""
    agents = model.layout.agents.values()
    return model.pipelines.supports_tensor_rollout and all(
        agent.parts.keys() == agent.paths.keys() for agent in agents
    )


def can_step_on_device(model: Model) -> bool:
    if model.device.type != "cuda" or not _supports_tensor_observations(model):
        return False
    return model.layout.gives_cuda or catalog.is_tensor_env(model.spec.env)


def is_rollout_traced(model: Model) -> bool:
    return catalog.is_tensor_env(model.spec.env) and _supports_tensor_observations(model)


def get_max_run_batch_size(model: Model) -> int:
    """Return how many such runs may share a process. A user's simulator does only if `runtime.members` is set."""
    spec, learners = model.spec, model.learners.values()
    if (
        spec.runtime.ranks > 1
        or catalog.needs_single_instance(spec)
        or any(get_plugin_layers(learner.networks) for learner in learners)
    ):
        return 1
    if spec.runtime.members != "auto":
        return spec.runtime.members
    is_known_env = catalog.is_builtin(spec.env) or catalog.is_tensor_env(spec.env)
    has_builtin_learners = all(
        type(learner).__module__.startswith("training.") and not learner.network.memory
        for learner in learners
    )
    is_small = (
        not _has_image_inputs(model)
        and sum(map(model.count_parameters, model.learners)) < _BATCH_MAX_PARAMETERS
    )
    uses_one_core = {spec.runtime.threads, spec.runtime.env_processes} <= {"auto", 1}
    return _MAX_RUN_BATCH_SIZE if is_known_env and has_builtin_learners and is_small and uses_one_core else 1


def plan_seeds(model: Model, count: int, cores: int) -> tuple[int, int]:
    """Return the process count for `count` seeds, and the run batch size of each. `model` may be on any device."""
    spec, run_batch_size = model.spec, get_max_run_batch_size(model)
    requested_counts = [
        value for value in (spec.runtime.threads, spec.runtime.env_processes) if value != "auto"
    ]
    is_user_vector_env = catalog.is_batched(spec.env) and not (
        catalog.is_builtin(spec.env) or catalog.is_tensor_env(spec.env)
    )
    one_at_a_time = catalog.needs_single_instance(spec) or is_user_vector_env or not _is_env_portable(model)
    # Large runs use the cores well alone, and each would hold a replay buffer.
    if one_at_a_time or spec.runtime.ranks > 1 or _has_image_inputs(model) or choose_device(model) != "cpu":
        return 1, run_batch_size
    return max(1, min(count, cores // max(requested_counts, default=1))), run_batch_size


def _estimate_saved_seconds(model: Model) -> float:
    """Estimate the mean seconds that compiling saves per learning module. Recurrent kernels gain too little."""
    spec, ticks = model.spec, model.spec.steps / model.spec.env.copies
    if any(module.network.memory for module in spec.modules.values()):
        return 0.0
    per_act = _SAVED_PER_TENSOR_STEP if is_rollout_traced(model) else _SAVED_PER_ACT
    saved = []
    for name, learner in model.learners.items():
        if spec.modules[name].learns:
            per_update = _SAVED_PER_UPDATE + _SAVED_PER_PARAMETER * model.count_parameters(name)
            saved.append(ticks * (learner.spaces.slots * learner.steps_per_row * per_update + per_act))
    return fmean(saved or [0])


def _is_env_portable(model: Model) -> bool:
    """Return whether another process can create the environment.

    A notebook's environment may hold a connection or a lock, and its wrappers exist only in this process.
    """
    try:
        catalog.serialize_registration(model.layout.id, model.layout.kind)
    except Exception:
        return False
    return all(catalog.get_wrapper_module(wrapper) != "__main__" for wrapper in model.spec.env.wrappers)


def _choose_env_process_count(model: Model, cores: int) -> int:
    spec = model.spec
    origin = catalog.get_entry_point_name(model.layout.id)
    # Between short rollouts a process sleeps, and waking it costs more than a few classic-control steps.
    is_fast_env = origin.startswith(_FAST_ENV_MODULES) or (
        "classic_control" in origin and spec.rollout_length < 16
    )
    if sys.platform != "linux" or spec.steps < 20_000 or not _is_env_portable(model):
        return 1
    return max(1, min(cores, spec.env.copies // 16 if is_fast_env else spec.env.copies))


def _get_largest_matmul(learner: Learner) -> int:
    weights = [
        layer.weight.numel() for layer in learner.networks.modules() if isinstance(layer, torch.nn.Linear)
    ]
    return max(weights, default=0) * learner.rows_per_step


def _choose_thread_count(model: Model, cores: int) -> int:
    is_wide = max(map(_get_largest_matmul, model.learners.values())) >= _PARALLEL_MIN_MULTIPLICATIONS
    if model.device.type != "cpu" or not (is_wide or _has_image_inputs(model)):
        return 1
    # With OpenMP's default spin count, threads stall each other unless a core is left for other processes.
    usable_cores = cores if openmp.IS_CONFIGURED else min(cores, count_available_cores() - 1)
    return max(1, min(usable_cores, _MAX_THREADS))


def resolve_runtime(model: Model, cores: int, run_count: int = 1) -> Runtime:
    """Return the runtime of a new run. `run_count` is the number of runs in this process."""
    requested = model.spec.runtime
    compile_mode = (
        requested.compile if requested.ranks == 1 else "off"
    )  # a traced step cannot exchange gradients
    saved_seconds = {"on": math.inf, "auto": run_count * _estimate_saved_seconds(model), "off": 0}[
        compile_mode
    ]
    graphed = model.device.type == "cuda" and compile_mode != "off"
    processes = (
        _choose_env_process_count(model, cores // run_count)
        if requested.env_processes == "auto"
        else requested.env_processes
    )
    return Runtime(
        str(model.device),
        _choose_thread_count(model, cores) if requested.threads == "auto" else requested.threads,
        1 if catalog.is_batched(model.spec.env) else processes,
        saved_seconds > _COMPILE_SECONDS,
        requested.precision,
        cuda_graphs=graphed,
        members=run_count if graphed or saved_seconds > _COMPILE_SECONDS else 1,
        vector=native_vector.select_vector_source(model.spec),
    )


def resolve_resumed_runtime(previous: Runtime, model: Model, cores: int, run_count: int) -> Runtime:
    """Return the runtime of a resumed run, which keeps its `previous` choices as far as this machine allows."""
    current = resolve_runtime(model, cores, run_count)
    if current.device != previous.device:
        return current
    threads, processes = (
        min(previous.threads, max(cores, current.threads)),
        min(previous.env_processes, max(cores, current.env_processes)),
    )
    return replace(
        previous,
        threads=threads,
        env_processes=processes,
        cuda_graphs=current.cuda_graphs,
        members=current.members,
    )


def apply_runtime(runtime: Runtime, model: Model) -> None:
    torch.set_num_threads(runtime.threads)
    model.runner.compiled, model.runner.graphed = runtime.compile, runtime.cuda_graphs
    if model.device.type == "cuda":
        torch.cuda.set_device(model.device.index or 0)
