"""Saves and loads a model's state. It uses no pickle, and rejects non-finite values."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.torch
import torch
from torch import Tensor

from training.checkpoints import archive
from training.checkpoints.archive import Manifest
from training.checkpoints.listing import BEST, list_checkpoints
from training.core.errors import InputError, RunError, SpecError
from training.envs.layout import Layout
from training.learners.common.replay_source import ReplaySource
from training.model.model import Model
from training.spec import validate

State = dict[str, Any]


def find_latest(directory: Path) -> Path | None:
    """Return the checkpoint in `directory` with the highest step, including best.zip, or None."""
    candidates = list_checkpoints(directory)[-1:] + list(directory.glob(BEST))
    return max(candidates, key=lambda path: archive.read_manifest(path, verify=False).step, default=None)


def locate_checkpoint(path: Path) -> Path:
    """Return `path` if it is not a directory, and else the latest checkpoint of the run in it."""
    if not path.is_dir():
        return path
    if not (checkpoint_path := find_latest(path / "checkpoints") or find_latest(path)):
        raise InputError(f"{path}: contains no checkpoint")
    return checkpoint_path


def get_replay_path(path: Path) -> Path:
    return path.with_suffix(".replay")


def _pack_state(value: Any, tensors: dict[str, Tensor], name: str) -> Any:
    """Return `value` as a JSON tree. Each tensor or array is added to `tensors`, and replaced by a reference."""
    if isinstance(value, dict):
        return {key: _pack_state(child, tensors, f"{name}/{key}".lstrip("/")) for key, child in value.items()}
    if not isinstance(value, Tensor | np.ndarray):
        return value
    # The copy separates views of one flat vector, since safetensors rejects shared storage.
    tensor = torch.as_tensor(value).detach().to("cpu", copy=True).contiguous()
    if not tensor.isfinite().all():
        raise RunError(f"NaN or infinity in {name}")
    tensors[name] = tensor
    return {"$tensor" if isinstance(value, Tensor) else "$array": name}


def write_checkpoint(path: Path, manifest: Manifest, states: dict[str, State]) -> None:
    members: dict[str, bytes] = {}
    for name, state in states.items():
        tensors: dict[str, Tensor] = {}
        contents = json.dumps(_pack_state(state, tensors, "")).encode(), safetensors.torch.save(tensors)
        members |= dict(zip(archive.get_member_names(name), contents, strict=True))
    archive.write_archive(path, manifest, members)


@contextmanager
def translate_load_errors(path: Path) -> Iterator[None]:
    """Convert errors from incompatible content in the block to an `InputError` that names `path`."""
    try:
        yield
    except SpecError as error:
        raise InputError(f"{path}: its spec is invalid in this installation: {error}") from None
    except InputError:
        raise
    except (
        safetensors.SafetensorError,
        LookupError,
        TypeError,
        ValueError,
        AttributeError,
        RuntimeError,
    ) as error:
        raise InputError(
            f"{path}: damaged, or made for other networks ({' '.join(str(error).split())[:400]})"
        ) from None


def read_checkpoint(path: Path) -> tuple[Manifest, dict[str, State]]:
    """Return the manifest, and each module's state by module id."""
    with archive.open_archive(path) as (manifest, members):
        contents = {
            name: [members.read(member) for member in archive.get_member_names(name)]
            for name in manifest.modules
        }
    with translate_load_errors(path):
        return manifest, {name: _unpack_state(*content) for name, content in contents.items()}


def _unpack_state(tree_json: bytes, tensor_bytes: bytes) -> State:
    tensors = safetensors.torch.load(tensor_bytes)
    if non_finite := [name for name, tensor in tensors.items() if not tensor.isfinite().all()]:
        raise ValueError(f"NaN or infinity in {non_finite[0]}")

    def resolve_reference(node: dict[str, Any]) -> Any:
        if "$tensor" in node:
            return tensors[node["$tensor"]]
        return tensors[node["$array"]].numpy() if "$array" in node else node

    return json.loads(tree_json, object_hook=resolve_reference)


def load_model(path: Path, *, require_all_modules: bool = True) -> tuple[Manifest, Model]:
    """Build a checkpoint's model on the CPU from the saved spaces, without an environment."""
    manifest, states = read_checkpoint(path)
    with translate_load_errors(path):
        spec = validate(manifest.spec)
        if require_all_modules and (missing := set(spec.modules) - set(states)):
            raise InputError(
                f"{path}: contains only one module of its run, and lacks {', '.join(sorted(missing))}"
            )
        model = Model(spec, Layout.from_json(manifest.environment), for_training=False)
        for name, state in states.items():
            model.load_state(name, state)
            model.learners[name].advance_to(manifest.step)
    return manifest, model


def _get_replay_sources(model: Model) -> dict[str, ReplaySource]:
    return {
        name: learner.context.source for name, learner in model.learners.items() if learner.context.source
    }


def write_replay(path: Path, model: Model) -> Path | None:
    """Save the replay buffers, if any, next to the checkpoint at `path`."""
    tensors = {
        f"{name}/{key}": tensor
        for name, source in _get_replay_sources(model).items()
        for key, tensor in source.replay.state().items()
    }
    if not tensors:
        return None
    with archive.write_atomically(get_replay_path(path)) as temporary:
        safetensors.torch.save_file(tensors, temporary)
    return get_replay_path(path)


def read_replay(path: Path, model: Model) -> None:
    """Load the replay buffers. A learner whose buffer is missing or has a different size repeats its warm-up."""
    with translate_load_errors(get_replay_path(path)):
        tensors = safetensors.torch.load_file(get_replay_path(path)) if get_replay_path(path).exists() else {}
        for name, source in _get_replay_sources(model).items():
            replay_state = {
                key.removeprefix(f"{name}/"): value
                for key, value in tensors.items()
                if key.startswith(f"{name}/")
            }
            if not source.replay.load_state(replay_state):
                source.warmup_start_step = model.learners[name].schedules.step
