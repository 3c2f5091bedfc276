"""Runs whole iterations, each a fixed sequence of steps and loops, without returning results to the host.

An iteration is written once, against `Executor`. It then runs eagerly, as one list of launches on the CPU, or as one
CUDA graph. The iterations of several runs can be one program, in which every tensor has a leading axis of runs.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

import torch
from torch import Tensor

from training.accel.cpu_library import Launch
from training.accel.graphs import GraphPool
from training.accel.program_builder import build_program
from training.accel.programs import Program
from training.accel.recording import Recording, get_storage_id, record_step
from training.accel.runner import ScanStep, scan
from training.accel.verification import preserve_state
from training.ops.trees import get_leaves, make_tree_builder, map_leaves, unbind, with_leaves


class Executor:
    """Runs the parts of an iteration eagerly. Each function that it gets meets the conditions of `Runner.wrap`."""

    def __init__(self, heartbeat: Callable[[], None]) -> None:
        self._heartbeat = heartbeat

    def run_step(self, step: Callable[..., Any], *arguments: Any) -> Any:
        return step(*arguments)

    def run_loop(self, step: ScanStep, carry: Any, sequences: Any) -> tuple[Any, Any]:
        return scan(step, carry, sequences, self._heartbeat)

    def notify(self, callback: Callable[[], object]) -> None:
        """Call a function that touches no tensor, such as a timer. A CUDA graph omits it."""
        callback()


Iteration = Callable[[Executor, Any, Any], tuple[Any, Any]]
"""Maps a carry and one iteration's inputs to the next carry and the outputs. It computes only through the executor."""


def record_iteration(iteration: Iteration, carry: Any, inputs: Any) -> list[Recording]:
    """Return the recording of each step and loop of `iteration`, and leave all state unchanged."""
    with ExitStack() as restorers:
        recorder = _RecordingExecutor(restorers)
        iteration(recorder, carry, inputs)
    return recorder.recordings


class _RecordingExecutor(Executor):
    """Also runs each part, so that the next one is recorded and verified on realistic inputs."""

    def __init__(self, restorers: ExitStack) -> None:
        super().__init__(lambda: None)
        self.recordings: list[Recording] = []
        self._restorers = restorers

    def run_step(self, step: Callable[..., Any], *arguments: Any) -> Any:
        self._record_step(step, arguments)
        return step(*arguments)

    def run_loop(self, step: ScanStep, carry: Any, sequences: Any) -> tuple[Any, Any]:
        self._record_step(step, (carry, next(unbind(sequences))))
        return super().run_loop(step, carry, sequences)

    def notify(self, callback: Callable[[], object]) -> None:
        pass

    def _record_step(self, step: Callable[..., Any], arguments: tuple[Any, ...]) -> None:
        self.recordings.append(recording := record_step(step, arguments))
        self._restorers.enter_context(preserve_state(recording.state))


class IterationProgram:
    """An iteration that is bound to static buffers.

    `recordings` has the result of `record_iteration` for each run. With several runs, their keys must be equal, and
    `carry` and `inputs` have a leading axis of runs. The runs' state then moves into stacked tensors permanently: the
    programs that they have built before must not be used again.
    """

    def __init__(
        self,
        iteration: Iteration,
        recordings: Sequence[list[Recording]],
        carry: Any,
        inputs: Any,
        *,
        fuse: bool,
        heartbeat: Callable[[], None],
    ) -> None:
        is_batched, stacked_by_id = len(recordings) > 1, dict[int, Tensor]()
        programs = [
            build_program(
                group, fuse=fuse, stacked=_stack_state(group, stacked_by_id) if is_batched else None
            )
            for group in zip(*recordings, strict=True)
        ]
        arguments = map_leaves(partial(Tensor.clone, memory_format=torch.contiguous_format), (carry, inputs))
        binder = _BindingExecutor(zip(programs, recordings[0], strict=True), int(is_batched), heartbeat)
        next_carry, outputs = iteration(binder, *arguments)
        self._carry, self._inputs = map(get_leaves, arguments)
        self._outputs, self._build_result = get_leaves(outputs), make_tree_builder((next_carry, outputs))
        launches: list[Launch] = [
            *binder.launches,
            partial(torch._foreach_copy_, self._carry, get_leaves(next_carry)),
        ]
        self._replay: Callable[[], None] = partial(_launch_all, launches)
        if not self._carry[0].is_cpu:
            state = [tensor for program in programs for tensor in program.state]
            kernels = [launch for launch in launches if launch not in binder.callbacks]
            self._replay = GraphPool(state).capture_graph(partial(_launch_all, kernels))

    def scan(self, carry: Any, sequences: Any, indices: Iterator[int]) -> tuple[Any, Any]:
        """Run an iteration on each row of `sequences`, until `indices`, which counts from 0, ends.

        Returns the last carry, and the outputs of the iterations stacked along a new first axis.
        """
        input_rows = list(zip(*get_leaves(sequences), strict=True))
        outputs = [output.new_empty(len(input_rows), *output.shape) for output in self._outputs]
        output_rows = list(zip(*outputs, strict=True))
        torch._foreach_copy_(self._carry, get_leaves(carry))
        for index in indices:
            torch._foreach_copy_(self._inputs, input_rows[index])
            self._replay()
            torch._foreach_copy_(output_rows[index], self._outputs)
        results = [*map(Tensor.clone, self._carry), *(rows[: index + 1] for rows in outputs)]
        return self._build_result(iter(results))


def _launch_all(launches: list[Launch]) -> None:
    for launch in launches:
        launch()


def _stack_state(recordings: Sequence[Recording], stacked_by_id: dict[int, Tensor]) -> list[Tensor]:
    """Return each state tensor stacked over the runs, and make each run's tensors views of its row."""
    columns = list(zip(*(recording.state for recording in recordings), strict=True))
    for vectors in columns:
        if get_storage_id(vectors[0]) not in stacked_by_id:
            stacked = stacked_by_id[get_storage_id(vectors[0])] = torch.stack(vectors)
            is_shared = len(set(map(get_storage_id, vectors))) < len(vectors)  # such as a class's constant
            for index, vector in enumerate(() if is_shared else vectors):
                row = stacked.untyped_storage()[index * vector.nbytes : (index + 1) * vector.nbytes]
                vector.untyped_storage()._swap_data_ptr_(row)
    return [stacked_by_id[get_storage_id(vectors[0])] for vectors in columns]


class _BindingExecutor(Executor):
    """Collects the launches of each part, and returns the buffers that they will write."""

    def __init__(
        self, parts: Iterator[tuple[Program, Recording]], row_axis: int, heartbeat: Callable[[], None]
    ) -> None:
        super().__init__(heartbeat)
        self.launches: list[Launch] = []
        self.callbacks: set[Launch] = set()
        self._parts, self._row_axis = parts, row_axis

    def run_step(self, step: Callable[..., Any], *arguments: Any) -> Any:
        program, recording = next(self._parts)
        inputs = [self._make_contiguous(tensor) for tensor in get_leaves(arguments)]
        outputs = [tensor.clone() for tensor in program.outputs]
        self.launches += program.bind([*program.state, *inputs, *outputs])
        return with_leaves(recording.result, iter(outputs))

    def run_loop(self, step: ScanStep, carry: Any, sequences: Any) -> tuple[Any, Any]:
        program, recording = next(self._parts)
        rows = [self._make_contiguous(tensor.movedim(self._row_axis, 0)) for tensor in get_leaves(sequences)]
        loop = program.bind_loop([self._make_contiguous(tensor) for tensor in get_leaves(carry)], rows)
        for launches in loop.steps:
            self.notify(self._heartbeat)
            self.launches += launches
        outputs = [tensor.movedim(0, self._row_axis) for tensor in loop.outputs]
        return with_leaves(recording.result, iter([*loop.get_carry(len(loop.steps)), *outputs]))

    def notify(self, callback: Callable[[], object]) -> None:
        self.launches.append(callback)
        self.callbacks.add(callback)

    def _make_contiguous(self, tensor: Tensor) -> Tensor:
        buffer = tensor.contiguous()
        if buffer is not tensor:
            self.launches.append(partial(buffer.copy_, tensor))
        return buffer
