"""Measures a run's use of CPU, memory and GPU."""

import time
from contextlib import suppress

import psutil
import torch

_MEGABYTE = 2**20
_MIN_INTERVAL_SECONDS = 1.0  # CPU time is too coarse for a shorter interval


class Usage:
    def __init__(self, device: torch.device) -> None:
        self.device, self._process = device, psutil.Process()
        self._measured_at, self._cpu_seconds = time.monotonic(), time.process_time()

    def report(self) -> dict[str, float]:
        """Return the usage since the last measurement, or nothing if that is less than `_MIN_INTERVAL_SECONDS`
        ago.
        """
        now, cpu_seconds = time.monotonic(), time.process_time()
        if now - self._measured_at < _MIN_INTERVAL_SECONDS:
            return {}
        usage = {
            "system/cpu": (cpu_seconds - self._cpu_seconds) / (now - self._measured_at),
            "system/memory": self._process.memory_info().rss / _MEGABYTE,
        }
        self._measured_at, self._cpu_seconds = now, cpu_seconds
        return usage | self._measure_gpu() if self.device.type == "cuda" else usage

    def _measure_gpu(self) -> dict[str, float]:
        import pynvml

        usage = {"system/gpu_memory": torch.cuda.memory_reserved(self.device) / _MEGABYTE}
        # A MIG slice has no utilization. Torch raises RuntimeError for its UUID, which NVML does not list.
        with suppress(pynvml.NVMLError, RuntimeError):
            usage["system/gpu"] = torch.cuda.utilization(self.device) / 100
        return usage
