"""The default last connector of the module-to-environment pipeline."""

import numpy as np
from gymnasium.spaces import Box

from training.connectors.base import ActionConnector
from training.envs.spaces import Spaces, get_bounded_mask
from training.ops.arrays import Array, Constant, namespace


class RescaleActions(ActionConnector):
    """Converts actions to the environment's range. Values of a Box that lack a bound are only clipped."""

    def __init__(self, spaces: Spaces) -> None:
        super().__init__(None, spaces)
        space = spaces.action
        self._is_continuous = isinstance(space, Box)
        if self._is_continuous:
            self._compute_affine_terms(space)
        else:
            self._start = Constant(np.ravel(getattr(space, "start", 0)).astype(np.int64))
            self.active = bool(self._start.values.any())

    def _compute_affine_terms(self, space: Box) -> None:
        low, high = space.low.ravel().astype(float), space.high.ravel().astype(float)
        has_bounds = get_bounded_mask(space).ravel()
        start, end = np.where(has_bounds, low, -1), np.where(has_bounds, high, 1)
        # Use float32 only if it represents the bounds exactly.
        with np.errstate(over="ignore"):
            is_exact = all((bound.astype(np.float32) == bound).all() for bound in (low, high))
        dtype = np.float32 if is_exact else np.float64
        self._scale = Constant(((end - start) / 2).astype(dtype))
        self._center = Constant(((end + start) / 2).astype(dtype))
        self._low, self._high = Constant(low.astype(dtype)), Constant(high.astype(dtype))
        self._is_scaled = bool((self._scale.values != 1).any() or self._center.values.any())
        self._is_integer = space.dtype.kind != "f"

    def __call__(self, action: Array) -> Array:
        if not self._is_continuous:
            return action + self._start.like(action)
        xp = namespace(action)
        if self._is_scaled:
            action = action * self._scale.like(action) + self._center.like(action)
        action = xp.minimum(xp.maximum(action, self._low.like(action)), self._high.like(action))
        return xp.round(action) if self._is_integer else action
