"""A connector that keeps or drops keys of a Dict or Tuple observation."""

import json
from dataclasses import replace

from training.connectors.base import ObservationConnector
from training.core.errors import format_suggestion, refusal
from training.core.registry import implements
from training.envs.spaces import MASK, Spaces
from training.ops.arrays import Parts
from training.spec import connectors as specs


def select_keys(spaces: Spaces, keys: list[str], setting: str) -> set[str]:
    """Return the observation keys that equal one of `keys` or are nested in one.

    An unknown key raises a `SpecError` at `setting`, the name of the spec field that lists `keys`.
    """
    names = _get_environment_keys(spaces)
    selected: set[str] = set()
    for index, key in enumerate(keys):
        matches = {name for name in names if name == key or name.startswith(f"{key}.")}
        if not matches and not (key == MASK and MASK in spaces.parts):
            raise refusal(
                f"the observation has no key {key!r}" + format_suggestion(key, names), setting, index
            )
        selected |= matches
    return selected


def _get_environment_keys(spaces: Spaces) -> list[str]:
    return [name for name in (*spaces.inputs, *spaces.unsupported) if not name.startswith("@")]


@implements(specs.FilterObservations)
class FilterObservations(ObservationConnector):
    """Applies `keep` or `drop`. The action mask and the internal keys, which start with @, are always kept."""

    def __init__(self, spec: specs.FilterObservations, spaces: Spaces) -> None:
        names = _get_environment_keys(spaces)
        setting, keys = ("keep", spec.keep) if spec.keep else ("drop", spec.drop)
        selected = select_keys(spaces, keys, setting)
        if MASK in spec.drop:
            raise refusal("the action mask cannot be dropped", setting, keys.index(MASK))
        self.dropped = set(names) - selected if spec.keep else selected
        if self.dropped.issuperset(names):
            raise refusal(f"{keys} removes every observation key; at least one must remain", setting)
        output_spaces = replace(
            spaces,
            parts=self.transform(spaces.parts),
            frames=self.transform(spaces.frames),
            unsupported=self.transform(spaces.unsupported),
        )
        super().__init__(spec, output_spaces)

    def transform(self, parts: Parts) -> Parts:
        return {name: part for name, part in parts.items() if name not in self.dropped}


def require_supported(spaces: Spaces) -> None:
    """Raise `SpecError` if `spaces` still has an observation key that no network can read."""
    if spaces.unsupported:
        description = ", ".join(f"{name} ({kind})" for name, kind in spaces.unsupported.items())
        keys = json.dumps(list(spaces.unsupported), ensure_ascii=False)
        raise refusal(
            f"an observation key is not supported: {description}. To train without it, add this line to "
            f"the spec: connectors: [{{type: filter_observations, drop: {keys}}}]",
            "connectors",
        )
