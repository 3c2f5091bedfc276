"""Converts the text of a Zoo file to a YAML spec, with a comment for each difference."""

import gymnasium
from gymnasium.spaces import Box

from training.core.errors import InputError, RunError, SpecError
from training.envs.dry_run import dry_run
from training.envs.spaces import is_image
from training.spec import to_yaml, validate
from training.spec.environment import EnvSpec
from training.zoo.converter import convert_entry
from training.zoo.entries import find_entry
from training.zoo.environment import EnvProperties, get_base_env_id


def import_entry(text: str, env_id: str, algorithm: str) -> tuple[str, list[str]]:
    """Return the spec as YAML, and the notes that are also in its header comment."""
    name, entry = find_entry(text, env_id.strip())
    env_id = env_id.strip() or name
    if not env_id:
        raise InputError("name the environment")
    notes = [] if name.lower() == env_id.lower() else [f"{env_id} has no entry, so the entry {name} is used"]
    try:
        properties = _inspect_env(get_base_env_id(env_id))
    except (InputError, RunError) as error:
        properties = EnvProperties()
        notes.append(
            f"the environment cannot be created on this machine: {str(error).removeprefix('env.id: ')}"
        )
    try:
        document, conversion_notes = convert_entry(entry, algorithm, env_id, properties)
        validate(document)
    except SpecError as error:
        raise InputError(f"{name} does not convert: {error}") from None
    except InputError:
        raise
    except (TypeError, ValueError, LookupError, StopIteration, ZeroDivisionError) as error:
        raise InputError(f"{name} is not a valid Zoo entry: {error}") from None
    notes = [" ".join(note.split()) for note in notes + conversion_notes]
    return "".join(f"# Note: {note}\n" for note in notes) + to_yaml(document), notes


def _inspect_env(env_id: str) -> EnvProperties:
    """Return the environment's properties. An id with a colon imports code, so it gets the defaults."""
    if ":" in env_id:
        return EnvProperties()
    layout = dry_run(EnvSpec(id=env_id))
    agents, registration = layout.agents.values(), gymnasium.registry.get(layout.id)
    boxes = [agent.action for agent in agents if isinstance(agent.action, Box)]
    return EnvProperties(
        needs_clipping=any(not ((box.low == -1) & (box.high == 1)).all() for box in boxes),
        has_images=any(is_image(space) for agent in agents for space in agent.parts.values()),
        max_episode_steps=registration.max_episode_steps if registration else None,
    )
