"""Real checkpoints of untrained modules, for runs to start from."""

import tempfile
from pathlib import Path

from training.checkpoints import checkpoint
from training.checkpoints.archive import Manifest
from training.envs.layout import probe_layout
from training.model.model import Model
from training.spec import validate


def build_untrained_checkpoint(document):
    """Return the bytes of a checkpoint of the spec `document` at step 0."""
    spec = validate(document)
    model = Model(spec, probe_layout(spec.env))
    states = {name: model.state(name) for name in spec.modules}
    manifest = Manifest(
        step=0, seconds=0, spec=spec.document(), modules=[*states], environment={}, trainer={}, versions={}
    )
    with tempfile.TemporaryDirectory() as directory:
        checkpoint.write_checkpoint(path := Path(directory, "checkpoint.zip"), manifest, states)
        return path.read_bytes()
