import pytest

from tests.web.factories import SPEC, make_run
from webapp.runs.models import Checkpoint


def make_finished_run(owner, score, goal="maximize", **fields):
    spec = SPEC | {"steps": 1000, "evaluation": {"stop_at": 100, "goal": goal}}
    run = make_run(owner, spec=spec, **{"status": "finished", "step": 1000} | fields)
    Checkpoint.objects.create(run=run, step=200, size=0, best=True, score=score)
    return run


@pytest.mark.parametrize(
    ("score", "goal", "expected_stop_at"),
    [(100, "maximize", None), (99, "maximize", 100), (99, "minimize", None), (101, "minimize", 100)],
)
def test_more_steps_clear_a_stop_at_that_was_met_and_no_other(api, member, score, goal, expected_stop_at):
    resumed = api.post(f"/api/v1/runs/{make_finished_run(member, score, goal).pk}/resume?steps=2000").json()
    assert (resumed["steps"], resumed["spec"]["evaluation"]["stop_at"]) == (2000, expected_stop_at)


def test_page_warns_that_stop_at_is_cleared_and_suggests_the_total_steps(client, member):
    client.force_login(member)
    met, unmet = (
        client.get(f"/runs/{run.pk}/").text
        for run in (make_finished_run(member, 100, step=200), make_finished_run(member, 99))
    )
    assert "Resuming clears that setting" in met and 'value="1000">' in met
    assert "Resuming clears that setting" not in unmet and 'value="2000">' in unmet


def test_resume_redirects_to_the_referring_page(client, member):
    client.force_login(member)
    page = f"/runs/{make_finished_run(member, 100, step=200).pk}/"
    response = client.post(
        f"{page}resume/", {"steps": 1000}, headers={"Referer": f"http://testserver{page}?end=50"}
    )
    assert response.url == f"{page}?end=50"
