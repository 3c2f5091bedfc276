"""Connectors for channels-last images. They preserve the dtype uint8."""

from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium.spaces import Box

from training.connectors.observations import PartwiseConnector
from training.core.errors import refusal
from training.core.registry import implements
from training.envs.spaces import Spaces, check_observation_size, floats, is_image
from training.ops.arrays import Array, as_float, like, namespace
from training.spec import connectors as specs

_LUMA = np.array([0.299, 0.587, 0.114], np.float32)  # ITU-R BT.601


class _ImageConnector(PartwiseConnector):
    def __init__(self, spec: Any, spaces: Spaces) -> None:
        if not any(map(is_image, spaces.inputs.values())):
            raise refusal(f"{spec.type} needs an image, but no observation key is one")
        self._frames = spaces.frames
        super().__init__(spec, spaces)
        self.spaces.frames.update(spaces.frames)  # the frames of a stack are transformed separately

    @staticmethod
    def _preserve_dtype(
        function: Callable[[Array], Array], space: Box, shape: tuple[int, ...]
    ) -> tuple[Any, Box]:
        if space.dtype != np.uint8:
            return function, floats(shape)

        def apply_and_round(x: Array) -> Array:
            xp = namespace(x)
            return xp.astype(xp.round(function(as_float(x))), xp.uint8)

        return apply_and_round, Box(0, int(space.high.max()), shape, np.uint8)


@implements(specs.Greyscale)
class Greyscale(_ImageConnector):
    def plan_transform(self, name: str, space: Any) -> tuple[Callable[[Array], Array], Box] | None:
        frames = self._frames.get(name, 1)
        if not is_image(space) or space.shape[-1] != 3 * frames:
            return None
        shape = (*space.shape[:2], frames)
        return self._preserve_dtype(
            lambda x: (x.reshape(-1, 3) @ like(x, _LUMA)).reshape(-1, *shape), space, shape
        )


def _compute_area_weights(input_size: int, output_size: int) -> np.ndarray:
    """Return the fraction of each output pixel that each input pixel covers, as [output_size, input_size]."""
    edges, pixels = np.linspace(0, input_size, output_size + 1)[:, None], np.arange(input_size)
    covered = np.minimum(edges[1:], pixels + 1) - np.maximum(edges[:-1], pixels)
    return (covered.clip(min=0) * output_size / input_size).astype(np.float32)


@implements(specs.Resize)
class Resize(_ImageConnector):
    def plan_transform(self, name: str, space: Any) -> tuple[Callable[[Array], Array], Box] | None:
        if not is_image(space) or space.shape[:2] == (self.spec.height, self.spec.width):
            return None
        height, width, channels = space.shape
        check_observation_size((self.spec.height, self.spec.width, channels), "height")
        row_weights, column_weights = (
            _compute_area_weights(height, self.spec.height),
            _compute_area_weights(width, self.spec.width).T.copy(),
        )

        def resize_images(x: Array) -> Array:
            xp = namespace(x)
            planes = like(x, row_weights) @ x.reshape(-1, height, width * channels)
            planes = xp.permute_dims(planes.reshape(-1, self.spec.height, width, channels), (0, 3, 1, 2))
            return xp.permute_dims(planes @ like(x, column_weights), (0, 2, 3, 1))

        return self._preserve_dtype(resize_images, space, (self.spec.height, self.spec.width, channels))
