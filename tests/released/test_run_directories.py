"""The run directories and checkpoints of every release still load, act and resume."""

import json
import shutil

import numpy as np
import pytest

from tests.engine.helpers import read_reports
from tests.released.make import SPECS, compute_actions
from tests.released.stored import RELEASES, unpack_release
from training.acting.evaluation import evaluate
from training.checkpoints import checkpoint
from training.checkpoints.record import FILE_NAME
from training.run import local_run
from training.spec import SpecError, validate, with_settings
from training.spec.documents import read_file

RUN_NAMES = {
    "a2e3adf": ["ppo", "ppo-lstm", "trpo", "dqn", "sac", "td3", "board", "self-play"],
    "f69d771": list(SPECS),
}
RUNS = [f"{release}/{name}" for release in RELEASES for name in RUN_NAMES[release]]
SINGLE_AGENT_RUNS = [run for run in RUNS if not run.endswith("self-play")]


@pytest.fixture(scope="module")
def stored_root(tmp_path_factory):
    """A read-only directory with each stored run at RELEASE/NAME."""
    root = tmp_path_factory.mktemp("released")
    for release in RELEASES:
        unpack_release(release, "folders", root / release)
    return root


def make_start_from_spec(run_directory):
    spec = SPECS[run_directory.name] | {"modules": read_file(run_directory / "spec.yaml")["modules"]}
    return with_settings(spec, [("modules.default.start_from", {"checkpoint": str(run_directory)})])


@pytest.mark.parametrize("run", SINGLE_AGENT_RUNS)
def test_policy_returns_the_recorded_actions(stored_root, run):
    directory = stored_root / run
    expected = json.loads((directory.parent / "actions.json").read_text())[directory.name]
    np.testing.assert_allclose(
        compute_actions(directory, SPECS[directory.name]["env"]["id"]), expected, atol=1e-5
    )


@pytest.mark.parametrize("run", RUNS)
def test_checkpoint_evaluates_to_the_recorded_return(stored_root, run):
    _, model = checkpoint.load_model(checkpoint.locate_checkpoint(stored_root / run))
    expected = local_run.read_summary(stored_root / run)["evaluation"]
    assert evaluate(model, 2, ("last", 128))["return"] == pytest.approx(expected["return"], rel=1e-3)


@pytest.mark.parametrize("run", RUNS)
def test_a_run_resumes_with_its_reports_and_no_second_warm_up(stored_root, run, tmp_path):
    directory = shutil.copytree(stored_root / run, tmp_path / "run")
    before = read_reports(directory)
    summary = local_run.train(
        validate(read_file(directory / "spec.yaml") | {"steps": 160}), directory, resume=True
    )
    *previous, new = read_reports(directory)
    assert (summary["status"], previous, new["step"]) == ("finished", before, 160)
    assert new["metrics"]["module/default/updates"] > before[-1]["metrics"]["module/default/updates"]
    assert not any(record["lapsed"] for record in json.loads((directory / FILE_NAME).read_text())["records"])


def test_a_run_with_the_default_normalizers_resumes_from_its_original_spec(stored_root, tmp_path):
    directory = shutil.copytree(stored_root / "f69d771/tqc", tmp_path / "run")
    assert "connectors" not in SPECS["tqc"]["modules"]["default"]
    summary = local_run.train(validate(SPECS["tqc"] | {"steps": 160}), directory, resume=True)
    assert (summary["status"], summary["steps"]) == ("finished", 160)


@pytest.mark.parametrize("run", [run for run in SINGLE_AGENT_RUNS if run.startswith("f69d771")])
def test_frozen_module_started_from_a_checkpoint_returns_the_same_actions(stored_root, run, tmp_path):
    spec = with_settings(
        make_start_from_spec(stored_root / run), [("modules.default.frozen", True), ("steps", 32)]
    )
    assert local_run.train(validate(spec), tmp_path / "new")["status"] == "finished"
    env_id = spec["env"]["id"]
    np.testing.assert_allclose(
        compute_actions(tmp_path / "new", env_id), compute_actions(stored_root / run, env_id), atol=1e-5
    )


def test_start_from_requires_the_same_channel_order(stored_root, tmp_path):
    spec = make_start_from_spec(stored_root / "a2e3adf/board")
    with pytest.raises(SpecError, match=r"set env\.channels to last"):
        local_run.train(validate(spec), tmp_path / "new")
    channels_last = validate(with_settings(spec, [("env.channels", "last")]))
    assert local_run.train(channels_last, tmp_path / "new")["status"] == "finished"
