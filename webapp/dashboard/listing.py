"""Searches runs and applies bulk actions, for both the run list and the API."""

import re
from typing import Annotated, Any, Literal

from django.contrib.auth.models import AnonymousUser, User
from django.db.models import Avg, F, Min, Q, QuerySet
from ninja import Field, Schema
from pydantic import StringConstraints

from training.core.errors import InputError
from training.spec.labels import ALL_PROJECTS
from webapp.dashboard.case_insensitive import build_contains_filter
from webapp.dashboard.columns import ColumnCatalog
from webapp.dashboard.models import Tag
from webapp.runs import services
from webapp.runs.models import Run, RunQuerySet, Status

Id = Annotated[int, Field(ge=1, lt=2**63)]
Text = Annotated[str, StringConstraints(max_length=500, pattern=r"^[^\x00]*$")]
Action = Literal["stop", "delete", "restore", "purge"]

SEARCH_FIELDS = ("name", "env_id", "learners", "note__text")
COMPARISON = re.compile(
    r"""(?<!\S)(?P<name>[\w./-]+)\s*(?P<operator>[<>!=]=|[<>=])\s*(?P<value>"[^"]*"|\[.*?\](?!\S)|\S+)"""
)
SORT_FIELDS = {
    "created": "id",
    "name": "name",
    "status": "status",
    "env": "env_id",
    "step": "step",
    "seconds": "seconds",
    "return": "digest__episode_return",
    "score": "score__merit",
}


class Search(Schema):
    q: Text = Field(
        default="",
        description="Words that must each occur in the name, environment, learner, a tag or the note; or #ID. "
        "Comparisons such as lr < 1e-3 filter by any setting or final metric.",
    )
    status: Status | None = None
    env: Text = ""
    tag: Text = ""
    experiment: Id | None = None
    project: Text = ""
    column: list[Text] = Field(
        default=[], max_length=20, description="Settings or final metrics to return for each run."
    )
    sort: Text = Field(
        default="-created",
        description=f"One of {', '.join(SORT_FIELDS)}, or any column. A leading minus sorts in descending order.",
    )

    @property
    def in_project(self) -> Q:
        return Q() if self.project in ("", ALL_PROJECTS) else Q(project=self.project)


def _build_word_filter(word: str) -> Q:
    if word[0] == "#" and word[1:].isdecimal() and len(word) < 19:
        return Q(pk=int(word[1:]))
    tagged = Tag.objects.filter(build_contains_filter("name", word)).values("run")
    return Q(*(build_contains_filter(field, word) for field in SEARCH_FIELDS), pk__in=tagged, _connector=Q.OR)


class RunSearch:
    """Builds the queries of a `Search`. An unknown or ambiguous column name raises `InputError`."""

    def __init__(self, search: Search) -> None:
        self.search, self.catalog = search, ColumnCatalog()

    def filter_runs(self) -> RunQuerySet:
        search, conditions = self.search, []
        exact = {
            "status": search.status,
            "env_id": search.env,
            "tags__name": search.tag,
            "experiment": search.experiment,
        }
        words = COMPARISON.sub(" ", search.q).split()
        for match in COMPARISON.finditer(search.q):
            try:
                conditions.append(
                    self._build_comparison_filter(
                        match["name"], match["operator"], match["value"].strip("'\"")
                    )
                )
            except InputError:
                if match["operator"] != "=" or " " in match[0]:
                    raise
                words.append(match[0])  # a trial's name contains words such as lr=0.001
        exact_filters = {key: value for key, value in exact.items() if value}
        return Run.objects.filter(
            search.in_project, *conditions, *map(_build_word_filter, words), **exact_filters
        )

    def _build_comparison_filter(self, name: str, operator: str, value: str) -> Q:
        column = self.catalog.resolve_column(name)
        if operator == "!=":
            return ~column.build_filter("=", value)
        return column.build_filter("=" if operator == "==" else operator, value)

    def _get_sort_keys(self) -> list[Any]:
        name = self.search.sort.removeprefix("-")
        return (
            [F(SORT_FIELDS[name])]
            if name in SORT_FIELDS
            else self.catalog.resolve_column(name).get_sort_keys()
        )

    def _apply_sort_direction(self, keys: list[Any]) -> list[Any]:
        descending = self.search.sort.startswith("-")
        return [key.desc(nulls_last=True) if descending else key.asc(nulls_last=True) for key in keys]

    def get_sorted_runs(self) -> RunQuerySet:
        return self.filter_runs().order_by(*self._apply_sort_direction(self._get_sort_keys()), "-id")

    def get_sorted_experiment_ids(self) -> QuerySet[Run, int]:
        """Return the ids of the experiments with a matching run, sorted by the mean over those runs."""
        first, *others = self._get_sort_keys()
        is_text = self.search.sort.removeprefix("-") in ("name", "status", "env")
        aggregates = [Min(first) if is_text else Avg(first), *(Min(other) for other in others)]
        keys = {f"key_{index}": key for index, key in enumerate(aggregates)}
        grouped = self.filter_runs().values("experiment").annotate(**keys)
        return grouped.order_by(*self._apply_sort_direction([*map(F, keys)]), "-experiment").values_list(
            "experiment", flat=True
        )

    def get_cells(self, runs: list[int]) -> dict[int, dict[str, Any]]:
        """Return the column values by run id and column name. Metrics are numbers, and settings are text."""
        values = {name: self.catalog.resolve_column(name).get_values(runs) for name in self.search.column}
        return {run: {name: values_by_run.get(run) for name, values_by_run in values.items()} for run in runs}


def prefetch_row_data(runs: RunQuerySet) -> RunQuerySet:
    """Return `runs` with the related rows that the run list displays."""
    return (
        runs.select_related("digest", "note", "score")
        .defer("digest__latest", "summary")
        .prefetch_related("tags")
    )


def find_runs(search: Search) -> RunQuerySet:
    return prefetch_row_data(RunSearch(search).get_sorted_runs())


def apply_action(user: User | AnonymousUser, action: Action, ids: list[int]) -> list[int]:
    """Apply `action` to the eligible runs among `ids`, and return their ids.

    If `user` may not edit one of them, no run is changed.
    """
    service, candidates = {
        "stop": (services.stop_run, Run.objects.active()),
        "delete": (services.delete_run, Run.objects.all()),
        "restore": (services.restore_run, Run.with_deleted.deleted()),
        "purge": (services.purge_run, Run.with_deleted.deleted()),
    }[action]
    runs = list(candidates.filter(pk__in=ids).order_by("id"))
    for run in runs:
        run.require_editor(user)
    for run in runs:
        service(user, run)
    return [run.pk for run in runs]
