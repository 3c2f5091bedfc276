// The evaluation's score metric and its held-out environment.

import { Cursor } from "./cursor.js";
import { h, refreshOnChange } from "./dom.js";
import { renderSettingRow } from "./fields.js";

const OTHER_METRIC = ":other"; // the option that shows the text input

/** Returns the metrics that the spec and the environment are known to provide. */
function listMetrics(draft) {
  const declaredKeys = Object.keys(draft.root.getChild("env").getChild("info").contents);
  const infoMetrics = [...new Set([...draft.infoKeys, ...declaredKeys])].toSorted().map((key) => `info/${key}`);
  const modules = draft.root.getChild("modules").children;
  const moduleMetrics = modules.flatMap((module) => {
    const names = [...(modules.length > 1 ? ["return"] : []), ...(module.getChild("self_play").isDisabled ? [] : ["win_rate", "unbeaten_rate"])];
    return names.map((name) => `module/${module.name}/${name}`);
  });
  return ["return", "length", ...infoMetrics, ...moduleMetrics];
}

/** Renders `evaluation.metric` as a select, with a text input for a key that random play does not produce. */
export function renderMetricSetting(metric) {
  const { draft } = metric;
  let isOtherSelected = false;
  const oninput = () => {
    isOtherSelected = true;
    metric.set(input.value || undefined);
  };
  const onchange = () => {
    isOtherSelected = select.value === OTHER_METRIC;
    if (!isOtherSelected) metric.set(select.value === metric.schema.default ? undefined : select.value);
    refresh();
  };
  const attributes = { type: "text", autocomplete: "off", spellcheck: "false", placeholder: "info/<key>" };
  const input = h("input", { ...attributes, id: `${metric.key}:other`, "aria-label": "Other metric", oninput });
  const select = h("select", { id: metric.key, onchange, onfocus: () => draft.loadInfoKeys() });
  const control = h("span", { class: "input-group stacked" }, select, input);

  // Listing the keys plays episodes in the inspector, so it waits until the control is on screen.
  let isOnScreen = false;
  new IntersectionObserver((entries, observer) => {
    isOnScreen = entries.at(-1).isIntersecting;
    if (!control.isConnected) observer.disconnect();
    else if (isOnScreen) draft.loadInfoKeys();
  }).observe(control);

  function refresh() {
    if (isOnScreen) draft.loadInfoKeys();
    const metrics = listMetrics(draft);
    const values = [...metrics, OTHER_METRIC];
    if (values.join("\n") !== [...select.options].map(({ value }) => value).join("\n")) {
      select.replaceChildren(...values.map((value) => h("option", { value }, value === OTHER_METRIC ? "other…" : value)));
    }
    const isListed = metrics.includes(metric.value);
    input.hidden = isListed && !isOtherSelected && document.activeElement !== input;
    select.value = input.hidden ? metric.value : OTHER_METRIC;
    if (document.activeElement !== input) input.value = metric.storedValue ?? "";
  }

  const help =
    "Selects the best checkpoint, stops the run and scores a sweep. The info/ keys are those that the environment returned in random play.";
  return renderSettingRow(metric, refreshOnChange(control, refresh), help);
}

/** Returns a cursor for `evaluation.env` that has the fields of `env`, with the training values as defaults. */
export function getHeldOutCursor(evaluation) {
  const env = evaluation.draft.root.getChild("env");
  const overrides = {
    id: { description: "By default the training environment. Its spaces must be the same." },
    kwargs: { description: "Added to the training kwargs, such as split: test.", default: {}, unsetWhenEmpty: true },
    info: { default: {}, unsetWhenEmpty: true },
  };
  const properties = env.children
    .filter(({ name }) => name !== "copies") // the spec has `evaluation.copies` instead
    .map(({ name, value }) => [name, { ...env.properties[name], default: value, ...overrides[name] }]);
  const schema = { properties: Object.fromEntries(properties), default: {}, unsetWhenEmpty: true };
  return new Cursor(evaluation.draft, schema, evaluation, "env");
}
