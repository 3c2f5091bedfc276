"""Factories of database rows for in-process tests. They do not start the inspector."""

from datetime import timedelta

from django.utils import timezone

from training.spec import validate
from webapp.runs.models import Experiment, Run
from webapp.scheduling.dispatch import claim_task
from webapp.scheduling.models import Task, Worker
from webapp.scheduling.run_lease import RunLease

SPEC = {"env": {"id": "CartPole-v1"}, "modules": {"default": {"learner": {"type": "ppo"}}}}


def make_run(owner, **fields):
    spec = validate(fields.pop("spec", SPEC)).document()
    defaults = {"name": "cartpole", "spec": spec, "steps": spec["steps"], "env_id": spec["env"]["id"]}
    experiment = fields.pop("experiment", None) or Experiment.objects.create(name="cartpole")
    return Run.objects.create(owner=owner, experiment=experiment, **defaults | fields)


def make_worker(**fields):
    defaults = {"name": "bench", "slots": 2, "cores": 8, "memory": 2**34, "environments": ["CartPole-v1"]}
    return Worker.objects.create(**defaults | fields)


def claim_work(worker):
    """Claim a task for `worker`, and return its first run or job, or None."""
    task = claim_task(worker)
    return task and [*task.runs.all(), *task.jobs.all()][0]


def acquire_lease(run):
    """Assign `run` to a task that has no worker, regardless of its status, and return the lease."""
    Run.objects.filter(pk=run.pk).update(status="running", task=Task.objects.create(trains=True))
    run.refresh_from_db()
    return RunLease(run)


def expire_leases():
    Task.objects.update(heartbeat=timezone.now() - timedelta(hours=1))
