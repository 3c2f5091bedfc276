// Builds Plotly figures from curves.
// A curve is {label, colour, x, value, low, high}, and may have `dash`, `is_reference` and `interval`.
// `interval` is {x, low, high}: the confidence interval over the episodes of each evaluation.
// A curve over several runs also has `seeds`, the run count, and `runs`, the run count at each point.

import { buildScale, formatNumber } from "./scale.js";

const MARGIN = { l: 46, r: 14, t: 8, b: 24 }; // the left margin grows to fit the tick labels
const LABEL_WIDTH_FRACTION = 0.2; // the fraction of the plot's width that a mark's label needs
const MARKER_POINT_LIMIT = 30; // shorter curves are drawn with markers
const CSS_BORDER_STYLES = { solid: "solid", dash: "dashed", dot: "dotted" }; // by Plotly dash style
export const INTERVAL_LABEL = "95% confidence interval";

export const darkMode = matchMedia("(prefers-color-scheme: dark)");
const tokens = {};

/** Returns a design token's value. It is cached, since reading it between draws forces a style recalculation. */
export function getDesignToken(name) {
  return (tokens[[name, darkMode.matches]] ??= getComputedStyle(document.documentElement).getPropertyValue(
    `--${name}`,
  ));
}

/** Escapes `text`, since Plotly parses labels as a subset of HTML and %{...} as a template. */
export const asText = (text) => text.replace(/[&<>%]/g, (character) => `&#${character.charCodeAt(0)};`);

/** Returns the exponential moving average of `values`, with bias correction as in Adam. */
export function smoothValues(values, weight) {
  let mean = 0;
  return values.map((value, index) => {
    mean = weight * mean + (1 - weight) * value;
    return mean / (1 - weight ** (index + 1));
  });
}

export function formatLegendLabel(curve) {
  if (!curve.runs) return curve.label;
  return `${curve.label} (${curve.seeds} run${curve.seeds === 1 ? "" : "s"})`;
}

/** Returns the curves with dash styles that distinguish curves of the same color. */
export function assignDashStyles(curves) {
  const dashStyles = Object.keys(CSS_BORDER_STYLES);
  return curves.map((curve, index) => {
    const repeatCount = curves.slice(0, index).filter(({ colour }) => colour === curve.colour).length;
    return { ...curve, dash: dashStyles[repeatCount % dashStyles.length] };
  });
}

function createLegendItem(text, { is_reference, colour, dash }, className = "") {
  const item = Object.assign(document.createElement("li"), { textContent: text, className });
  item.style.setProperty("--colour", is_reference ? "var(--muted)" : `var(--series-${colour})`);
  item.style.setProperty("--dash", CSS_BORDER_STYLES[dash ?? "solid"]);
  return item;
}

/** Fills the legend in the card of `plot` with an item per curve, and one for the confidence intervals. */
export function renderLegend(plot, curves) {
  const items = curves.map((curve) => createLegendItem(formatLegendLabel(curve), curve));
  const withInterval = curves.filter((curve) => curve.interval);
  if (withInterval.length) {
    items.push(createLegendItem(INTERVAL_LABEL, withInterval.length === 1 ? withInterval[0] : { is_reference: true }, "band"));
  }
  plot.closest(".chart").querySelector("ul.legend").replaceChildren(...items);
}

/** Returns the traces of an evaluation's confidence band. A band of one point has no area, so it is a vertical bar. */
function buildIntervalTraces({ interval }, colour, { smoothing }, toPosition) {
  if (!interval?.x.length) return [];
  const [low, high] = [interval.low, interval.high].map((bound) => smoothValues(bound, smoothing));
  const trace = { x: interval.x, mode: "lines", line: { color: `${colour}40`, width: 0 }, hoverinfo: "skip", showlegend: false };
  if (low.length === 1) {
    return [{ ...trace, x: [...trace.x, ...trace.x], y: [...low, ...high].map(toPosition), line: { ...trace.line, width: 8 } }];
  }
  const text = low.map((value, index) => `${formatNumber(value)} to ${formatNumber(high[index] ?? value)}`);
  const hover = { text, hoverinfo: "text", hovertemplate: "%{text} (95% CI)<extra></extra>" };
  return [
    { ...trace, y: low.map(toPosition) },
    { ...trace, ...hover, y: high.map(toPosition), fill: "tonexty", fillcolor: `${colour}40` },
  ];
}

/** Returns the band from `low` to `high`. An interval over seeds is smoothed; a run's extremes are not, so spikes stay visible. */
function buildBandTraces(curve, colour, { smoothing }, toPosition) {
  const [low, high] = [curve.low, curve.high].map((edge) => (curve.runs ? smoothValues(edge, smoothing) : edge));
  const hasWidth = low.some((value, index) => value !== high[index]);
  if (curve.is_reference || !(hasWidth || (smoothing && !curve.runs))) return [];
  const edge = { x: curve.x, mode: "lines", hoverinfo: "skip", showlegend: false };
  const line = { color: `${colour}55`, width: curve.runs ? 0 : 1 };
  return [
    { ...edge, y: low.map(toPosition), line },
    { ...edge, y: high.map(toPosition), line, fill: "tonexty", fillcolor: `${colour}2b` },
  ];
}

function buildLineTrace(curve, colour, { smoothing }, toPosition) {
  const values = smoothValues(curve.value, curve.is_reference ? 0 : smoothing);
  return {
    x: curve.x,
    y: values.map(toPosition),
    name: asText(formatLegendLabel(curve)),
    mode: curve.x.length < (curve.is_reference ? 2 : MARKER_POINT_LIMIT) ? "lines+markers" : "lines",
    line: { color: colour, width: curve.is_reference ? 1.2 : 1.7, dash: curve.dash ?? "solid" },
    marker: { size: 4 },
    text: values.map((value) => formatNumber(value)),
    customdata: curve.runs ?? undefined,
    hovertemplate: `<b>%{text}</b> ${asText(curve.label)}${curve.runs ? ", n = %{customdata}" : ""}<extra></extra>`,
  };
}

/** Returns vertical lines for events such as a resume. A label that would overlap the previous one is omitted. */
function buildMarkShapes({ marks = [], axis, range: [start, end] }, colour) {
  const visibleMarks = marks.filter((mark) => start <= mark[axis] && mark[axis] <= end);
  let lastLabeledFraction = -Infinity;
  return visibleMarks.map((mark) => {
    const fraction = (mark[axis] - start) / (end - start);
    const hasLabel = fraction - lastLabeledFraction > LABEL_WIDTH_FRACTION;
    if (hasLabel) lastLabeledFraction = fraction;
    return {
      type: "line",
      x0: mark[axis],
      x1: mark[axis],
      yref: "paper",
      y0: 0,
      y1: 1,
      line: { color: colour, width: 1, dash: "dot" },
      label: {
        text: hasLabel ? asText(mark.label) : "",
        font: { color: colour, size: 10 },
        textposition: "start",
        textangle: 0,
        xanchor: "right",
        yanchor: "bottom",
      },
    };
  });
}

/**
 * Returns a Plotly figure. `options` has the view's chart options, the x `range`, and optionally `marks`, `xTitle`
 * and `yTitle`. `theme` returns a design token's value by name.
 */
export function buildFigure(curves, options, theme = getDesignToken) {
  const yScale = buildScale(curves, options);
  const getColour = (curve) => theme(curve.is_reference ? "muted" : `series-${curve.colour}`);
  const grid = { gridcolor: theme("border"), zeroline: false };
  const buildTitle = (text) => text && { title: { text: asText(text), standoff: 8, font: { size: 12 } }, automargin: true };
  return {
    data: [
      ...curves.flatMap((curve) => buildBandTraces(curve, getColour(curve), options, yScale.toPosition)),
      ...curves.flatMap((curve) => buildIntervalTraces(curve, getColour(curve), options, yScale.toPosition)),
      ...curves.map((curve) => buildLineTrace(curve, getColour(curve), options, yScale.toPosition)),
    ],
    layout: {
      margin: MARGIN,
      shapes: buildMarkShapes(options, theme("muted")),
      paper_bgcolor: "rgba(0,0,0,0)",
      plot_bgcolor: "rgba(0,0,0,0)",
      font: { family: theme("font"), size: 11, color: theme("muted") },
      showlegend: false,
      dragmode: matchMedia("(hover: hover)").matches ? "zoom" : false,
      hovermode: curves.length > 12 ? "closest" : "x unified",
      hoverlabel: { bgcolor: theme("surface"), bordercolor: theme("border-strong"), font: { color: theme("text") } },
      xaxis: {
        ...grid,
        ...buildTitle(options.xTitle),
        type: "linear",
        range: [...options.range],
        showgrid: false,
        showline: true,
        linecolor: theme("border-strong"),
        showspikes: false,
        nticks: 7,
        ticklabelstandoff: 4,
        ticksuffix: options.axis === "seconds" ? " s" : "",
        hoverformat: options.axis === "seconds" ? ",.1f" : ",.0f",
      },
      yaxis: {
        ...grid,
        ...yScale.axis,
        ...buildTitle(options.yTitle),
        automargin: true,
        fixedrange: true,
        ticklabelstandoff: 4,
        exponentformat: "SI",
      },
    },
    config: { displayModeBar: false, responsive: true, doubleClick: false, showTips: false },
  };
}
