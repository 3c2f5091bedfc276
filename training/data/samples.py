"""Groups a rollout's rows into sequences, chunks and shuffled minibatches."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import batched

import numpy as np
import torch
from torch import Tensor

from training.data.batches import OnPolicyBatch, to_tensor
from training.data.columns import BATCH_BYTES
from training.ops import collectives
from training.ops.arrays import Parts, select_rows_where
from training.ops.trees import get_leaves, map_leaves, unbind, unflatten_rows

MEMORY = "@memory"  # the prefix of the observation keys that hold recurrent state


class Sequences:
    """Selects the rows listed in `index` [sequences, length], sequence by sequence. -1 marks padding."""

    def __init__(self, index: np.ndarray, device: torch.device) -> None:
        self.count, self.length = index.shape
        self._in_order = self.length == 1 and np.array_equal(index.ravel(), np.arange(self.count))
        self._index = torch.from_numpy(index).to(device)
        self._padding = self._index.flatten() < 0
        self.weight = ~self._padding / (~self._padding).sum()

    def select_rows(self, column: Tensor) -> Tensor:
        """Return the selected rows of `column`, with zeros for padding."""
        if self._in_order:
            return column[: self.count]
        return select_rows_where(self._padding, column.new_zeros(()), column[self._index.flatten()])

    def select_observation(self, parts: Parts) -> Parts:
        """Return the selected rows of `parts`. Recurrent state is returned only for each sequence's first row."""
        return {
            name: part[self._index[:, 0]] if name.startswith(MEMORY) else self.select_rows(part)
            for name, part in parts.items()
        }


def _get_max_sequence_count(columns: object, count: int) -> int:
    return max(1, BATCH_BYTES * count // sum(column.nbytes for column in get_leaves(columns)))


def iter_chunks(observation: Parts, max_rows: int) -> Iterator[Parts]:
    """Yield all rows in order, in chunks of bounded size that do not split a sequence."""
    lengths = [len(part) for part in observation.values()]
    rows, count = max(lengths), min(lengths)
    size = min(_get_max_sequence_count(observation, count), max(1, max_rows * count // rows))
    for start in range(0, count, size):
        yield _select_sequences(observation, count, slice(start, start + size))


def _select_sequences[Tree](columns: Tree, count: int, selection: slice | Tensor) -> Tree:
    """Return the sequences at `selection` out of the `count` that `columns` hold."""

    def select_column(column: Tensor) -> Tensor:
        if len(column) == count:  # selecting along the only axis of a vector is several times faster
            return column[selection] if isinstance(selection, slice) else column.index_select(0, selection)
        sequences = column.unflatten(0, (count, -1))
        selected = (
            sequences[selection] if isinstance(selection, slice) else sequences.index_select(0, selection)
        )
        return selected.flatten(0, 1)

    return map_leaves(select_column, columns)


class MinibatchSampler:
    """Shuffles `sequence_count` sequences into minibatches of `size` sequences.

    All minibatches have one shape. Sequences are distributed evenly, and those that are repeated as padding have no
    weight.
    """

    def __init__(self, sequence_count: int, size: int, device: torch.device) -> None:
        self._sequence_count, self._device = sequence_count, device
        self.count = max(
            collectives.all_gather_object(-(-sequence_count // size))
        )  # of minibatches in an epoch
        positions = np.arange(size * self.count).reshape(size, self.count).T
        self._positions, self._is_first_use = positions % sequence_count, positions < sequence_count

    def draw_epochs(self, rng: np.random.Generator, epoch_count: int) -> tuple[Tensor, Tensor]:
        """Return the sequences' indices, and the mask of those that have weight, as [minibatches, size]."""
        orders = [rng.permutation(self._sequence_count)[self._positions] for _ in range(epoch_count)]
        index, mask = np.concatenate(orders), np.tile(self._is_first_use, (epoch_count, 1))
        return tuple(to_tensor(np.ascontiguousarray(array), self._device) for array in (index, mask))  # type: ignore[return-value]


@dataclass
class Samples:
    """All rows of a rollout, in sequences of `length` rows.

    `value` [rows] holds the critic's predictions before the update. `is_dense` is true if the rows fill the rollout
    buffer, so that their count is the same in every iteration.
    """

    batch: OnPolicyBatch
    length: int
    value: Tensor | None = None
    is_dense: bool = False

    def minibatches(self, rows: int, rng: np.random.Generator) -> Iterator[OnPolicyBatch]:
        """Yield the shuffled minibatches of one epoch, each of about `rows` rows."""
        for batches in self.stack_minibatches(rows, rng, epochs=1):
            yield from unbind(batches)

    def stack_minibatches(self, rows: int, rng: np.random.Generator, epochs: int) -> Iterator[OnPolicyBatch]:
        """Yield the minibatches of `epochs` epochs, stacked along a new first axis, a bounded number at a time."""
        sequence_count, size = len(self.batch.weight) // self.length, max(1, rows // self.length)
        sampler = MinibatchSampler(sequence_count, size, self.batch.weight.device)
        stack_size = max(1, _get_max_sequence_count(self.batch, sequence_count) // size)
        for epoch_group in batched(range(epochs), max(1, stack_size // sampler.count), strict=False):
            indices, masks = sampler.draw_epochs(rng, len(epoch_group))
            for index, mask in zip(indices.split(stack_size), masks.split(stack_size), strict=True):
                yield self.gather_minibatches(index, mask)

    def gather_minibatches(self, index: Tensor, mask: Tensor) -> OnPolicyBatch:
        """Return the minibatches that `MinibatchSampler.draw_epochs` has drawn, stacked along a new first axis."""
        batch = _select_sequences(self.batch, len(self.batch.weight) // self.length, index.flatten())
        batches = unflatten_rows(batch, len(index))
        weight = (batches.weight.view(*index.shape, -1) * mask.unsqueeze(-1)).flatten(1)
        # A rank with fewer rows than the others may have a minibatch of padding only.
        return batches._replace(weight=weight / weight.sum(1, keepdim=True).clamp(min=1e-30))
