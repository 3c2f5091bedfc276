import os
import subprocess
from contextlib import suppress
from pathlib import Path

import pytest

from tests.conftest import require_program
from tests.web.harness import Server, wait_for
from tests.web.server.support import (
    ENDLESS,
    PLUGIN,
    assert_run_intact,
    get_checkpoint_steps,
    make_run_spec,
    stop_run,
)

MOUNT = 'mount -t tmpfs -o size=12m tmpfs "$0" && exec "$@"'


@pytest.mark.extended
def test_full_disk_fails_the_run_which_resumes_after_space_is_freed(tmp_path):
    """The worker's scratch directory is a small tmpfs in its own mount namespace."""
    scratch = tmp_path / "scratch"
    scratch.mkdir()
    prefix = [require_program("unshare"), "--map-root-user", "--mount", "sh", "-c", MOUNT, scratch]
    if subprocess.run([*prefix, "true"]).returncode:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("user namespaces are not allowed")

    with Server(tmp_path, "--no-worker", GYMDECK_PLUGINS=PLUGIN) as site:
        worker = site.spawn("worker", prefix=prefix)
        run = site.submit(make_run_spec(ENDLESS, delay=0.002))
        initial_steps = wait_for(lambda: get_checkpoint_steps(site, run))
        filler = Path(f"/proc/{worker.pid}/root{scratch}/filler")

        def fill_until_failed():
            with filler.open("ab", buffering=0) as file, suppress(OSError):
                file.write(bytes(12 * 2**20))
            return site.get(f"runs/{run}")["error"]

        assert "No space left on device" in wait_for(fill_until_failed)
        retained_steps = get_checkpoint_steps(site, run)
        assert retained_steps[: len(initial_steps)] == initial_steps
        assert_run_intact(site, run)

        filler.unlink()
        site.api.post(f"runs/{run}/resume")
        wait_for(lambda: get_checkpoint_steps(site, run)[-1] > retained_steps[-1])
        stop_run(site, run)
        assert_run_intact(site, run)
