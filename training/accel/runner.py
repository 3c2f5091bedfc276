"""Runs a step eagerly, compiled, or as a CUDA graph."""

import logging
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any, cast

import torch
from torch import Tensor

from training.accel.program_builder import build_program
from training.accel.programs import Program
from training.accel.recording import Recording, record_step
from training.ops.trees import flatten_tree, get_leaves, make_tree_builder, stack, unbind

log = logging.getLogger(__name__)

ScanStep = Callable[[Any, Any], tuple[Any, Any]]


@dataclass
class Runner:
    compiled: bool = False
    graphed: bool = False
    # While set, steps run eagerly, since a run's first report must not wait for the compiler.
    postponed: bool = False
    compiling: Callable[[], AbstractContextManager[None]] = nullcontext
    heartbeat: Callable[[], None] = lambda: None
    # Receives a message for the user and the error's text, when the run continues without an optimization.
    on_fallback: Callable[[str, str], None] = lambda text, detail: log.warning("%s\n%s", text, detail)

    @property
    def eager(self) -> bool:
        return self.postponed or not (self.compiled or self.graphed)

    def wrap[Step: Callable[..., Any]](self, step: Step) -> Step:
        """Return a function equivalent to `step` that runs compiled or as a CUDA graph where those are enabled.

        `step` takes tensors, or dicts and tuples of tensors, and returns such a structure. Each new set of shapes
        is compiled separately. It may update outside tensors, such as weights, in place. It must not rebind them,
        read a tensor's value in Python, or use random generators other than PyTorch's.
        """
        variants: dict[object, _RecordedStep] = {}  # by the structure and shapes of the arguments

        def run(*arguments: Any) -> Any:
            self.heartbeat()
            if self.eager:
                return step(*arguments)
            inputs: list[Tensor] = []
            structure = flatten_tree(arguments, inputs)
            if (recorded := variants.get(structure)) is None:
                recorded = variants[structure] = _RecordedStep(self, step, arguments)
            outputs = recorded.run(inputs, [])
            return step(*arguments) if outputs is None else recorded.build_result(iter(outputs))

        return cast(Step, run)

    def scan(self, step: ScanStep) -> ScanStep:
        """Return `scan(step, carry, sequences)` as a function of the last two. Only the number of rows may vary.

        `step` is as for `wrap`. On a GPU the whole loop is one CUDA graph.
        """
        recorded: _RecordedStep | None = None

        def run(carry: Any, sequences: Any) -> tuple[Any, Any]:
            nonlocal recorded
            if not self.eager:
                recorded = recorded or _RecordedStep(self, step, (carry, next(unbind(sequences))))
                if (outputs := recorded.run(get_leaves(carry), get_leaves(sequences))) is not None:
                    return recorded.build_result(iter(outputs))
            return scan(step, carry, sequences, self.heartbeat)

        return run

    def try_build[Built](self, build: Callable[[bool], Built]) -> Built | None:
        """Return `build(fuse)`. Each failure disables an optimization. With none left, the result is None."""
        while self.compiled or self.graphed:
            with self.compiling(), torch.inference_mode(False):
                try:
                    return build(self.compiled)
                except Exception as error:  # such as a missing header, or an untraceable plugin
                    self._disable_optimization(error)
        return None

    def _disable_optimization(self, error: Exception) -> None:
        if self.compiled:
            self.compiled, failed = False, "Compiling"
        else:
            self.graphed, failed = False, "Recording a CUDA graph"
        self.on_fallback(f"{failed} failed, so the run continues without it, more slowly.", str(error)[:2000])


def scan(
    step: ScanStep, carry: Any, sequences: Any, heartbeat: Callable[[], None] = lambda: None
) -> tuple[Any, Any]:
    """Run `carry, result = step(carry, row)` on each row of `sequences`.

    Returns the last carry, and the results stacked along a new first axis.
    """
    results = []
    for row in unbind(sequences):
        heartbeat()
        carry, result = step(carry, row)
        results.append(result)
    return carry, stack(results)


class _RecordedStep:
    def __init__(self, runner: Runner, step: Callable[..., Any], example: tuple[Any, ...]) -> None:
        self._runner = runner
        has_gradients = torch.is_grad_enabled()
        with runner.compiling(), torch.inference_mode(False), torch.set_grad_enabled(has_gradients):
            self._recording: Recording = record_step(step, example)
        self.build_result = make_tree_builder(self._recording.result)
        self._program: Program | None = None

    def run(self, inputs: list[Tensor], sequences: list[Tensor]) -> Sequence[Tensor] | None:
        """Return the leaves of the result, or None if the step is to run eagerly.

        With `sequences` the step is a loop over their rows, and `inputs` is its carry.
        """
        runner = self._runner
        self._program = self._program or runner.try_build(
            lambda fuse: build_program([self._recording], fuse=fuse)
        )
        if not self._program:
            return None
        return (
            self._program.scan(inputs, sequences, runner.heartbeat)
            if sequences
            else self._program.run(inputs)
        )
