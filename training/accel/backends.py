"""Selects among torch's built-in kernels."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch


@contextmanager
def allow_double_backward(*, recurrent: bool) -> Iterator[None]:
    """Disable oneDNN if `recurrent` is set, since its fused recurrent kernels have no second derivative."""
    was_enabled = torch.backends.mkldnn.enabled
    if recurrent:
        torch.backends.mkldnn.enabled = False  # type: ignore[assignment]
    try:
        yield
    finally:
        torch.backends.mkldnn.enabled = was_enabled


@contextmanager
def use_cudnn_precision(precision: str) -> Iterator[None]:
    """Allow cuDNN to round float32 to TF32, which has three digits, only if `precision` is not float32."""
    cudnn: Any = torch.backends.cudnn
    previous = cudnn.conv.fp32_precision, cudnn.rnn.fp32_precision
    _set_cudnn_precision(*["ieee" if precision == "float32" else "tf32"] * 2)
    try:
        yield
    finally:
        _set_cudnn_precision(*previous)


def _set_cudnn_precision(conv_precision: str, rnn_precision: str) -> None:
    # Reading `allow_tf32` raises if it disagrees with `fp32_precision`, so it is kept consistent and never read.
    cudnn: Any = torch.backends.cudnn
    cudnn.allow_tf32 = conv_precision == "tf32"
    cudnn.conv.fp32_precision, cudnn.rnn.fp32_precision = conv_precision, rnn_precision


def abort_collectives() -> None:
    """Abort the NCCL calls that block another thread."""
    if torch.cuda.is_initialized() and torch.distributed.is_initialized():
        torch.distributed.distributed_c10d._abort_process_group()
