"""Wrappers by import path, environment packages, data files and plugins that fail to load."""

import sys

import gymnasium
import pytest

from tests.engine.helpers import build_spec
from training.core import registry
from training.core.errors import InputError
from training.envs import catalog, suites
from training.envs.layout import probe_layout
from training.spec import untrusted, validate
from training.spec.wrappers import GymnasiumWrapper


def make_wrapped_spec(*wrappers, env="Pendulum-v1", **keywords):
    return build_spec(env, settings={"env.wrappers": list(wrappers)}, **keywords)


def test_a_wrapper_by_import_path_gets_its_arguments_and_is_saved():
    checked = make_wrapped_spec({"type": "gymnasium.wrappers.FrameStackObservation", "stack_size": 5})
    assert probe_layout(validate(checked.document()).env).agents["agent"].parts["observation"].shape == (5, 3)


@pytest.mark.parametrize(
    ("path", "message"),
    [
        ("gymnasium.wrappers.ClipActon", "did you mean 'ClipAction'"),
        ("textwrap.dedent", "not a wrapper class"),
        ("absent.Wrapper", "No module named 'absent'"),
    ],
)
def test_an_import_path_that_is_not_a_wrapper_is_rejected(path, message):
    with pytest.raises(InputError, match=rf"env\.wrappers\.0\.type: .*{message}"):
        probe_layout(make_wrapped_spec(path).env)


@pytest.mark.parametrize("kind", GymnasiumWrapper.__subclasses__())
def test_each_of_gymnasiums_wrappers_in_the_form_works(kind):
    env = catalog.make_env(make_wrapped_spec(kind().type, kwargs={"render_mode": "rgb_array"}).env)
    env.reset(seed=0)
    assert type(env).__name__ == kind.wrapper
    assert env.step(env.action_space.sample())[0] in env.observation_space


@pytest.fixture
def plugins(monkeypatch, tmp_path):
    def load_plugins(*names):
        monkeypatch.setenv("GYMDECK_PLUGINS", ",".join(map(str, names)))
        registry.load_plugins.cache_clear()
        return registry.load_plugins()

    monkeypatch.syspath_prepend(tmp_path)
    yield load_plugins
    registry.broken_plugins.clear()
    load_plugins()


def test_a_server_takes_an_import_path_only_from_a_listed_module(plugins):
    checked = make_wrapped_spec("gymnasium.wrappers.ClipAction")
    plugins("gymnasium.wrapp", "json")
    with pytest.raises(InputError, match=r"needs gymnasium\.wrappers in GYMDECK_PLUGINS"):
        untrusted.check_spec(checked)
    plugins("gymnasium.wrappers")
    untrusted.check_spec(checked)


def test_a_broken_plugin_is_named_only_where_something_is_missing(plugins, tmp_path):
    (tmp_path / "half_written.py").write_text("x = 1\ny = (\n")
    assert list(plugins(tmp_path / "half_written.py", "json")) == ["json"]
    assert probe_layout(build_spec("CartPole-v1").env).id == "CartPole-v1"
    with pytest.raises(InputError, match=r"does not load: SyntaxError: .*\(half_written.py, line 2\)"):
        probe_layout(build_spec("Mine-v0").env)


@pytest.fixture
def family(monkeypatch, tmp_path):
    """Register two environment packages, one of which raises on import."""
    (tmp_path / "working.py").write_text(
        "import gymnasium\ngymnasium.register('Working/Pole-v0', 'gymnasium.envs.classic_control:CartPoleEnv')"
    )
    (tmp_path / "faulty.py").write_text(
        "import pathlib\npathlib.Path(__file__).with_suffix('.ran').touch()\n1 / 0"
    )
    monkeypatch.syspath_prepend(tmp_path)
    listed = (
        suites.Suite("faulty", "Faulty/", "faulty"),
        suites.Suite("working", "Working/", "working"),
    )
    monkeypatch.setattr(suites, "SUITES", listed)
    yield
    suites.load_suite.cache_clear()
    gymnasium.registry.pop("Working/Pole-v0", None)
    sys.modules.pop("working", None)


def test_only_the_package_that_has_the_id_is_imported(family, tmp_path):
    assert probe_layout(build_spec("working/pole-v0").env).id == "Working/Pole-v0"
    assert not (tmp_path / "faulty.ran").exists()


def test_a_package_that_fails_hides_no_other(family):
    assert "Working/Pole-v0" in catalog.list_environments()
    with pytest.raises(InputError, match="faulty does not load: ZeroDivisionError"):
        probe_layout(build_spec("Faulty/Pole-v0").env)


@pytest.mark.parametrize(
    ("env", "package"),
    [
        ("MinAtar/Breakout-v1", "minatar"),
        ("highway-fast-v0", "highway-env"),
        ("FetchReach-v4", "gymnasium-robotics"),
    ],
)
def test_a_missing_package_is_named(monkeypatch, env, package):
    absent = [family._replace(package=f"absent_{family.package}") for family in suites.SUITES]
    monkeypatch.setattr(suites, "SUITES", absent)
    with pytest.raises(InputError, match=f'pip install "{package}"'):
        probe_layout(build_spec(env).env)


@pytest.fixture
def data(monkeypatch, tmp_path):
    """Return GYMDECK_DATA, which has a symlink to a file outside it. The working directory is its sibling."""
    for name in ("data/train/2024.csv", "data/PRICES.CSV", "secret.csv", "work/notes/today"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "data/link.csv").symlink_to(tmp_path / "secret.csv")
    monkeypatch.setenv("GYMDECK_DATA", str(tmp_path / "data"))
    monkeypatch.chdir(tmp_path / "work")
    return tmp_path / "data"


def resolve_env_kwargs(monkeypatch, kwargs):
    """Return the kwargs that the environment receives on a server."""
    checked = build_spec("CartPole-v1", kwargs=kwargs)
    untrusted.check_spec(checked)
    monkeypatch.setattr(catalog, "_create_unwrapped", lambda spec, name, kind, **kwargs: kwargs)
    return catalog.make_env(checked.env)


@pytest.mark.parametrize(
    ("key", "name"), [("source", "train/2024.csv"), ("x", "PRICES.CSV"), ("data_dir", "train")]
)
def test_a_file_in_the_data_directory_resolves_to_its_absolute_path(data, monkeypatch, key, name):
    assert resolve_env_kwargs(monkeypatch, {key: name}) == {key: str(data / name)}
    assert resolve_env_kwargs(monkeypatch, {key: [str(data / name)]}) == {key: [str(data / name)]}


@pytest.mark.parametrize("text", ["BTC/USDT", "m/s", "train", "BRK.B", "0.5", "x" * 5000])
def test_text_that_is_not_a_path_is_unchanged(data, monkeypatch, text):
    assert resolve_env_kwargs(monkeypatch, {"unit": text}) == {"unit": text}


@pytest.mark.parametrize(
    "text",
    [
        "../secret.csv",
        "train/../../secret.csv",
        "link.csv",
        "{outside}",
        "~/x",
        "notes/today",
        "notes/new",
        "absent.csv",
    ],
)
def test_a_server_rejects_paths_outside_the_data_directory(data, text):
    kwargs = {"source": text.format(outside=data.parent / "secret.csv")}
    with pytest.raises(InputError, match=r"env\.kwargs\.source: .*GYMDECK_DATA"):
        untrusted.check_spec(build_spec(kwargs=kwargs))
    with pytest.raises(InputError, match=r"evaluation\.env\.kwargs\.source: .*GYMDECK_DATA"):
        untrusted.check_spec(build_spec(evaluation={"env": {"kwargs": kwargs}}))
