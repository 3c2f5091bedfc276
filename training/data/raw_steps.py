"""The replay columns that only hindsight needs: each step's reward before any connector, and its `info`."""

import numpy as np
import torch
from torch import Tensor

from training.data.columns import Experience

ROW_BYTES = 12  # a float32 and a pointer; the text of an `info` is extra
STATE_KEYS = frozenset({"raw_reward", "info"})


class RawSteps:
    """Stores raw rewards and `info`, indexed like the other columns of the replay buffer.

    `reward` is NaN and `info` is "" where the value was not stored, as in a buffer saved without these columns.
    """

    def __init__(self, size: int) -> None:
        self.reward = np.full(size, np.nan, np.float32)
        self.info = np.full(size, "", object)
        self.stores_info = True  # false while the environment's goal methods are known to ignore `info`
        self.appended_count = 0

    def append(self, index: np.ndarray, experience: Experience) -> None:
        """Store the valid rows of `experience` at `index`."""
        assert experience.raw_reward is not None and experience.info is not None
        self.reward[index] = experience.raw_reward[experience.valid]
        self.info[index] = experience.info[experience.valid] if self.stores_info else ""
        self.appended_count += len(index)

    def get_state(self, row_count: int) -> dict[str, Tensor]:
        """Return the first `row_count` rows, with `info` as lines of JSON."""
        text = "\n".join(self.info[:row_count])
        return {
            "raw_reward": torch.from_numpy(self.reward[:row_count]),
            "info": torch.from_numpy(np.frombuffer(bytearray(text, "ascii"), np.uint8)),
        }

    def load_state(self, state: dict[str, Tensor]) -> None:
        if state.keys() >= STATE_KEYS:
            row_count = len(state["raw_reward"])
            self.reward[:row_count] = state["raw_reward"].numpy()
            self.info[:row_count] = state["info"].numpy().tobytes().decode("ascii").split("\n")
