"""Derives independent random streams from one seed."""

import random
import sys
import zlib
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np


def make_seed_sequence(seed: int, *purpose: str | int) -> np.random.SeedSequence:
    """Return the stream named `purpose`. With Gymnasium's `seed + i`, neighboring seeds would share streams."""
    return np.random.SeedSequence(seed, spawn_key=[zlib.crc32(str(part).encode()) for part in purpose])


def make_generator(seed: int, *purpose: str | int) -> np.random.Generator:
    return np.random.default_rng(make_seed_sequence(seed, *purpose))


def generate_seeds(count: int, seed: int, *purpose: str | int) -> list[int]:
    """Return `count` integer seeds. They fit a signed 32-bit integer, which some environments require."""
    return (make_seed_sequence(seed, *purpose).generate_state(count) >> 1).tolist()


def seed_globals(seed: int) -> None:
    """Seed the global generators. Torch's is seeded only if it is imported, as it is by an environment that uses it."""
    random.seed(seed)
    np.random.seed(seed)
    if torch := sys.modules.get("torch"):
        torch.manual_seed(seed)


@contextmanager
def preserve_global_rngs() -> Iterator[None]:
    """Restore the state of Python's, NumPy's and torch's global generators after the block."""
    import torch  # environment processes import this module, and must not load torch

    python_state, numpy_state = random.getstate(), np.random.get_state()
    gpus = range(torch.cuda.device_count()) if torch.cuda.is_initialized() else []
    try:
        with torch.random.fork_rng(gpus):
            yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)
