"""Builds structurally valid checkpoint files without torch."""

import io
import json
import zipfile

import numpy as np
from django.core.files.base import ContentFile
from safetensors.numpy import save

from tests.web.factories import SPEC
from training.checkpoints.archive import MANIFEST, Manifest, get_member_names
from webapp.runs import storage
from webapp.runs.models import Checkpoint

STATE = json.dumps({"networks": {"$tensor": "w"}})
WEIGHTS = save({"w": np.ones(4, np.float32)})


def make_zip(members):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def make_checkpoint_bytes(state=STATE, weights=WEIGHTS, **manifest_overrides):
    manifest = Manifest(
        step=8, seconds=1, spec=SPEC, modules=["default"], environment={}, trainer={}, versions={}
    )
    members = dict(zip(get_member_names("default"), (state, weights), strict=True))
    return make_zip({MANIFEST: json.dumps(manifest.model_dump() | manifest_overrides), **members})


def store_checkpoint(run, **fields):
    name = storage.backend.save(storage.make_checkpoint_name(run.pk), ContentFile(make_checkpoint_bytes()))
    return Checkpoint.objects.create(run=run, step=8, file=name, size=16, **fields)
