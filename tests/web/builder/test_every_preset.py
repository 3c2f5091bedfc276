"""Every preset, and the minimal spec of every learner, trains beyond compilation on each hardware branch."""

import json
import signal

import pytest

from tests.engine.test_default_widths import LEARNERS
from tests.web.builder.driver import Builder
from tests.web.harness import Server, wait_for
from training.run import local_run
from training.spec import presets, to_yaml

pytestmark = [pytest.mark.extended, pytest.mark.timeout(1200)]

TIMEOUT_SECONDS = 1000
MINIMAL_SPECS = {
    name: to_yaml(
        {
            "env": {"id": env},
            "modules": {
                "default": {"learner": {k: v for k, v in learner.items() if k in ("type", "quantiles")}}
            },
        }
    )
    for name, (env, learner) in LEARNERS.items()
}
SPECS = MINIMAL_SPECS | {name: presets.load_preset(name).text for name in presets.list_preset_names()}


@pytest.fixture(scope="module", params=["force_mkl", "force_onednn"])
def server(request, tmp_path_factory):
    with Server(tmp_path_factory.mktemp("home"), GYMDECK_PLUGINS=f"tests.engine.{request.param}") as server:
        yield server


@pytest.fixture(scope="module")
def owner_cookies(server, browser):
    with browser.new_context() as context:
        server.create_owner(context.new_page())
        return context.storage_state()


def is_past_compilation(reports):
    """The first report with updates precedes some compilation, and the second follows all of it."""
    update_counts = [
        min(count for name, count in report["metrics"].items() if name.endswith("/updates"))
        for report in reports
    ]
    return len(set(update_counts) - {0}) >= 2


def assert_no_fallback(log):
    assert "Compiling failed" not in log and "is rebuilt" not in log


@pytest.mark.parametrize("name", SPECS)
def test_from_the_command_line(server, tmp_path, name):
    def read_reports():
        lines = metrics_file.read_text().splitlines(keepends=True) if metrics_file.exists() else []
        return [json.loads(line) for line in lines if line.endswith("\n")]

    (tmp_path / "spec.yaml").write_text(SPECS[name])
    metrics_file, log_offset = tmp_path / "run/metrics.jsonl", len(server.output)
    process = server.spawn("train", tmp_path / "spec.yaml", "--out", tmp_path / "run")
    wait_for(lambda: process.poll() is not None or is_past_compilation(read_reports()), TIMEOUT_SECONDS)
    if process.poll() is None:
        process.send_signal(signal.SIGINT)
    process.wait()
    assert local_run.read_summary(tmp_path / "run")["error"] is None and is_past_compilation(read_reports())
    assert_no_fallback(server.output[log_offset:])


@pytest.mark.parametrize("name", SPECS)
def test_from_the_browser(server, page, name):
    def is_active():
        return server.get(f"runs/{run_id}")["status"] in ("queued", "running")

    builder = Builder(page, "/new/" if name in MINIMAL_SPECS else f"/new/?preset={name}")
    if name in MINIMAL_SPECS:
        builder.open_text(SPECS[name])
    run_id = builder.start_experiment()
    page.goto("about:blank")  # live charts would take a core from the run
    wait_for(lambda: not is_active() or is_past_compilation(server.get_reports(run_id)), TIMEOUT_SECONDS)
    server.api.post(f"runs/{run_id}/stop")
    wait_for(lambda: not is_active())
    run = server.get(f"runs/{run_id}")
    assert run["status"] in ("stopped", "finished") and is_past_compilation(server.get_reports(run_id)), run[
        "error"
    ]
    assert_no_fallback(json.dumps(server.get(f"runs/{run_id}/log")))
