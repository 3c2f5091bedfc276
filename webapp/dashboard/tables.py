"""Exports a comparison's score table as CSV or LaTeX."""

import csv
import io
from typing import NamedTuple

from webapp.dashboard.aggregate import aggregate_scores
from webapp.dashboard.comparison import Comparison, escape_csv_formula
from webapp.dashboard.templatetags.dashboard import number
from webapp.metrics.statistics import Estimate

_LATEX_ESCAPES = str.maketrans(
    {character: rf"\{character}" for character in "#$%&_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "[": "{[}", "*": "{*}", "\n": " ", "\r": " "}
)


class Table(NamedTuple):
    metric: str
    columns: list[str]
    rows: list[tuple[str, int, list[Estimate]]]  # label, run count, and one estimate per column


def build_table(comparison: Comparison) -> Table:
    """Return one row per method if there are several environments, or else one per run or experiment."""
    if (aggregate := aggregate_scores(comparison)).standings:
        rows = [
            (result.label, result.runs, [*result.environments, result.iqm]) for result in aggregate.standings
        ]
        return Table(comparison.metric, [*aggregate.environments, "normalised IQM"], rows)
    return Table(
        comparison.metric,
        [comparison.metric],
        [(score.group.label, len(score.scores), [score.estimate]) for score in comparison.scores],
    )


def as_csv(table: Table) -> str:
    text = io.StringIO()
    writer = csv.writer(text)
    suffixes = ("", " low", " high")
    writer.writerow(
        [
            "name",
            "runs",
            *(escape_csv_formula(name + suffix) for name in table.columns for suffix in suffixes),
            "metric",
        ]
    )
    for label, run_count, estimates in table.rows:
        # The digits past the 14th hold only the rounding error of a mean.
        values = (f"{value:z.14g}" for estimate in estimates for value in estimate)
        writer.writerow([escape_csv_formula(label), run_count, *values, escape_csv_formula(table.metric)])
    return text.getvalue()


def as_latex(table: Table) -> str:
    """Return the table for the booktabs package, with 95% confidence intervals in brackets."""

    def format_row(*cells: object) -> str:
        return " & ".join(map(str, cells)) + r" \\"

    corner = "" if table.metric in table.columns else table.metric
    heading = format_row(
        corner.translate(_LATEX_ESCAPES), "Runs", *(name.translate(_LATEX_ESCAPES) for name in table.columns)
    )
    rows = [
        format_row(label.translate(_LATEX_ESCAPES), run_count, *map(_format_latex_cell, estimates))
        for label, run_count, estimates in table.rows
    ]
    start = rf"\begin{{tabular}}{{lr{'r' * len(table.columns)}}}"
    return "\n".join([start, r"\toprule", heading, r"\midrule", *rows, r"\bottomrule", r"\end{tabular}", ""])


def _format_latex_number(value: float) -> str:
    """Format `value` for math mode, with the digits that the Compare page shows."""
    mantissa, _, exponent = number(value).replace(",", "").partition("e")
    return rf"{mantissa} \times 10^{{{int(exponent)}}}" if exponent else mantissa


def _format_latex_cell(estimate: Estimate) -> str:
    value, low, high = map(_format_latex_number, estimate)
    return f"${value}$" if low == high else rf"${value}\;[{low}, {high}]$"
