// The radio buttons that select a module's learner and its encoder.

import { getUnsupportedReasons } from "./agents.js";
import { Cursor } from "./cursor.js";
import { h } from "./dom.js";
import { createAnchor } from "./fields.js";
import { changeType, getInactiveNames } from "./inactive.js";

const QUANTILE_SETTINGS = ["quantiles", "drop_quantiles"];

// Algorithms that the spec expresses as another learner with `quantiles`, by that learner's type. `quantiles`
// is the default of sb3-contrib, and the algorithm supports the same spaces as the learner `spacesOf`.
const QUANTILE_LEARNERS = {
  dqn: { name: "qr-dqn", quantiles: 200, spacesOf: "dqn", description: "Quantile regression DQN, for one discrete action." },
  sac: { name: "tqc", quantiles: 25, spacesOf: "crossq", description: "Truncated quantile critics, for bounded continuous actions." },
};

/** Returns the name of the selected algorithm: the learner's type, or "qr-dqn" or "tqc". */
export function getAlgorithmName(learner) {
  const hasQuantiles = learner.getChild("quantiles").storedValue != null;
  return (hasQuantiles && QUANTILE_LEARNERS[learner.type]?.name) || learner.type;
}

/** Renders `options`, each { name, description, unsupportedReason, onchange }, as radio buttons. */
function renderPicker(cursor, options, selectedName) {
  const labels = options.map(({ name, description, unsupportedReason, onchange }) => {
    const state = { checked: name === selectedName, disabled: Boolean(unsupportedReason), onchange };
    const radio = h("input", { type: "radio", name: cursor.key, id: `${cursor.key}:${name}`, ...state });
    return h("label", { title: unsupportedReason ?? description }, radio, name);
  });
  const optionsByReason = Map.groupBy(options.filter((option) => option.unsupportedReason), (option) => option.unsupportedReason);
  const reasonItems = [...optionsByReason].map(([reason, group]) =>
    h("li", {}, h("b", {}, group.map(({ name }) => name).join(", ")), ` ${reason}`),
  );
  const inactiveNames = getInactiveNames(cursor).join(", ");
  const inactiveNote = `Not used by ${selectedName}, and kept for when you switch back: ${inactiveNames}.`;
  const picker = h(
    "div",
    { class: "picker" },
    h("div", { class: "segmented", role: "radiogroup", "aria-label": cursor.name }, labels),
    h("span", { class: "help" }, options.find(({ name }) => name === selectedName)?.description),
    inactiveNames && h("p", { class: "help", id: `${cursor.key}:inactive` }, inactiveNote),
    reasonItems.length && h("ul", { class: "unsupported help", "aria-label": "Unsupported types" }, reasonItems),
  );
  return createAnchor(cursor, picker);
}

export function renderLearnerPicker(learner) {
  const reasons = getUnsupportedReasons(learner);
  const options = [...learner.variants].flatMap(([type, { description }]) => {
    const variant = QUANTILE_LEARNERS[type];
    const onchange = () => changeType(learner, type, { exclude: variant ? QUANTILE_SETTINGS : [] });
    const option = { name: type, description, unsupportedReason: reasons[type], onchange };
    if (!variant) return [option];
    const variantOption = {
      name: variant.name,
      description: `${variant.description} In the spec it is ${type} with quantiles.`,
      unsupportedReason: reasons[variant.spacesOf],
      onchange: () => changeType(learner, type, { defaults: { quantiles: variant.quantiles } }),
    };
    return [option, variantOption];
  });
  return renderPicker(learner, options, getAlgorithmName(learner));
}

/** Returns the explicit encoder that `encoder` stands for if its type is `auto`, once a check has provided it. */
export function getAutoExpansion(encoder) {
  const [{ autoEncoders }, moduleId] = [encoder.draft, encoder.path[1]];
  return encoder.type === "auto" && Object.hasOwn(autoEncoders, moduleId) ? autoEncoders[moduleId] : undefined;
}

/** Reads as the expansion of an `auto` encoder. The first write replaces `auto` with that expansion. */
export class ExpandedEncoderCursor extends Cursor {
  constructor(encoder) {
    super(encoder.draft, encoder.schema, encoder.parent, encoder.name);
    this.encoder = encoder;
    this.expansion = getAutoExpansion(encoder);
  }

  get contents() {
    return this.encoder.type === "auto" ? this.expansion : super.contents;
  }
}

export function renderEncoderPicker(encoder) {
  const reasons = getUnsupportedReasons(encoder);
  const { type: expandedType, ...expandedSettings } = getAutoExpansion(encoder) ?? {};
  const options = [...encoder.variants].map(([type, { description, properties }]) => {
    // Selecting the type that `auto` stands for keeps the layers that the form shows.
    const isNonDefault = ([key, value]) => JSON.stringify(value) !== JSON.stringify(properties[key].default);
    const defaults = type === expandedType ? Object.fromEntries(Object.entries(expandedSettings).filter(isNonDefault)) : {};
    return { name: type, description, unsupportedReason: reasons[type], onchange: () => changeType(encoder, type, { defaults }) };
  });
  return renderPicker(encoder, options, encoder.type);
}
