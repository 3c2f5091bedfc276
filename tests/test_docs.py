"""The manual's examples run unchanged, and its links resolve."""

import re
import subprocess
import sys

import pytest

import gymdeck
from tests.pages import ROOT, read_code_blocks, run_shell_script
from training.model.describe import describe_model
from training.spec import read_document, validate

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]


def read_anchors(page):
    """Return the page's explicit anchors, and those that GitHub derives from its headings."""
    text = re.sub(r"^```.*?^```", "", page.read_text(), flags=re.DOTALL | re.MULTILINE)
    headings = re.findall(r"^#+ (.+)", text, re.MULTILINE)
    slugs = {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}
    return slugs | set(re.findall(r'<a id="([^"]+)">', text))


@pytest.mark.parametrize(
    "text",
    read_code_blocks("spec.md", "yaml") + read_code_blocks("environments.md", "yaml"),
    ids=lambda text: re.search(r"id: ([^,}\n]+)", text)[1],
)
def test_each_example_spec_builds(text, monkeypatch):
    monkeypatch.chdir(ROOT)
    assert describe_model(validate(read_document(text)))["modules"]


@pytest.mark.parametrize(
    ("page", "output_file"), [("command-line.md", "policy.onnx"), ("plugins.md", "beacon.onnx")]
)
@pytest.mark.extended
def test_commands_and_code_of_a_page_run(tmp_path, page, output_file):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    run_shell_script("".join(read_code_blocks(page, "sh")), tmp_path)
    subprocess.run(
        [sys.executable, "-c", "".join(read_code_blocks(page, "python"))], check=True, cwd=tmp_path
    )
    assert (tmp_path / output_file).stat().st_size > 1000


@pytest.mark.extended
def test_getting_started_trains_a_successful_policy(tmp_path):
    for name, language in (("oven.py", "python"), ("oven.yaml", "yaml")):
        (tmp_path / name).write_text(*read_code_blocks("getting-started.md", language))
    run_shell_script("".join(read_code_blocks("getting-started.md", "sh")), tmp_path)
    assert gymdeck.open(tmp_path / "runs/oven/seed-0").metrics()["evaluation/info/is_success"].iloc[-1] >= 0.9
    assert (tmp_path / "oven.onnx").exists()


def test_the_tensor_environment_of_the_manual_trains(tmp_path):
    (tmp_path / "drift.py").write_text(*read_code_blocks("environments.md", "python"))
    spec = {
        "steps": 4096,
        "env": {"id": f"{tmp_path}/drift.py:Drift"},
        "modules": {"default": {"learner": "ppo"}},
    }
    assert gymdeck.train(spec, out=tmp_path / "run").summary["evaluation"]["return"] > -15


def test_the_reference_is_current():
    generated = subprocess.check_output([sys.executable, "-m", "training.spec.reference"], text=True)
    assert (ROOT / "docs/spec-reference.md").read_text() == generated


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_linked_files_and_anchors_exist(page):
    broken_links = []
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", page.read_text()):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in read_anchors(target)):
            broken_links.append(link)
    assert broken_links == []
