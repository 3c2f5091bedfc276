"""Builds the model of a run: new, with modules of other runs, or restored from a checkpoint."""

import io
import logging
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import torch

from training.accel.runner import Runner
from training.acting.self_play import OpponentPool
from training.checkpoints import checkpoint
from training.checkpoints.archive import Manifest
from training.checkpoints.record import Record
from training.checkpoints.start import apply_start_from
from training.core import seeds
from training.envs.layout import Layout, probe_layout
from training.model import runtime
from training.model.model import Model
from training.ops import collectives
from training.run.snapshot import Progress
from training.spec import Spec, validate
from training.spec.continuation import check_continuation
from training.spec.scalars import has_decayed_to_zero

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Origin:
    """The state that a run starts from."""

    checkpoint: Path | None = None
    fork: bool = False  # the spec may differ from the checkpoint's
    best: float | None = None  # for a fork: the score to beat
    sources: Mapping[str, str] | None = None  # the files for each `start_from` that is not a path
    repeats: Record | None = None  # of the run that this new run should reproduce


@dataclass
class Setup:
    model: Model
    pools: dict[str, OpponentPool]
    runtime: runtime.Runtime
    progress: Progress
    seconds: float = 0.0  # of training so far
    previous_record: Record | None = None  # of the code and data that trained it so far


def build_setup(spec: Spec, origin: Origin, runner: Runner, cores: int | None, run_count: int) -> Setup:
    torch.set_num_threads(1)
    cores = cores or runtime.count_available_cores()
    if origin.checkpoint is None:
        setup = _create_setup(spec, probe_layout(spec.env), runner, cores, run_count, previous_runtime=None)
        apply_start_from(setup.model, origin.sources or {})
        for pool in setup.pools.values():
            pool.load_state(None)
        setup.previous_record = origin.repeats
        return setup

    manifest, states = checkpoint.read_checkpoint(origin.checkpoint)
    saved_spec = validate(manifest.spec)
    check_continuation(saved_spec.document(), spec.document(), origin.fork)
    with checkpoint.translate_load_errors(origin.checkpoint):
        channels = Layout.from_json(manifest.environment).channels
        is_same_runtime = not origin.fork and saved_spec.runtime == spec.runtime
        previous_runtime = runtime.Runtime(**manifest.trainer["runtime"]) if is_same_runtime else None
    setup = _create_setup(
        spec, replace(probe_layout(spec.env), channels=channels), runner, cores, run_count, previous_runtime
    )
    with checkpoint.translate_load_errors(origin.checkpoint):
        _restore_state(setup, manifest, states)
    setup.previous_record = manifest.record
    checkpoint.read_replay(origin.checkpoint, setup.model)
    if origin.fork:
        setup.progress = Progress(manifest.step, setup.progress.episodes, best=origin.best)
    return setup


def broadcast_state(setup: Setup) -> None:
    """Send the run's state to the other ranks, whose machines may be unable to read its checkpoint."""
    if collectives.get_world_size() == 1:
        return
    model, states = setup.model, {}
    for name, learner in model.learners.items():
        source, pool = learner.context.source, setup.pools.get(name)
        states[name] = model.state(name) | {
            "pool": pool and pool.state(),
            "replay": source and source.replay.state(),
        }
    content = io.BytesIO()
    torch.save(states, content)
    collectives.broadcast_object((setup.progress, content.getvalue()))


def build_nonzero_rank_setup(spec: Spec, runner: Runner, cores: int) -> Setup:
    """Build the setup of a non-zero rank from what `broadcast_state` sends."""
    torch.set_num_threads(1)
    setup = _create_setup(spec, probe_layout(spec.env), runner, cores, 1, previous_runtime=None)
    setup.progress, content = collectives.broadcast_object((setup.progress, b""))
    states = torch.load(io.BytesIO(content), "cpu", weights_only=False)
    for name, learner in setup.model.learners.items():
        setup.model.load_state(name, states[name])
        learner.advance_to(setup.progress.step)
        if source := learner.context.source:
            source.replay.copy_state(states[name]["replay"])
    for name, pool in setup.pools.items():
        pool.load_state(states[name]["pool"])
    return setup


def _create_setup(
    spec: Spec,
    layout: Layout,
    runner: Runner,
    cores: int,
    run_count: int,
    previous_runtime: runtime.Runtime | None,
) -> Setup:
    # Rank 0's checkpoint may have another channel order than the spec.
    layout = replace(layout, channels=collectives.broadcast_object(layout.channels))
    model = Model(spec, layout, "cpu", runner)
    device = runtime.choose_device(model)
    if device != "cpu":
        model = Model(spec, layout, device, runner)
    resolved_runtime = (
        runtime.resolve_resumed_runtime(previous_runtime, model, cores, run_count)
        if previous_runtime
        else runtime.resolve_runtime(model, cores, run_count)
    )
    pools = {
        name: OpponentPool(
            module.self_play,
            model.learners[name].policy,
            model.pipelines.modules[name],
            seeds.make_generator(spec.seed, "pool", name),
        )
        for name, module in spec.modules.items()
        if module.self_play
    }
    return Setup(
        model,
        pools,
        replace(resolved_runtime, compile=resolved_runtime.compile and runtime.can_compile()),
        Progress(),
    )


def _restore_state(setup: Setup, manifest: Manifest, states: dict[str, checkpoint.State]) -> None:
    model = setup.model
    setup.progress, setup.seconds = Progress.from_manifest(manifest), manifest.seconds
    for name, learner in model.learners.items():
        model.load_state(name, states[name])
        learner.advance_to(manifest.step)
        if model.spec.modules[name].learns and has_decayed_to_zero(
            getattr(learner.spec, "lr", 1.0), manifest.step
        ):
            log.warning("The lr of %s has fallen to 0 permanently. To learn more, fork with a new lr.", name)
    for name, pool in setup.pools.items():
        pool.load_state(states[name].get("pool"))
