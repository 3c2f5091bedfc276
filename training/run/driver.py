"""The training loop of a process, for one run or many."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from contextlib import AbstractContextManager, ExitStack
from contextvars import copy_context
from functools import partial
from operator import methodcaller
from typing import TYPE_CHECKING

from training.accel.backends import use_cudnn_precision
from training.acting.blocks import Block, group_blocks
from training.core import seeds
from training.core.errors import InputError, RunError
from training.core.shutdown import ShutdownHandler
from training.envs import catalog
from training.ops.collectives import RankLost

if TYPE_CHECKING:
    from training.run.trainer import Trainer


def train_runs(runs: Sequence["ManagedRun"], shutdown_handler: ShutdownHandler) -> None:
    """Train `runs` until all have ended. They must have the same `runtime.precision`."""

    def stop_runs() -> None:
        for run in runs:
            run.request_stop()

    def abort_runs() -> bool:
        results = [run.abort() for run in runs if run.trainer]
        return bool(results) and all(results)

    shutdown_handler.set_callbacks(stop_runs, abort_runs)
    with ExitStack() as stack:
        for run in runs:
            stack.push(run.resources)
            run.start(shares_process=len(runs) > 1)
        if trainer := next((run.trainer for run in runs if run.trainer), None):
            stack.enter_context(use_cudnn_precision(trainer.spec.runtime.precision))
        while active_runs := [run for run in runs if run.trainer]:
            advance_runs(active_runs)


def advance_runs(runs: Sequence["ManagedRun"]) -> None:
    """Run one iteration, or one block of fused iterations, of each of `runs`."""
    blocks: dict[Hashable, dict[ManagedRun, Block]] = defaultdict(dict)  # by batch key

    def advance_or_defer(run: ManagedRun, trainer: "Trainer") -> None:
        if (key := trainer.batch_key) and (block := trainer.create_block()):
            blocks[key][run] = block
        else:
            trainer.run_iteration()

    for run in runs:
        run.execute(partial(advance_or_defer, run))
    for blocks_by_run in blocks.values():
        try:
            group_blocks([*blocks_by_run.values()])
        except (KeyboardInterrupt, SystemExit):  # as in `ManagedRun.execute`; the next call ends the runs
            for run in runs:
                run.request_stop()
            return
        for run, block in blocks_by_run.items():
            run.execute(methodcaller("run_iteration", block))


class ManagedRun:
    """A run's lifecycle in `train_runs`. `trainer` is set while the run is active.

    `open_trainer` returns a context manager that holds the run's resources and yields its trainer, or None if
    there is nothing to train. If it raises an `InputError` or `RunError`, that goes to `on_error` and the other
    runs continue; without `on_error` it propagates.

    Each run has its own context variables, by which logs are routed, and its own state of the global generators.
    """

    def __init__(
        self,
        open_trainer: Callable[["ManagedRun"], AbstractContextManager["Trainer | None"]],
        on_error: Callable[[InputError | RunError], None] | None = None,
    ) -> None:
        self._open_trainer, self._on_error = open_trainer, on_error
        self.trainer: Trainer | None = None
        self.stop_requested = False
        self.resources = ExitStack()
        self._context = copy_context()
        self._isolates_generators = False
        self._saved_generators = self.resources.enter_context(ExitStack())  # closing it restores them

    def request_stop(self) -> None:
        """Stop this run only. Any thread may call this, also before the run starts."""
        self.stop_requested = True
        if trainer := self.trainer:
            trainer.stop()

    def abort(self) -> bool:
        """Call `Trainer.abort` from another thread, and return whether the run has been aborted."""
        trainer = self.trainer
        return trainer is not None and self._context.copy().run(trainer.abort)

    def start(self, *, shares_process: bool) -> None:
        self._call_isolated(self._acquire_resources, shares_process)

    def execute(self, action: Callable[["Trainer"], None]) -> None:
        """Call `action` with the trainer, and end the run if it is then done, stopped or failed."""
        if self.trainer:
            self._call_isolated(self._execute_action, self.trainer, action)

    def _call_isolated[*Args](self, function: Callable[[*Args], None], *args: *Args) -> None:
        if self._isolates_generators:
            self._saved_generators.close()
        try:
            self._context.run(function, *args)
        except (InputError, RunError) as error:
            if not self._on_error:
                raise
            self._context.run(self._on_error, error)
        if self._isolates_generators and self.trainer:
            self._saved_generators.enter_context(seeds.preserve_global_rngs())

    def _acquire_resources(self, shares_process: bool) -> None:
        self.trainer = trainer = self.resources.enter_context(self._open_trainer(self))
        if trainer is None:
            self.resources.close()
            return
        # Built-in environments never draw from the global generators, and saving those is slow.
        self._isolates_generators = shares_process and not catalog.is_builtin(trainer.spec.env)
        if self.stop_requested:
            trainer.stop()

    def _execute_action(self, trainer: "Trainer", action: Callable[["Trainer"], None]) -> None:
        failure = None
        try:
            if not trainer.done:
                action(trainer)
            if not trainer.done:
                return
        except (KeyboardInterrupt, SystemExit):  # from a signal handler of the caller or of an environment
            trainer.stop()
        except (Exception, RankLost) as error:
            failure = error
        try:
            with self.resources:
                trainer.end(failure)
        finally:
            self.trainer = None
