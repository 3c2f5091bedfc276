"""The steps per second that a case could reach if matrix products were its only cost."""

import os
import tempfile
import timeit
from functools import cache
from pathlib import Path

import torch
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.cases import Case
from training.run.listener import Listener
from training.run.trainer import Trainer
from training.spec import validate

_MEASURED_ITERATIONS = 2  # TD3 updates its policy in every second one


@cache
def measure_matmul_rate() -> float:
    """Return the best float32 operations per second of all cores, on products of 1024x1024 matrices."""
    torch.set_num_threads(len(os.sched_getaffinity(0)))
    matrix = torch.rand(1024, 1024)
    return 2 * 1024**3 / min(timeit.repeat(lambda: matrix @ matrix, number=1, repeat=20))


def compute_step_rate_limit(case: Case) -> float:
    """Return `measure_matmul_rate()` divided by the operations in the matrix products and convolutions of a step."""
    spec = validate(case.to_spec() | {"runtime": {"compile": "off", "device": "cpu", "env_processes": 1}})
    with tempfile.TemporaryDirectory() as directory:
        trainer = Trainer(spec, Listener(), Path(directory))
        while trainer.progress.step <= case.warmup:
            trainer.run_iteration()
        start_step = trainer.progress.step
        with FlopCounterMode(display=False) as counter:
            for _ in range(_MEASURED_ITERATIONS):
                trainer.collector.collect(lambda: None)
                trainer.collector.learn(measure=False)
        step_count = trainer.collector.step - start_step
        trainer.collector.close()
    return measure_matmul_rate() * step_count / counter.get_total_flops()
