"""References and comments follow a module or list item that the form renames, moves or removes."""

from playwright.sync_api import expect

from tests.web.builder.driver import Builder

TEXT = """\
env: {id: classic/tictactoe-v3}
modules:
  # The one that learns
  hero:
    learner: {type: ppo}  # plain
    network:
      encoder:
        type: mlp
        hidden:
          - 64  # first
          - 64  # second
          - 32  # third
  # Knows nothing
  opponent:
    learner: random
  backup:
    learner: random
mapping:
  - {agents: player_1, module: hero}  # begins
  - {agents: player_2, draw: {hero: 1, opponent: 2, backup: 3}}  # answers
evaluation: {metric: module/hero/return}
"""


def open_spec(page):
    builder = Builder(page)
    builder.open_text(TEXT)
    expect(builder.status).to_have_text("Ready")
    return builder


def test_rename_updates_every_reference_and_keeps_the_comments(page):
    builder = open_spec(page)
    builder.get_field("modules.hero:name").clear()
    page.keyboard.type("ace")
    expect(builder.get_field("evaluation.metric")).to_have_value("module/ace/return")
    assert builder.read_yaml() == TEXT.replace("hero", "ace")


def test_comments_follow_items_that_are_moved_and_removed(page):
    builder = open_spec(page)
    builder.click_button("Remove hidden 1")
    builder.click_button("Move hidden 2 up")
    builder.get_field("agent:player_2").select_option("opponent")
    text = builder.read_yaml()
    assert "hidden:\n          - 32  # third\n          - 64  # second\n  # Knows nothing" in text
    assert "{agents: player_1, module: hero}  # begins" in text and "# answers" not in text


def test_a_removed_module_leaves_no_reference(page):
    builder = open_spec(page)
    messages = builder.handle_next_dialog(accept=True)
    page.get_by_role("button", name="Remove", exact=True).first.click()
    assert "evaluation.metric measures hero" in messages[0]
    text = builder.read_yaml()
    assert (
        "hero" not in text
        and "draw: {opponent: 2, backup: 3}}  # answers" in text
        and "# Knows nothing" in text
    )


def test_one_module_each_asks_before_it_drops_a_module(page):
    builder = open_spec(page)
    messages = builder.handle_next_dialog(accept=False)
    builder.click_button("One module each")
    assert "This removes opponent, backup" in messages[0]
    assert builder.read_yaml() == TEXT

    builder.get_field("agent:player_2").select_option("opponent")
    builder.handle_next_dialog(accept=True)
    builder.click_button("One module each")
    text = builder.read_yaml()
    assert "# Knows nothing\n  player_2:" in text and "metric: module/player_1/return" in text
