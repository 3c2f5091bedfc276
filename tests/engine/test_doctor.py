import pytest
from click.testing import CliRunner

from tests.engine.helpers import needs_cuda, run_cli
from training import doctor
from training.cli import cli


def test_the_doctor_runs_each_check_and_fails_on_a_fault(tmp_path):
    (plugin := tmp_path / "broken.py").write_text("1 / 0")
    result = run_cli("doctor", plugins=str(plugin), CXX="false", CUDA_VISIBLE_DEVICES="")
    lines = [" ".join(line.split()) for line in result.stdout.splitlines()]
    assert result.returncode == 1
    assert {
        "ok video of CartPole-v1: renders",
        "absent GPU: PyTorch detects no GPU, so runs use the CPU",
    } <= set(lines)
    assert any(line.startswith("fault compiler: ") for line in lines)
    assert f"fault plugin {plugin}: ZeroDivisionError: division by zero (broken.py, line 1)" in lines


def test_absent_optional_component_exits_with_0(monkeypatch):
    monkeypatch.setattr(doctor, "run_checks", lambda: [doctor.Finding("absent", "GPU", "none")])
    assert CliRunner().invoke(cli, ["doctor"]).exit_code == 0


@pytest.mark.parametrize(
    "learner", [pytest.param(name, marks=needs_cuda) for name in ("ppo", "trpo", "dqn", "sac", "td3")]
)
def test_every_learner_agrees_with_the_cpu(learner):
    finding = doctor.compare_with_cpu(learner, "cuda:0")
    assert finding.state == "ok", finding.text
