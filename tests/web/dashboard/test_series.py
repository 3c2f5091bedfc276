import numpy as np
import pytest

from tests.web.dashboard.support import add_reports, add_returns, drop_reports
from tests.web.factories import make_run
from webapp.metrics.models import Block, Digest
from webapp.metrics.series import COARSE_REPORTS, FINE_REPORTS

LONG_REPORT_COUNT = 6 * COARSE_REPORTS + 3 * FINE_REPORTS + 17


def read_series(client, run, metric="episode/return", **window):
    return client.get(f"/api/v1/runs/{run.pk}/series", {"metric": metric, **window}).json()[metric]


def get_stored_state(run):
    blocks = Block.objects.filter(run=run).order_by("metric", "coarse", "last_step")
    digest = Digest.objects.values("step", "fine_step", "coarse_step", "episode_return", "latest")
    return digest.get(run=run), list(blocks.values_list("metric", "first_step", "last_step", "data"))


def make_reports(count, start=0):
    return [
        {"episode/return": index, "evaluation/return": -index if index % 1000 == 0 else None}
        for index in range(start, start + count)
    ]


def test_spike_survives_downsampling_and_zoom_returns_every_report(client, member):
    values = np.sin(np.arange(LONG_REPORT_COUNT) / 50)
    values[9000] = 77
    run = add_returns(make_run(member), values.tolist())

    overview = read_series(client, run)
    assert 380 <= len(overview["step"]) <= 400
    assert sum(overview["count"]) == LONG_REPORT_COUNT
    assert max(overview["high"]) == 77
    assert overview["step"][overview["high"].index(77)] == pytest.approx(
        90_010, abs=LONG_REPORT_COUNT * 10 / 400
    )

    for zoomed in (
        read_series(client, run, start=89_000, end=91_000),
        read_series(client, run, axis="seconds", start=890, end=910),
    ):
        assert zoomed["step"] == list(range(88_990, 91_011, 10))
        assert zoomed["value"] == values[8898:9101].tolist()


@pytest.mark.parametrize(
    ("start", "end", "values"), [(15_000, 25_000, [-1000, -2000, -3000]), (15_000, 16_000, [-1000, -2000])]
)
def test_zoomed_sparse_metric_includes_its_nearest_points(client, member, start, end, values):
    run = add_reports(make_run(member), make_reports(5001))
    assert read_series(client, run, "evaluation/return", start=start, end=end)["value"] == values


def test_a_long_run_is_read_in_a_few_queries(client, member, django_assert_max_num_queries):
    run = add_reports(make_run(member), make_reports(LONG_REPORT_COUNT))
    with django_assert_max_num_queries(7):
        result = client.get(f"/api/v1/runs/{run.pk}/series").json()
    assert result["evaluation/return"]["value"] == [-index for index in range(0, LONG_REPORT_COUNT, 1000)]


def test_reports_in_small_batches_give_the_same_blocks(member):
    reports = make_reports(COARSE_REPORTS + 300)
    single_batch, incremental = add_reports(make_run(member), reports), make_run(member)
    for start in range(0, len(reports), 97):
        add_reports(incremental, reports[start : start + 97])
    assert get_stored_state(incremental) == get_stored_state(single_batch)
    assert single_batch.score.value == -4000


@pytest.mark.parametrize("retained_count", [0, 5, FINE_REPORTS, COARSE_REPORTS - 1, COARSE_REPORTS + 130])
def test_dropping_reports_restores_the_earlier_stored_state(member, retained_count):
    resumed = add_reports(
        make_run(member), [*make_reports(retained_count), *[{"episode/return": 1e6, "late": 1}] * 4200]
    )
    drop_reports(resumed, step=10 * retained_count)
    assert Digest.get_or_build(resumed.pk).revision == 1
    assert Digest.get_or_build(resumed.pk).episode_return == (retained_count - 1 if retained_count else None)

    add_reports(resumed, make_reports(200, start=retained_count))
    assert get_stored_state(resumed) == get_stored_state(
        add_reports(make_run(member), make_reports(retained_count + 200))
    )


def test_undefined_values_and_unknown_metrics_are_empty(client, member):
    run = add_returns(make_run(member), [None, 2, None])
    assert read_series(client, run)["step"] == [20]
    assert read_series(client, run, "no such metric")["step"] == []
    assert client.get(f"/api/v1/runs/{run.pk}/series", {"points": 10**6}).status_code == 422
