from playwright.sync_api import expect

from tests.web.builder.driver import Builder


def test_a_pasted_zoo_entry_fills_the_form_and_lists_unconverted_keys(page):
    builder = Builder(page)
    builder.click_button("Paste from the Zoo")
    page.get_by_label("Algorithm").select_option("qrdqn")
    entry = page.get_by_label("An entry, or a complete hyperparameter file")
    entry.fill("Acrobot-v1:\n  batch_size: 48")
    builder.click_button("Replace the draft")
    expect(page.locator("#zoo-problems")).to_contain_text("no n_timesteps")

    entry.fill("Acrobot-v1:\n  n_timesteps: !!float 1e5\n  batch_size: 48\n  <b>odd</b>: 1")
    builder.click_button("Replace the draft")
    expect(builder.get_field("modules.default.learner.minibatch")).to_have_value("48")
    expect(page.locator("#zoo-notes")).to_contain_text("<b>odd</b> is not carried over")
    expect(builder.status).to_have_text("Ready")
    expect(builder.get_field("modules.default.learner.hindsight")).to_have_count(0)


def test_a_sac_entry_is_converted_only_as_an_algorithm_that_accepts_its_keys(page):
    builder = Builder(page)
    builder.click_button("Paste from the Zoo")
    entry = page.get_by_label("An entry, or a complete hyperparameter file")
    entry.fill("Pendulum-v1:\n  n_timesteps: 20000\n  buffer_size: 5000\n  ent_coef: 0.1\n  tau: 0.01")
    builder.click_button("Replace the draft")
    expect(page.locator("#zoo-problems")).to_contain_text("Choose the algorithm")

    page.get_by_label("Algorithm").select_option("ppo")
    builder.click_button("Replace the draft")
    expect(page.locator("#zoo-problems")).to_have_text(
        "This is not an entry for ppo, which has no buffer_size, tau. Its keys fit sac, tqc."
    )

    page.get_by_label("Algorithm").select_option("sac")
    builder.click_button("Replace the draft")
    expect(builder.get_field("modules.default.learner:sac")).to_be_checked()
    expect(builder.get_field("modules.default.learner.buffer")).to_have_value("5000")
    builder.click_button("Paste from the Zoo")
    expect(page.get_by_label("Algorithm")).to_have_value("")
