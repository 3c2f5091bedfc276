"""One run on several processes. Rank 0 is an ordinary trainer; the other ranks only collect and learn."""

import logging
import os
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from multiprocessing.connection import Connection, wait
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from torch import distributed

from training.accel.backends import abort_collectives, use_cudnn_precision
from training.accel.runner import Runner
from training.core.errors import InputError, RunError, refusal
from training.core.shutdown import ShutdownHandler
from training.envs.group import EnvCallbacks
from training.model import runtime
from training.ops import collectives
from training.run.collector import Collector
from training.run.process_pool import ProcessPool
from training.run.setup import build_nonzero_rank_setup
from training.spec import Spec, validate

log = logging.getLogger(__name__)

_COLLECTIVE_TIMEOUT = timedelta(days=7)  # the other ranks wait for rank 0's evaluations, which have no limit
_ENDED, _ERROR, _PING = "gymdeck/ended", "gymdeck/error", "gymdeck/ping"  # keys of the store
_PING_TIMEOUT_SECONDS = 3.0
_LOOPBACK = "lo0" if sys.platform == "darwin" else "lo"


def get_torchrun_rank(spec: Spec) -> int | None:
    """Return this process's rank if torchrun has started it, and else None."""
    if not distributed.is_torchelastic_launched():
        return None
    if (world_size := int(os.environ["WORLD_SIZE"])) != spec.runtime.ranks:
        raise refusal(
            f"torchrun has started {world_size} processes; set this to {world_size}", "runtime", "ranks"
        )
    return int(os.environ["RANK"])


@dataclass(frozen=True)
class _Rendezvous:
    """How the ranks connect: through `file` on this machine, or else as torchrun's variables specify."""

    file: Path | None
    rank: int
    size: int

    @contextmanager
    def join_group(self) -> Iterator[Any]:
        """Join the process group, and yield its key-value store."""
        with ExitStack() as stack:
            if self.file:
                store: Any = distributed.FileStore(str(self.file))
                stack.enter_context(_bind_to_loopback())
            else:
                store, _, _ = next(distributed.rendezvous("env://"))
                attempt = os.environ["TORCHELASTIC_RESTART_COUNT"]
                store = distributed.PrefixStore(f"attempt-{attempt}", store)
            # NCCL starts with the first CUDA tensor, so a run on the CPU never touches it.
            backend = "cpu:gloo,cuda:nccl" if torch.cuda.is_available() else "gloo"
            distributed.init_process_group(
                backend, store=store, rank=self.rank, world_size=self.size, timeout=_COLLECTIVE_TIMEOUT
            )
            stack.callback(_close_process_group)
            are_all_alive = partial(_ping_ranks, store, self.size)
            stack.enter_context(collectives.use_process_group(partial(_get_failure, store), are_all_alive))
            stack.callback((has_left := threading.Event()).set)
            threading.Thread(target=_respond_to_ping, args=[store, self.rank, has_left], daemon=True).start()
            yield store


def _ping_ranks(store: Any, rank_count: int) -> bool:
    """Return whether every rank responds, in which case a collective's error is this rank's own."""
    deadline = time.monotonic() + _PING_TIMEOUT_SECONDS
    with suppress(RuntimeError):  # the store was lost with rank 0's machine
        store.set(_PING, "")
        while time.monotonic() < deadline and not (store.check([_ENDED]) or store.check([_ERROR])):
            if store.check([f"{_PING}/{rank}" for rank in range(rank_count)]):
                return True
            time.sleep(0.05)
    return False


def _respond_to_ping(store: Any, rank: int, has_left: threading.Event) -> None:
    while not has_left.wait(0.25):
        if _has_key(store, _PING):
            store.set(f"{_PING}/{rank}", "")
            return


def _close_process_group() -> None:
    with suppress(AssertionError, ValueError):  # it has been aborted
        distributed.destroy_process_group()


@contextmanager
def _bind_to_loopback() -> Iterator[None]:
    unset = [name for name in ("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME") if name not in os.environ]
    os.environ.update(dict.fromkeys(unset, _LOOPBACK))
    try:
        yield
    finally:
        for name in unset:
            del os.environ[name]


def get_cores_per_rank(spec: Spec, cores: int | None) -> int:
    local_rank_count = (
        int(os.environ["LOCAL_WORLD_SIZE"]) if get_torchrun_rank(spec) is not None else spec.runtime.ranks
    )
    return max(1, (cores or runtime.count_available_cores()) // local_rank_count)


@contextmanager
def run_as_rank_zero(spec: Spec, cores: int | None) -> Iterator[None]:
    """Start or join the other ranks for the lifetime of rank 0's trainer."""
    size = spec.runtime.ranks
    if get_torchrun_rank(spec) is None and size == 1:
        yield
        return
    with ExitStack() as stack:
        file = None
        if get_torchrun_rank(spec) is None:
            file = Path(stack.enter_context(TemporaryDirectory()), "ranks")
            rendezvous_points = [_Rendezvous(file, rank, size) for rank in range(1, size)]
            tasks = [
                partial(_run_local_rank, spec.document(), cores, rendezvous)
                for rendezvous in rendezvous_points
            ]
            process_pool = stack.enter_context(
                ProcessPool(tasks, spec.env, fork=False, stop_timeout_seconds=5)
            )
            _await_start(process_pool)
        store = stack.enter_context(_Rendezvous(file, 0, size).join_group())
        ended = threading.Event()
        if file:
            threading.Thread(target=_watch_processes, args=[process_pool, ended], daemon=True).start()
        try:
            yield
        finally:
            ended.set()
            store.set(_ENDED, "")


def _await_start(process_pool: ProcessPool) -> None:
    try:
        for connection in process_pool.connections:
            connection.recv()
    except EOFError:
        raise RunError("a rank's process did not start") from None


def _watch_processes(process_pool: ProcessPool, ended: threading.Event) -> None:
    """Abort the collectives when a rank's process dies. Gloo detects that itself, but NCCL would wait forever."""
    wait([process.sentinel for process in process_pool.processes])
    if not ended.wait(5):
        collectives.mark_rank_lost()
        abort_collectives()


def run_torchrun_rank(spec: Spec, rank: int, shutdown_handler: ShutdownHandler) -> None:
    _run_nonzero_rank(spec, None, _Rendezvous(None, rank, spec.runtime.ranks), shutdown_handler)


def _run_local_rank(
    document: dict[str, Any],
    cores: int | None,
    rendezvous: _Rendezvous,
    shutdown_handler: ShutdownHandler,
    connection: Connection,
) -> None:
    connection.send("started")
    with suppress(RunError):  # rank 0 reports it
        _run_nonzero_rank(validate(document), cores, rendezvous, shutdown_handler)


def _run_nonzero_rank(
    spec: Spec, cores: int | None, rendezvous: _Rendezvous, shutdown_handler: ShutdownHandler
) -> None:
    """Train as a non-zero rank until rank 0 ends the run. Signals are left to rank 0, which saves the run."""
    with rendezvous.join_group() as store, use_cudnn_precision(spec.runtime.precision):
        threading.Thread(target=_send_heartbeats, args=[store, shutdown_handler], daemon=True).start()
        try:
            _collect_and_learn(spec, get_cores_per_rank(spec, cores))
        except collectives.RankLost:
            if not _has_key(store, _ENDED):
                raise RunError("another rank is gone") from None
        except Exception as error:
            is_expected = isinstance(error, RunError | InputError)
            text = f"rank {rendezvous.rank}: {error if is_expected else repr(error)}"
            log.error("Failed in %s", text, exc_info=error.__cause__ if is_expected else error)
            store.set(_ERROR, text)
            raise RunError(text) from None


def _has_key(store: Any, key: str) -> bool:
    try:
        return store.check([key])
    except RuntimeError:  # the store was lost with rank 0's machine
        return False


def _get_failure(store: Any) -> str:
    return store.get(_ERROR).decode() if _has_key(store, _ERROR) else ""


def _send_heartbeats(store: Any, shutdown_handler: ShutdownHandler) -> None:
    while not _has_key(store, _ENDED):
        shutdown_handler.send_heartbeat()
        time.sleep(0.5)
    time.sleep(2)  # in which Gloo ends by itself
    collectives.mark_rank_lost()
    abort_collectives()


def _collect_and_learn(spec: Spec, cores: int) -> None:
    setup = build_nonzero_rank_setup(spec, Runner(), cores)
    runtime.apply_runtime(setup.runtime, setup.model)
    collector = Collector(setup, EnvCallbacks())
    try:
        while True:
            previous_step = collector.step
            collector.collect(lambda: None)
            collector.learn(measure=False)
            collector.add_snapshots(previous_step)
            for learner in setup.model.learners.values():
                learner.metrics.pop_means()  # only rank 0 reports
    finally:
        collector.close()
