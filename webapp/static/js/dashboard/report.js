// The offline HTML report. Each chart is drawn when it scrolls into view.

import { assignDashStyles, darkMode, buildFigure, renderLegend } from "./figure.js";
import { drawProfiles } from "./profile.js";

const { charts, standings } = JSON.parse(document.getElementById("data").textContent);
const controls = document.getElementById("controls");
const chartsByPlot = new Map();

function drawChart(plot, chart) {
  const curves = assignDashStyles(chart.curves);
  const { smoothing, log } = controls.elements;
  const range = [0, 1.01 * Math.max(1, ...curves.map((curve) => curve.x.at(-1)))];
  const options = { axis: "step", smoothing: smoothing.valueAsNumber, log: log.checked, range };
  const { data, layout, config } = buildFigure(curves, { ...options, xTitle: "Environment steps", yTitle: chart.title });
  renderLegend(plot, curves);
  Plotly.react(plot, data, layout, { ...config, doubleClick: "reset" });
}

function drawAll() {
  for (const [plot, chart] of chartsByPlot) drawChart(plot, chart);
  if (standings.length) drawProfiles(document.querySelector("#profiles .plot"), standings);
}

const observer = new IntersectionObserver(
  (entries) => {
    for (const { target } of entries.filter((entry) => entry.isIntersecting)) {
      observer.unobserve(target);
      chartsByPlot.set(target, charts[target.dataset.chart]);
      drawChart(target, chartsByPlot.get(target));
    }
  },
  { rootMargin: "400px" },
);

for (const plot of document.querySelectorAll("[data-chart]")) observer.observe(plot);
controls.addEventListener("input", drawAll);
darkMode.addEventListener("change", drawAll);
drawAll();
