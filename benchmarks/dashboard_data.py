"""Synthetic runs for `benchmarks.dashboard`. This half runs inside the server's Django shell."""

import json
import time

import numpy as np
from django.db import connection, transaction
from django.db.models import Model

from tests.web.factories import SPEC, acquire_lease, make_run
from training.service.messages import ReportEvent
from webapp.accounts.services import get_or_create_owner
from webapp.metrics.models import Block, Digest
from webapp.runs.models import Experiment, Report, Run
from webapp.scheduling.run_lease import RunLease

SEEDS = 5
LEARNER = ("policy_loss", "value_loss", "kl", "entropy", "clip_fraction", "explained_variance", "grad_norm")
NOISY = ("episode/length", "speed/steps_per_second", *(f"module/default/{name}" for name in LEARNER))


def _create_report(step: int, random: np.random.Generator) -> ReportEvent:
    metrics = dict(zip(NOISY, random.uniform(0.06, 0.1, len(NOISY)).tolist(), strict=True))
    metrics["episode/return"] = float(np.log(step) + random.normal())
    return ReportEvent(step=step, seconds=step / 100, metrics=metrics)


def _copy_rows(model: type[Model], source: Run, target: Run) -> None:
    columns = ", ".join(str(field.column) for field in model._meta.fields if field.name not in ("id", "run"))
    table = model._meta.db_table
    with connection.cursor() as cursor:
        query = f"INSERT INTO {table} (run_id, {columns}) SELECT %s, {columns} FROM {table} WHERE run_id = %s"
        cursor.execute(query, [target.pk, source.pk])


def _add_runs(count: int, reports: int) -> None:
    """The first run is recorded as a worker would, with one spike. The others are copies of its rows."""
    random, user = np.random.default_rng(0), get_or_create_owner()
    runs = []
    for index in range(count):
        if index % SEEDS == 0:
            experiment = Experiment.objects.create(name=f"{reports} reports, setting {index // SEEDS}")
            spec = SPEC | {
                "modules": {"default": {"learner": {"type": "ppo", "lr": 10 ** random.uniform(-5, -2)}}}
            }
        progress = {"step": reports, "steps": 2 * reports, "seconds": reports / 100, "status": "stopped"}
        runs.append(
            make_run(
                user, experiment=experiment, name=experiment.name, seed=index % SEEDS, spec=spec, **progress
            )
        )
    events = [_create_report(step, random) for step in range(1, reports + 1)]
    events[reports // 3].metrics["episode/return"] = 100
    with transaction.atomic():
        lease = acquire_lease(runs[0])
        lease.record(events, "")
        lease.row.update(status="stopped", task=None)
    for run in runs[1:]:
        for model in (Report, Block, Digest):
            _copy_rows(model, runs[0], run)


def fill_database(runs: int, long: int, reports: int) -> None:
    """The long runs come first, so their ids and their experiments' count from 1."""
    if not Run.objects.exists():
        _add_runs(long, reports)
        _add_runs(runs - long, 50)


def stream_reports(run_ids: list[int], rounds: int, batch: int, pause: float) -> None:
    """Record reports live, and print when each round began and the step that each run reached in it."""
    random, runs = np.random.default_rng(0), Run.objects.filter(pk__in=run_ids)
    for run in runs.all():
        acquire_lease(run)
    written = []
    for _ in range(rounds):
        for run in runs.all():
            written.append((run.pk, run.step + batch, time.time()))
            RunLease(run).record(
                [_create_report(run.step + 1 + index, random) for index in range(batch)], "training"
            )
        time.sleep(pause)
    print(json.dumps(written))
