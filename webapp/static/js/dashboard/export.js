// Builds a self-contained, print-ready figure for saving a chart as SVG or PNG.

import { INTERVAL_LABEL, asText, formatLegendLabel, buildFigure } from "./figure.js";

const WIDTH = 800;
const MIN_HEIGHT = 480;
const MIN_PLOT_HEIGHT = 260;
const LINE_HEIGHT = 20;
const MAX_LINE_LENGTH = 72;
const TEXT_COLOR = "#222";

/** Returns a design token's value in the light theme, regardless of the page's theme. */
function getLightToken(name) {
  const rules = [...document.styleSheets].flatMap((sheet) => [...sheet.cssRules]);
  const roots = rules.filter((rule) => rule.selectorText === ":root"); // the dark theme's :root is nested in a @media rule
  return roots.map((rule) => rule.style.getPropertyValue(`--${name}`)).find(Boolean);
}

/** Splits `text` into lines that fit the figure, at spaces where possible. */
const wrapText = (text) => text.match(new RegExp(`\\S.{0,${MAX_LINE_LENGTH - 1}}(?= |$)|\\S{1,${MAX_LINE_LENGTH}}`, "gu")) ?? [];

const joinLines = (lines) => lines.map(asText).join("<br>");

const buildAxis = (text) => ({ title: { text, standoff: 12 }, gridcolor: "#e5e5e5", linecolor: TEXT_COLOR, showline: true });

function describeOptions(curves, { smoothing, log }) {
  const notes = [];
  if (curves.some((curve) => curve.runs)) notes.push("bands are 95% bootstrap intervals over seeds");
  if (curves.some((curve) => curve.interval)) notes.push(`the band is the ${INTERVAL_LABEL} over evaluation episodes`);
  if (smoothing) notes.push(`smoothing ${smoothing}`);
  if (log) notes.push("log scale");
  return notes.join(", ");
}

/** Returns a light-themed figure with `subject` as its heading and a legend below. Its height grows to fit both. */
export function buildExportFigure(curves, options, { title, subject }) {
  const { data, layout } = buildFigure(curves, options, getLightToken);
  const names = curves.map((curve) => wrapText(formatLegendLabel(curve)));
  const lines = data.slice(-curves.length).map((trace, index) => ({ ...trace, name: joinLines(names[index]) }));
  const heading = [...wrapText(subject), ...wrapText(describeOptions(curves, options))];
  const margin = { l: 88, r: 40, t: 32 + LINE_HEIGHT * heading.length, b: 88 + LINE_HEIGHT * names.flat().length };
  const headingPosition = { xref: "paper", x: 0, xanchor: "left", yref: "paper", y: 1, yanchor: "bottom", yshift: 12 };
  return {
    data: [...data.slice(0, -curves.length), ...lines],
    layout: {
      width: WIDTH,
      height: Math.max(MIN_HEIGHT, margin.t + MIN_PLOT_HEIGHT + margin.b),
      margin,
      paper_bgcolor: "#fff",
      plot_bgcolor: "#fff",
      font: { family: "Helvetica, Arial, sans-serif", size: 14, color: TEXT_COLOR },
      annotations: [{ text: joinLines(heading), align: "left", showarrow: false, ...headingPosition }],
      shapes: layout.shapes,
      showlegend: true,
      legend: { traceorder: "normal", x: 0, xanchor: "left", yref: "container", y: 0.01, yanchor: "bottom", maxheight: 1 },
      xaxis: { ...layout.xaxis, ...buildAxis(options.axis === "seconds" ? "Training time" : "Environment steps") },
      yaxis: { ...layout.yaxis, ...buildAxis(asText(title)) },
    },
  };
}
