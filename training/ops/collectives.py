"""Collective operations over the ranks of one run. With a single rank, none of them communicates.

Every rank must make the same calls in the same order.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, distributed


class RankLost(BaseException):
    """Another rank has exited. This is not an `Exception`, so that the trainer's handlers do not catch it."""

    def __init__(self, failure: str = "") -> None:
        """`failure` is the error that the rank reported, if any."""
        super().__init__(failure or "another rank's process has died")
        self.failure = failure


class _ProcessGroupState:
    rank, size = 0, 1
    get_failure: Callable[[], str]
    are_all_alive: Callable[[], bool]
    is_lost = False  # set from another thread, after which the result of a collective is invalid


def get_rank() -> int:
    return _ProcessGroupState.rank


def get_world_size() -> int:
    return _ProcessGroupState.size


@contextmanager
def use_process_group(failure: Callable[[], str], are_all_alive: Callable[[], bool]) -> Iterator[None]:
    """Use torch's default process group within the block. Outside of it, a caller's process group is ignored.

    `failure` returns the error that a lost rank reported. `are_all_alive` is called after a collective has raised.
    """
    _ProcessGroupState.get_failure, _ProcessGroupState.are_all_alive = failure, are_all_alive
    _ProcessGroupState.rank, _ProcessGroupState.size, _ProcessGroupState.is_lost = (
        distributed.get_rank(),
        distributed.get_world_size(),
        False,
    )
    try:
        yield
    finally:
        _ProcessGroupState.rank, _ProcessGroupState.size = 0, 1


def mark_rank_lost() -> None:
    _ProcessGroupState.is_lost = True


@contextmanager
def _detect_lost_rank() -> Iterator[None]:
    try:
        yield
    except RuntimeError:  # Gloo raises this type for a lost peer, and torch for everything else
        if not _ProcessGroupState.is_lost and _ProcessGroupState.are_all_alive():
            raise
        mark_rank_lost()
    if _ProcessGroupState.is_lost:
        raise RankLost(_ProcessGroupState.get_failure())


def all_reduce_mean(tensor: Tensor) -> Tensor:
    if get_world_size() == 1:
        return tensor
    total = tensor.detach() / get_world_size()
    with _detect_lost_rank():
        distributed.all_reduce(total)
    return total


def all_gather_object[Value](value: Value) -> list[Value]:
    """Return every rank's `value`, in rank order."""
    if get_world_size() == 1:
        return [value]
    values: list[Any] = [None] * get_world_size()
    with _detect_lost_rank():
        distributed.all_gather_object(values, value)
    return values


def broadcast_object[Value](value: Value) -> Value:
    """Return the `value` of rank 0."""
    if get_world_size() == 1:
        return value
    values = [value if get_rank() == 0 else None]
    with _detect_lost_rank():
        distributed.broadcast_object_list(values)
    return values[0]  # type: ignore[return-value]


def get_shard(rows: Any) -> Any:
    """Return this rank's contiguous shard of `rows`."""
    count = len(rows) // get_world_size()
    return rows[get_rank() * count : (get_rank() + 1) * count]


def all_gather_rows(rows: Tensor) -> Tensor:
    """Return the concatenation of every rank's `rows`, which is on the CPU if there are several ranks."""
    return rows if get_world_size() == 1 else torch.cat(all_gather_object(rows.cpu()))
