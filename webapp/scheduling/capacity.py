"""Accounts for a worker's resources, and for what a run or a job takes of them.

A run takes a worker slot, cores, memory and perhaps a GPU, which small runs share. A batch of runs takes one
slot. A job takes the worker's one job slot, and memory. So that no job waits behind long runs, it starts even if
they hold all the memory; further runs then wait for it.
"""

from dataclasses import dataclass, field

from django.template.defaultfilters import filesizeformat

from webapp.runs.models import Run
from webapp.scheduling.models import Job, Task, Worker

JOB_SLOTS = 1


@dataclass
class Capacity:
    worker: Worker
    slots: int
    job_slots: int
    cores: int
    memory: int
    gpus: list[str]
    shared_gpus: list[str] = field(default_factory=list)  # once for each small task on it

    @classmethod
    def get_total(cls, worker: Worker) -> "Capacity":
        return cls(worker, worker.slots, JOB_SLOTS, worker.cores, worker.memory, list(worker.gpus))

    @classmethod
    def get_free(cls, worker: Worker) -> "Capacity":
        capacity = cls.get_total(worker)
        for task in worker.tasks.all():
            capacity.reserve_task(task)
        return capacity

    def get_missing_resource(self, work: Run | Job) -> str | None:
        """Return a description of a resource that `work` needs and this capacity lacks, or None."""
        if work.env_id and work.env_id not in self.worker.environments:
            return f"the environment {work.env_id}"
        return self._get_missing_for_run(work) if isinstance(work, Run) else self._get_missing_for_job(work)

    def _get_missing_for_run(self, run: Run) -> str | None:
        if run.device == "cuda" and not self.choose_gpu(run):
            return f"{run.ranks} GPUs" if run.ranks > 1 else "a GPU"
        if self.slots < 1:
            return "a slot"
        if self.cores < run.min_cores:
            return f"{run.min_cores} cores" if run.min_cores > 1 else "a core"
        if self.memory < run.memory:
            return f"{filesizeformat(run.memory)} of memory"
        return None

    def _get_missing_for_job(self, job: Job) -> str | None:
        if self.worker.memory < job.memory:
            return f"{filesizeformat(job.memory)} of memory"
        if self.job_slots < 1:
            return "the job slot"
        return None

    def count_slots(self, run: Run) -> int:
        """Return how many tasks of runs like `run` could start here. On a GPU, one task per device is fastest."""
        if self.get_missing_resource(run):
            return 0
        return min(self.slots, max(1, len(self.gpus))) if self.choose_gpu(run) else self.slots

    def choose_gpu(self, run: Run) -> str:
        """Return a free GPU for each rank, or else, for a small run, the least shared one. The result may be
        empty.
        """
        if run.device == "cpu":
            return ""
        if len(self.gpus) >= run.ranks:
            return ",".join(self.gpus[: run.ranks])
        return min(self.shared_gpus, key=self.shared_gpus.count, default="") if run.members > 1 else ""

    def build_task(self, work: Run | Job) -> Task:
        """Return the unsaved task that `work` would get. It has at least one slot's share of the cores, if they
        are free.
        """
        if isinstance(work, Job):
            return Task(worker=self.worker, trains=False, memory=work.memory)
        cores = min(self.cores, max(work.min_cores, self.worker.cores // self.worker.slots))
        gpu, small = self.choose_gpu(work), work.members > 1
        return Task(worker=self.worker, trains=True, cores=cores, memory=work.memory, gpu=gpu, small=small)

    def reserve_task(self, task: Task) -> None:
        if task.trains:
            self.slots -= 1
        else:
            self.job_slots -= 1
        self.cores -= task.cores
        self.memory -= task.memory
        self.gpus = [other for other in self.gpus if other not in task.gpu.split(",")]
        if task.gpu and task.small:
            self.shared_gpus.append(task.gpu)


@dataclass
class Load:
    """A worker's current runs and jobs, and the resources that they take."""

    worker: Worker
    runs: list[Run]
    jobs: list[Job]
    slots: int
    cores: int
    memory: int
    gpus: int

    @classmethod
    def from_worker(cls, worker: Worker) -> "Load":
        free = Capacity.get_free(worker)
        return cls(
            worker,
            runs=list(
                Run.objects.filter(task__worker=worker).select_related("task").defer("spec").order_by("pk")
            ),
            jobs=list(Job.objects.filter(task__worker=worker)),
            slots=worker.slots - free.slots,
            cores=worker.cores - free.cores,
            memory=worker.memory - free.memory,
            gpus=len(worker.gpus) - len(free.gpus),
        )


def get_worker_loads() -> list[Load]:
    return [Load.from_worker(worker) for worker in Worker.objects.alive()]
