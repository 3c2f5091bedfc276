"""Reads the tensor shapes of a checkpoint's modules, for compatibility checks. Does not import torch."""

import json
import struct
import zipfile
from typing import Any, TypedDict

from training.checkpoints import archive
from training.core.errors import InputError

Shapes = dict[str, list[int]]
_HEADER_BYTES = 100_000_000  # the limit of the safetensors format


class ModuleSchema(TypedDict):
    made_by: str  # such as "ppo on CartPole-v1"
    channels: Any  # the layout's `channels`: which axis of an image the run treated as channels
    connectors: list[str]  # the stateful connectors
    shapes: Shapes  # by each tensor's path in the module's state, such as "networks/policy/..."


CheckpointSchema = dict[str, ModuleSchema]


def read_schema(source: archive.Source) -> CheckpointSchema:
    with archive.open_archive(source) as (manifest, members):
        try:
            return {name: _read_module_schema(manifest, members, name) for name in manifest.modules}
        except (struct.error, LookupError, TypeError, ValueError, AttributeError) as error:
            raise InputError(f"the checkpoint is damaged ({error})") from None


def _read_module_schema(manifest: archive.Manifest, members: zipfile.ZipFile, name: str) -> ModuleSchema:
    state, tensors = archive.get_member_names(name)
    with members.open(tensors) as file:
        (length,) = struct.unpack("<Q", file.read(8))
        header = json.loads(file.read(min(length, _HEADER_BYTES)))
    learner = manifest.spec["modules"][name]["learner"]["type"]
    return {
        "made_by": f"{learner} on {manifest.spec['env']['id']}",
        "channels": manifest.environment.get("channels", "pictures"),
        "connectors": list(json.loads(members.read(state))["connectors"]),
        "shapes": {key: tensor["shape"] for key, tensor in header.items() if key != "__metadata__"},
    }
