// The view's state is stored in the URL, so that it can be shared. The form #view displays and edits it.

const form = document.getElementById("view");
const events = new EventTarget();

export const getParams = () => new URLSearchParams(location.search);

/** Calls `listener` with the names of the parameters that changed. */
export function onChange(listener) {
  events.addEventListener("change", (event) => listener(event.detail));
}

/** Sets parameters to a value or a list of values. An empty one is removed. */
export function setParams(changes) {
  const url = new URL(location.href);
  for (const [name, value] of Object.entries(changes)) {
    url.searchParams.delete(name);
    for (const item of [value].flat()) if (item !== "") url.searchParams.append(name, item);
  }
  history.replaceState(null, "", url);
  renderControls();
  events.dispatchEvent(new CustomEvent("change", { detail: Object.keys(changes) }));
}

export const resetZoom = () => setParams({ start: "", end: "" });

/** The parameters that decide which points the server sends. */
export const WINDOW_PARAMS = ["axis", "start", "end"];

/** Returns the values of the chart controls. */
export function getChartOptions() {
  const { axis, start, end, smoothing, log } = form.elements;
  return {
    axis: axis.value,
    start: start.value && start.validity.valid ? start.valueAsNumber : null,
    end: end.value && end.validity.valid ? end.valueAsNumber : null,
    smoothing: smoothing.valueAsNumber,
    log: log.checked,
  };
}

/** Returns the window parameters as [name, value] pairs. */
export function getWindowQuery() {
  const options = getChartOptions();
  return WINDOW_PARAMS.filter((name) => options[name] !== null).map((name) => [name, options[name]]);
}

function renderControls() {
  const current = getParams();
  for (const control of form.querySelectorAll("input, select")) {
    const value = current.get(control.name);
    if (control.type === "checkbox") control.checked = value !== null;
    else if (control.type === "radio") control.checked ||= control.value === value;
    else if (control.type === "number" && control !== document.activeElement) control.value = value ?? "";
    else if (value !== null && control !== document.activeElement) control.value = value;
  }
  if (form.elements.reset_zoom) form.elements.reset_zoom.hidden = !current.has("start") && !current.has("end");
}

function handleInput({ target }) {
  if (!target.validity.valid) return;
  const value = target.type === "checkbox" && !target.checked ? "" : target.value;
  const clearedZoom = target.name === "axis" ? { start: "", end: "" } : {};
  setParams({ [target.name]: value, page: "", ...clearedZoom });
}

if (form) {
  renderControls();
  form.addEventListener("input", handleInput);
  form.addEventListener("submit", (event) => event.preventDefault());
  form.elements.reset_zoom?.addEventListener("click", resetZoom);
}
