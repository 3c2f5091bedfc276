"""Detects which of the machine's GPUs this PyTorch build can use."""

import os
from typing import NamedTuple

import torch


class Gpu(NamedTuple):
    id: str  # as a value for CUDA_VISIBLE_DEVICES
    fault: str | None


def get_device_error(device: str) -> str | None:
    """Return why `device` is unusable, or None. Runs a kernel, since a listed GPU may still need a newer driver."""
    try:
        ones = torch.ones(8, 8, device=device)
        (ones @ ones).sum().item()
    except (AssertionError, RuntimeError) as error:  # a build without CUDA raises AssertionError
        return str(error).strip().partition("\n")[0]
    return None


def list_gpus() -> list[Gpu]:
    """Test every visible GPU. Afterward this process holds memory on each of them."""
    count, visible_devices = torch.cuda.device_count(), os.environ.get("CUDA_VISIBLE_DEVICES")
    ids = visible_devices.split(",")[:count] if visible_devices else [str(index) for index in range(count)]
    return [Gpu(gpu_id, get_device_error(f"cuda:{index}")) for index, gpu_id in enumerate(ids)]
