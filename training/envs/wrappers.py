"""Applies the spec's wrappers to an environment."""

import inspect
from typing import Any

import gymnasium
import numpy as np

from training.core.errors import format_suggestion, refusal
from training.core.registry import implements, import_user_module
from training.envs import classes
from training.envs.errors import ENV_EXCEPTIONS, describe_error
from training.spec import data_files
from training.spec import wrappers as specs


@implements(specs.TimeAware)
def _wrap_time_aware(spec: specs.TimeAware, env: Any) -> Any:
    return gymnasium.wrappers.TimeAwareObservation(env, flatten=False, normalize_time=True)


@implements(specs.StickyActions)
def _wrap_sticky_actions(spec: specs.StickyActions, env: Any) -> Any:
    return gymnasium.wrappers.StickyAction(env, spec.chance)


@implements(specs.MaskObservation)
def _mask_observation(spec: specs.MaskObservation, env: Any) -> Any:
    space = env.observation_space
    if not isinstance(space, gymnasium.spaces.Box):
        raise refusal(f"needs a Box observation, not {type(space).__name__}")
    mask = np.ones(space.shape, space.dtype)
    if max(spec.indices, default=0) >= mask.size:
        raise refusal(
            f"the observation has {mask.size} values, so index {max(spec.indices)} is out of range", "indices"
        )
    mask.flat[spec.indices] = 0
    low, high = (np.where(mask, bound, 0) for bound in (space.low, space.high))
    masked_space = gymnasium.spaces.Box(
        np.minimum(space.low, low), np.maximum(space.high, high), dtype=space.dtype
    )
    return gymnasium.wrappers.TransformObservation(env, lambda observation: observation * mask, masked_space)


@implements(specs.ClipAction)
def _clip_action(spec: specs.ClipAction, env: Any) -> Any:
    return gymnasium.wrappers.ClipAction(env) if isinstance(env.action_space, gymnasium.spaces.Box) else env


@implements(*specs.GymnasiumWrapper.__subclasses__())
def _apply_gymnasium_wrapper(spec: specs.GymnasiumWrapper, env: Any) -> Any:
    return getattr(gymnasium.wrappers, spec.wrapper)(env, **spec.model_dump(exclude={"type"}))


@implements(specs.ImportedWrapper)
def _apply_imported_wrapper(spec: specs.ImportedWrapper, env: Any) -> Any:
    return import_wrapper_class(spec)(env, **data_files.resolve_data_paths(spec.arguments))


def import_wrapper_class(spec: specs.ImportedWrapper) -> type:
    """Import and return the wrapper class, or raise `SpecError`.

    Functions are rejected: a spec may come from an untrusted checkpoint, and must not call arbitrary code.
    """
    module_name, name = spec.module_and_class
    try:
        module = import_user_module(module_name)
    except ENV_EXCEPTIONS as error:
        raise refusal(describe_error(error), "type") from None
    if not hasattr(module, name):
        raise refusal(f"{module_name} has no {name}" + format_suggestion(name, dir(module)), "type")
    wrapper_class = getattr(module, name)
    if not (inspect.isclass(wrapper_class) and issubclass(wrapper_class, tuple(classes.ENV_KINDS))):
        raise refusal(f"{name} is not a wrapper class of Gymnasium or PettingZoo", "type")
    return wrapper_class
