"""The spec models of connectors."""

from collections.abc import Callable
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import ConfigDict, Field, ValidationError, WrapValidator, model_validator

from training.core.errors import refusal
from training.spec import limits
from training.spec.base import Choice, OneOf, Settings, setting
from training.spec.scalars import Fraction, NonNegative, Positive, Real, SmallCount, Step

Pipeline = Literal["env_to_module", "module_to_env", "learner"]


class ConnectorSpec(Choice):
    """Base class of a connector's settings.

    A subclass declares `type: Literal["name"] = "name"` and its fields. The class that `@implements` it is
    constructed with `(spec, spaces)`.

    Attributes:
        pipeline: Where the connector runs: `env_to_module` (observations), `module_to_env` (actions) or `learner`
            (training data).
    """

    pipeline: ClassVar[Pipeline] = "env_to_module"

    model_config = ConfigDict(json_schema_extra=lambda schema, model: schema.update(pipeline=model.pipeline))


class _Range(Settings):
    low: Real = setting(-1.0, "The lower bound.")
    high: Real = setting(1.0, "The upper bound.")

    @model_validator(mode="after")
    def _check_bounds(self) -> Self:
        if self.low > self.high:
            raise refusal(f"must be at least low ({self.low:g}), not {self.high:g}", "high")
        return self


def _validate_tolerance(value: Any, validate: Callable[[Any], Any]) -> Any:
    """Report one error, where pydantic would report one for each type of the union."""
    try:
        return validate(value.strip().lower() if isinstance(value, str) else value)
    except ValidationError:
        raise refusal("must be auto or a number of at least 0") from None


class NormalizeObservations(ConnectorSpec):
    """Standardizes observations by running mean and variance, like VecNormalize. Binary features are unchanged."""

    type: Literal["normalize_observations"] = "normalize_observations"
    clip: Positive = setting(
        10.0, "Clips the normalized observation, in standard deviations (SB3: clip_obs)."
    )
    epsilon: NonNegative = setting(
        1e-8,
        "Added to the variance. With 0, the result does not depend on the observation's scale.",
        advanced=True,
    )
    images_up_to: Step = setting(
        0,
        "uint8 images are normalized only if no side exceeds this size, as in a grid of cell codes.",
        advanced=True,
    )
    exclude: list[str] = setting(
        [], "Observation keys that are not normalized. Separate nested keys with dots."
    )
    tolerance: Annotated[Literal["auto"] | NonNegative, WrapValidator(_validate_tolerance)] = setting(
        0.0,
        "After a warm-up, the applied mean is updated only when the running mean differs by this many "
        "standard deviations, and the applied scale when it differs by a factor of 1 + tolerance. With 0, "
        "both are always updated. Auto is 1 for PPO and 0 for other learners.",
        advanced=True,
    )


class ClipObservations(ConnectorSpec, _Range):
    """Clips vector observations to a range."""

    type: Literal["clip_observations"] = "clip_observations"
    low: Real = setting(-10.0, "The lower bound.")
    high: Real = setting(10.0, "The upper bound.")


class FilterObservations(ConnectorSpec):
    """Selects keys of a Dict or Tuple observation. Set either `keep` or `drop`."""

    type: Literal["filter_observations"] = "filter_observations"
    keep: list[str] = setting([], "The observation keys to keep. Separate nested keys with dots.")
    drop: list[str] = setting([], "The observation keys to remove. Separate nested keys with dots.")

    @model_validator(mode="after")
    def _check_keep_or_drop(self) -> Self:
        if bool(self.keep) == bool(self.drop):
            raise refusal("set exactly one of keep and drop")
        return self


class FrameStack(ConnectorSpec):
    """Stacks the latest observations on the last axis, like VecFrameStack. The first one of an episode is repeated."""

    type: Literal["frame_stack"] = "frame_stack"
    frames: SmallCount = setting(4, "The number of stacked observations (SB3: n_stack).")


class Greyscale(ConnectorSpec):
    """Converts RGB images to one grayscale channel."""

    type: Literal["greyscale"] = "greyscale"


class Resize(ConnectorSpec):
    """Resizes images with area interpolation."""

    type: Literal["resize"] = "resize"
    height: SmallCount = setting(84, "The output height in pixels.")
    width: SmallCount = setting(84, "The output width in pixels.")


class Flatten(ConnectorSpec):
    """Concatenates all observation keys into one vector. uint8 images are scaled to 0..1."""

    type: Literal["flatten"] = "flatten"


class PreviousActionReward(ConnectorSpec):
    """Adds the previous action and reward to the observation. Both are zero at the start of an episode."""

    type: Literal["previous_action_reward"] = "previous_action_reward"
    action: bool = setting(True, "Add the previous action. A discrete action is one-hot encoded.")
    reward: bool = setting(True, "Add the previous reward.")


class ScaleRewards(ConnectorSpec):
    """Divides rewards by the running standard deviation of the discounted return, like VecNormalize."""

    pipeline = "learner"

    type: Literal["scale_rewards"] = "scale_rewards"
    gamma: Fraction | None = setting(
        None, "The discount factor of that return. Defaults to the learner's gamma."
    )
    clip: Positive = setting(10.0, "Clips the scaled reward (SB3: clip_reward).")


class NormalizeRewards(ConnectorSpec):
    """Centers and scales the training rewards without changing the optimal policy."""

    pipeline = "learner"

    type: Literal["normalize_rewards"] = "normalize_rewards"


class ClipRewards(ConnectorSpec, _Range):
    """Clips the training rewards to a range. Charts show the raw rewards."""

    pipeline = "learner"

    type: Literal["clip_rewards"] = "clip_rewards"


class DefaultConnectors(Settings):
    """The built-in connectors. Disable one to replace it with your own."""

    observations: bool = setting(True, "One-hot encodes discrete observations.")
    agent_to_module: bool = setting(True, "Groups the agents' data by module.")
    module_to_agent: bool = setting(True, "Routes each action back to its agent and environment.")
    rescale_actions: bool = setting(
        True, "Rescales continuous actions from -1..1 to the action space's bounds, and clips them."
    )
    time_axis: bool = setting(
        True, "Arranges the rollout buffer's valid transitions as samples, or as padded sequences."
    )


Connectors = Annotated[list[Annotated[ConnectorSpec, OneOf(ConnectorSpec)]], Field(max_length=limits.LAYERS)]

DEFAULT_NORMALIZERS = [
    {"type": "normalize_observations", "epsilon": 0, "images_up_to": 32, "tolerance": "auto"},
    {"type": "normalize_rewards"},
]
"""A module's default connectors. They make learning invariant to the scale and offset of observations and rewards."""
