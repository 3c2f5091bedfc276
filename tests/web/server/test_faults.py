"""Each fault, with real processes. The lease is seconds long here, and outages last longer than it."""

import time

import pytest

from tests.web.harness import is_alive, kill_tree, wait_for
from tests.web.server.deployments import LEASE_SECONDS, Distributed, Embedded
from tests.web.server.support import (
    ENDLESS,
    assert_run_intact,
    get_checkpoint_steps,
    get_log,
    get_trainer_pids,
    make_run_spec,
    stop_run,
    wait_for_step,
    wait_for_trainer,
)


class Deployed:
    @pytest.fixture(scope="class")
    @classmethod
    def deployment(cls, tmp_path_factory):
        with cls.kind(tmp_path_factory.mktemp("deployment")) as deployment:
            yield deployment

    @pytest.fixture
    def site(self, deployment):
        yield deployment.server
        for run in deployment.server.get("runs")["items"]:
            deployment.server.api.delete(f"runs/{run['id']}")

    @pytest.fixture
    def run(self, site):
        """An endless run that has a checkpoint, and reports past it."""
        run_id = site.submit(make_run_spec(ENDLESS, delay=0.004))
        wait_for(lambda: get_checkpoint_steps(site, run_id))
        wait_for_step(site, run_id, 250)
        return run_id

    def assert_run_continues(self, deployment, run, attempts):
        """Assert that the run continues from its last step, with one stored file per checkpoint."""
        site = deployment.server
        first = site.get_reports(run)[:4]
        wait_for_trainer(site, run, attempts)
        known = get_checkpoint_steps(site, run)[-1]
        wait_for(lambda: get_checkpoint_steps(site, run)[-1] > known)
        stop_run(site, run)
        assert len(get_trainer_pids(site, run)) == attempts
        assert site.get_reports(run)[:4] == first
        assert_run_intact(site, run)
        assert len(deployment.list_stored_checkpoints(run)) == len(get_checkpoint_steps(site, run))


class Faults(Deployed):
    """The tests that apply to both deployments."""

    def test_a_trainer_killed_in_the_middle_of_a_checkpoint(self, site):
        run = site.submit(make_run_spec(400, fault="kill_in_checkpoint", at=250))
        assert site.wait(run)["step"] == 400
        assert len(get_trainer_pids(site, run)) == 2
        assert "SIGKILL" in get_log(site, run)
        assert_run_intact(site, run)

    @pytest.mark.extended
    def test_a_run_that_is_killed_every_time(self, site):
        run = site.submit(make_run_spec(fault="kill"))
        error = site.wait(run, "failed")["error"]
        assert "3 tries that made no progress" in error
        assert "out of memory" in error
        assert len(get_trainer_pids(site, run)) == 3

    def test_an_environment_that_hangs(self, site):
        run = site.submit(make_run_spec(every=ENDLESS, fault="hang", at=220))
        wait_for_step(site, run, 200)
        wait_for(lambda: site.get(f"runs/{run}")["phase"] == "stalled")
        process = wait_for_trainer(site, run)
        assert stop_run(site, run)["step"] == 200
        assert not is_alive(process)
        assert_run_intact(site, run)

    def test_a_nul_in_an_error(self, site):
        failed = site.wait(site.submit(make_run_spec(fault="raise_error_with_nul", at=12)), "failed")
        assert "bytes from the wire" in failed["summary"]["error"]
        assert "bytes from the wire" in failed["notices"][0]["text"]

    def test_a_killed_worker(self, deployment, site, run):
        worker = deployment.get_worker_process()
        orphans = worker.children(recursive=True)
        worker.kill()
        wait_for(lambda: not any(map(is_alive, [worker, *orphans])))
        deployment.ensure_worker()
        self.assert_run_continues(deployment, run, attempts=2)
        assert "Its worker stopped responding." in get_log(site, run)

    def test_the_entire_server_killed(self, deployment, site, run):
        deployment.kill_all_processes()
        deployment.ensure_worker()
        site.start()
        self.assert_run_continues(deployment, run, attempts=2)

    def test_sigterm_to_a_worker_loses_no_step(self, deployment, site, run):
        worker, reached = deployment.get_worker_process(), site.get(f"runs/{run}")["step"]
        children = worker.children(recursive=True)
        worker.terminate()
        wait_for(lambda: not any(map(is_alive, [worker, *children])))
        assert get_checkpoint_steps(site, run)[-1] >= reached
        deployment.ensure_worker()
        self.assert_run_continues(deployment, run, attempts=2)
        assert "stopped responding" not in get_log(site, run)

    def test_a_database_outage(self, deployment, site, run):
        process = wait_for_trainer(site, run)
        with deployment.simulate_database_outage():
            before = process.cpu_times()
            time.sleep(1.5 * LEASE_SECONDS)
            assert process.cpu_times() != before
        time.sleep(LEASE_SECONDS / 2)  # some rounds of the reapers
        self.assert_run_continues(deployment, run, attempts=1)

    def test_a_paused_worker_wakes_after_its_run_was_reassigned(self, deployment, site, run):
        worker, stale = deployment.get_worker_process(), wait_for_trainer(site, run)
        deployment.suspend_worker(worker)
        second = deployment.start_second_worker()
        try:
            self.assert_run_continues(deployment, run, attempts=2)
            before = self.get_run_state(deployment, run)
        finally:
            worker.resume()
            kill_tree(second)
        wait_for(lambda: f"Run {run} is no longer this worker's" in site.output)
        wait_for(lambda: not is_alive(stale))
        assert self.get_run_state(deployment, run) == before

    def get_run_state(self, deployment, run):
        site = deployment.server
        rows = [site.get(f"runs/{run}{part}") for part in ("", "/checkpoints", "/log")]
        return rows, site.get_reports(run), deployment.list_stored_checkpoints(run)


class TestEmbedded(Faults):
    kind = Embedded


@pytest.mark.extended
class TestDistributed(Faults):
    kind = Distributed


class TestServices(Deployed):
    kind = Distributed

    def test_a_storage_outage(self, deployment, site, run):
        """The storage's restart takes several lease periods."""
        with deployment.s3.simulate_outage():
            wait_for(lambda: "will be tried again" in get_log(site, run))
            stored, step = get_checkpoint_steps(site, run), site.get(f"runs/{run}")["step"]
            wait_for_step(site, run, step + 400)
            assert get_checkpoint_steps(site, run) == stored
        self.assert_run_continues(deployment, run, attempts=1)
        steps = get_checkpoint_steps(site, run)[:-1]
        assert steps == list(range(steps[0], steps[-1] + 1, 200))

    @pytest.mark.extended
    def test_a_worker_that_cannot_store_its_last_checkpoint_still_exits(self, deployment, site, run):
        worker = deployment.get_worker_process()
        worker.terminate()
        worker.wait()
        short_timeout_worker = site.spawn("worker", GYMDECK_SHUTDOWN_SECONDS="1")
        wait_for_trainer(site, run, attempt=2)
        deployment.s3.process.suspend()
        try:
            short_timeout_worker.terminate()
            site.wait(run, "queued")
        finally:
            deployment.s3.process.resume()
        short_timeout_worker.wait(60)
        deployment.ensure_worker()
        self.assert_run_continues(deployment, run, attempts=3)

    @pytest.mark.extended
    def test_wrong_storage_settings_fail_the_run(self, deployment, site):
        deployment.get_worker_process().terminate()
        deployment.get_worker_process().wait()
        misconfigured_worker = site.spawn(
            "worker", GYMDECK_S3_BUCKET="absent", AWS_SECRET_ACCESS_KEY="mistyped"
        )
        try:
            assert "The worker failed" in site.wait(site.submit(make_run_spec(200)), "failed")["error"]
        finally:
            misconfigured_worker.terminate()
            misconfigured_worker.wait()
            deployment.ensure_worker()

    def test_every_run_trains_once_whatever_redis_does(self, deployment, site):
        """Each run also outlasts the visibility timeout."""
        slow, redis = make_run_spec(200, delay=0.01), deployment.redis.create_client()
        with deployment.redis.simulate_outage():
            runs = [site.submit(slow)]
        site.wait(runs[0])

        deployment.suspend_worker(deployment.get_worker_process())
        runs += [site.submit(slow) for _ in range(2)]
        queue = wait_for(lambda: redis.keys("gymdeck-*"))[0]
        message = redis.lindex(queue, 0)
        redis.flushall()
        redis.rpush(queue, message, message, message)
        deployment.get_worker_process().resume()
        for run in runs:
            site.wait(run)
            assert len(get_trainer_pids(site, run)) == 1
            assert_run_intact(site, run)
