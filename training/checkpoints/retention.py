"""Selects the checkpoints to retain, in a run directory and on a server. Does not import torch."""

from collections.abc import Collection, Sequence
from typing import NamedTuple


class Retained[T](NamedTuple):
    checkpoints: list[T]
    with_replay: T  # the only checkpoint whose replay buffer is retained


def select_retained[T](
    checkpoints: Sequence[T],
    keep: int,
    best: T | None = None,
    recovery: T | None = None,
    superseded: Collection[T] = (),
) -> Retained[T]:
    """Return the checkpoints to retain: the newest `keep`, `best`, `recovery` and the `superseded` former bests.

    `checkpoints` must be sorted by ascending step. `recovery` and `superseded` do not count toward `keep`.
    """
    uncounted = {recovery, *superseded}
    newest = [checkpoint for checkpoint in checkpoints if checkpoint not in uncounted][-keep:]
    protected = {best, *uncounted, *newest}
    return Retained([checkpoint for checkpoint in checkpoints if checkpoint in protected], checkpoints[-1])
