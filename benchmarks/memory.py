"""A run's peak memory, and that of one ten times as long: python -m benchmarks.memory"""

import os
import subprocess
import tempfile
from pathlib import Path

from benchmarks.common import get_train_command, print_header, print_row

RUNS = {"cartpole-ppo": 100_000, "cartpole-dqn": 20_000}


def measure_peak_memory(preset: str, steps: int) -> float:
    """Return the peak in MB. Both lengths run eagerly, so that they do the same work."""
    with tempfile.TemporaryDirectory() as directory:
        command = get_train_command(
            preset, Path(directory) / "run", {"steps": steps, "runtime.compile": "off"}
        )
        process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        _, process.returncode, usage = os.wait4(process.pid, 0)
    if process.returncode:
        raise SystemExit(f"{preset} failed")
    return usage.ru_maxrss / 1024


if __name__ == "__main__":
    print_header("preset", "steps", "MB", "MB at ten times the steps")
    for preset, steps in RUNS.items():
        print_row(
            preset,
            f"{steps:,}",
            f"{measure_peak_memory(preset, steps):.0f}",
            f"{measure_peak_memory(preset, 10 * steps):.0f}",
        )
