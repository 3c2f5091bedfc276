"""Expands the `auto` encoder into an explicit encoder with the same layers, which the form shows for editing."""

import re
from typing import Any

Document = dict[str, Any]

# A layer's name in the inspector's description. It has a branch prefix only if the encoder has several branches.
_LAYER_NAME = re.compile(
    r"(?:(?P<branch>.*): )?(?:dense|conv) (?P<width>\d+)"
    r"(?:, kernel (?P<kernel>\d+)(?:x\d+)?, stride (?P<stride>\d+)(?:x\d+)?, (?P<padding>\w+))?"
    r", (?P<activation>\w+)"
)


def expand_auto_encoders(spec: Document, description: Document) -> dict[str, Document]:
    """Return the explicit encoder of each module that has an `auto` encoder, by module id."""
    return {
        module_id: encoder
        for module_id, module in spec["modules"].items()
        if module["network"]["encoder"]["type"] == "auto"
        and (encoder := _build_encoder(description["modules"][module_id]["layers"]))
    }


def _build_encoder(layers: list[Document]) -> Document | None:
    """Return the encoder of the first network in `layers`, which is the policy, or None if it has none."""
    branches: dict[str | None, Document] = {}
    for layer in layers:
        is_policy_encoder = (layer["network"], layer["part"]) == (layers[0]["network"], "encoder")
        if not is_policy_encoder or not (match := _LAYER_NAME.fullmatch(layer["name"])):
            continue  # also skips flatten and BatchRenorm, which are not settings of an encoder
        branch = branches.setdefault(
            match["branch"], {"type": "mlp", "hidden": [], "activation": match["activation"]}
        )
        if match["kernel"]:
            sizes = map(int, match.group("width", "kernel", "stride"))
            branch["type"] = "cnn"
            branch.setdefault("filters", []).append([*sizes, match["padding"]])
        else:
            branch["hidden"].append(int(match["width"]))
    if len(branches) <= 1:
        return next(iter(branches.values()), None)
    image_encoders = {key: branch for key, branch in branches.items() if branch["type"] == "cnn"}
    vector_encoder = next((branch for branch in branches.values() if branch["type"] == "mlp"), "auto")
    return {"type": "per_key", "keys": image_encoders, "rest": vector_encoder}
