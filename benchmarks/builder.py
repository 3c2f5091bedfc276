"""Time from an edit on the new-experiment page to the redrawn diagram: python -m benchmarks.builder"""

import shutil
import tempfile
from statistics import median, quantiles

from playwright.sync_api import sync_playwright

from tests.web.harness import PASSWORD, USERNAME, Server

EDITS = 40
MLP, CNN = "{type: mlp, hidden: [64, 64]}", "{type: cnn, hidden: [512]}"
CASES = {
    "CartPole-v1, PPO": ("CartPole-v1", "ppo", MLP),
    "Pendulum-v1, SAC": ("Pendulum-v1", "sac", MLP),
    "ALE/Pong-v5, DQN with a CNN": ("ALE/Pong-v5", "dqn", CNN),
    "mpe/simple_spread-v4, PPO": ("mpe/simple_spread-v4", "ppo", MLP),
}
TIME_AN_EDIT = """(box, value) => new Promise((resolve) => {
    const start = performance.now();
    new MutationObserver((_, observer) => {
        observer.disconnect();
        requestAnimationFrame(() => resolve(performance.now() - start));
    }).observe(document.getElementById("diagram"), { childList: true });
    box.value = value;
    box.dispatchEvent(new Event("input"));
})"""


def main() -> None:
    with tempfile.TemporaryDirectory() as home, Server(home) as server, sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.goto(server.owner_link)
        page.get_by_label("Username").fill(USERNAME)
        for box in page.get_by_label("Password").all():
            box.fill(PASSWORD)
        page.get_by_role("button", name="Create account").click()
        page.get_by_role("link", name="New experiment").first.click()
        page.wait_for_selector("#builder:not([aria-busy])")
        for name, (env, learner, encoder) in CASES.items():
            page.get_by_role("button", name="YAML").click()
            module = f"{{learner: {learner}, network: {{encoder: {encoder}}}}}"
            page.locator("#yaml").fill(f"env: {{id: {env}}}\nmodules: {{m: {module}}}")
            page.get_by_role("button", name="Form").click()
            page.locator("#form").wait_for()
            box = page.locator('[id="modules.m.network.encoder.hidden.0"]')
            times = [box.evaluate(TIME_AN_EDIT, str(100 + edit)) for edit in range(EDITS)]
            print(
                f"{name}: median {median(times):.0f} ms, 95th percentile {quantiles(times, n=20)[-1]:.0f} ms"
            )


if __name__ == "__main__":
    main()
