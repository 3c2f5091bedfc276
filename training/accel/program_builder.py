"""Builds a recorded step into a program: traced or compiled, for one run or for a batch of runs.

On the CPU a compiled step is a library on disk, keyed by a hash of its operations. Loading one takes milliseconds,
and does not import the compiler.
"""

import hashlib
import logging
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from training.accel import library_cache
from training.accel.cpu_library import CpuLibrary, Launch
from training.accel.programs import Program
from training.accel.recording import Recording
from training.accel.toolchain import describe_toolchain
from training.accel.verification import measure_effects, require_agreement
from training.ops.trees import stack

log = logging.getLogger(__name__)

_Compiled = Path | Callable[..., object]  # a CPU library, or a function of the operands


def build_program(
    recordings: Sequence[Recording], *, fuse: bool, stacked: list[Tensor] | None = None
) -> Program:
    """Return a program that agrees with each run's eager step on its recorded inputs, or raise.

    Without `fuse` its kernels stay torch's own. With several `recordings`, whose keys must be equal, every tensor has
    a leading axis of runs, and `stacked` has their state. A compiled program that does not load, raises or disagrees
    is rebuilt once.
    """
    builder = _ProgramBuilder(recordings, fuse, stacked)
    compiled = builder.compile_step(rebuild=False)
    try:
        return builder.load_and_verify(compiled)
    except Exception as error:
        if not fuse:
            raise
        log.warning("A compiled step is unusable, so it is rebuilt: %.300s", error)
    return builder.load_and_verify(builder.compile_step(rebuild=True))


class _ProgramBuilder:
    def __init__(self, recordings: Sequence[Recording], fuse: bool, stacked: list[Tensor] | None) -> None:
        self.recordings, self.fuse, self.batched = recordings, fuse, stacked is not None
        self.state = recordings[0].state if stacked is None else stacked
        examples = [
            (run.inputs, run.outputs, measure_effects(run.run_flat_step, run.inputs, run.state))
            for run in recordings
        ]
        self.inputs, self.outputs, self.expected_effects = stack(examples) if self.batched else examples[0]
        self.operands = [*self.state, *self.inputs, *self.outputs]

    def compile_step(self, *, rebuild: bool) -> _Compiled:
        if self.fuse and self.inputs[0].is_cpu:
            return library_cache.get_library(self._compute_key(), self._build_library, rebuild=rebuild)
        library_cache.get_cache_directory()  # before Inductor is imported
        if not self.fuse:
            return self._trace_step()
        from training.accel import compiler

        return compiler.compile_for_gpu(self._trace_step(), self.operands, use_cache=not rebuild)

    def _build_library(self, path: Path) -> None:
        from training.accel import compiler  # slow to import

        compiler.build_cpu_library(self._trace_step(), self.operands, path)

    def _trace_step(self) -> Any:
        from training.accel import tracing  # slow to import

        return tracing.trace_in_place(
            self.recordings[0], [*self.state, *self.inputs] if self.batched else None
        )

    def load_and_verify(self, compiled: _Compiled) -> Program:
        bind = (
            CpuLibrary(compiled).bind_operands
            if isinstance(compiled, Path)
            else partial(_bind_function, compiled)
        )
        inputs, outputs = ([tensor.clone() for tensor in tensors] for tensors in (self.inputs, self.outputs))
        program = Program(bind, self.state, inputs, outputs)
        actual_effects = measure_effects(lambda *tensors: program.run(tensors), self.inputs, self.state)
        require_agreement(actual_effects, self.expected_effects)
        return program

    def _compute_key(self) -> str:
        parts = self.recordings[0].key, self.operands[0].shape, torch.get_num_threads(), describe_toolchain()
        return hashlib.sha256(repr(parts).encode()).hexdigest()[:40]


def _bind_function(function: Callable[..., object], operands: Sequence[Tensor]) -> list[Launch]:
    return [partial(function, *operands)]
