"""Trains a run in a local run directory, as `gymdeck train` does."""

import json
import logging
import re
import shutil
import uuid
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from itertools import count
from pathlib import Path
from typing import Any

import filelock
from tqdm import tqdm
from tqdm.contrib.logging import logging_redirect_tqdm

from training.checkpoints import archive, checkpoint, listing
from training.checkpoints.record import FILE_NAME, History, Record
from training.checkpoints.retention import select_retained
from training.checkpoints.rewinds import log_rewind
from training.checkpoints.superseded import is_superseded_best, update_best
from training.core.errors import InputError, Problem, RunError, SpecError
from training.core.shutdown import ShutdownHandler
from training.core.versions import get_versions
from training.envs.metric_check import check_metric
from training.ops.collectives import RankLost
from training.run import distributed
from training.run.driver import ManagedRun, train_runs
from training.run.listener import Listener, SavedCheckpoint, Summary
from training.run.setup import Origin
from training.run.snapshot import Progress
from training.run.trainer import Trainer
from training.spec import Spec, to_yaml, validate
from training.spec.continuation import check_continuation
from training.spec.documents import read_file

log = logging.getLogger(__name__)

OnReport = Callable[[dict[str, Any]], None]
# Entered around the training, with the run directory and a function that returns the recovery checkpoint.
Reporting = Callable[[Path, Callable[[], Path | None]], AbstractContextManager[None]]


def _write_bytes(path: Path, content: bytes) -> None:
    with archive.write_atomically(path) as temporary:
        temporary.write_bytes(content)


def _write_json(path: Path, content: Any) -> None:
    _write_bytes(path, json.dumps(content, indent=2).encode() + b"\n")


class RunDirectory(Listener):
    """The listener that writes a run's files."""

    def __init__(self, path: Path, spec: Spec, on_report: OnReport = lambda report: None) -> None:
        self._on_report = on_report
        self.path, self.spec, self.checkpoints = path, spec, path / "checkpoints"
        self._tensorboard_writer: Any = None
        self._bar_postfix: dict[str, str] = {}
        self._notices: dict[str, dict[str, str]] = {}
        self.recovery_path: Path | None = None

    @contextmanager
    def open_files(self, step: int, *, tensorboard: bool, bar: bool) -> Iterator[None]:
        """Open the directory for a run that starts at `step`, and drop the reports after that step."""
        _write_bytes(self.path / "spec.yaml", to_yaml(self.spec.document()).encode())
        for outdated in ("summary.json", "notices.json"):
            (self.path / outdated).unlink(missing_ok=True)
        if step == 0 and not (self.path / "id.json").exists():
            _write_json(self.path / "id.json", uuid.uuid4().hex)  # identifies the run to a server
        with ExitStack() as stack:
            self._metrics = stack.enter_context((self.path / "metrics.jsonl").open("ab+"))
            self._drop_reports(after_step=step)
            if bar:
                stack.enter_context(logging_redirect_tqdm())
            self._bar = stack.enter_context(
                tqdm(
                    total=self.spec.steps,
                    initial=step,
                    unit=" steps",
                    unit_scale=True,
                    mininterval=0.5,
                    disable=not bar,
                )
            )
            if tensorboard:
                from tensorboardX import SummaryWriter

                self._tensorboard_writer = stack.enter_context(
                    SummaryWriter(str(self.path / "tensorboard"), purge_step=step + 1)
                )
            yield

    def _drop_reports(self, after_step: int) -> None:
        self._metrics.seek(0)
        size = self._metrics.seek(
            sum(len(line) for line in self._metrics if _is_report_up_to(line, after_step))
        )
        log_rewind(self.path, after_step, self._metrics)
        self._metrics.truncate(size)
        self._reported_step = after_step

    def on_phase(self, name: str) -> None:
        self._bar.set_description(name)

    def on_report(self, step: int, seconds: float, metrics: dict[str, float | None]) -> None:
        if step == self._reported_step:
            self._drop_reports(after_step=step - 1)
        self._reported_step = step
        report = {"step": step, "seconds": seconds, "metrics": metrics}
        self._metrics.write(json.dumps(report).encode() + b"\n")
        self._metrics.flush()
        for label, name in (("return", "episode/return"), ("evaluation", self.spec.score_name)):
            if metrics.get(name) is not None:
                self._bar_postfix[label] = f"{metrics[name]:.4g}"
        self._bar.set_postfix(self._bar_postfix, refresh=False)
        self._bar.update(min(step, self.spec.steps) - self._bar.n)
        if self._tensorboard_writer:
            for name, value in metrics.items():
                if value is not None:
                    self._tensorboard_writer.add_scalar(name, value, step)
        self._on_report(report)

    def on_notice(self, kind: str, text: str, detail: str) -> None:
        self._notices[kind] = {"kind": kind, "text": text, "detail": detail}
        _write_json(self.path / "notices.json", list(self._notices.values()))

    def on_record(self, record: Record, texts: dict[str, str]) -> None:
        path = self.path / FILE_NAME
        history = History.model_validate_json(path.read_bytes()) if path.exists() else History()
        history = history.with_record(record, texts)
        _write_json(path, history.model_dump())
        update_best(self.checkpoints, history)

    def on_image(self, module: str, step: int, png: bytes) -> None:
        _write_bytes(self.path / f"reconstructions-{module}.png", png)

    def on_checkpoint(self, saved: SavedCheckpoint) -> None:
        if saved.best:
            with archive.write_atomically(self.checkpoints / listing.BEST) as temporary:
                shutil.copyfile(saved.path, temporary)
        if self.recovery_path and self.recovery_path != saved.path:
            self.recovery_path.unlink()
        self.recovery_path = saved.path if saved.is_recovery else None
        present = listing.list_checkpoints(self.checkpoints)
        superseded = list(filter(is_superseded_best, present))
        retention = select_retained(
            present, self.spec.checkpoint.keep, recovery=self.recovery_path, superseded=superseded
        )
        for path in present:
            if path not in retention.checkpoints:
                path.unlink()
        for replay in self.checkpoints.glob("*.replay"):
            if replay.stem != retention.with_replay.stem:
                replay.unlink()

    def on_end(self, summary: Summary) -> None:
        if self._tensorboard_writer:
            self._tensorboard_writer.flush()
        _write_json(self.path / "summary.json", summary)


def _is_report_up_to(line: bytes, step: int) -> bool:
    with suppress(ValueError):  # a line that a crash truncated
        return line.endswith(b"\n") and json.loads(line)["step"] <= step
    return False


@contextmanager
def _lock_directory(path: Path) -> Iterator[None]:
    """Lock the directory `path`. If this call creates it and it stays empty, it is removed again."""
    is_created = not path.exists()
    try:
        path.mkdir(parents=True, exist_ok=True)
        lock = filelock.FileLock(path / listing.LOCK_FILE).acquire(blocking=False)
    except filelock.Timeout:
        raise InputError(f"{path}: another run is training in this directory") from None
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    with lock:
        try:
            yield
        finally:
            if is_created and not _is_used(path):
                shutil.rmtree(path)


@contextmanager
def _convert_rank_lost() -> Iterator[None]:
    try:
        yield
    except RankLost as lost:
        raise RunError(
            lost.failure or f"{lost}. To continue from the last checkpoint, add --resume"
        ) from None


def _is_used(path: Path) -> bool:
    return any(entry.name != listing.LOCK_FILE for entry in path.iterdir())


def find_unused_directory(spec: Spec) -> Path:
    """Return runs/NAME-N for the lowest N from 1 that does not exist."""
    name = re.sub(r"\W+", "-", spec.name or spec.env.id.rpartition(":")[2]).strip("-")[:60] or "run"
    return next(path for number in count(1) if not (path := Path("runs", f"{name}-{number}")).exists())


def find_resume_checkpoint(path: Path, spec: Spec, resume: bool) -> Path | None:
    """Return the checkpoint that a run in `path` resumes from, if any. Raise if it cannot train there."""
    if not _is_used(path):
        return None
    if not resume:
        raise InputError(
            f"{path}: the directory is in use; add --resume to continue its run, or choose another"
        )
    if not (path / "spec.yaml").exists():
        raise InputError(f"{path}: the directory is in use; it holds no run to resume")
    try:
        check_continuation(validate(read_file(path / "spec.yaml")).document(), spec.document())
    except SpecError as error:
        hint = Problem(
            (), f"To continue with the run's original settings, pass {path / 'spec.yaml'} as the spec."
        )
        raise SpecError([*error.problems, hint]) from None
    last_checkpoint = checkpoint.find_latest(path / "checkpoints")
    if last_checkpoint is None and _has_saved_before(path):
        raise InputError(f"{path}: its checkpoints are gone, and starting again would overwrite its reports")
    return last_checkpoint


def read_summary(path: Path) -> Summary | None:
    with suppress(FileNotFoundError):
        return json.loads((path / "summary.json").read_bytes())
    return None


def _has_saved_before(path: Path) -> bool:
    if summary := read_summary(path):
        return summary["steps"] > 0
    reports = path / "metrics.jsonl"
    # A run that is killed in its first iteration may have reported it, and not saved it.
    return reports.exists() and len(reports.read_bytes().splitlines()) > 1


def _get_finished_summary(path: Path, spec: Spec, last_checkpoint: Path) -> Summary | None:
    """Return the run's summary if it has finished and `spec` leaves nothing more to train."""
    summary = read_summary(path)
    with checkpoint.translate_load_errors(last_checkpoint):
        progress = Progress.from_manifest(archive.read_manifest(last_checkpoint, verify=False))
    if not (
        summary and summary["status"] == "finished" and summary["evaluation"] and progress.is_complete(spec)
    ):
        return None
    if progress.has_met_goal(spec):
        advice = "met evaluation.stop_at. To train further, add --set evaluation.stop_at=null"
    else:
        advice = "taken all its steps. To train further, raise steps"
    log.warning("The run is done: it has %s.", advice)
    return summary


def write_failure_summary(path: Path, spec: Spec, error: str) -> Summary:
    """Mark the run in `path` as failed at its last checkpoint, when no trainer can, and return the summary."""
    last_checkpoint = checkpoint.find_latest(path / "checkpoints")
    step = archive.read_manifest(last_checkpoint, verify=False).step if last_checkpoint else 0
    failure = {"status": "failed", "evaluation": None, "error": f"at step {step}: {error}"}
    summary = failure | {"steps": step, "versions": get_versions()}
    _write_bytes(path / "spec.yaml", to_yaml(spec.document()).encode())
    _write_json(path / "summary.json", summary)
    return summary


@contextmanager
def open_trainer(
    spec: Spec,
    path: Path,
    *,
    shutdown_handler: ShutdownHandler,
    resume: bool = False,
    tensorboard: bool = False,
    on_report: OnReport = lambda report: None,
    repeats: Record | None = None,
    reporting: Reporting = lambda path, get_recovery_path: nullcontext(),
    cores: int | None = None,
    run_count: int = 1,
    bar: bool = True,
) -> Iterator[Trainer | None]:
    """Lock the run directory `path`, and yield a trainer that writes into it.

    It yields None if the run has finished already or fails to start; the directory then has its summary.
    `repeats` is the record of a run to compare with.
    """
    with _convert_rank_lost(), distributed.run_as_rank_zero(spec, cores), _lock_directory(path):
        listener = RunDirectory(path, spec, on_report)
        last_checkpoint = find_resume_checkpoint(path, spec, resume)
        archive.delete_temporary_files(listener.checkpoints)
        if last_checkpoint and _get_finished_summary(path, spec, last_checkpoint):
            with reporting(path, lambda: None):
                yield None
            return
        try:
            for notice in [] if last_checkpoint else check_metric(spec):
                log.warning("%s", notice)
            origin = Origin(last_checkpoint, repeats=repeats)
            cores = distributed.get_cores_per_rank(spec, cores)
            trainer = Trainer(
                spec,
                listener,
                listener.checkpoints,
                origin,
                cores=cores,
                shutdown_handler=shutdown_handler,
                run_count=run_count,
            )
        except RunError as error:
            write_failure_summary(path, spec, str(error))
            yield None
            return
        open_files = listener.open_files(trainer.progress.step, tensorboard=tensorboard, bar=bar)
        with open_files, reporting(path, lambda: listener.recovery_path):
            yield trainer


def train(
    spec: Spec, path: Path, *, shutdown_handler: ShutdownHandler | None = None, **options: Any
) -> Summary:
    """Train one run in the directory `path`, and return its summary. `options` go to `open_trainer`."""
    shutdown_handler = shutdown_handler or ShutdownHandler()
    train_runs(
        [ManagedRun(lambda run: open_trainer(spec, path, shutdown_handler=shutdown_handler, **options))],
        shutdown_handler,
    )
    summary = read_summary(path)
    assert summary
    return summary
