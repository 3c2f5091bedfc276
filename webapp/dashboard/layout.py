"""Arranges a run's reported metrics into sections of charts. A new metric needs no code here."""

import re
from collections import defaultdict
from collections.abc import Collection
from dataclasses import asdict, dataclass, field
from json import dumps

from training.spec.metrics import METRICS, describe_metric, get_spread_name, is_spread
from webapp.runs.models import Run

COLOUR_COUNT = 10  # --series-0 to --series-9 in the stylesheet
AGENTS_PER_CHART = COLOUR_COUNT
MODULE_METRIC = re.compile(r"(?P<evaluation>evaluation/)?module/(?P<module>[\w-]+)/(?P<metric>.+)")
AGENT_METRIC = re.compile(r"agent/(?P<agent>.+)/return", re.DOTALL)
METRIC_ORDER = {name: rank for rank, name in enumerate(METRICS)}


@dataclass
class Line:
    metric: str
    label: str
    colour: int
    is_reference: bool = False  # a dashed secondary line, such as the KL limit
    interval: dict[str, str] | None = None  # the metrics of the `low` and `high` confidence bounds


@dataclass
class Chart:
    title: str
    help: str
    lines: list[Line] = field(default_factory=list)

    @property
    def anchor(self) -> str:
        return self.lines[0].metric

    @property
    def lines_json(self) -> str:
        return dumps([asdict(line) for line in self.lines])


@dataclass
class Section:
    title: str
    charts: list[Chart]
    colour: int | None = None

    @property
    def is_module(self) -> bool:
        return self.colour is not None


@dataclass
class Layout:
    before: list[Section]
    modules: list[Section]
    after: list[Section]


def sort_metrics(names: Collection[str]) -> list[str]:
    return sorted(
        names, key=lambda name: (METRIC_ORDER.get(name, METRIC_ORDER.get(name.rpartition("/")[2], 1e9)), name)
    )


def _build_chart(name: str, colour: int) -> Chart:
    title, help_text = describe_metric(name)
    return Chart(title, help_text, [Line(name, title, colour)])


def get_interval_metrics(metric: str, names: Collection[str]) -> dict[str, str] | None:
    """Return the `low` and `high` metrics of an evaluation's confidence interval, if both are in `names`."""
    bounds = {bound: get_spread_name(metric, bound) for bound in ("low", "high")}
    is_reported = metric.startswith("evaluation/") and all(name in names for name in bounds.values())
    return bounds if is_reported else None


def _build_agent_charts(names: list[str]) -> list[Chart]:
    agents = [match for match in map(AGENT_METRIC.fullmatch, names) if match]
    lines = [Line(match[0], match["agent"], index % COLOUR_COUNT) for index, match in enumerate(agents)]
    return [
        Chart(
            "Return per agent",
            "Mean raw return of each agent's episodes.",
            lines[start : start + AGENTS_PER_CHART],
        )
        for start in range(0, len(lines), AGENTS_PER_CHART)
    ]


def _build_overlay_charts(names: list[str], colours: dict[str, int]) -> list[Chart]:
    """Return one chart per result metric, with a line per module."""
    charts: dict[tuple, Chart] = {}
    for match in filter(None, map(MODULE_METRIC.fullmatch, names)):
        title, help_text = describe_metric(match[0])
        if match["metric"] == "return":
            if len(colours) == 1:
                continue  # it would duplicate the episode return
            title = "Evaluation return per module" if match["evaluation"] else "Return per module"
        chart = charts.setdefault(match.group("evaluation", "metric"), Chart(title, help_text))
        chart.lines.append(Line(match[0], match["module"], colours.get(match["module"], 0)))
    return list(charts.values())


def _build_module_charts(names: list[str], colour: int) -> list[Chart]:
    charts = {name: _build_chart(name, colour) for name in names}
    for name in names:
        if name.endswith("/kl") and (limit := charts.pop(f"{name}_limit", None)):
            charts[name].lines.append(Line(limit.anchor, limit.title, colour, is_reference=True))
        if name.endswith("/return_p50"):
            others = [charts.pop(other) for other in names if other != name and "/return_p" in other]
            charts[name].lines += [
                Line(other.anchor, other.title, colour, is_reference=True) for other in others
            ]
    return list(charts.values())


def _get_section_key(name: str) -> str:
    """Return the key of the page section that shows metric `name`. A module's key is `/<module id>`."""
    if match := MODULE_METRIC.fullmatch(name):
        is_result = match["evaluation"] or match["metric"] == "return" or match["metric"].startswith("pool_")
        return "module results" if is_result else f"/{match['module']}"
    if AGENT_METRIC.fullmatch(name):
        return "agents"
    kind = name.partition("/")[0]
    return {"episode": "results", "evaluation": "results", "env": "results", "info": "info"}.get(
        kind, "other"
    )


def build_layout(run: Run, names: Collection[str], only_module: str = "") -> Layout:
    names_by_section = defaultdict(list)
    for name in sort_metrics(names):
        if not is_spread(name):
            names_by_section[_get_section_key(name)].append(name)
    colour = run.pk % COLOUR_COUNT
    colours = {module: index % COLOUR_COUNT for index, module in enumerate(sorted(run.spec["modules"]))}

    def build_charts(section_key: str) -> list[Chart]:
        return [_build_chart(name, colour) for name in names_by_section[section_key]]

    results = sorted(build_charts("results"), key=lambda chart: not chart.anchor.endswith("/return"))
    for chart in results:
        chart.lines[0].interval = get_interval_metrics(chart.anchor, names)
    results += _build_overlay_charts(names_by_section["module results"], colours)
    if len(names_by_section["agents"]) > 1:
        results += _build_agent_charts(names_by_section["agents"])
    modules = [
        Section(module, _build_module_charts(names_by_section[f"/{module}"], module_colour), module_colour)
        for module, module_colour in colours.items()
        if only_module not in colours or module == only_module
    ]
    groups = (
        [Section("Results", results), Section("Environment info", build_charts("info"))],
        modules,
        [Section("Speed", build_charts("other"))],
    )
    return Layout(*([section for section in group if section.charts] for group in groups))
