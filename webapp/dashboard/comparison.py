"""Compares the curves, settings and final scores of runs and experiments."""

import csv
import io
import json
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from typing import Any, Literal

from ninja import Field, Schema

from training.spec.experiment import get_reported_name
from webapp.dashboard import provenance
from webapp.dashboard.differences import find_differences
from webapp.dashboard.layout import COLOUR_COUNT, sort_metrics
from webapp.dashboard.listing import Id, Text
from webapp.metrics import bins, series, statistics
from webapp.metrics.ingest import RETURN
from webapp.metrics.models import Digest, Goal
from webapp.metrics.reports import iter_report_batches
from webapp.metrics.scores import get_final_metric, merit, score_name
from webapp.metrics.statistics import Estimate, Statistic
from webapp.runs.models import Run, Status

MAX_PAIRWISE_GROUPS = 8  # only the best groups are compared pairwise


class Selection(Schema):
    run: list[Id] = Field([], max_length=100, description="Each run is one curve.")
    experiment: list[Id] = Field(
        [], max_length=50, description="Each experiment is one curve over its seeds."
    )
    metric: Text = Field(
        "", description="Default: evaluation.metric if reported, or else the episode return."
    )
    statistic: Statistic = "mean"
    goal: Goal | None = Field(
        None, description="Default: evaluation.goal for evaluation.metric, or else maximize."
    )
    method: Literal["settings", "name", "tag"] = Field(
        "settings", description="How runs are grouped into methods across environments."
    )


@dataclass
class Group:
    """One run, or the seeds of an experiment."""

    kind: Literal["run", "experiment"]
    id: int
    label: str
    runs: list[Run]
    colour: int = 0

    @property
    def environment(self) -> str:
        """The environment id, followed by its kwargs, which distinguish tasks."""
        first = self.runs[0]
        kwargs = first.spec["env"].get("kwargs")
        return (
            f"{first.env_id} {json.dumps(kwargs, sort_keys=True, ensure_ascii=False)}"
            if kwargs
            else first.env_id
        )

    @property
    def digests(self) -> list[Digest]:
        return [run.digest for run in self.runs if hasattr(run, "digest")]


@dataclass
class Score:
    group: Group
    scores: list[float]
    unfinished: int
    estimate: Estimate


@dataclass
class PairwiseComparison:
    first: Group
    second: Group
    probability: Estimate


def _assign_colours(groups: list[Group]) -> list[int]:
    """Return each group's default color, or the least used color if an earlier group has the same default."""
    default_colours = [
        (group.runs[0].pk if len(group.runs) == 1 else group.id) % COLOUR_COUNT for group in groups
    ]
    use_counts = Counter(set(default_colours))
    colours: list[int] = []
    for colour in default_colours:
        if colour in default_colours[: len(colours)]:
            colour = min(range(COLOUR_COUNT), key=lambda other: use_counts[other])
            use_counts[colour] += 1
        colours.append(colour)
    return colours


def _get_goal(runs: list[Run], metric: str) -> Goal:
    """Return the goal of the first run scored by `metric` or its evaluation counterpart, or "maximize"."""
    name = get_reported_name(metric.removeprefix("episode/"))
    return next((run.spec["evaluation"]["goal"] for run in runs if score_name(run.spec) == name), "maximize")


def _get_final_value(run: Run, metric: str) -> float | None:
    """Return `metric` from the evaluation that scores the run, or else from the last report.

    The final evaluation is not a report, so it may be absent from the charts.
    """
    if (value := get_final_metric(run, metric)) is not None:
        return value
    return run.digest.latest.get(metric) if hasattr(run, "digest") else None


def escape_csv_formula(text: str) -> str:
    """Prefix `text` with an apostrophe if a spreadsheet would evaluate it as a formula."""
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


class Comparison:
    def __init__(self, selection: Selection) -> None:
        """Load the selection. Deleted runs and experiments are skipped, so that a shared URL stays valid."""
        runs = Run.objects.select_related("digest", "note", "score__evaluation").order_by("id")
        seeds = list(runs.filter(experiment__in=selection.experiment))
        self.groups = [
            Group("experiment", pk, experiment_runs[0].name, experiment_runs)
            for pk in dict.fromkeys(selection.experiment)
            if (experiment_runs := [run for run in seeds if run.experiment_id == pk])
        ]
        self.groups += [Group("run", run.pk, run.name, [run]) for run in runs.filter(pk__in=selection.run)]
        label_counts = Counter(group.label for group in self.groups)
        for group, colour in zip(self.groups, _assign_colours(self.groups), strict=True):
            group.colour = colour
            if label_counts[group.label] > 1:
                group.label += f" ({group.kind} {group.id})"

        selected_runs = [run for group in self.groups for run in group.runs]
        names = {name for group in self.groups for digest in group.digests for name in digest.latest}
        score_metric = score_name(selected_runs[0].spec) if selected_runs else RETURN
        self.metric = selection.metric or (score_metric if score_metric in names else RETURN)
        self.goal = selection.goal or _get_goal(selected_runs, self.metric)
        self.metrics = sort_metrics(names | {self.metric})
        self.statistic, self.method = selection.statistic, selection.method

    @property
    def title(self) -> str:
        return self.groups[0].label if len(self.groups) == 1 else "Comparison"

    def get_curves(self, window: series.Window) -> list[dict[str, Any]]:
        return self.get_curves_by_metric([self.metric], window)[self.metric]

    def get_curves_by_metric(
        self, metrics: list[str], window: series.Window
    ) -> dict[str, list[dict[str, Any]]]:
        """Return, for each metric, one curve per group that has reported it."""
        curves: dict[str, list[dict[str, Any]]] = {name: [] for name in metrics}
        for group in self.groups:
            run_series = [series.read_series(digest, metrics, window) for digest in group.digests]
            for name in metrics:
                if run_bins := [
                    bins_by_metric[name] for bins_by_metric in run_series if len(bins_by_metric[name])
                ]:
                    curves[name].append(self._build_curve(group, run_bins, window))
        return curves

    def _build_curve(self, group: Group, run_bins: list[bins.Bins], window: series.Window) -> dict[str, Any]:
        """Return one run's bins with their extremes, or the statistic over seeds with its confidence interval."""
        axis = bins.COLUMNS.index(window.axis)
        if len(group.runs) == 1:
            x, value, low, high = run_bins[0][:, [axis, bins.VALUE, bins.LOW, bins.HIGH]].T.tolist()
            columns = {"x": x, "value": value, "low": low, "high": high, "runs": None}
        else:
            lines = [(metric_bins[:, axis], metric_bins[:, bins.VALUE]) for metric_bins in run_bins]
            band = statistics.compute_band(lines, self.statistic, window.points)
            columns = {name: column.tolist() for name, column in band._asdict().items()}
        metadata = {"kind": group.kind, "id": group.id, "label": group.label, "colour": group.colour}
        return metadata | {"seeds": len(run_bins)} | columns

    @property
    def differences(self) -> dict[str, list[Any]]:
        return find_differences([group.runs for group in self.groups])

    def compare_versions(self) -> list[provenance.VersionDiff]:
        return provenance.compare_versions([run for group in self.groups for run in group.runs])

    @cached_property
    def scores(self) -> list[Score]:
        """Each group's final values of the metric and their estimate, best group first."""
        results = []
        for group in self.groups:
            final_values = {
                run: value for run in group.runs if (value := _get_final_value(run, self.metric)) is not None
            }
            if scores := list(final_values.values()):
                unfinished = sum(run.status != Status.FINISHED for run in final_values)
                results.append(
                    Score(group, scores, unfinished, statistics.compute_estimate(scores, self.statistic))
                )
        return sorted(results, key=lambda score: -merit(score.estimate.value, self.goal))

    @property
    def contests(self) -> list[PairwiseComparison]:
        """The probability of improvement for each pair of groups with the same environment.

        Groups with one score are skipped, since one sample gives no probability.
        """
        sampled = [score for score in self.scores if len(score.scores) > 1]
        signed_scores = [
            (score.group, [merit(value, self.goal) for value in score.scores]) for score in sampled
        ]
        return [
            PairwiseComparison(
                first, second, statistics.compute_probability_of_improvement(first_scores, second_scores)
            )
            for (first, first_scores), (second, second_scores) in combinations(
                signed_scores[:MAX_PAIRWISE_GROUPS], 2
            )
            if first.runs[0].env_id == second.runs[0].env_id
        ]

    def iter_csv(self, metrics: list[str] | None) -> Iterator[str]:
        """Yield CSV text with every reported value of `metrics` (None: all), without downsampling."""
        yield "group,run,seed,metric,step,seconds,value\r\n"
        for group in self.groups:
            for run in group.runs:
                for batch in iter_report_batches(run.pk):
                    text = io.StringIO()
                    for name, points in series.extract_points(batch, metrics).items():
                        start = (escape_csv_formula(group.label), run.pk, run.seed, escape_csv_formula(name))
                        csv.writer(text).writerows((*start, *point) for point in points)
                    yield text.getvalue()
