import json
import re
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.engine.helpers import build_document
from training.core.errors import InputError
from training.model.describe import describe_model
from training.spec import SpecError, presets, read_document, to_yaml, untrusted, validate, with_settings
from training.spec.documents import read_file
from training.spec.scalars import has_decayed_to_zero, interpolate_schedule

VALID_SPEC = """name: café
steps: 100000
env: {id: CartPole-v1}
modules:
  default:
    learner: {type: ppo, lr: 0.0003}
"""


def parse_spec(text):
    return validate(read_document(text))


def get_problems(text):
    with pytest.raises(SpecError) as caught:
        parse_spec(text)
    return {problem.key: problem.message for problem in caught.value.problems}


@pytest.mark.parametrize(
    ("original", "replacement"),
    [
        ("0.0003", "3e-4"),
        ("0.0003", "'3E-4'"),
        ("0.0003", ".0003"),
        ("100000", "1e5"),
        ("100000", "100_000"),
        ("100000", "'100_000'"),
        ("100000", "' 1e5 '"),
        ("100000", "100000.0"),
        ("ppo", "PPO"),
        ("steps", "Steps"),
        ("type", "TYPE"),
        ("\n", "\r\n"),
        ("name", "\ufeffname"),
        ("name", "---\n# a comment\nevaluation:\nname"),
    ],
)
def test_alternative_notations_give_the_same_spec(tmp_path, original, replacement):
    (path := tmp_path / "spec.yaml").write_bytes(VALID_SPEC.replace(original, replacement).encode())
    assert validate(read_file(path)) == parse_spec(VALID_SPEC)


def test_json_is_read_too():
    assert parse_spec(json.dumps(read_document(VALID_SPEC), indent="\t")) == parse_spec(VALID_SPEC)


@pytest.mark.parametrize(
    ("original", "replacement", "key", "message"),
    [
        ("steps", "stpes", "stpes", "did you mean 'steps'?"),
        ("lr:", "gama:", "modules.default.learner.gama", "did you mean 'gamma'?"),
        ("ppo", "pppo", "modules.default.learner.type", "did you mean 'ppo'?"),
        ("type: ppo, ", "", "modules.default.learner.type", "required"),
        ("100000", "100,000", "steps", "ambiguous"),
        ("100000", "100.000", "steps", "write 100 or 100000"),
        ("100000", "1.5", "steps", "must be an integer"),
        ("100000", "true", "steps", "must be a number"),
        ("0.0003", ".nan", "modules.default.learner.lr", "finite"),
        ("0.0003", "-1", "modules.default.learner.lr", "must be at least 0, not -1"),
        ("0.0003", "[[5, 1], [5, 0]]", "modules.default.learner.lr", "strictly increasing"),
        ("steps: 100000", "steps: 1\nsteps: 2", "", 'duplicate key "steps"'),
        ("steps: 100000", "steps: 1\nSteps: 2", "steps", "duplicate key"),
        ("steps: 100000", "version: 2", "version", "must be 1"),
        ("steps: 100000", "mapping: [{module: defualt}]", "mapping.0.module", "did you mean 'default'?"),
        ("steps: 100000", "evaluation: {metric: retrun}", "evaluation.metric", "did you mean 'return'?"),
        ("steps: 100000", "steps: !!python/object/apply:os.getcwd []", "", "line 2"),
        (
            "env: {id: CartPole-v1}",
            "env: {id: x, copies: 1e6}",
            "env.copies",
            "must be at most 65_536, not 1_000_000",
        ),
        ("type: ppo", "tpye: ppo", "modules.default.learner.tpye", "did you mean 'type'?"),
        ("default:", "my policy:", "modules.my policy", "letters, digits, _ and -"),
        ("steps: 100000", "runtime: {device: cdua}", "runtime.device", "must be auto, cpu, cuda"),
        ("steps: 100000", "evaluation: {goal: minimise}", "evaluation.goal", "did you mean 'minimize'?"),
        ("steps: 100000", "mapping: [{draw: {}}]", "mapping.0.draw", "must have at least 1 item"),
        ("0.0003", "'[[0, 1], [5'", "modules.default.learner.lr", "a schedule of the form"),
    ],
)
def test_a_bad_spec_is_rejected_at_its_key(original, replacement, key, message):
    assert message in get_problems(VALID_SPEC.replace(original, replacement))[key]


@pytest.mark.parametrize("kernel", ["3x5", "3X5", "3 \N{MULTIPLICATION SIGN} 5", "[3, 5]"])
def test_a_kernel_is_a_height_by_a_width(kernel):
    spec = parse_spec(VALID_SPEC + f"    network: {{encoder: {{type: cnn, filters: [[8, {kernel}, 1]]}}}}")
    assert spec.modules["default"].network.encoder.filters[0].kernel == (3, 5)


def iter_keys(value, path=()):
    if isinstance(value, dict | list):
        for key, inner in value.items() if isinstance(value, dict) else enumerate(value):
            yield ".".join(map(str, (*path, key)))
            yield from iter_keys(inner, (*path, key))


def test_no_validation_error_uses_pydantics_wording():
    module = {"network": {"encoder": "cnn", "decoder": True}, "self_play": True}
    full = validate(build_document(module=module, mapping=[{"draw": {"default": 1}}])).document()
    messages = set()
    for key in iter_keys(full):
        for value in (None, "", "a b", -1.5, 10**400, [], [[]], {"x": b""}):
            try:
                validate(with_settings(full, [(key, value)]))
            except SpecError as error:
                messages |= {problem.message for problem in error.problems}
    assert len(messages) > 20
    assert not [message for message in messages if re.search(r"should|a valid|pattern|\^|[Ii]nput", message)]


def make_alias_bomb(template):
    return "\n".join(
        [
            "a0: &a0 {x: 1, y: 2}",
            *(f"a{n}: &a{n} " + template.replace("X", f"*a{n - 1}") for n in range(1, 12)),
        ]
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a: " + "[" * 5000, "levels deep"),
        ("a: &a [*a]", "levels deep"),
        (make_alias_bomb("[X, X, X, X, X, X, X, X]"), "aliases expanded"),
        ("# " + "x" * 300_000, "KB long"),
        ("", "a map of keys"),
    ],
    ids=["nested", "recursive", "aliases", "long", "empty"],
)
def test_a_spec_that_exceeds_a_limit_is_rejected(text, message):
    assert message in get_problems(text)[""]


def test_merge_keys_cannot_multiply_without_bound():
    assert "aliases expanded" in get_problems(make_alias_bomb("{<<: [X, X, X, X, X, X, X, X]}"))[""]


def test_a_file_in_another_encoding_is_named(tmp_path):
    (path := tmp_path / "spec.yaml").write_bytes(VALID_SPEC.encode("utf-16"))
    with pytest.raises(InputError, match=r"spec\.yaml: not UTF-8"):
        read_file(path)


json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=8),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=4), inner, max_size=3),
    max_leaves=6,
)
KEYS = [
    "steps",
    "env",
    "env.kwargs",
    "mapping",
    "connectors",
    "runtime.threads",
    "modules.default.learner.lr",
]
KEYS += [
    "modules.default.network.encoder",
    "modules.default.network.encoder.filters",
    "modules.default.self_play",
]


@given(st.sampled_from(KEYS), json_values)
def test_any_value_is_accepted_and_round_trips_or_is_rejected(key, value):
    try:
        spec = validate(with_settings(build_document(), [(key, value)]))
    except SpecError as error:
        assert error.problems
    else:
        assert parse_spec(to_yaml(spec.document())) == spec


@given(st.text("ab:-[]{},&*!|>'\" \n1.e", max_size=30))
def test_any_text_is_a_map_or_is_rejected(text):
    try:
        assert isinstance(read_document(text), dict)
    except SpecError as error:
        assert error.problems


def test_a_default_that_follows_another_key_stays_null():
    assert parse_spec(VALID_SPEC).document()["modules"]["default"]["learner"]["lr_vf"] is None


def test_a_setting_changes_one_use_of_an_alias():
    changed = with_settings(read_document("a: &x {k: [1, 2]}\nb: *x"), [("a.k.1", 5)])
    assert changed == {"a": {"k": [1, 5]}, "b": {"k": [1, 2]}}


@pytest.mark.parametrize(("step", "value"), [(0, 4), (10, 4), (15, 3), (20, 2), (25, 6), (99, 10)])
def test_a_schedule_is_linear_between_points_and_flat_outside(step, value):
    assert interpolate_schedule([(10, 4), (20, 2), (30, 10)], step) == value


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("env.id", "os:CartPole-v1"),
        ("env.kwargs.xml_file", "robot"),
        ("env.kwargs.maps", ["/etc/passwd"]),
        ("env.kwargs.model", "secret.xml"),
        ("modules.default.start_from.checkpoint", "/tmp/other.zip"),
    ],
)
def test_untrusted_spec_may_not_name_code_or_paths(key, value):
    untrusted.check_spec(validate(build_document(kwargs={"map_name": "4x4", "gravity": -9.8})))
    with pytest.raises(SpecError, match=key):
        untrusted.check_spec(validate(with_settings(build_document(), [(key, value)])))


@pytest.mark.parametrize("name", presets.list_preset_names())
def test_every_preset_builds(name):
    preset = presets.load_preset(name)
    assert preset.document["name"] == name
    assert preset.measured.startswith("Measured")
    assert describe_model(validate(preset.document))["modules"]


def test_the_command_line_and_the_spec_load_no_torch():
    modules = "training.cli, training.spec.presets, training.checkpoints.archive"
    code = f"import sys, {modules}; print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"


def test_an_unquoted_no_in_kwargs_is_ambiguous_even_after_being_rewritten():
    text = "env: {id: FrozenLake-v1, kwargs: {is_slippery: %s}}\nmodules: {a: {learner: {type: dqn, double: no}}}"
    with pytest.raises(SpecError, match=r"env\.kwargs\.is_slippery: no is ambiguous"):
        validate(read_document(to_yaml(read_document(text % "no"))))
    saved = to_yaml(validate(read_document(text % "'no'")).document())
    assert validate(read_document(saved)).env.kwargs == {"is_slippery": "no"}


def test_an_ambiguous_count_stays_so_after_being_rewritten():
    assert to_yaml(read_document("steps: 100.000")) == "steps: 100.000\n"


def test_jsons_escaped_emoji_is_one_character():
    assert read_document(r'{"name": "run \ud83d\ude80"}') == {"name": "run 🚀"}


@pytest.mark.parametrize("name", presets.list_preset_names())
def test_a_preset_that_is_trained_further_still_learns(name):
    spec = validate(presets.load_preset(name).document)
    assert not any(
        has_decayed_to_zero(getattr(module.learner, "lr", 1), spec.steps) for module in spec.modules.values()
    )


@pytest.mark.parametrize(
    ("replacement", "name"), [("a\xa0b", "a\xa0b"), ("👩\u200d🔬", "👩\u200d🔬"), ("", ""), ("2024", "2024")]
)
def test_a_name_is_any_line_of_text(replacement, name):
    text = f"name: {replacement}\nenv: {{id: CartPole-v1}}\nmodules: {{a: {{learner: ppo}}}}"
    assert validate(read_document(text)).name == name


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("name:\xa0a\nsteps: 1", "no-break spaces"),
        ("env:\n\tid: x", "not tabs"),
        ("```yaml\nsteps: 1\n```", "remove the ```"),
    ],
)
def test_syntax_error_in_pasted_text_names_its_cause(text, cause):
    with pytest.raises(SpecError, match=cause):
        read_document(text)
