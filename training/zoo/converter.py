"""Converts a Zoo entry to an equivalent spec."""

from training.zoo.environment import EnvConverter, EnvProperties
from training.zoo.learner import LearnerConverter
from training.zoo.network import convert_network
from training.zoo.reader import Document, EntryReader

# Keys that do not change the experiment, with this value or, for None, with any.
_NEUTRAL_VALUES = {
    "optimize_memory_usage": None,
    "verbose": None,
    "sub_sampling_factor": 1,
    "target_update_interval": 1,
}


def convert_entry(
    entry: Document, algorithm: str, env_id: str, properties: EnvProperties
) -> tuple[Document, list[str]]:
    """Return the spec's document, and a note for each difference from the entry."""
    reader = EntryReader(entry, algorithm)
    env_converter = EnvConverter(reader, env_id, properties)
    network = convert_network(reader, has_images=properties.has_images)
    learner_converter = LearnerConverter(
        reader, env_converter.max_episode_steps, shares_encoder="shared" in network
    )
    dropped = [
        key
        for key, value in reader.unread.items()
        if not (key in _NEUTRAL_VALUES and _NEUTRAL_VALUES[key] in (None, value))
    ]
    reader.note_dropped_keys("", dropped)
    reader.note_dropped_keys("policy_kwargs.", reader.policy_kwargs)
    module = {
        "connectors": env_converter.connectors,
        "network": network,
        "learner": learner_converter.learner,
    }
    document = {
        "name": f"{env_id} {algorithm}",
        "steps": reader.steps,
        "rollout": learner_converter.rollout,
        "env": env_converter.env,
        "modules": {"default": module},
    }
    return document, reader.notes
