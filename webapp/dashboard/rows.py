"""Builds a page of the run list: runs or grouped experiments, with their selected columns."""

from collections import Counter
from dataclasses import dataclass
from itertools import groupby
from operator import attrgetter
from statistics import fmean
from typing import Any

from django.core.paginator import Page, Paginator

from webapp.dashboard import listing
from webapp.metrics.statistics import compute_mean
from webapp.runs.models import Run

PAGE_SIZE = 50


@dataclass
class ExperimentRow:
    """The runs of one experiment that match the search."""

    runs: list[Any]

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys(run.name for run in self.runs))

    @property
    def tag_counts(self) -> list[tuple[str, int]]:
        """Each tag's name and the number of runs that have it, the most common first."""
        return Counter(sorted(tag.name for run in self.runs for tag in run.tags.all())).most_common()

    @property
    def statuses(self) -> list[tuple[str, int]]:
        return sorted(Counter(run.status for run in self.runs).items())

    @property
    def means(self) -> dict[str, float | None]:
        return {
            "step": fmean(run.step for run in self.runs),
            "steps": fmean(run.steps for run in self.runs),
            "seconds": fmean(run.seconds for run in self.runs),
            "return": _compute_optional_mean(
                [run.digest.episode_return for run in self.runs if hasattr(run, "digest")]
            ),
            "score": _compute_optional_mean([run.score.value for run in self.runs if hasattr(run, "score")]),
        }

    @property
    def cells(self) -> list[Any]:
        return [_merge_cells(values) for values in zip(*(run.cells for run in self.runs), strict=True)]


def _compute_optional_mean(values: Any) -> float | None:
    defined = [value for value in values if value is not None]
    return compute_mean(defined) if defined else None


def _merge_cells(values: tuple[Any, ...]) -> Any:
    """Return a metric's mean, a setting's value if all seeds share it, or else "varies"."""
    if not any(isinstance(value, str) for value in values):
        return _compute_optional_mean(values)
    return values[0] if len(set(values)) == 1 else "varies"


def get_page(search: listing.Search, number: str | None, *, fold: bool) -> Page:
    """Return page `number` of the results. Only ids are sorted, since full rows contain large specs."""
    run_search = listing.RunSearch(search)
    ids = (
        run_search.get_sorted_experiment_ids()
        if fold
        else run_search.get_sorted_runs().values_list("pk", flat=True)
    )
    page: Page[Any] = Paginator(ids, PAGE_SIZE).get_page(number)
    page_ids = list(page.object_list)
    if fold:
        runs = _load_rows(
            run_search.filter_runs().filter(experiment__in=page_ids).order_by("experiment", "pk"), run_search
        )
        rows_by_experiment = {
            pk: ExperimentRow(list(experiment_runs))
            for pk, experiment_runs in groupby(runs, attrgetter("experiment_id"))
        }
        page.object_list = [rows_by_experiment[pk] for pk in page_ids if pk in rows_by_experiment]
    else:
        runs_by_id = {run.pk: run for run in _load_rows(Run.objects.filter(pk__in=page_ids), run_search)}
        page.object_list = [runs_by_id[pk] for pk in page_ids if pk in runs_by_id]
    return page


def _load_rows(runs: Any, run_search: listing.RunSearch) -> list[Any]:
    loaded: list[Any] = list(listing.prefetch_row_data(runs))
    cells = run_search.get_cells([run.pk for run in loaded])
    for run in loaded:
        run.cells = list(cells[run.pk].values())
    return loaded
