"""The spec models of environment wrappers."""

from typing import Annotated, Any, ClassVar, Literal

from pydantic import ConfigDict, Field, JsonValue, model_validator

from training.spec.base import Choice, setting
from training.spec.scalars import SmallCount, Step


class WrapperSpec(Choice):
    """Base class of an environment wrapper's settings.

    The code that `@implements` a subclass takes `(spec, env)` and returns the wrapped environment.
    """

    @classmethod
    def parse(cls, data: Any) -> Any:
        """Parse a wrapper. A type that contains a dot or a colon is an import path."""
        settings = {"type": data} if isinstance(data, str) else data
        if isinstance(settings, dict) and set(str(settings.get("type"))) & {".", ":"}:
            return ImportedWrapper.model_validate(settings)
        return super().parse(data)


class ImportedWrapper(WrapperSpec):
    """A wrapper class, as package.module.Class or file.py:Class. The other keys are its keyword arguments."""

    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, JsonValue] = Field(init=False)

    type: str = Field(max_length=200)

    @model_validator(mode="before")
    @classmethod
    def _normalize_keys(cls, data: Any) -> Any:
        return data

    @property
    def module_and_class(self) -> tuple[str, str]:
        module, _, name = self.type.strip().rpartition(":" if ":" in self.type else ".")
        return module, name

    @property
    def arguments(self) -> dict[str, JsonValue]:
        return self.__pydantic_extra__


class TimeAware(WrapperSpec):
    """Adds the episode's step count to the observation. For Gymnasium environments."""

    type: Literal["time_aware"] = "time_aware"


class StickyActions(WrapperSpec):
    """Randomly repeats the previous action instead of the new one. For Gymnasium environments."""

    type: Literal["sticky_actions"] = "sticky_actions"
    chance: Annotated[float, Field(ge=0, lt=1)] = setting(
        0.25, "The probability of repeating the previous action."
    )


class MaskObservation(WrapperSpec):
    """Sets elements of a Box observation to 0, such as the velocities to test a recurrent policy."""

    type: Literal["mask_observation"] = "mask_observation"
    indices: list[Step] = setting([], "Indices into the flattened observation.", max_length=1000)


class GymnasiumWrapper(WrapperSpec):
    """A class of `gymnasium.wrappers`. The fields are its keyword arguments."""

    wrapper: ClassVar[str]


class FlattenObservation(GymnasiumWrapper):
    """Gymnasium's FlattenObservation: flattens the observation to one vector."""

    wrapper = "FlattenObservation"

    type: Literal["flatten_observation"] = "flatten_observation"


class DelayObservation(GymnasiumWrapper):
    """Gymnasium's DelayObservation: delays each observation by a number of steps."""

    wrapper = "DelayObservation"

    type: Literal["delay_observation"] = "delay_observation"
    delay: SmallCount = setting(1, "The delay in steps.")


class MaxAndSkip(GymnasiumWrapper):
    """Gymnasium's MaxAndSkipObservation: repeats each action, and returns the maximum of the last two frames."""

    wrapper = "MaxAndSkipObservation"

    type: Literal["max_and_skip"] = "max_and_skip"
    skip: SmallCount = setting(4, "Steps per action, at least 2.")


class RepeatAction(GymnasiumWrapper):
    """Gymnasium's RepeatAction: repeats each action, and sums the rewards."""

    wrapper = "RepeatAction"

    type: Literal["repeat_action"] = "repeat_action"
    num_repeats: SmallCount = setting(4, "Steps per action.")


class RenderObservation(GymnasiumWrapper):
    """Gymnasium's AddRenderObservation: observes rendered frames. Set env.kwargs.render_mode to rgb_array."""

    wrapper = "AddRenderObservation"

    type: Literal["render_observation"] = "render_observation"
    render_only: bool = setting(
        True, "Replace the observation with the frame. Otherwise the frame is added to it."
    )


class DiscretizeAction(GymnasiumWrapper):
    """Gymnasium's DiscretizeAction: converts continuous actions to a discrete grid, for example for DQN."""

    wrapper = "DiscretizeAction"

    type: Literal["discretize_action"] = "discretize_action"
    bins: SmallCount = setting(5, "The number of bins per action dimension.")
    multidiscrete: bool = setting(
        False, "Use a MultiDiscrete space with one choice per dimension, instead of one Discrete space."
    )


class ClipAction(WrapperSpec):
    """Clips continuous actions to their bounds instead of rescaling them, as Stable-Baselines3's PPO does."""

    type: Literal["clip_action"] = "clip_action"
