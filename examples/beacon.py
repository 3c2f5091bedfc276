"""An example plugin: an environment with Dict observations, a connector and a head."""

from typing import Any, Literal

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete
from torch import Tensor, nn

from training.plugins import (
    ConnectorSpec,
    HeadSpec,
    ObservationConnector,
    Parts,
    Spaces,
    Style,
    floats,
    implements,
    refusal,
    setting,
)


class Beacon(gymnasium.Env[dict[str, np.ndarray], int]):
    """Walk to a beacon. Each step costs 0.05, and arriving gives a reward of 1."""

    observation_space = Dict(position=Box(-1, 1, (2,)), beacon=Box(-1, 1, (2,)))
    action_space = Discrete(4)
    moves = np.array([[0.2, 0], [-0.2, 0], [0, 0.2], [0, -0.2]], np.float32)

    def reset(
        self, *, seed: int | None = None, options: Any = None
    ) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
        super().reset(seed=seed)
        self.position, self.beacon = self.np_random.uniform(-1, 1, (2, 2)).astype(np.float32)
        return {"position": self.position, "beacon": self.beacon}, {}

    def step(self, action: int) -> tuple[dict[str, np.ndarray], float, bool, bool, dict[str, Any]]:
        self.position = (self.position + self.moves[action]).clip(-1, 1)
        arrived = bool(np.abs(self.position - self.beacon).max() < 0.25)
        observation = {"position": self.position, "beacon": self.beacon}
        return observation, arrived - 0.05, arrived, False, {"success": arrived}  # charted as info/success


gymnasium.register("Beacon-v0", Beacon, max_episode_steps=40)


class OffsetSpec(ConnectorSpec):
    """Adds the difference of two observation keys."""

    type: Literal["offset"] = "offset"
    origin: str = setting("position", "The observation key to subtract.")
    target: str = setting("beacon", "The observation key to subtract from.")


@implements(OffsetSpec)
class Offset(ObservationConnector):
    def __init__(self, spec: OffsetSpec, spaces: Spaces) -> None:
        for key in ("origin", "target"):
            if getattr(spec, key) not in spaces.parts:
                raise refusal("the observation has no such key", key)
        super().__init__(spec, spaces.with_parts({"offset": floats(spaces.parts[spec.origin].shape)}))

    def transform(self, parts: Parts) -> Parts:
        return parts | {"offset": parts[self.spec.target] - parts[self.spec.origin]}


class GatedSpec(HeadSpec):
    """A gated linear unit before the output layer."""

    type: Literal["gated"] = "gated"
    width: int = setting(32, "Gated features.", ge=1, le=4096)


@implements(GatedSpec)
class Gated(nn.Module):
    def __init__(self, spec: GatedSpec, inputs: int, outputs: int, style: Style) -> None:
        super().__init__()
        self.gates, self.output = nn.Linear(inputs, 2 * spec.width), nn.Linear(spec.width, outputs)

    def forward(self, features: Tensor) -> Tensor:
        return self.output(nn.functional.glu(self.gates(features)))
