"""Tests of checkpoint uploads. A rejected upload leaves no rows or files."""

import json
import zipfile

import numpy as np
import pytest
from django.core.files.uploadedfile import SimpleUploadedFile
from safetensors.numpy import load, save

from tests.released.stored import RELEASES, unpack_release
from tests.web.factories import SPEC
from tests.web.workbench.files import WEIGHTS, make_checkpoint_bytes, make_zip
from training.checkpoints.archive import MANIFEST, get_member_names
from training.spec import with_settings
from webapp.runs import storage
from webapp.runs.models import Experiment, Run


@pytest.fixture(scope="module")
def archive_members(tmp_path_factory):
    """The files in a checkpoint archive that a real run wrote, by name."""
    run_directories = unpack_release(RELEASES[-1], "folders", tmp_path_factory.mktemp("folders"))
    with zipfile.ZipFile(run_directories / "ppo/checkpoints/step-0000000000064.zip") as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def list_checkpoint_files():
    return [name for name in storage.walk_directory("runs") if name.endswith(".zip")]


@pytest.fixture
def upload_file(client, member):
    client.force_login(member)
    return lambda content, url="/api/v1/uploads": client.post(
        url, {"file": SimpleUploadedFile("<b>.zip", content)}
    )


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        pytest.param(make_checkpoint_bytes()[:-40], "damaged", id="truncated archive"),
        pytest.param(make_checkpoint_bytes().replace(b"F32", b"I32"), "checksum", id="altered"),
        pytest.param(
            make_checkpoint_bytes(weights=WEIGHTS[:-4]),
            "damaged: the weights of module default",
            id="truncated",
        ),
        pytest.param(make_checkpoint_bytes(weights=b""), "damaged: the weights", id="empty weights"),
        pytest.param(
            make_checkpoint_bytes(weights=save({"v": np.ones(2)})), "w is missing", id="missing tensor"
        ),
        pytest.param(
            make_checkpoint_bytes(weights=save({"w": np.array([1, np.nan])})),
            "NaN or infinity in w",
            id="NaN",
        ),
        pytest.param(
            make_checkpoint_bytes(state='{"networks": {"$ten'),
            "default.json is not JSON",
            id="truncated state",
        ),
        pytest.param(
            make_checkpoint_bytes(state="{}"), "default.json refers to no tensors", id="empty state"
        ),
        pytest.param(make_zip({"policy.pth": "pickle"}), "not a Gymdeck checkpoint", id="other format"),
        pytest.param(make_checkpoint_bytes(format_version=2), "newer than this release", id="newer"),
        pytest.param(
            make_checkpoint_bytes(spec=SPEC | {"env": {"id": "os:system"}}),
            "env.id: no environment",
            id="code",
        ),
        pytest.param(
            make_checkpoint_bytes(spec=SPEC | {"env": {"id": "Absent-v0"}}), "env.id", id="environment"
        ),
    ],
)
def test_an_invalid_checkpoint_is_rejected_with_the_reason(upload_file, content, reason):
    files_before = list_checkpoint_files()
    response = upload_file(content)
    assert response.status_code == 422 and reason in response.json()["detail"]
    page = upload_file(content, "/upload/").text
    assert reason in page and "<b>.zip" not in page
    assert not Experiment.objects.exists() and list_checkpoint_files() == files_before


def test_valid_tensors_of_the_wrong_shape_are_rejected(upload_file, archive_members):
    _, weights_name = get_member_names("default")
    halved = {
        name: tensor[: len(tensor) // 2] if name.startswith("networks/policy") else tensor
        for name, tensor in load(archive_members[weights_name]).items()
    }
    response = upload_file(make_zip(archive_members | {weights_name: save(halved)}))
    assert response.status_code == 422 and "do not fit its own spec" in response.json()["detail"]
    assert not Experiment.objects.exists()


def test_an_oversized_upload_is_rejected_without_reading_it(upload_file, settings):
    settings.MAX_UPLOAD_BYTES = 4000
    response = upload_file(make_checkpoint_bytes(padding="x" * 5000))
    assert response.status_code == 413 and "too large" in response.json()["detail"]
    assert not hasattr(response.wsgi_request, "_files") and not Experiment.objects.exists()


def test_an_upload_that_cannot_be_stored_leaves_no_run(upload_file, archive_members, monkeypatch):
    def raise_disk_full(*arguments):
        raise OSError("No space left on device")

    monkeypatch.setattr(storage.backend, "save", raise_disk_full)
    assert upload_file(make_zip(archive_members)).status_code == 503
    assert not Run.with_deleted.exists()


def test_host_specific_devices_and_paths_are_removed(upload_file, archive_members):
    host_settings = [
        ("runtime.device", "cuda:3"),
        ("modules.default.start_from.checkpoint", "/home/ada/best.zip"),
    ]
    manifest = json.loads(archive_members[MANIFEST])
    manifest["spec"] = with_settings(manifest["spec"], host_settings)
    run = upload_file(make_zip(archive_members | {MANIFEST: json.dumps(manifest)})).json()
    assert (run["status"], run["step"]) == ("stopped", 64)
    assert (
        run["spec"]["runtime"]["device"] == "auto" and run["spec"]["modules"]["default"]["start_from"] is None
    )
