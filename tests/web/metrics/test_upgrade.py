"""Scores in a data directory from an earlier release, after migration."""

import json
import os
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from tests.released.stored import unpack_release
from tests.web.harness import ROOT
from training.spec import validate

# States that the release could have stored, applied to its database. Runs 4 to 9 are the trials of sweep 1.
CASES = """
UPDATE runs_run SET summary = json_set(summary, '$.evaluation.return', -0.25 * id) WHERE id = 1 OR id >= 4;
UPDATE runs_run SET summary = NULL, status = 'failed' WHERE id = 2;
UPDATE sweeps_trial SET status = 'pruned' WHERE number = 2;
INSERT INTO sweeps_sweep (id, name, text, env_id, seed, metric, plan_document, status, created, owner_id)
    SELECT 2, name, text, env_id, seed, metric, plan_document, status, created, owner_id FROM sweeps_sweep;
INSERT INTO sweeps_trial (sweep_id, number, point, status, curve, error)
    VALUES (2, 1, '[0]', 'failed', '[]', 'refused');
"""


@pytest.fixture(scope="module")
def select(tmp_path_factory):
    home = unpack_release("a2e3adf", "home", tmp_path_factory.mktemp("home"))
    with closing(sqlite3.connect(home / "gymdeck.sqlite3")) as database:
        database.executescript(CASES)
        variables = os.environ | {"GYMDECK_HOME": str(home), "DJANGO_SETTINGS_MODULE": "webapp.settings"}
        subprocess.run([sys.executable, ROOT / "manage.py", "migrate"], env=variables, check=True)
        yield lambda query: database.execute(query).fetchall()


def test_an_ended_run_is_scored_by_its_summary(select):
    assert select("SELECT value, goal FROM metrics_score WHERE run_id = 1") == [(-0.25, "maximize")]


def test_a_run_without_a_summary_is_scored_by_its_last_report(select):
    ((last,),) = select("SELECT metrics FROM runs_report WHERE run_id = 2 AND step = 128")
    expected = json.loads(last)["evaluation/return"]
    assert select("SELECT value FROM metrics_score WHERE run_id = 2") == [(expected,)]


def test_trials_take_their_runs_scores_and_a_pruned_one_that_ran_to_its_end_is_finished(select):
    trials = select("SELECT status, score, settled FROM sweeps_trial WHERE sweep_id = 1 ORDER BY number")
    assert [(status, settled) for status, _, settled in trials] == [("finished", True)] * 2
    runs = select("SELECT experiment_id, id FROM runs_run WHERE id >= 4")
    means = [
        -0.25 * sum(run for experiment_id, run in runs if experiment_id == trial) / 3
        for trial in sorted(dict(runs))
    ]
    assert [score for _, score, _ in trials] == pytest.approx(means)


def test_a_sweep_without_a_finished_trial_has_failed(select):
    assert select("SELECT status FROM sweeps_sweep ORDER BY id") == [("finished",), ("failed",)]


def test_stored_specs_gain_every_new_key_and_their_settings_are_indexed(select):
    specs = [json.loads(text) for (text,) in select("SELECT spec FROM runs_run")]
    assert specs == [validate(spec).document() for spec in specs]
    indexed = (
        "dashboard_setting JOIN dashboard_settingkey ON id = key_id WHERE name = 'steps' ORDER BY run_id"
    )
    assert select(f"SELECT number FROM {indexed}") == [(spec["steps"],) for spec in specs]
