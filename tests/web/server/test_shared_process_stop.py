"""Stop, in a process whose runs are blocked by one of them."""

import pytest

from tests.web.harness import Server, wait_for
from tests.web.server.support import ENDLESS, assert_run_intact, get_log, make_run_spec, wait_for_step

STOP_TIMEOUT_SECONDS = 20  # twice the documented limit, since other tests share the cores


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    home = tmp_path_factory.mktemp("home")
    with Server(home, "--no-worker", GYMDECK_PLUGINS="tests.engine.seed_faults") as server:
        server.spawn("worker", "--slots", "1", "--cores", "1")
        yield server


@pytest.mark.parametrize(
    ("fault", "stopped_seed"),
    [
        ("block_step", 0),
        ("hold_gil", 1),
        pytest.param("block_step", 1, marks=pytest.mark.extended),
        pytest.param("delay_steps", 0, marks=pytest.mark.extended),
    ],
)
def test_the_stopped_run_ends_and_the_other_continues(server, fault, stopped_seed):
    """The fault is in seed 1, at step 220. Checkpoints are due every 150 steps."""
    document = make_run_spec(
        ENDLESS,
        every=150,
        runtime={"members": 2},
        fault=fault,
        fault_seed=1,
        fault_step=220,
    )
    document["env"]["id"] = "SeedFault-v0"
    document["evaluation"]["copies"] = 1
    response = server.api.post("experiments", params={"seeds": 2}, json=document).raise_for_status()
    run_ids = [run["id"] for run in response.json()["runs"]]
    stopped_id, other_id = run_ids[stopped_seed], run_ids[1 - stopped_seed]
    try:
        wait_for(lambda: f"fault: {fault}" in get_log(server, stopped_id))
        server.api.post(f"runs/{stopped_id}/stop").raise_for_status()
        stopped_run = server.wait(stopped_id, "stopped", timeout=STOP_TIMEOUT_SECONDS)
        # A process that holds the GIL cannot save_checkpoint, so the last stored checkpoint remains.
        assert stopped_run["step"] in ([150, 200] if fault == "hold_gil" else [250 - 50 * stopped_seed])
        assert_run_intact(server, stopped_id)

        wait_for_step(server, other_id, 400)
        other_log = get_log(server, other_id)
        assert "did not stop in time. This run is saved and queued again." in other_log
        assert "out of memory" not in other_log
    finally:
        for run_id in run_ids:
            server.api.delete(f"runs/{run_id}")
