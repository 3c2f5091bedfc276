"""The two formats of experience that connectors transform: a single step, and a rollout."""

from dataclasses import dataclass, replace

import numpy as np

from training.ops.arrays import Parts, to_numpy

BATCH_BYTES = 16 * 2**20  # the most data gathered or evaluated at once, to bound an iteration's memory


@dataclass(slots=True)
class Columns:
    """One step of an agent's or a module's agent slots. Each array has one row per slot.

    A connector may replace fields, but must not modify the arrays in place.
    """

    observation: Parts  # valid only where `acting` is true
    final: Parts | None  # the ended episode's last observation; None if no slot ended
    reward: np.ndarray  # received in this step, for the slot's last action
    terminated: np.ndarray
    truncated: np.ndarray
    acting: np.ndarray  # the slot must act now
    first: np.ndarray  # the slot acts for the first time in its episode
    action: np.ndarray | None = None  # after the mapping: each slot's last action, as the policy chose it
    info: np.ndarray | None = None  # this step's `info` from `encode_info`, if hindsight needs it


@dataclass(slots=True)
class Experience:
    """A module's transitions of one iteration, as [time, slot] arrays.

    A slot's valid rows come first and are contiguous, even if the agent was inactive for some steps between them.
    The only exception is an invalid transition, which is truncated and not `valid`, and marks an aborted episode.
    """

    observation: Parts  # one row longer: row t + 1 follows row t, unless the episode ended there
    action: np.ndarray
    log_prob: np.ndarray | None  # under the behavior policy; recorded only if its weights may be stale
    reward: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    valid: np.ndarray
    final: Parts  # a row for each ended transition, in the order of `np.nonzero(ended)`
    sequences: np.ndarray | None = None  # [samples, length]: flat indices of rows, and -1 for padding
    policy_version: int = 0  # the learner's version when the rollout's first action was chosen
    raw_reward: np.ndarray | None = None  # for hindsight: `reward` before the learner pipeline
    info: np.ndarray | None = None  # for hindsight: each step's `info` from `encode_info`

    @property
    def ended(self) -> np.ndarray:
        return self.terminated | self.truncated

    def to_numpy(self) -> "Experience":
        """Return a shallow copy whose observations and actions are NumPy arrays."""
        observation, final = (
            {name: to_numpy(part) for name, part in parts.items()} for parts in (self.observation, self.final)
        )
        return replace(self, observation=observation, action=to_numpy(self.action), final=final)
