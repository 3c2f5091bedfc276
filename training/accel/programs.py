"""Runs a compiled or traced step on static buffers, once or in a loop."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from training.accel.cpu_library import Launch
from training.accel.graphs import GraphPool
from training.accel.verification import preserve_state

Binder = Callable[[Sequence[Tensor]], list[Launch]]
"""Maps a step's state, inputs and output buffers to the launches that run the step on them."""

_MAX_UNROLLED_STEPS = 256  # a longer loop runs in chunks


class BoundLoop(NamedTuple):
    """Each step reads and writes its own row of the buffers. The carry alternates between two sets of tensors."""

    steps: list[list[Launch]]
    carries: list[list[Tensor]]
    outputs: list[Tensor]  # with the step as their first axis

    def get_carry(self, step_count: int) -> list[Tensor]:
        return self.carries[(step_count - 1) % 2]


class Program:
    """A step that updates `state` in place. `inputs` and `outputs` are examples of its other operands."""

    def __init__(
        self, bind: Binder, state: list[Tensor], inputs: list[Tensor], outputs: list[Tensor]
    ) -> None:
        self.bind, self.state, self.inputs, self.outputs = bind, state, inputs, outputs
        self._graph_pool = None if inputs[0].is_cpu else GraphPool(state)
        self._loop: _Loop | None = None
        with preserve_state(state):
            self._replay_once = self.create_replay([bind([*state, *inputs, *outputs])], lambda: None)

    def run(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        """Run the step once, and return its outputs."""
        torch._foreach_copy_(self.inputs, inputs)  # type: ignore[arg-type]
        self._replay_once()
        return [output.clone() for output in self.outputs]

    def scan(
        self, carry: Sequence[Tensor], sequences: Sequence[Tensor], heartbeat: Callable[[], None]
    ) -> list[Tensor]:
        """Run the step on each row of `sequences`. Its first outputs replace `carry`, which is its first inputs.

        Returns the last carry, followed by the other outputs with the step as their first axis.
        """
        length = sequences[0].shape[0]
        capacity = min(length, _MAX_UNROLLED_STEPS)
        if self._loop is None or self._loop.capacity < capacity:
            with torch.inference_mode(False):
                self._loop = _Loop(self, len(carry), capacity, heartbeat)
        if length == capacity:
            return self._loop.run(carry, sequences)
        chunks = []
        for chunk in zip(*(rows.split(capacity) for rows in sequences), strict=True):
            outputs = self._loop.run(carry, chunk)
            carry = outputs[: len(carry)]
            chunks.append(outputs[len(carry) :])
        return [*carry, *map(torch.cat, zip(*chunks, strict=True))]

    def bind_loop(self, carry: list[Tensor], sequences: list[Tensor]) -> BoundLoop:
        """Bind a step to each row of `sequences`. The first step reads `carry`. All tensors must be contiguous."""
        for initial, updated in zip(carry, self.outputs, strict=False):
            if (initial.shape, initial.dtype) != (updated.shape, updated.dtype):
                raise TypeError(
                    f"a carried tensor of {initial.dtype} {tuple(initial.shape)} "
                    f"becomes {updated.dtype} {tuple(updated.shape)}"
                )
        length = len(sequences[0])
        carries = [[tensor.clone() for tensor in carry] for _ in range(2)]
        loop = BoundLoop(
            [], carries, [torch.stack([tensor] * length) for tensor in self.outputs[len(carry) :]]
        )
        for index in range(length):
            inputs = [*carry, *(rows[index] for rows in sequences)]
            carry = loop.get_carry(index + 1)
            loop.steps.append(
                self.bind([*self.state, *inputs, *carry, *(rows[index] for rows in loop.outputs)])
            )
        return loop

    def create_replay(self, steps: list[list[Launch]], heartbeat: Callable[[], None]) -> Callable[[], None]:
        """Return a function that runs `steps` in order. On a GPU it is one CUDA graph, with no heartbeats."""
        if self._graph_pool:
            return self._graph_pool.capture_graph(partial(_launch_steps, steps, lambda: None))
        return partial(_launch_steps, steps, heartbeat)


def _launch_steps(steps: list[list[Launch]], heartbeat: Callable[[], None]) -> None:
    for launches in steps:
        heartbeat()
        for launch in launches:
            launch()


class _Loop:
    """A bound loop with its own input buffers, which runs any number of steps up to `capacity`."""

    def __init__(
        self, program: Program, carry_count: int, capacity: int, heartbeat: Callable[[], None]
    ) -> None:
        self.capacity, self._program, self._heartbeat = capacity, program, heartbeat
        self._carry = [tensor.clone() for tensor in program.inputs[:carry_count]]
        self._sequences = [torch.stack([tensor] * capacity) for tensor in program.inputs[carry_count:]]
        self._loop = program.bind_loop(self._carry, self._sequences)
        self._variants: dict[int, tuple[list[Tensor], Callable[[], None], list[Tensor]]] = {}  # by step count

    def run(self, carry: Sequence[Tensor], sequences: Sequence[Tensor]) -> list[Tensor]:
        """Like `Program.scan`, for at most `capacity` rows."""
        length = sequences[0].shape[0]
        if length not in self._variants:
            self._variants[length] = (
                self._carry + [rows[:length] for rows in self._sequences],
                self._program.create_replay(self._loop.steps[:length], self._heartbeat),
                self._loop.get_carry(length) + [rows[:length] for rows in self._loop.outputs],
            )
        inputs, replay, outputs = self._variants[length]
        torch._foreach_copy_(inputs, [*carry, *sequences])
        replay()
        return [output.clone() for output in outputs]
