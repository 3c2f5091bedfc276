"""Tests the example learner in examples/, from the form's schema to an export.

It runs in a subprocess, because a spec type cannot be unregistered.
"""

import ast
import json
import subprocess
import sys

import numpy as np
import onnxruntime
import pytest

from tests.engine.helpers import ROOT, process_options, read_reports

SOURCE = (ROOT / "examples/a2c.py").read_text()
SESSION = """
import json, sys
from pathlib import Path

from tests.engine.helpers import SMALL, train_run
from training.deploy.export import export_onnx
from training.checkpoints.checkpoint import locate_checkpoint
from training.service.inspector import handle_request
from training.service.messages import CatalogRequest

out = Path(sys.argv[1])
schema = handle_request(CatalogRequest()).spec_schema
arguments = "Bit", {"type": "a2c", "lr": 0.02}, None, {"network": {"encoder": SMALL}}
summaries = [
    train_run(out / "run", *arguments, copies=4, steps=steps, resume=resume, runtime={"compile": "on"})
    for steps, resume in ((320, False), (640, True))
]
export_onnx(locate_checkpoint(out / "run"), out / "policy.onnx", None)
(out / "results.json").write_text(json.dumps({"schema": schema, "summaries": summaries}))
"""


@pytest.fixture(scope="module")
def output_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("a2c")
    subprocess.run([sys.executable, "-c", SESSION, directory], check=True, **process_options("examples.a2c"))
    return directory


def read_result(output_directory, key):
    return json.loads((output_directory / "results.json").read_text())[key]


def test_example_is_short_and_imports_only_public_names():
    modules = {node.module for node in ast.walk(ast.parse(SOURCE)) if isinstance(node, ast.ImportFrom)}
    assert modules == {"typing", "torch", "training.plugins"}
    assert len(SOURCE.splitlines()) < 60


def test_learner_appears_in_the_form_schema(output_directory):
    definitions = read_result(output_directory, "schema")["$defs"]
    assert definitions["A2CSpec"]["properties"]["epochs"]["default"] == 1
    assert "#/$defs/A2CSpec" in json.dumps(definitions["ModuleSpec"]["properties"]["learner"])


def test_learner_trains_compiled(output_directory):
    summary = read_result(output_directory, "summaries")[-1]
    assert (summary["runtime"]["compile"], summary["evaluation"]["return"]) == (True, 1)


def test_resume_continues_the_step_and_update_counts(output_directory):
    last = read_reports(output_directory / "run")[-1]
    assert (last["step"], last["metrics"]["module/default/updates"]) == (640, 20)


def test_exported_policy_takes_the_learned_actions(output_directory):
    session = onnxruntime.InferenceSession(output_directory / "policy.onnx")
    (action,) = session.run(None, {"observation": np.float32([[-1, 0], [1, 0]])})
    assert action.tolist() == [-1, 1]
