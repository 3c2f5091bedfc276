"""The spec models of the environment."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, JsonValue, field_validator, model_validator

from training.core.errors import refusal
from training.spec import limits
from training.spec.base import CaseInsensitive, OneOf, Settings, Switch, setting
from training.spec.scalars import AsInteger, Real, SmallCount, Step, Steps, YesOrNo
from training.spec.wrappers import WrapperSpec


def normalize_env_id(env_id: str) -> str:
    """Return `env_id` in a canonical form that ignores letter case and `_v` versus `-v`."""
    return env_id.strip().lower().replace("_v", "-v")


def require_unambiguous(kwargs: Any) -> None:
    for key, value in kwargs.items() if isinstance(kwargs, dict) else ():
        if isinstance(value, YesOrNo):
            raise refusal(f"{value} is ambiguous: write true or false, or quote it as text", key)


class Atari(Settings):
    """Standard Atari preprocessing: frame skipping, square grayscale frames, frame stacking and reward clipping."""

    frame_skip: SmallCount = setting(4, "Frames per action.")
    size: SmallCount = setting(84, "The frame's height and width after resizing (SB3: screen_size).")
    noop_max: Step = setting(30, "The maximum number of no-op actions at the start of an episode.")
    frames: SmallCount = setting(
        4, "The number of stacked frames. Ignored if the module has a frame_stack connector or a memory."
    )
    clip_rewards: bool = setting(
        True, "Clip rewards to -1..1, unless the module has a reward connector other than normalize_rewards."
    )


class EnvSpec(Settings):
    """The training environment."""

    id: str = Field(
        description="A Gymnasium or PettingZoo id. Local runs also accept a class, such as shop.py:Shop.",
        min_length=1,
        max_length=200,
    )
    copies: Annotated[int, Field(ge=1, le=limits.NUM_ENVS), AsInteger] = setting(
        8, "The number of parallel environments (SB3: n_envs)."
    )
    kwargs: dict[str, JsonValue] = setting(
        {}, "Keyword arguments of the environment's constructor (SB3: env_kwargs).", advanced=True
    )
    wrappers: list[Annotated[WrapperSpec, OneOf(WrapperSpec)]] = setting(
        [],
        "Wrappers for each environment, innermost first. A type may be an import path, such as "
        "minigrid.wrappers.ImgObsWrapper.",
        advanced=True,
        max_length=limits.LAYERS,
    )
    info: dict[str, Annotated[Literal["last", "sum", "mean", "max", "min"], CaseInsensitive]] = setting(
        {},
        "How each `info` key is aggregated over an episode: last (the default), sum, mean, max or min.",
        advanced=True,
    )
    max_episode_steps: Steps | None = setting(
        None,
        "Overrides a Gymnasium environment's time limit. A PettingZoo limit (max_cycles) can only be shortened.",
        advanced=True,
    )
    api: Annotated[Literal["auto", "parallel", "turns"], CaseInsensitive] = setting(
        "auto",
        "The PettingZoo API: parallel, or turns (AEC). Auto uses parallel if the environment supports it.",
        advanced=True,
    )
    channels: Annotated[Literal["auto", "first", "last"], CaseInsensitive] = setting(
        "auto", "The channel axis of three-dimensional observations.", advanced=True
    )
    atari: Annotated[Atari | None, Switch] = setting(
        {},
        "Atari preprocessing (SB3: AtariWrapper). Set false for raw frames. Other environments ignore it.",
        advanced=True,
    )

    @field_validator("kwargs", mode="before")
    @classmethod
    def _check_kwargs(cls, kwargs: Any) -> Any:
        require_unambiguous(kwargs)
        return kwargs


class StatedSpace(Settings):
    """A Box (`shape`, and optionally its bounds) or a Discrete space (`n`)."""

    shape: list[Steps] | None = setting(None, "The Box's shape.", max_length=8)
    low: Real | None = setting(None, "The Box's lower bound. Unbounded by default.")
    high: Real | None = setting(None, "The Box's upper bound. Unbounded by default.")
    dtype: Annotated[Literal["float32", "uint8"], CaseInsensitive] = setting(
        "float32", "The Box's data type."
    )
    n: Steps | None = setting(None, "The size of the Discrete space.")

    @model_validator(mode="after")
    def _check_space(self) -> Self:
        if (self.shape is None) == (self.n is None):
            raise refusal("set either shape, for a Box, or n, for a Discrete space")
        if self.low is not None and self.high is not None and self.low > self.high:
            raise refusal(f"must be at least low ({self.low:g}), not {self.high:g}", "high")
        return self


class StatedSpaces(Settings):
    """Explicit spaces for a module that has no agent to infer them from."""

    observation: StatedSpace
    action: StatedSpace
