"""Secrets are masked in specs, source code and messages, and nothing else is."""

import ast
import string
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from training.checkpoints.record import Code, History, Record
from training.checkpoints.redaction import redact_history
from training.core.redaction.documents import restore_secrets, split_secrets
from training.core.redaction.masker import Masker
from training.run.user_code import UserCode
from training.spec import presets, validate


@pytest.mark.parametrize(
    ("kwargs", "expected"),
    [
        ({"password": "hunter2"}, {"password": "<secret>"}),
        ({"dbPassword": 123456}, {"dbPassword": "<secret>"}),
        ({"broker": {"API-KEY": "abc", "port": 1}}, {"broker": {"API-KEY": "<secret>", "port": 1}}),
        ({"auth": ["grace", "hunter2"]}, {"auth": ["<secret>", "<secret>"]}),
        ({"credentials": {"value": "x"}}, {"credentials": {"value": "<secret>"}}),
        ({"db": "postgresql://grace:p@ss@db/x"}, {"db": "postgresql://grace:<secret>@db/x"}),
        ({"url": "https://h/?a=1&access_token=abc&b=2"}, {"url": "https://h/?a=1&access_token=<secret>&b=2"}),
        ({"dsn": "Server=h;Pwd=hunter2;"}, {"dsn": "Server=h;Pwd=<secret>;"}),
        ({"argv": ["--password", "hunter2", "-v"]}, {"argv": ["--password", "<secret>", "-v"]}),
        ({"command": "sim --api-key abc -v"}, {"command": "sim --api-key <secret> -v"}),
        ({"key": "9f86d081884c7d659a2feaa0c55ad015"}, {"key": "<secret>"}),
    ],
)
def test_a_spec_is_split_from_its_secrets_and_restored(kwargs, expected):
    def make_spec(kwargs):
        env = {"kwargs": kwargs, "wrappers": [{"type": "a.B", **kwargs}]}
        return {"env": env, "evaluation": {"env": env}}

    masked, secrets = split_secrets(make_spec(kwargs))
    assert masked == make_spec(expected)
    assert restore_secrets(masked, secrets) == make_spec(kwargs)
    assert split_secrets(masked) == (masked, [])


def test_ordinary_settings_are_not_masked():
    kwargs = {"max_tokens": 4096, "token": "ETH", "pad_token": "<pad_id>", "key": "observation", "keys": 3}
    kwargs |= {"author": "grace", "use_auth": True, "password_file": "a.txt", "map": "SFFFFHFHFFFHHFFG" * 4}
    specs = [{"env": {"kwargs": kwargs, "info": {"secret": "last"}}, "modules": {"auth": {"type": "ppo"}}}]
    specs += [validate(presets.read_file_or_preset(name)).document() for name in presets.list_preset_names()]
    assert [split_secrets(spec)[1] for spec in specs] == [[]] * len(specs)


@pytest.mark.parametrize(
    "source",
    [
        'API_KEY = "{}"',
        'é = "é"; self.password: str = b"{}"',
        'USER, PASSWORD = "grace", "{}"',
        'connect(host="h", token="{}")',
        "def __init__(self, host='h', secret='{}', *, port=1): pass",
        'HEADERS = {{"X-Api-Key": "{}"}}',
        'os.environ["SIM_TOKEN"] = "{}"',
        'key = os.getenv("SIM_API_KEY", "{}")',
        'api_key = os.environ.get("SIM") or "{}"',
        'parser.add_argument("--password", default="{}")',
        'client.login(user, "{}")',
        'def get_password():\n    return """{}"""',
        'url = f"redis://:{}@{{host}}/0"',
        'header = "Bearer {}"',
        "step()  # old password: {}",
        "    lambda: Sim(password='{}'),",
    ],
)
def test_a_secret_literal_is_masked_in_source(source):
    masked = Masker().mask_source(source.format("hunter2-x"))
    assert masked == source.format("<secret>") == Masker().mask_source(masked)


@pytest.mark.parametrize("key", ["sk-" + "aB3" * 8, "AKIA" + "A1" * 8, "9f86d081884c7d659a2feaa0c55ad015"])
def test_a_key_is_recognized_by_its_format(key):
    assert Masker().mask_source(f'Client("{key}")') == 'Client("<secret>")'


def test_ordinary_source_is_not_masked():
    sources = [path.read_text() for path in (Path(__file__).parents[2] / "examples").glob("*.py")]
    sources.append(
        'password = os.environ["SIM_PASSWORD"]\nconnect(password=password, token=os.getenv("TOKEN"))'
    )
    assert [Masker().mask_source(source) for source in sources] == sources


@given(st.text(string.printable + "é€", min_size=8, max_size=40).filter(lambda text: text not in "<secret>"))
def test_any_password_is_masked_in_source_and_then_in_messages(password):
    source, masker = f"PASSWORD = {password!r}\nSTEPS = 3\n", Masker()
    masker.add_sources([source])
    assert ast.unparse(ast.parse(masker.mask_source(source))) == "PASSWORD = '<secret>'\nSTEPS = 3"
    assert masker.mask_text(f"denied → {password} → {password!r}").count("<secret>") >= 2


def test_a_secret_from_an_environment_variable_is_masked(monkeypatch, tmp_path):
    monkeypatch.setenv("SIM_API_KEY", "from-the-shell")
    monkeypatch.setenv("PWD", str(tmp_path))
    masker = Masker()
    masker.add_environment_variables()
    assert masker.mask_text(f"{tmp_path}: bad from-the-shell") == f"{tmp_path}: bad <secret>"


def test_a_package_entry_point_is_defined_by_its_environment_and_base_class(tmp_path, monkeypatch):
    files = {
        "__init__.py": "from .sim import Sim",
        "sim.py": "from . import base, settings\nclass Sim(base.Base): pass",
        "base.py": "import gymnasium\nclass Base(gymnasium.Env): pass",
        "settings.py": "class Settings: pass",
    }
    (tmp_path / "plant").mkdir()
    for name, text in files.items():
        (tmp_path / "plant" / name).write_text(text)
    monkeypatch.syspath_prepend(tmp_path)
    code = UserCode()
    code.add_entry_point(__import__("plant").__name__)
    assert [name for name in code.texts if not code.is_definition(name)] == ["plant/settings.py"]


def test_a_stored_record_without_flags_keeps_only_its_environment_classes():
    texts = {"a" * 64: "class Sim(gym.Env):\n    password = 'hunter2'\n", "b" * 64: "HOST = 'internal'\n"}
    code = {f"{sha256[0]}.py": Code(sha256=sha256, logic=sha256) for sha256 in texts}
    redacted = redact_history(History(records=[Record(code=code)], texts=texts), Masker())
    assert [text for _, _, text in redacted.files] == [
        "class Sim(gym.Env):\n    password = '<secret>'\n",
        None,
    ]
