"""The checkpoint file: a zip of a manifest and, per module, JSON and safetensors. Does not import torch."""

import json
import os
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, Literal

import numpy as np
from pydantic import BaseModel, Field, ValidationError, model_validator
from pydantic_core import from_json
from safetensors import SafetensorError, safe_open

from training.checkpoints.record import Record
from training.core.errors import InputError, format_suggestion
from training.spec import limits
from training.spec.base import Name

FORMAT_VERSION = 1
MANIFEST = "manifest.json"

Source = Path | str | IO[bytes]


class Manifest(BaseModel):
    format: Literal["gymdeck"] = "gymdeck"
    format_version: int = FORMAT_VERSION
    step: int = Field(ge=0, le=2 * limits.STEPS)
    seconds: float = Field(ge=0, allow_inf_nan=False)
    spec: dict[str, Any]
    modules: list[Name] = Field(min_length=1)  # a subset of the spec's in a single-module checkpoint
    environment: dict[str, Any]  # the agents and spaces, so that a policy loads without the environment
    trainer: dict[str, Any]  # counters, the best score, the resolved runtime settings and the random state
    versions: dict[str, str]
    record: Record | None = None  # the provenance: code, data and packages

    @model_validator(mode="after")
    def _check_modules(self) -> "Manifest":
        if not isinstance(spec_modules := self.spec.get("modules"), dict) or not set(self.modules) <= set(
            spec_modules
        ):
            raise ValueError("the manifest's modules are not all in its spec")
        return self


def get_member_names(module_id: str) -> tuple[str, str]:
    """Return the names of a module's zip members: its JSON state, and the tensors that the JSON refers to."""
    return f"modules/{module_id}.json", f"modules/{module_id}.safetensors"


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path. If the block succeeds, sync it to disk and rename it to `path` atomically."""
    temporary = path.with_name(f".{path.name}.partial")
    try:
        yield temporary
        with temporary.open("rb+") as file:
            os.fsync(file.fileno())
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def delete_temporary_files(directory: Path) -> None:
    """Delete what a killed writer left in `directory`, in which no other process may be writing."""
    # The second pattern is that of the file which safetensors writes first and then renames.
    for pattern in (".*.partial", ".tmp??????"):
        for path in directory.glob(pattern):
            path.unlink()


@contextmanager
def open_archive(source: Source) -> Iterator[tuple[Manifest, zipfile.ZipFile]]:
    """Yield the manifest and the open zip file. Corruption that is detected in the block also raises `InputError`."""
    label = f"{source}: " if isinstance(source, Path | str) else ""
    try:
        with zipfile.ZipFile(source) as archive:
            try:
                manifest = _parse_manifest(archive)
            except InputError as error:
                raise InputError(f"{label}{error}") from None
            yield manifest, archive
    except (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError) as error:
        raise InputError(f"{label}damaged, or not a checkpoint ({error})") from None
    except (FileNotFoundError, IsADirectoryError, PermissionError) as error:
        raise InputError(f"{error.filename}: {error.strerror}") from None


def _parse_manifest(archive: zipfile.ZipFile) -> Manifest:
    members = {member.filename: member for member in archive.infolist()}
    if MANIFEST not in members or any(member.flag_bits & 1 for member in members.values()):  # 1: encrypted
        raise InputError(f"not a Gymdeck checkpoint: it has no readable {MANIFEST}")
    if sum(member.file_size for member in archive.infolist()) > limits.ARCHIVE_BYTES:
        raise InputError(f"too large: a checkpoint may unpack to at most {limits.ARCHIVE_BYTES // 2**30} GB")
    if members[MANIFEST].file_size > limits.MANIFEST_BYTES:
        raise InputError(f"too large: {MANIFEST} may unpack to at most {limits.MANIFEST_BYTES // 2**20} MB")
    try:
        data = from_json(archive.read(MANIFEST))
    except ValueError as error:
        raise InputError(f"damaged: {MANIFEST} is not JSON ({error})") from None
    if not isinstance(data, dict) or data.get("format") != "gymdeck":
        raise InputError("not a Gymdeck checkpoint: its manifest has another format")
    if (version := data.get("format_version")) != FORMAT_VERSION:
        raise InputError(
            f"format {version} is newer than this release reads ({FORMAT_VERSION}); upgrade Gymdeck"
        )
    try:
        manifest = Manifest.model_validate(data)
    except ValidationError as error:
        first_error = error.errors()[0]
        location = " ".join(map(str, first_error["loc"]))
        raise InputError(f"damaged: {MANIFEST}: {location} {first_error['msg']}") from None
    for name in (name for module_id in manifest.modules for name in get_member_names(module_id)):
        if name not in members:
            raise InputError(f"damaged: {name} is missing")
    return manifest


def read_manifest(source: Source, *, verify: bool = True) -> Manifest:
    """Return the manifest. With `verify`, also check every zip member against its checksum."""
    with open_archive(source) as (manifest, archive):
        if verify and (member := archive.testzip()):
            raise zipfile.BadZipFile(f"{member} fails its checksum")
        return manifest


def check_weights(source: Source) -> None:
    """Raise `InputError` for truncated, missing or non-finite weights, which the zip checksums do not detect."""
    with open_archive(source) as (manifest, archive), tempfile.TemporaryDirectory() as directory:
        for module_id in manifest.modules:
            state, weights = get_member_names(module_id)
            try:
                _check_tensors(archive.extract(weights, directory), _read_tensor_names(archive, state))
            except (SafetensorError, ValueError, RecursionError) as error:
                raise InputError(f"damaged: the weights of module {module_id}: {error}") from None


def _read_tensor_names(archive: zipfile.ZipFile, state: str) -> set[str]:
    """Return the names of the tensors that the zip member `state` refers to."""
    if archive.getinfo(state).file_size > limits.MANIFEST_BYTES:
        raise ValueError(f"{state} unpacks to more than {limits.MANIFEST_BYTES // 2**20} MB")
    names: set[str] = set()

    def collect_names(node: dict[str, Any]) -> None:
        names.update(str(node[key]) for key in ("$tensor", "$array") if key in node)

    try:
        json.loads(archive.read(state), object_hook=collect_names)
    except ValueError as error:
        raise ValueError(f"{state} is not JSON ({error})") from None
    if not names:
        raise ValueError(f"{state} refers to no tensors")
    return names


def _check_tensors(path: str, names: set[str]) -> None:
    # Opening checks that the header's shapes and offsets account for exactly the file's bytes.
    with safe_open(path, framework="numpy") as tensors:
        if missing := names - set(tensors.keys()):
            raise ValueError(f"{min(missing)} is missing")
        for name in sorted(names):
            is_numpy_float = tensors.get_slice(name).get_dtype() in ("F16", "F32", "F64")
            if is_numpy_float and not np.isfinite(tensors.get_tensor(name)).all():
                raise ValueError(f"NaN or infinity in {name}")


def write_archive(path: Path, manifest: Manifest, members: dict[str, bytes]) -> None:
    with write_atomically(path) as temporary, zipfile.ZipFile(temporary, "w") as archive:
        archive.writestr(MANIFEST, manifest.model_dump_json(indent=1))
        for name, content in members.items():
            archive.writestr(name, content)


def choose_module(manifest: Manifest, module_id: str | None) -> str:
    """Return `module_id`, or the only module's id if it is None. Raise `InputError` if that selects no module."""
    if module_id is None and len(manifest.modules) > 1:
        raise InputError(f"name one of the checkpoint's modules: {', '.join(manifest.modules)}")
    if module_id is not None and module_id not in manifest.modules:
        raise InputError(
            f"the checkpoint has no module {module_id!r}" + format_suggestion(module_id, manifest.modules)
        )
    return module_id or manifest.modules[0]


def extract_module(source: Source, module_id: str, target: Source) -> None:
    """Write a single-module checkpoint, which supports inference, export and `start_from`."""
    with open_archive(source) as (manifest, archive):
        names = get_member_names(choose_module(manifest, module_id))
        with zipfile.ZipFile(target, "w") as target_archive:
            target_archive.writestr(
                MANIFEST, manifest.model_copy(update={"modules": [module_id]}).model_dump_json(indent=1)
            )
            for name in names:
                with archive.open(name) as reader, target_archive.open(name, "w", force_zip64=True) as writer:
                    shutil.copyfileobj(reader, writer)
