"""Helpers that read the Plotly charts of an open page."""

from tests.web.harness import wait_for


def wait_for_plot(page, metric):
    plot = page.locator(f'[id="{metric}"] .plot')
    drawn_in_view = "(plot) => { plot.scrollIntoView({block: 'center'}); return plot.data?.length; }"
    wait_for(lambda: plot.evaluate(drawn_in_view))
    return plot


def get_top_trace(plot):
    """Return the x and y values of the topmost trace."""
    return plot.evaluate("(plot) => ({x: plot.data?.at(-1)?.x ?? [], y: plot.data?.at(-1)?.y ?? []})")


def wait_for_chart_update(page, metric):
    """Wait for the metric's chart to be drawn, and then for it to reach a later step."""
    first = wait_for(lambda: get_top_trace(wait_for_plot(page, metric))["x"])[-1]
    wait_for(lambda: get_top_trace(wait_for_plot(page, metric))["x"][-1] > first)
