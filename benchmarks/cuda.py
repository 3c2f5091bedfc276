"""The CUDA tests, then the GPU's speed beside Stable-Baselines3 and Rejax: python -m benchmarks.cuda

Options go to benchmarks.speed. It needs the engine's dependencies, pytest with xdist and Hypothesis, but neither
Django nor Celery. Rejax needs JAX's CUDA build in the peers' environment.
"""

import subprocess
import sys

import torch

from benchmarks import seeds, speed
from benchmarks.common import ROOT

if __name__ == "__main__":
    if not torch.cuda.is_available():
        sys.exit("PyTorch finds no CUDA device.")
    options = ["-p", "no:django", "-m", "cuda", "--numprocesses", "auto", "--quiet", "--tb=short"]
    if status := subprocess.call([sys.executable, "-m", "pytest", *options, "tests/engine"], cwd=ROOT):
        sys.exit(status)
    speed.main(
        ["sac-halfcheetah", "ppo-pong", "--device=cuda", "--seconds=20", *sys.argv[1:]], standalone_mode=False
    )
    seeds.main(["ppo", "--device=cuda", "--seeds=1", "--seeds=256"], standalone_mode=False)
    seeds.main(["dqn", "sac", "--device=cuda"])
