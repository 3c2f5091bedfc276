"""Trains several seeds of one spec across the machine's cores, each in an ordinary run directory."""

import logging
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import batched
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NamedTuple

from tqdm import tqdm
from tqdm.contrib.logging import logging_redirect_tqdm

from training.core.errors import InputError, RunError, refusal
from training.core.exit_codes import format_exit_code
from training.core.shutdown import ShutdownHandler
from training.envs import catalog
from training.envs.layout import probe_layout
from training.model import runtime
from training.model.model import Model
from training.run import local_run
from training.run.driver import ManagedRun, train_runs
from training.run.process_pool import ProcessExit, ProcessPool
from training.run.trainer import Trainer
from training.spec import Spec, limits, validate

log = logging.getLogger(__name__)

Report = dict[str, Any]
# Maps a function that stops a run to the `reporting` argument of `open_trainer`.
Reporter = Callable[[Callable[[], None]], local_run.Reporting]


def get_seed_directory(out: Path, seed: int) -> Path:
    return out / f"seed-{seed}"


class _ActiveSeeds(NamedTuple):
    """A child process's message with the seeds that it trains from now on."""

    seeds: tuple[int, ...]


@dataclass(frozen=True)
class _SeedShard:
    """The seeds that one process trains, `run_batch_size` at a time."""

    document: dict[str, Any]
    seeds: range
    run_batch_size: int
    cores: int
    output_directory: Path
    options: dict[str, Any]  # for `open_trainer`
    reporter: Reporter

    def train(
        self,
        shutdown_handler: ShutdownHandler,
        should_continue: Callable[[Report], bool],
        on_group_start: Callable[[tuple[int, ...]], None] = lambda seeds: None,
    ) -> None:
        spec = validate(self.document)
        errors: list[Exception] = []

        def open_seed(seed: int, run_count: int, run: ManagedRun) -> AbstractContextManager[Trainer | None]:
            def on_report(report: Report) -> None:
                if not should_continue({"seed": seed} | report):
                    run.request_stop()

            if run.stop_requested:
                return nullcontext()
            return local_run.open_trainer(
                spec.model_copy(update={"seed": seed}),
                get_seed_directory(self.output_directory, seed),
                shutdown_handler=shutdown_handler,
                on_report=on_report,
                reporting=self.reporter(run.request_stop),
                cores=self.cores,
                run_count=run_count,
                bar=False,
                **self.options,
            )

        for group in batched(self.seeds, self.run_batch_size):
            on_group_start(group)
            train_runs(
                [ManagedRun(partial(open_seed, seed, len(group)), errors.append) for seed in group],
                shutdown_handler,
            )
            if errors:
                raise errors[0]

    def train_for_parent(self, shutdown_handler: ShutdownHandler, connection: Connection) -> None:
        """Train in a child process, which sends each report to the parent and receives the seeds to stop."""
        stopped_seeds = set()

        def should_continue(report: Report) -> bool:
            connection.send(report)
            while connection.poll():
                stopped_seeds.add(connection.recv())
            return report["seed"] not in stopped_seeds

        try:
            self.train(shutdown_handler, should_continue, lambda seeds: connection.send(_ActiveSeeds(seeds)))
        except (InputError, RunError) as error:
            connection.send((InputError if isinstance(error, InputError) else RunError)(str(error)))
        connection.send(_ActiveSeeds(()))

    def skip_past(self, seed: int) -> "_SeedShard":
        """Return a shard of the seeds after `seed`."""
        return replace(self, seeds=self.seeds[self.seeds.index(seed) + 1 :])

    def record_crash(self, seed: int, cause: str) -> None:
        """Log that the process of `seed` died of `cause`, and fail the run unless it has a summary."""
        log.error("The process of seed %s %s.", seed, cause)
        path = get_seed_directory(self.output_directory, seed)
        if not local_run.read_summary(path):
            path.mkdir(parents=True, exist_ok=True)
            local_run.write_failure_summary(
                path, validate(self.document | {"seed": seed}), f"its process {cause}"
            )


def train_seeds(
    spec: Spec,
    count: int,
    out: Path,
    *,
    shutdown_handler: ShutdownHandler,
    reporter: Reporter,
    should_continue: Callable[[Report], bool] = lambda report: True,
    may_fork: bool = False,
    **options: Any,
) -> list[Path]:
    """Train `count` seeds, starting at the spec's, and return their run directories.

    Each report has a `seed`, which stops if `should_continue` returns False. `options` go to `open_trainer`.
    """
    if not 1 <= count <= limits.SEEDS:
        raise refusal(f"must be between 1 and {limits.SEEDS:,}", "seeds")
    seeds = range(spec.seed, spec.seed + count)
    for seed in seeds:
        if (path := get_seed_directory(out, seed)).is_dir():
            local_run.find_resume_checkpoint(path, spec.model_copy(update={"seed": seed}), options["resume"])
    model, cores = Model(spec, probe_layout(spec.env), "meta"), runtime.count_available_cores()
    processes, run_batch_size = runtime.plan_seeds(model, count, cores)
    shards = [
        _SeedShard(
            spec.document(),
            seeds[start::processes],
            run_batch_size,
            cores // processes,
            out,
            options,
            reporter,
        )
        for start in range(processes)
    ]
    steps = dict.fromkeys(seeds, 0)
    bar = tqdm(
        total=count * spec.steps, desc=f"{count} seeds", unit=" steps", unit_scale=True, mininterval=0.5
    )

    def update_bar_and_check(report: Report) -> bool:
        step = min(report["step"], spec.steps)
        bar.update(step - steps[report["seed"]])
        steps[report["seed"]] = step
        return should_continue(report)

    with logging_redirect_tqdm(), bar:
        if processes == 1:
            shards[0].train(shutdown_handler, update_bar_and_check)
        else:
            fork = may_fork and sys.platform == "linux" and catalog.is_builtin(spec.env)
            with ProcessPool(
                [shard.train_for_parent for shard in shards], spec.env, fork=fork
            ) as process_pool:
                _supervise_processes(process_pool, shards, shutdown_handler, update_bar_and_check)
    return [get_seed_directory(out, seed) for seed in seeds]


def _supervise_processes(
    process_pool: ProcessPool,
    shards: list[_SeedShard],
    shutdown_handler: ShutdownHandler,
    should_continue: Callable[[Report], bool],
) -> None:
    """Pass reports to `should_continue` until all processes have exited. `shards` is indexed by process.

    A process that dies is reported at once, and a new one trains the seeds that it had not started.
    """
    shutdown_handler.set_callbacks(process_pool.request_stop, lambda: False)
    errors: list[Exception] = []
    active_seeds: dict[int, tuple[int, ...]] = {}  # by process index; empty once it has trained its shard
    for item in process_pool.receive_messages():
        shutdown_handler.send_heartbeat()
        match item:
            case index, _ActiveSeeds(seeds):
                active_seeds[index] = seeds
            case _, Exception() as error:
                errors.append(error)
                process_pool.request_stop()
            case index, dict() as report if not should_continue(report):
                with suppress(ConnectionError):
                    process_pool.connections[index].send(report["seed"])
            case index, ProcessExit(exit_code) if not process_pool.stop_requested:
                cause = format_exit_code(exit_code)
                if index not in active_seeds:
                    errors.append(RunError(f"the process for seeds {list(shards[index].seeds)} {cause}"))
                    log.error("Failed to start: %s", errors[-1])
                elif seeds := active_seeds[index]:
                    for seed in seeds:
                        shards[index].record_crash(seed, cause)
                    if (remainder := shards[index].skip_past(seeds[-1])).seeds:
                        shards.append(remainder)
                        process_pool.start_process(remainder.train_for_parent)
    if errors:
        raise errors[0]
