import json
import signal
import subprocess
import sys
import time

import psutil
import pytest
from click.testing import CliRunner

from tests.engine.helpers import ROOT, build_document, process_options, read_reports, run_cli
from training.checkpoints import archive, checkpoint
from training.cli import cli
from training.envs.dry_run import check_environment
from training.service.inspector import handle_request
from training.service.messages import EnvironmentRequest
from training.spec import to_yaml
from training.spec.environment import EnvSpec

ENDLESS_SPEC = build_document(
    kwargs={"fault": "slow"}, copies=2, rollout=8, steps=10**7, runtime={"env_processes": 2, "compile": "off"}
)


def invoke_cli(*arguments):
    return CliRunner().invoke(cli, list(map(str, arguments)))


def write_spec(tmp_path, content):
    (path := tmp_path / "spec.yaml").write_text(to_yaml(content))
    return path


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def has_exited(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_check_lists_the_layers():
    arguments = (
        "check",
        "cartpole-ppo",
        "--set",
        "modules.default.network.encoder.hidden=[7]",
        "--set",
        "env.id=cartpole-V1",
    )
    layers = json.loads(invoke_cli(*arguments, "--json").stdout)["modules"]["default"]["layers"]
    assert [(row["shape"], row["parameters"], row["optimizer"]) for row in layers] == [
        ([7], 35, "policy"), ([2], 16, "policy"), ([7], 35, "critic"), ([1], 8, "critic"),
    ]  # fmt: skip
    assert "94 parameters" in invoke_cli(*arguments).stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["check", "cartpole-pop"], "did you mean 'cartpole-ppo'?"),
        (["check", "cartpole-ppo", "--set", "seed"], "key.key=value"),
        (
            ["check", "cartpole-ppo", "--set", "env.id=CartPoel-v1"],
            "env.id: no environment 'CartPoel-v1'; did you mean 'CartPole-v1'?",
        ),
        (["check", "cartpole-ppo", "--set", "env.kwargs.poles=2"], "env.kwargs.poles: unknown parameter"),
        (["train", "cartpole-ppo", "--out", "OUT", "--set", "runtime.device=cuda:99"], "runtime.device"),
        (["evaluate", "OUT"], "No such file"),
        (["export", ROOT / "README.md", "--onnx", "OUT"], "README.md: damaged, or not a checkpoint"),
    ],
)
def test_bad_input_exits_with_2_and_leaves_nothing(tmp_path, arguments, message):
    result = invoke_cli(*(tmp_path / "out" if argument == "OUT" else argument for argument in arguments))
    assert (result.exit_code, message in result.stderr) == (2, True), result.stderr
    assert not list(tmp_path.iterdir())


def test_a_failed_run_exits_with_1(tmp_path):
    result = run_cli(
        "train",
        write_spec(tmp_path, build_document(kwargs={"fault": "reward", "after": 9})),
        "--out",
        tmp_path / "run",
    )
    assert result.returncode == 1
    assert result.stderr.endswith("Error: at step 10: the environment gave an infinite reward\n")


def test_ctrl_c_checkpoints_and_the_run_directory_is_locked_while_training(tmp_path):
    arguments = ["train", str(write_spec(tmp_path, ENDLESS_SPEC)), "--out", str(out := tmp_path / "run")]
    with subprocess.Popen([sys.executable, "-m", "training", *arguments], **process_options()) as process:
        try:
            wait_until(lambda: (out / "metrics.jsonl").exists() and (out / "metrics.jsonl").stat().st_size)
            assert "another run is training" in invoke_cli(*arguments, "--resume").stderr
        finally:
            process.send_signal(signal.SIGINT)
    summary = json.loads((out / "summary.json").read_text())
    assert (process.returncode, summary["status"]) == (0, "stopped")
    assert (
        archive.read_manifest(checkpoint.locate_checkpoint(out)).step
        == summary["steps"]
        == read_reports(out)[-1]["step"]
    )


def test_the_engine_runs_without_django_or_celery_and_writes_tensorboard_events(tmp_path):
    for name in ("django", "celery"):
        (tmp_path / f"{name}.py").write_text("raise ImportError")
    path = write_spec(tmp_path, build_document(steps=256))
    assert (
        run_cli(
            "train", path, "--out", tmp_path / "run", "--tensorboard", PYTHONPATH=str(tmp_path)
        ).returncode
        == 0
    )
    assert b"module/default/kl" in next(tmp_path.glob("run/tensorboard/events.*")).read_bytes()


def test_with_no_compiler_a_run_is_eager_and_warns(tmp_path):
    path = write_spec(tmp_path, build_document(steps=1, runtime={"compile": "on"}))
    assert (
        "No C++ compiler" in run_cli("train", path, "--out", tmp_path / "run", CXX="no-such-compiler").stderr
    )
    assert json.loads((tmp_path / "run/summary.json").read_text())["runtime"]["compile"] is False


def test_the_example_plugin_learns_and_its_checkpoint_needs_it(tmp_path):
    plugin = {"plugins": "beacon", "PYTHONPATH": str(ROOT / "examples")}
    assert (
        run_cli("train", ROOT / "examples/beacon.yaml", "--out", tmp_path / "run", **plugin).returncode == 0
    )
    assert read_reports(tmp_path / "run")[-1]["metrics"]["info/success"] > 0.95
    assert "unknown type 'offset'" in run_cli("evaluate", tmp_path / "run").stderr


@pytest.mark.parametrize("ending", ["terminated", "orphaned"])
def test_a_child_checkpoints_on_sigterm_and_dies_with_its_parent(tmp_path, ending):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(
        [sys.executable, "-m", "training.service.child"], **pipes, **process_options()
    ) as child:
        print(
            json.dumps({"job": "train", "spec": ENDLESS_SPEC, "out": str(tmp_path)}),
            file=child.stdin,
            flush=True,
        )
        events = map(json.loads, child.stdout)
        next(event for event in events if event["event"] == "report")
        descendants = psutil.Process(child.pid).children()
        child.terminate() if ending == "terminated" else child.stdin.close()
        final_events = [
            event for event in events if event["event"] == "end" or event.get("is_recovery") is False
        ]
    assert [event.get("status") for event in final_events] == (
        [None, "stopped"] if ending == "terminated" else []
    )
    wait_until(lambda: all(map(has_exited, descendants)))


def test_the_inspector_reports_spaces_and_unsupported_types():
    (agent,) = handle_request(EnvironmentRequest(env={"id": "Pendulum-v1"})).description["agents"]
    assert (agent["observation"], agent["action"]) == ("Box(3, float32)", "Box(1, float32, -2..2)")
    assert (list(agent["unfit"]["learners"]), list(agent["unfit"]["encoders"])) == (
        ["dqn"],
        ["cnn", "per_key"],
    )
    assert handle_request(EnvironmentRequest(env={"id": "os:Pendulum-v1"})).problems[0].key == "env.id"


def test_checking_an_environment_lists_its_problems():
    assert check_environment(EnvSpec(id="Taxi-v4")) == {"steps": 500, "problems": []}
    bounds, dtype = check_environment(EnvSpec(id="tiny/Sloppy-v0"))["problems"]
    assert bounds == "the observation is out of bounds: it spans 6 to 6 in Box(1, float32, 0..5)"
    assert dtype == "the observation has dtype float64, but its space has dtype float32"
    broken = check_environment(EnvSpec(id="tiny/Counter-v0", kwargs={"fault": "observation", "after": 7}))
    assert broken["problems"][-1] == "at step 8: the environment gave NaN observation"


def test_mujoco_leaves_no_log_file_and_prints_no_deprecation(tmp_path):
    arguments = [sys.executable, "-m", "training", "check", "halfcheetah-ppo"]
    result = subprocess.run(arguments, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert "deprecated" not in result.stdout + result.stderr
    assert list(tmp_path.iterdir()) == []
