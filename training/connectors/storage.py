"""Default connectors that mark where a module's experience is stored."""

from collections.abc import Callable
from dataclasses import replace

from training.connectors.base import Connector, LearnerConnector, ObservationConnector, RewardConnector
from training.data.columns import Columns, Experience
from training.envs.spaces import Spaces


class RecordStep(Connector):
    """An environment-to-module connector that writes its input to the rollout buffer."""

    write: Callable[[Columns], None]  # set by the owner of the rollout buffer

    def __call__(self, columns: Columns) -> None:
        self.write(columns)


class StoreInReplay(LearnerConnector):
    """A learner connector whose input is stored in the replay buffer.

    The connectors after it are applied to samples, so old transitions are transformed with the current statistics.
    """

    def __init__(self, spaces: Spaces, later_connectors: list[Connector]) -> None:
        super().__init__(None, spaces)
        self.on_observations = [
            connector for connector in later_connectors if isinstance(connector, ObservationConnector)
        ]
        self.on_rewards = [
            connector for connector in later_connectors if isinstance(connector, RewardConnector)
        ]

    def __call__(self, experience: Experience) -> None:
        """Update the statistics of the later reward connectors, and leave `experience` unchanged."""
        scratch = replace(experience)
        for connector in self.on_rewards:
            connector(scratch)
