// A sweep's parallel-coordinates plot. htmx refreshes the table, which carries the plot's data.

import { asText, getDesignToken } from "./dashboard/figure.js";

const WIDTH_PER_AXIS = 130;
const plot = document.getElementById("plot");
let renderedJson = "[]";

function drawPlot() {
  renderedJson = document.getElementById("dimensions").textContent;
  const axes = JSON.parse(renderedJson);
  document.getElementById("plot-card").hidden = !axes.length;
  if (!axes.length) return;
  plot.style.minWidth = `${axes.length * WIDTH_PER_AXIS}px`;
  const font = { family: getDesignToken("font"), color: getDesignToken("text"), size: 12 };
  const trace = {
    type: "parcoords",
    dimensions: axes.map((axis) => ({ tickformat: ".4~g", ...axis, label: asText(axis.label), ticktext: axis.ticktext?.map(asText) })),
    line: {
      color: axes.at(-1).values,
      colorscale: [[0, getDesignToken("series-1").trim()], [0.5, getDesignToken("series-9").trim()], [1, getDesignToken("series-0").trim()]],
      reversescale: document.getElementById("trials").dataset.goal === "minimize",
    },
    labelfont: font,
    tickfont: font,
    rangefont: { color: "rgba(0,0,0,0)" },
  };
  const layout = { height: 340, margin: { l: 80, r: 48, t: 48, b: 20 }, paper_bgcolor: getDesignToken("surface").trim() };
  Plotly.react(plot, [trace], layout, { displayModeBar: false, responsive: true, plotGlPixelRatio: 1 });
}

document.addEventListener("htmx:afterSettle", () => document.getElementById("dimensions").textContent !== renderedJson && drawPlot());
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", drawPlot);
drawPlot();
