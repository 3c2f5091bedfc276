"""Converts an entry's environment, wrappers and `VecNormalize` settings."""

import re
from typing import Any, NamedTuple

from training.zoo.entries import parse_literal
from training.zoo.reader import Document, EntryReader

# The velocities in each observation, which the Zoo's MaskVelocityWrapper sets to 0.
_VELOCITY_INDICES = {
    "CartPole": [1, 3],
    "MountainCar": [1],
    "MountainCarContinuous": [1],
    "Pendulum": [2],
    "LunarLander": [2, 3, 5],
    "LunarLanderContinuous": [2, 3, 5],
}


class EnvProperties(NamedTuple):
    """The environment's properties that the conversion needs. The defaults apply if it cannot be created."""

    needs_clipping: bool = True  # the actions are, or may be, a Box other than -1..1
    has_images: bool = False
    max_episode_steps: int | None = None


def get_base_env_id(env_id: str) -> str:
    """Return `CartPole-v1` for the Zoo's own `CartPoleNoVel-v1`, and any other id unchanged."""
    return re.sub(rf"^({'|'.join(_VELOCITY_INDICES)})NoVel(?=-v)", r"\1", env_id)


class EnvConverter:
    """Builds the spec's `env`, and the `connectors` that replace wrappers."""

    def __init__(self, reader: EntryReader, env_id: str, properties: EnvProperties) -> None:
        self._reader = reader
        self.env: Document = {"id": get_base_env_id(env_id), "copies": reader.env_count}
        self.connectors: list[Any] = []
        self.max_episode_steps = properties.max_episode_steps  # as the agent counts them, after the wrappers
        if kwargs := reader.pop_dict("env_kwargs"):
            self.env["kwargs"] = kwargs
        wrappers: list[Any] = (
            [] if self.env["id"] == env_id else self._convert_wrapper("MaskVelocityWrapper", {})
        )
        listed = reader.unread.pop("env_wrapper", [])
        for wrapper in listed if isinstance(listed, list) else [listed]:
            path, arguments = next(iter(wrapper.items())) if isinstance(wrapper, dict) else (wrapper, {})
            wrappers += self._convert_wrapper(str(path).strip(), dict(arguments or {}))
        # SB3's on-policy learners clip their actions to the bounds, where Gymdeck's would rescale them.
        if reader.is_on_policy and properties.needs_clipping and "atari" not in self.env:
            wrappers.append("clip_action")
        if wrappers:
            self.env["wrappers"] = wrappers
        frames = reader.pop_integer("frame_stack", 1)
        if "atari" in self.env:
            self.env["atari"]["frames"] = frames
            if reader.is_recurrent and frames > 1:  # with a memory, env.atari.frames stacks nothing
                self.env["atari"] = {}
                self.connectors.append({"type": "frame_stack", "frames": frames})
        elif frames > 1:
            self.connectors.append({"type": "frame_stack", "frames": frames})
        self._convert_normalization()

    def _convert_wrapper(self, path: str, arguments: Document) -> list[Document]:
        """Convert a Zoo wrapper to Gymdeck's equivalent. Any other wrapper keeps its import path."""
        notes, task = self._reader.notes, self.env["id"].partition("-v")[0]
        match path.rpartition(".")[2]:
            case "AtariWrapper":
                self.env["atari"] = {}
                ends_on_life_loss = arguments.pop("terminal_on_life_loss", True)
                life_note = "losing a life does not end the episode, and " if ends_on_life_loss else ""
                notes.append(f"AtariWrapper: {life_note}FIRE is not pressed at a reset")
            case "FrameSkip":
                skip = arguments.get("skip", 4)
                self.max_episode_steps = self.max_episode_steps and -(-self.max_episode_steps // skip)
                return [{"type": "repeat_action", "num_repeats": skip}]
            case "MaskVelocityWrapper" if task in _VELOCITY_INDICES:
                return [{"type": "mask_observation", "indices": _VELOCITY_INDICES[task]}]
            case "TimeLimit":
                self.max_episode_steps = self.env["max_episode_steps"] = arguments.pop(
                    "max_episode_steps", None
                )
            case "HistoryWrapper":
                frames = arguments.pop("horizon", 2)
                self.connectors += [
                    {"type": "previous_action_reward", "reward": False},
                    {"type": "frame_stack", "frames": frames},
                ]
                notes.append(
                    "HistoryWrapper: an episode's first observation fills the history, instead of zeros"
                )
            case "YAMLCompatResizeObservation":
                height, width = arguments.pop("shape")
                self.connectors.append({"type": "resize", "height": height, "width": width})
            case "GrayscaleObservation":
                arguments.pop("keep_dim", None)
                self.connectors.append("greyscale")
            case _:
                return [{"type": path, **arguments}]
        self._reader.note_dropped_keys(f"{path}.", arguments)
        return []

    def _convert_normalization(self) -> None:
        if not (normalize := parse_literal(self._reader.unread.pop("normalize", False), "normalize")):
            return
        options = dict(normalize) if isinstance(normalize, dict) else {}
        observations = {"type": "normalize_observations", "clip": options.pop("clip_obs", 10)}
        rewards = {
            "type": "scale_rewards",
            "clip": options.pop("clip_reward", 10),
            "gamma": options.pop("gamma", None),
        }
        if options.pop("norm_obs", True):
            self.connectors.append(observations)
        if options.pop("norm_reward", True):
            self.connectors.append({key: value for key, value in rewards.items() if value is not None})
        self._reader.note_dropped_keys("normalize.", options)
