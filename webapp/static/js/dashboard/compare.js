// The Compare page and the experiment page.

import { Chart } from "./chart.js";
import { assignDashStyles, darkMode } from "./figure.js";
import { fetchOrThrow, startPolling, refreshPage } from "./polling.js";
import { drawProfiles } from "./profile.js";
import * as view from "./view.js";

const ACTIVE_POLL_MS = 1500;
const IDLE_POLL_MS = 60_000;
const CLIENT_SIDE_PARAMS = ["smoothing", "log", "page"]; // changing these needs no request

const chart = new Chart(document.querySelector("[data-curves]"));
const selectedGroups = document.getElementById("selected-groups");
const searchInput = document.querySelector(".picker input");
let curves = [];

const getGroupInputs = () => [...selectedGroups.querySelectorAll("input")];
const getSelectionParams = () => getGroupInputs().map((input) => [input.name, input.value]);
const getMetricParam = () => ["metric", document.getElementById("chart-help").dataset.metric];

/** Returns a saved figure's heading. Unlike the chart's title, the metric's full name includes its module. */
function formatSubject() {
  const [, name] = getMetricParam();
  if (!curves.some((curve) => curve.runs)) return name;
  return `${name}, ${view.getParams().get("statistic") === "iqm" ? "interquartile mean" : "mean"}`;
}

function drawChart() {
  const extent = Math.max(0, ...curves.map((curve) => curve.x.at(-1)));
  if (getGroupInputs().length) return chart.draw(curves, extent, { legend: true, subject: formatSubject(), name: getMetricParam()[1] });
}

async function showProfiles(query) {
  const url = document.getElementById("across-environments").dataset.standings;
  const card = document.getElementById("profiles");
  card.hidden = !url;
  if (url) await drawProfiles(card.querySelector(".plot"), (await (await fetchOrThrow(`${url}?${query}`)).json()).standings);
}

const pollNow = startPolling(async () => {
  await refreshPage();
  for (const link of document.querySelectorAll("[data-csv]")) {
    link.search = new URLSearchParams([...getSelectionParams(), ...(link.dataset.csv === "metric" ? [getMetricParam()] : [])]);
  }
  const statistic = ["statistic", view.getParams().get("statistic") ?? "mean"];
  const query = new URLSearchParams([...getSelectionParams(), getMetricParam(), statistic, ...view.getWindowQuery()]);
  curves = assignDashStyles((await (await fetchOrThrow(`${chart.card.dataset.curves}?${query}`)).json()).curves);
  const optionalParams = [...view.getParams()].filter(([name]) => ["goal", "method"].includes(name));
  const comparisonQuery = new URLSearchParams([...getSelectionParams(), getMetricParam(), statistic, ...optionalParams]);
  for (const link of document.querySelectorAll("[data-export]")) link.search = comparisonQuery;
  await drawChart();
  await showProfiles(comparisonQuery);
  return selectedGroups.dataset.active ? ACTIVE_POLL_MS : IDLE_POLL_MS;
});

darkMode.addEventListener("change", drawChart);
view.onChange((names) => (names.every((name) => CLIENT_SIDE_PARAMS.includes(name)) ? drawChart() : pollNow()));

document.addEventListener("click", ({ target }) => {
  const button = target.closest("[data-selection-action]");
  if (!button) return;
  const otherIds = view
    .getParams()
    .getAll(button.name)
    .filter((id) => id !== button.value);
  const isAdding = button.dataset.selectionAction === "add";
  view.setParams({ [button.name]: isAdding ? [...otherIds, button.value] : otherIds });
  if (isAdding) {
    (button.nextElementSibling ?? button.previousElementSibling ?? searchInput).focus();
    button.remove();
  }
});
document.addEventListener("keydown", ({ key, target }) => {
  if (key === "Escape" && target.closest(".picker")) target.blur();
});
