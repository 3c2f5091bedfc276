"""Seeds that share a task and a process on a server."""

from tests.web.factories import SPEC, make_run, make_worker
from tests.web.harness import Server, wait_for
from tests.web.server.support import (
    ENDLESS,
    PLUGIN,
    assert_run_intact,
    get_log,
    get_trainer_pids,
    make_run_spec,
    stop_run,
    wait_for_step,
    wait_for_trainer,
)
from training.spec import validate, with_settings
from webapp.runs.resource_requirements import get_resource_requirements
from webapp.scheduling.dispatch import claim_task
from webapp.scheduling.task import count_idle_cores

BATCHABLE = {"members": 64, "kin": "a", "memory": 500 * 2**20}


def count_claimed_runs(worker):
    return len(claim_task(worker).runs.all())


def test_runs_with_one_batch_key_are_spread_over_the_slots_of_all_workers(member):
    for _ in range(9):
        make_run(member, **BATCHABLE)
    one, other = make_worker(slots=2), make_worker(slots=1)
    assert [count_claimed_runs(one), count_claimed_runs(other), count_claimed_runs(one)] == [3, 3, 3]


def test_other_runs_and_those_that_crashed_are_not_batched(member):
    for fields in ({}, {"kin": "b"}, {"crashes": 1}, {}):
        make_run(member, **BATCHABLE | fields)
    assert count_claimed_runs(make_worker(slots=1)) == 2


def test_batched_runs_take_no_more_memory_than_there_is(member):
    for _ in range(9):
        make_run(member, **BATCHABLE)
    assert count_claimed_runs(make_worker(slots=1, memory=800 * 2**20)) == 3


def test_small_runs_share_a_gpu_and_a_large_one_waits_for_its_own(member):
    for fields in ({}, {}, {"kin": "b"}, {"kin": "c", "members": 1}):
        make_run(member, **BATCHABLE | fields, device="cuda")
    worker = make_worker(slots=4, gpus=["0"])
    assert [count_claimed_runs(worker), claim_task(worker).gpu, claim_task(worker)] == [2, "0", None]


def test_trials_share_a_batch_key_if_they_differ_only_in_numbers():
    def get_batch_key(**changes):
        changed = with_settings(
            SPEC, [(f"modules.default.{key}".replace("__", "."), value) for key, value in changes.items()]
        )
        return get_resource_requirements(
            validate(changed).document(), {"prefers_gpu": False, "modules": {}, "env": {"id": ""}}
        )["kin"]

    assert get_batch_key() == get_batch_key(learner__lr=[[0, 1], [9, 0]], learner__gamma=0.5)
    assert (
        len(
            {
                get_batch_key(),
                get_batch_key(learner__minibatch=8),
                get_batch_key(network__encoder={"hidden": [8]}),
            }
        )
        == 3
    )


def test_only_a_lone_run_gets_burst_cores(member):
    make_run(member)
    task = claim_task(make_worker(slots=2, cores=8))
    assert count_idle_cores(task) == 4
    make_run(member)
    assert count_idle_cores(task) == 0


def test_batched_runs_stop_are_deleted_and_survive_a_crash_individually(tmp_path):
    with Server(tmp_path, "--no-worker", GYMDECK_PLUGINS=PLUGIN) as server:
        server.spawn("worker", "--slots", "1", "--cores", "1")
        shared = make_run_spec(ENDLESS, runtime={"members": 4}, delay=0.001) | {
            "evaluation": {"copies": 1, "every": ENDLESS}
        }
        launched = server.api.post("experiments", params={"seeds": 3}, json=shared).raise_for_status().json()
        stopped, deleted, crashed = (run["id"] for run in launched["runs"])
        for run in (stopped, deleted, crashed):
            wait_for_step(server, run, 200)
        assert wait_for_trainer(server, stopped) == wait_for_trainer(server, crashed)
        assert get_log(server, stopped).count("Training from step") == 1

        stop_run(server, stopped)
        server.api.delete(f"runs/{deleted}").raise_for_status()
        wait_for_step(server, crashed, server.get(f"runs/{crashed}")["step"] + 1000)
        assert len(get_trainer_pids(server, crashed)) == 1

        wait_for_trainer(server, crashed).kill()
        wait_for_trainer(server, crashed, attempt=2)
        wait_for(lambda: server.get(f"runs/{crashed}")["phase"] == "training")
        stop_run(server, crashed)
        assert_run_intact(server, stopped)
        assert_run_intact(server, crashed)
