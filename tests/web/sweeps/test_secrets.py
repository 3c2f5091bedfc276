import sys

import pytest

from tests.web.factories import SPEC
from training.service import inspector
from training.service.messages import CheckRequest
from training.spec import SpecError, to_yaml
from webapp.sweeps.models import Sweep


def test_the_spec_of_a_trial_shows_no_secret(start_sweep, member, client):
    sweep = start_sweep(parameters=[{"key": "modules.default.learner.lr", "values": [0.1]}])
    env = {"id": "CartPole-v1", "kwargs": {"password": "hunter2"}}
    Sweep.objects.update(text=to_yaml(SPEC | {"env": env}))
    client.force_login(member)
    trial_path = f"/sweeps/{sweep.pk}/trials/{sweep.trials.get().number}/"
    assert client.get(f"/api/v1{trial_path}spec").json()["env"]["kwargs"] == {"password": "<secret>"}
    page = client.get(f"{trial_path}new/")
    assert page.status_code == 200 and "hunter2" not in page.text


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("env.kwargs.password", "hunter2"),
        ("env.kwargs", {"api_key": "hunter2"}),
        ("env.kwargs.source", "postgresql://ada:hunter2@localhost/prices"),
    ],
)
def test_a_swept_value_with_a_secret_is_rejected(start_sweep, key, value):
    with pytest.raises(SpecError, match="must not contain a secret") as raised:
        start_sweep(parameters=[{"key": key, "values": [value]}])
    assert "hunter2" not in str(raised.value)


def test_a_check_does_not_quote_the_secret_of_a_plugin(tmp_path, monkeypatch):
    source = "import gymnasium\nAPI_KEY = 'plugin-hunter2'\ndef connect():\n    raise OSError(f'denied {API_KEY}')\n"
    (tmp_path / "denied_plugin.py").write_text(source + "gymnasium.register('Denied-v0', connect)\n")
    monkeypatch.syspath_prepend(tmp_path)
    __import__("denied_plugin")
    try:
        (problem,) = inspector.handle_request(CheckRequest(spec=SPEC | {"env": {"id": "Denied-v0"}})).problems
    finally:
        del sys.modules["denied_plugin"], sys.modules["gymnasium"].registry["Denied-v0"]
    assert "denied <secret>" in problem.message
