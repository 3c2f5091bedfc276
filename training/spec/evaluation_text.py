"""Formats an evaluation result for a terminal, without importing torch."""

from typing import Any

from training.spec.metrics import sort_metric_names

MAX_EPISODE_ROWS = 20
_MAX_COLUMNS = 6  # in the episode table


def format_evaluation(result: dict[str, Any], *, episodes: bool = False) -> str:
    """Format each metric's mean, spread and confidence interval. `episodes` adds a table of the first episodes."""
    if result["return"] is None:
        lines = ["no mean return: the table omits aborted episodes, unless the metric is a rate"]
    else:
        lines = [f"return {result['return']:.2f}, length {result['length']:.1f}"]
    if "errors" in result:
        lines.append(f"episodes aborted because the environment raised: {result['errors']}")
    if len(result["modules"]) > 1:
        lines += [
            f"{name}: return {mean_return:.2f}"
            for name, mean_return in result["modules"].items()
            if mean_return is not None
        ]
    for name, rates in result.get("against_random", {}).items():
        lines.append(
            f"{name} against random play: won {rates['win_rate']:.1%}, lost {rates['loss_rate']:.1%}"
        )
    if "spread" in result:  # a stored summary may lack this key
        lines += ["", *_format_statistics(result)]
        if result["metric"].startswith("info/") and result["metric"] not in result["spread"]:
            lines.append(f"No episode reported {result['metric']}, which is the evaluation metric.")
        if episodes:
            lines += ["", *_format_episodes(result)]
    return "\n".join(lines)


def _format_statistics(result: dict[str, Any]) -> list[str]:
    rows = [["", "mean", "95% interval", "std", "min", "max", "episodes"]]
    for name in sort_metric_names(result["spread"], result["metric"]):
        statistics = result["spread"][name]
        low, high = (_format_number(statistics[key]) for key in ("low", "high"))
        interval = "-" if statistics["low"] is None else f"{low} to {high}"
        others = [_format_number(statistics[key]) for key in ("std", "min", "max", "count")]
        if "samples" in statistics:
            others[-1] += f" ({statistics['samples']:,} distinct)"
        rows.append([name, _format_number(statistics["mean"]), interval, *others])
    return _align_columns(rows)


def _format_episodes(result: dict[str, Any]) -> list[str]:
    episodes, names = result["episodes"], sort_metric_names(result["spread"], result["metric"])[:_MAX_COLUMNS]
    rows = [["episode", *names]]
    for number, episode in enumerate(episodes[:MAX_EPISODE_ROWS], 1):
        rows.append([str(number), *(_format_number(episode.get(name)) for name in names)])
    lines = _align_columns(rows)
    if len(episodes) > MAX_EPISODE_ROWS or len(result["spread"]) > _MAX_COLUMNS:
        lines.append(f"--json prints every value of all {len(episodes):,} episodes.")
    return lines


def _format_number(value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e12 else f"{value:.4g}"


def _align_columns(rows: list[list[str]]) -> list[str]:
    """Left-align the first column and right-align the others."""
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    return ["  ".join([name.ljust(first), *map(str.rjust, cells, widths)]) for name, *cells in rows]
