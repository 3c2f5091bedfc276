"""Runs blocks of fused iterations, for one run or for a batch of runs whose programs are equal."""

import logging
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import ExitStack, suppress
from typing import Any

import torch

from training.accel.iteration import Executor, IterationProgram, record_iteration
from training.accel.recording import Recording
from training.acting.fused import FusedIterations
from training.acting.rollout import EpisodeResult
from training.core.errors import Interrupted
from training.ops.trees import flatten_tree, map_leaves, stack, unbind

log = logging.getLogger(__name__)


class Block:
    """The next `iteration_count` iterations of one run. If `measure` is true, a report follows them."""

    def __init__(
        self,
        iterations: FusedIterations,
        iteration_count: int,
        *,
        measure: bool,
        should_stop: Callable[[], bool],
    ) -> None:
        self.iterations, self.iteration_count = iterations, iteration_count
        self.runner = iterations.learner.context.runner
        self.should_stop, self._measure = should_stop, measure
        self.inputs = iterations.draw_inputs(iteration_count)
        self.completed_count = 0
        self.group = [self]  # the blocks of the active runs in this run's batch
        self._outputs: Any = None
        self._error: BaseException | None = None

    def run(self) -> list[EpisodeResult]:
        """Run the iterations, log their metrics, and return the episodes that ended.

        The first call in a group runs the iterations of all its blocks. They end early if every run must stop.
        """
        if self._outputs is None and self._error is None:
            try:
                results = self._run_batch() if self.iterations.batch else [self._run_alone()]
                for block, result in zip(self.group, results, strict=True):
                    block.iterations.rollout.carry, block._outputs = result
            except BaseException as error:
                for block in self.group:
                    block._error = error
        if self._error:
            raise self._error
        return self.iterations.read_outputs(self._outputs)

    def get_example_arguments(self) -> tuple[Any, Any]:
        """Return the carry and the inputs of the first iteration."""
        return self.iterations.rollout.carry, next(unbind(self.inputs))

    @torch.enable_grad()
    def record_program(self) -> list[Recording]:
        return record_iteration(self.iterations.run_iteration, *self.get_example_arguments())

    def _run_alone(self) -> tuple[Any, Any]:
        iterations, carry, heartbeat = self.iterations, self.iterations.rollout.carry, self.runner.heartbeat

        def build_program(fuse: bool) -> IterationProgram:
            arguments = [self.record_program()], *self.get_example_arguments()
            return IterationProgram(iterations.run_iteration, *arguments, fuse=fuse, heartbeat=heartbeat)

        iterations.program = iterations.program or self.runner.try_build(build_program)
        if iterations.program:
            return iterations.program.scan(carry, self.inputs, self._iterate_indices())
        outputs = []
        for _, inputs in zip(self._iterate_indices(), unbind(self.inputs), strict=False):
            carry, output = iterations.run_iteration(Executor(heartbeat), carry, inputs)
            outputs.append(output)
        return carry, stack(outputs)

    def _run_batch(self) -> list[tuple[Any, Any]]:
        """Return the carry and the outputs of each block in the group.

        The row of a run that has ended gets this run's inputs, so that the other runs' results do not change.
        """
        batch, program = self.iterations.batch, self.iterations.program
        assert program
        active_blocks = {block.iterations: block for block in self.group}
        rows = [active_blocks.get(iterations, self) for iterations in batch]
        carry, outputs = program.scan(
            stack([block.iterations.rollout.carry for block in rows]),
            stack([block.inputs for block in rows], axis=1),
            self._iterate_indices(),
        )
        results = unbind((carry, map_leaves(lambda tensor: tensor.movedim(1, 0), outputs)))
        return [
            result for iterations, result in zip(batch, results, strict=True) if iterations in active_blocks
        ]

    def _iterate_indices(self) -> Iterator[int]:
        """Yield the index of each iteration, and do the host's work for the group before and after it."""
        for index in range(self.iteration_count):
            for block in self.group:
                with suppress(Interrupted):  # a run that must stop does not interrupt the others
                    block.runner.heartbeat()
                block.iterations.start_iteration()
                if block._measure and index == self.iteration_count - 1:
                    block.iterations.prepare_measurement(block.inputs)
            yield index
            for block in self.group:
                block.iterations.finish_iteration()
                block.completed_count += 1
            if all(block.should_stop() for block in self.group):
                return


def group_blocks(blocks: Sequence[Block]) -> None:
    """Set the `group` of each block. The runs whose first blocks are in one call form batches, if they can.

    The runs must have blocks of equal lengths from now on. A batch overwrites the state of a run that has no block
    in a later call, so such a run must have ended.
    """
    new_blocks = [block for block in blocks if not block.iterations.has_started]
    for block in new_blocks:
        block.iterations.has_started = True
    if len(new_blocks) > 1:
        with ExitStack() as contexts:
            for block in new_blocks:
                contexts.enter_context(block.runner.compiling())
            try:
                _create_batches(new_blocks)
            except Exception as error:  # such as an operator that vmap does not support
                log.warning("Batching failed, so each run trains separately: %.2000s", error)
    for group in _group_by(blocks, lambda block: block.iterations.batch or block):
        for block in group:
            block.group = group


def _create_batches(blocks: list[Block]) -> None:
    recordings = {block: block.record_program() for block in blocks}

    def compute_key(block: Block) -> Hashable:
        program_keys = tuple(recording.key for recording in recordings[block])
        return flatten_tree(block.inputs, []), block.iterations.schedule_key, program_keys

    for group in _group_by(blocks, compute_key):
        if len(group) > 1:
            batch = tuple(block.iterations for block in group)
            program = IterationProgram(
                batch[0].run_iteration,
                [recordings[block] for block in group],
                *stack([block.get_example_arguments() for block in group]),
                fuse=group[0].runner.compiled,
                heartbeat=lambda: None,
            )
            for iterations in batch:
                iterations.batch, iterations.program = batch, program


def _group_by(blocks: Sequence[Block], get_key: Callable[[Block], Hashable]) -> list[list[Block]]:
    groups = defaultdict(list)
    for block in blocks:
        groups[get_key(block)].append(block)
    return list(groups.values())
