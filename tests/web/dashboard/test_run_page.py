import pytest

from tests.web.dashboard.support import NAMES, TWO_MODULES, add_reports, add_returns, drop_reports
from tests.web.factories import make_run
from webapp.dashboard.layout import build_layout
from webapp.runs.models import Run


def poll_run(client, run, **query):
    return client.get(f"/runs/{run.pk}/poll/", query).json()


def get_chart_metrics(sections):
    return {
        section.title: {chart.title: [line.metric for line in chart.lines] for chart in section.charts}
        for section in sections
    }


def test_every_metric_is_assigned_to_a_chart(member):
    layout = build_layout(make_run(member, spec=TWO_MODULES), NAMES)
    assert get_chart_metrics([*layout.before, *layout.modules, *layout.after]) == {
        "Results": {
            "Episode return": ["episode/return"],
            "Episode length": ["episode/length"],
            "Return per module": ["module/a/return", "module/b/return"],
            "Win rate against random play": ["evaluation/module/a/win_rate"],
            "Win rate against the pool": ["module/a/pool_win_rate"],
            "Return per agent": ["agent/x/return", "agent/y/z/return"],
        },
        "Environment info": {"is/success": ["info/is/success"]},
        "a": {"KL divergence": ["module/a/kl", "module/a/kl_limit"]},
        "b": {"From plugin": ["module/b/from_plugin"]},
        "Speed": {"Time learning": ["time/learn"]},
    }


def test_a_module_shown_alone_keeps_its_colour(member):
    (section,) = build_layout(make_run(member, spec=TWO_MODULES), NAMES, only_module="b").modules
    assert (section.title, section.colour) == ("b", 1)


def test_a_poll_sends_only_what_is_new(client, member):
    run = add_returns(make_run(member, status="running"), [1, 2])
    first = poll_run(client, run, metric="episode/return")
    assert first["series"]["episode/return"]["value"] == [1, 2]
    assert 'id="sections"' in first["html"]

    add_returns(run, [3])
    second = poll_run(client, run, **first["cursor"])
    assert second["reports"] == [{"step": 30, "seconds": 0.3, "metrics": {"episode/return": 3}}]
    assert second["series"] == {}
    assert 'id="sections"' not in second["html"]

    add_reports(run, [{"info/success": 1}])
    assert 'id="info/success"' in poll_run(client, run, **second["cursor"])["html"]


def test_poll_requests_a_refetch_after_dropped_or_too_many_reports(client, member):
    run = add_returns(make_run(member), [1, 2, 3])
    cursor = poll_run(client, run)["cursor"]
    drop_reports(run, step=10)
    add_returns(run, [7, 8, 9])
    result = poll_run(client, run, **cursor)
    assert result["reports"] is None

    add_returns(run, [0] * 500)
    assert poll_run(client, run, **result["cursor"])["reports"] is None


@pytest.mark.parametrize(
    ("fields", "expected_text"),
    [
        ({"waiting": "no worker has a GPU"}, "No worker has a GPU"),
        ({"status": "running", "phase": "stalled"}, "Stalled."),
        ({"status": "running", "stop_requested": True}, ">stopping<"),
        ({"status": "failed", "error": "reward is <nan>"}, "reward is &lt;nan&gt;"),
    ],
)
def test_page_explains_why_a_run_is_not_progressing(client, member, fields, expected_text):
    assert expected_text in client.get(f"/runs/{make_run(member, **fields).pk}/").text


def test_spec_log_and_checkpoints(client, member):
    run = make_run(member, spec=TWO_MODULES)
    run.log.create(text="first <line>")
    run.log.create(text="second")
    run.checkpoints.create(step=64, file="a.zip", size=10, best=True)

    def get_tab_html(name):
        return client.get(f"/runs/{run.pk}/", {"tab": name}).text

    assert "type: trpo" in get_tab_html("spec")
    assert "first &lt;line&gt;&#10;second" in get_tab_html("log")
    assert client.get(f"/runs/{run.pk}/log.txt").text == "first <line>\nsecond"
    assert f"/api/v1/runs/{run.pk}/checkpoints/64.zip?module=b" in get_tab_html("checkpoints")
    assert client.get(f"/runs/{run.pk}/", {"tab": "../base"}).status_code == 400


def test_stop_resume_and_delete(client, member):
    run = make_run(member)
    for action, status in [("stop", "stopped"), ("stop", "stopped"), ("resume", "queued")]:
        assert client.get(f"/runs/{run.pk}/{action}/").status_code == 405
        assert client.post(f"/runs/{run.pk}/{action}/").url == f"/runs/{run.pk}/"
        assert Run.objects.get().status == status
    assert client.post(f"/runs/{run.pk}/delete/").url == "/"
    assert client.post(f"/runs/{run.pk}/delete/").status_code == 404


def test_training_further_reads_steps_as_a_spec_does_and_drops_the_old_summary(client, member):
    run = make_run(member, status="finished", summary={"status": "finished"})
    assert "ambiguous" in client.post(f"/runs/{run.pk}/resume/", {"steps": "200.000"}, follow=True).text
    client.post(f"/runs/{run.pk}/resume/", {"steps": "1e6"})
    assert Run.objects.values_list("status", "steps", "summary").get() == ("queued", 1_000_000, None)


def test_rejected_resume_explains_why(client, member):
    run = make_run(member, status="finished")
    assert "Give it more steps" in client.post(f"/runs/{run.pk}/resume/", follow=True).text


def test_another_users_run_is_read_only(client, other_user):
    run = make_run(other_user)
    assert "formaction" not in client.get(f"/runs/{run.pk}/").text
    for action in ("stop", "resume", "delete", "labels"):
        assert client.post(f"/runs/{run.pk}/{action}/").status_code == 403


def test_the_notes_form_keeps_what_was_typed(client, member):
    run = make_run(member)
    rejected = client.post(f"/runs/{run.pk}/labels/", {"tags": "x" * 41, "note": "Keep me"})
    assert rejected.status_code == 422
    assert "Keep me" in rejected.text
    assert "at most 40 characters" in rejected.text

    saved = client.post(f"/runs/{run.pk}/labels/", {"tags": "b, a,", "note": "Keep me"}, follow=True)
    assert 'value="a, b"' in saved.text


def test_the_poll_marks_where_a_run_was_forked_and_resumed(client, member):
    run = add_returns(make_run(member, fork_step=10, resumed_at=[10, 25]), [1, 2, 3])
    assert client.get(f"/runs/{run.pk}/poll/").json()["marks"] == [
        {"step": 10, "seconds": 0.1, "label": "forked"},
        {"step": 25, "seconds": 0.2, "label": "resumed"},
    ]
