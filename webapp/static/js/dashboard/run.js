// The run page. Only visible charts hold data. A series is fetched downsampled, extended with each poll's reports,
// and refetched once it exceeds MAX_POINTS, so memory use stays bounded.

import { Chart } from "./chart.js";
import { darkMode } from "./figure.js";
import { fetchOrThrow, startPolling, updateLiveElements } from "./polling.js";
import * as view from "./view.js";

const MAX_POINTS = 600;
const ACTIVE_POLL_MS = 400;
const IDLE_POLL_MS = 4000;

const { poll: pollUrl, tab } = document.getElementById("tab").dataset;
const charts = new Map(); // by card
const visibleCharts = new Set();
const series = new Map(); // by metric
let cursor = { metric_count: document.getElementById("sections")?.dataset.metricCount ?? 0 };
let extent = {};
let latest = {};
let marks = [];
let generation = 0; // incremented to discard the response of an in-flight request

const getChartMetrics = (chart) => chart.lines.flatMap((line) => [line.metric, ...Object.values(line.interval ?? {})]);
const collectMetrics = (chartSet) => new Set([...chartSet].flatMap(getChartMetrics));
const getMissingMetrics = () => [...collectMetrics(visibleCharts)].filter((metric) => !series.has(metric));

/** Drops the series of hidden charts. When one becomes visible, its missing data triggers a fetch and a redraw. */
function dropHiddenSeries() {
  const requiredMetrics = collectMetrics(visibleCharts);
  for (const metric of series.keys()) if (!requiredMetrics.has(metric)) series.delete(metric);
}

const observer = new IntersectionObserver((entries) => {
  for (const { target, isIntersecting } of entries) {
    if (charts.has(target)) visibleCharts[isIntersecting ? "add" : "delete"](charts.get(target));
  }
  dropHiddenSeries();
  pollNow();
});

/** Creates a Chart for each new card in `sections`, and destroys removed ones. Existing cards keep their plots. */
function mountCharts(sections) {
  const existingCards = new Map([...charts.keys()].map((card) => [card.dataset.lines, card]));
  for (const card of sections.querySelectorAll(".chart")) {
    if (existingCards.has(card.dataset.lines)) {
      card.replaceWith(existingCards.get(card.dataset.lines));
    } else {
      charts.set(card, Object.assign(new Chart(card), { lines: JSON.parse(card.dataset.lines) }));
      observer.observe(card);
    }
  }
  for (const [card, chart] of charts) {
    if (sections.contains(card)) continue;
    observer.unobserve(card);
    chart.destroy();
    charts.delete(card);
    visibleCharts.delete(chart);
  }
}

function appendReports(reports) {
  const { axis, end } = view.getChartOptions();
  for (const [metric, columns] of series) {
    for (const { step, seconds, metrics } of reports) {
      const value = metrics[metric] ?? null;
      if (value === null || (end !== null && columns[axis].at(-1) > end)) continue;
      const point = { step, seconds, value, low: value, high: value, count: 1 };
      for (const name in columns) columns[name].push(point[name]);
    }
    if (columns.step.length > MAX_POINTS) series.delete(metric);
  }
}

function drawChart(chart) {
  if (!getChartMetrics(chart).every((metric) => series.has(metric))) return;
  const { axis } = view.getChartOptions();
  const curves = chart.lines.map((line) => {
    const columns = structuredClone(series.get(line.metric)); // Plotly detects changes by array identity
    const [low, high] = ["low", "high"].map((bound) => structuredClone(series.get(line.interval?.[bound])));
    const interval = low && { x: low[axis], low: low.value, high: high.value };
    return { ...line, ...columns, x: columns[axis], interval, dash: line.is_reference ? "dash" : "solid" };
  });
  const primaryCurves = curves.filter((curve) => !curve.is_reference);
  chart.card.querySelector(".latest").textContent = primaryCurves.length === 1 ? latest[primaryCurves[0].metric] : "";
  const title = chart.card.querySelector("h3").textContent;
  const { subject } = chart.card.dataset;
  const legend = curves.some((curve) => curve.label !== title || curve.interval);
  return chart.draw(curves, extent[axis], { legend, marks, subject, name: `${title} ${subject}` });
}

const drawAll = () => Promise.all([...visibleCharts].map(drawChart));

async function pollRun() {
  const requestGeneration = generation;
  const query = new URLSearchParams({ tab, module: view.getParams().get("module") ?? "", ...cursor });
  if (tab === "charts") {
    for (const pair of [...view.getWindowQuery(), ...getMissingMetrics().map((metric) => ["metric", metric])]) query.append(...pair);
  }
  const result = await (await fetchOrThrow(`${pollUrl}?${query}`)).json();
  if (requestGeneration !== generation) return 0;

  const sections = updateLiveElements(result.html).getElementById("sections");
  const changed = result.cursor.after !== cursor.after || !result.reports || result.marks.length !== marks.length;
  ({ cursor, extent, latest, marks } = result);
  if (tab === "charts") {
    if (sections) {
      mountCharts(sections);
      document.getElementById("sections").replaceWith(sections);
    }
    if (result.reports) appendReports(result.reports);
    else series.clear();
    for (const [metric, columns] of Object.entries(result.series)) series.set(metric, columns);
    dropHiddenSeries();
    const hasNewSeries = (chart) => getChartMetrics(chart).some((metric) => metric in result.series);
    await Promise.all([...visibleCharts].filter((chart) => changed || hasNewSeries(chart)).map(drawChart));
  }
  if (getMissingMetrics().length) return 0;
  return result.active ? ACTIVE_POLL_MS : IDLE_POLL_MS;
}

/** Copies the view's parameters into the tab links, so that the chart settings survive a tab switch. */
function updateTabLinks() {
  for (const link of document.querySelectorAll(".tabs a[href*='tab=']")) {
    const query = view.getParams();
    query.set("tab", new URLSearchParams(link.search).get("tab"));
    link.search = query;
  }
}

updateTabLinks();
view.onChange(updateTabLinks);
if (tab === "charts") mountCharts(document.getElementById("sections"));
const pollNow = startPolling(pollRun);
darkMode.addEventListener("change", drawAll);
view.onChange((names) => {
  if (names.includes("module")) cursor = { ...cursor, metric_count: -1 };
  else if (names.some((name) => view.WINDOW_PARAMS.includes(name))) series.clear();
  else return drawAll();
  generation += 1;
  pollNow();
});
