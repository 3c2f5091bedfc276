"""Every form edit keeps each YAML comment with its entry."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from training.spec import presets
from webapp.builder.drafts import Draft, parse_form_document

TEXT = """\
# About the file
name: 'not # a comment'  # on name

# The budget
steps: 100_000  # on steps
env: {id: CartPole-v1}
modules:
  # About hero
  hero:  # on hero
    connectors:
      # About flatten
      - flatten  # on flatten
      # About the stack
      - type: frame_stack  # on the stack
        frames: 2  # on frames
    learner:
      type: ppo
      # Rates
      lr: 3e-4  # on lr
      # About gamma
      gamma: 0.9  # on gamma
      # entropy: 0.01
  # About baseline
  baseline:
    learner: random  # on random

# Evaluation
evaluation:
  # Often
  every: 5
# The end
"""
LINES = TEXT.splitlines(keepends=True)
CONNECTORS = ["modules", "hero", "connectors"]


def remove_lines(*substrings):
    return "".join(line for line in LINES if not any(substring in line for substring in substrings))


def get_at_path(document, path):
    for key in path:
        document = document[int(key) if isinstance(document, list) else key]
    return document


def edit_yaml(text=TEXT, cleared=(), path=(), to=None, **settings):
    """Return `text` after the form removed the keys in `cleared`, and set or moved the entries at `path`."""
    document = parse_form_document(text)
    for *section, key in (key.split(".") for key in cleared):
        del get_at_path(document, section)[key]
    entries = get_at_path(document, path)
    if isinstance(entries, dict):
        entries |= settings
    if to is not None and isinstance(entries, list):
        entries[:] = [entries[int(old)] for old in sorted(to, key=to.get)]
    elif to is not None:
        moved = {new: entries[old] for old, new in to.items()}
        entries.clear()
        entries |= moved
    moves = [] if to is None else [{"path": path, "to": to}]
    edited = Draft(text=text, document=document, moves=moves).to_yaml()
    assert parse_form_document(edited) == document
    return edited


@pytest.mark.parametrize(
    "text", [TEXT, *(presets.load_preset(name).text for name in presets.list_preset_names())], ids=len
)
def test_unedited_text_is_unchanged(text):
    assert edit_yaml(text) == text


@pytest.mark.parametrize(
    "key",
    [
        "name",
        "steps",
        "modules.hero.learner.lr",
        "modules.hero.learner.gamma",
        "modules.hero.connectors.1.frames",
    ],
)
def test_clearing_a_field_removes_only_its_line(key):
    assert edit_yaml(cleared=[key]) == remove_lines(f"# on {key.rpartition('.')[2]}")


def test_clearing_the_last_field_of_a_section_keeps_surrounding_comments():
    assert edit_yaml(cleared=["evaluation.every"]) == remove_lines("every").replace(
        "evaluation:", "evaluation: {}"
    )


def test_removing_an_item_removes_its_comments():
    assert edit_yaml(path=CONNECTORS, to={"1": "0"}) == remove_lines("flatten")
    assert edit_yaml(path=CONNECTORS, to={"0": "0"}) == remove_lines("the stack", "frames")


def test_moving_an_item_moves_its_comments():
    assert edit_yaml(path=CONNECTORS, to={"0": "1", "1": "0"}) == "".join(
        LINES[:10] + LINES[12:15] + LINES[10:12] + LINES[15:]
    )


def test_removing_one_of_two_equal_items_keeps_the_other_comment():
    text = "hidden: [\n  64,  # first\n  64,  # second\n]\n"
    assert edit_yaml(text, path=["hidden"], to={"1": "0"}) == "hidden:\n- 64  # second\n"


def test_renamed_module_keeps_its_order_and_comments():
    assert edit_yaml(path=["modules"], to={"hero": "ace", "baseline": "baseline"}) == TEXT.replace(
        "hero:", "ace:"
    )


def test_removing_a_module_keeps_the_comments_of_its_siblings():
    assert edit_yaml(path=["modules"], to={"hero": "hero"}) == remove_lines("baseline", "random")


def test_changing_the_learner_keeps_the_comments_of_remaining_settings():
    edited = edit_yaml(cleared=["modules.hero.learner.lr"], path=["modules", "hero", "learner"], type="trpo")
    assert edited == remove_lines("on lr").replace("ppo", "trpo")


def test_editing_an_aliased_value_keeps_the_comments():
    text = "a: &same  # first\n  lr: 1  # tuned\nb: *same  # second\n"
    assert edit_yaml(text, path=["b"], lr=2) == "a:  # first\n  lr: 1  # tuned\nb:  # second\n  lr: 2\n"


@pytest.mark.parametrize(
    "text",
    [
        "a:\n    b:\n        - 1  # four spaces\n",
        "a:\n- b: 1  # flush dashes\n",
        "a: |  # a block\n  # text\n\n  more\n# after\nb: 1\n",
        "a: &base\n  b: 1\nc:\n  <<: *base  # merged\n  d: 2\n",
        "# header\n---\na:  # nothing here\nb: é😀#text  # ü\n",
    ],
)
def test_edit_preserves_the_yaml_style(text):
    assert edit_yaml(text, seed=1) == text + "seed: 1\n"


@given(st.lists(st.sampled_from(["", "  # a", "\n# b", "\n\n", "\n        # c"]), min_size=9, max_size=9))
def test_edit_preserves_comments_at_any_position(comments):
    lines = ["a:", "  b: 1", "  c:", "    - x: 'two", "      y: [1,", "        2]", "    - 3", "d: {}", "e:"]
    lines[3] += "\n\n        lines'"
    text = "".join(f"{line}{comment}\n" for line, comment in zip(lines, comments, strict=True))
    assert edit_yaml(text, path=["a", "c"], to={"0": "1", "1": "0"}).count("#") == text.count("#")
