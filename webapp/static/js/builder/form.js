// The form's layout: environment, mapping, one card per module, the run settings and the evaluation.
// Parameters such as `env`, `module` and `learner` are cursors (cursor.js): references to one key of the draft spec.

import { createButton, getById, h } from "./dom.js";
import { getHeldOutCursor, renderMetricSetting } from "./evaluation.js";
import { createAnchor, getNextId, renderControl, renderKeyInput, renderSettings } from "./fields.js";
import { addModule, removeModule, renderMappingCard } from "./mapping.js";
import { openNetworksDialog } from "./networks.js";
import { ExpandedEncoderCursor, getAlgorithmName, getAutoExpansion, renderEncoderPicker, renderLearnerPicker } from "./pickers.js";
import { renderProblems } from "./problems.js";
import { renameReferences } from "./references.js";
import { renderEnvironmentSearch } from "./search.js";

let renderedLayoutKey; // the result of getLayoutKey at the last render
let renderedEnvJson; // `env` at the last render of the Evaluation card, whose held-out fields inherit its values

function createCard(head, ...children) {
  return h("section", { class: "card" }, h("div", { class: "card-head" }, head), children);
}

function createSubsection(cursor, title, headContent, ...children) {
  const head = createAnchor(cursor, h("div", { class: "subsection-head" }, h("h3", {}, title), headContent));
  return h("div", { class: "subsection" }, head, children);
}

function renderSpaces({ agents, environment }) {
  if (!agents.length) return null;
  const rows = [
    ["Observation space", agents.map((agent) => agent.observation)],
    ["Action space", agents.map((agent) => agent.action)],
  ];
  if (agents.length > 1) rows.unshift(["Agents", [`${agents.length}, acting ${environment.turn_based ? "in turns" : "at once"}`]]);
  const entries = rows.map(([name, values]) =>
    h("div", {}, h("dt", { class: "help" }, name), [...new Set(values)].map((value) => h("dd", { class: "mono" }, value))),
  );
  return h("dl", { class: "spaces", id: "spaces" }, entries);
}

/** Submits a job that steps the environment with random actions, and shows the result in a dialog. */
async function checkEnvironment(env) {
  const result = getById("environment-check-result");
  result.replaceChildren();
  getById("environment-check").showModal();
  const { url, problems } = await env.draft.post("check_environment", { env: env.contents });
  if (url) htmx.ajax("GET", url, result);
  else result.replaceChildren(...renderProblems(problems));
}

function renderEnvironmentCard(draft) {
  const env = draft.root.getChild("env");
  const id = env.getChild("id");
  const search = createAnchor(env, h("div", {}, createAnchor(id, h("div", {}, renderEnvironmentSearch(id)))));
  const title = "Takes random steps and reports wrong shapes, dtypes, bounds and NaNs";
  const check = createButton("Check environment", () => checkEnvironment(env), { id: "check-environment", title });
  const settings = renderSettings(env, { exclude: ["id"], show: ["kwargs"] });
  return createCard([h("h2", {}, "Environment"), check], search, renderSpaces(draft), settings);
}

/** Returns the network settings that the learner does not support, except those that the user has modified. */
function getHiddenNetworkSettings(network, learner) {
  const supports = learner.variants.get(learner.type)?.supports ?? [];
  const requiredFeatures = { memory: "memory", shared: "shared", critic_encoder: "critic_encoder", critic_head: "critic_encoder" };
  return Object.keys(requiredFeatures).filter((name) => !supports.includes(requiredFeatures[name]) && !network.getChild(name).isModified);
}

/** Returns the learner settings to hide: `hindsight`, unless it is modified or the environment is goal-conditioned. */
function getHiddenLearnerSettings(learner) {
  const hindsight = learner.children.find((child) => child.name === "hindsight");
  return hindsight?.isModified || learner.draft.environment?.fits_hindsight ? [] : ["hindsight"];
}

function renderLearnerSection(learner) {
  const show = getAlgorithmName(learner) === "tqc" ? ["drop_quantiles"] : [];
  const settings = renderSettings(learner, { exclude: getHiddenLearnerSettings(learner), show });
  return createSubsection(learner, "Learner", null, renderLearnerPicker(learner), settings);
}

/** Renders the encoder's settings. For `auto`, these are the settings of the encoder that it expands to. */
function renderEncoderSettings(encoder) {
  if (encoder.type !== "auto") return renderSettings(encoder);
  const expansion = getAutoExpansion(encoder);
  const note = expansion
    ? `These are the layers that auto builds here (net_arch in Stable-Baselines3). Editing them selects ${expansion.type}.`
    : "The layers appear here once the spec has no problems.";
  return [h("p", { class: "help" }, note), renderSettings(encoder), expansion && renderSettings(new ExpandedEncoderCursor(encoder))];
}

function renderNetworkSection(network, learner) {
  const encoder = network.getChild("encoder");
  const savedNetworksButton = createButton("Saved networks", () => openNetworksDialog(network), { id: `${network.key}:saved` });
  const exclude = ["encoder", ...getHiddenNetworkSettings(network, learner)];
  // The head's `hidden` adds layers after the encoder's, and is easily mistaken for the encoder's.
  const collapse = network.getChild("head").isModified ? [] : ["head"];
  return createSubsection(
    network,
    "Network",
    savedNetworksButton,
    h("div", { class: "setting wide" }, h("span", { class: "name" }, "encoder"), renderEncoderPicker(encoder)),
    h("div", { class: "nested" }, renderEncoderSettings(encoder)),
    renderSettings(network, { exclude, collapse, label: "Head and advanced network settings" }),
  );
}

/** Updates the references to a renamed module and renders their cards. The module's own card keeps its DOM and focus. */
function handleModuleRename(draft, from, to) {
  renameReferences(draft, from, to);
  getById("mapping-card")?.replaceWith(renderMappingCard(draft));
  getById("evaluation-card").replaceWith(renderEvaluationCard(draft));
}

function renderRunCard({ root }, exclude = []) {
  return createCard(h("h2", {}, "Run"), renderSettings(root, { exclude: ["env", "modules", "mapping", "evaluation", ...exclude] }));
}

function renderEvaluationCard({ root }) {
  renderedEnvJson = JSON.stringify(root.getChild("env").contents);
  const evaluation = root.getChild("evaluation");
  const heldOut = getHeldOutCursor(evaluation);
  const heldOutHelp = h("span", { class: "help" }, "evaluation.env: evaluate on other data, levels or another id than in training.");
  const card = createCard(
    createAnchor(evaluation, h("div", {}, h("h2", {}, "Evaluation"))),
    renderMetricSetting(evaluation.getChild("metric")),
    renderSettings(evaluation, { exclude: ["metric", "env"], show: ["goal"] }),
    createSubsection(heldOut, "Held-out environment", heldOutHelp, renderSettings(heldOut, { show: ["kwargs"] })),
  );
  return Object.assign(card, { id: "evaluation-card" });
}

/** Mirrors the spec's rule: the run's `connectors` replace a module's default ones, unless they only filter. */
function hasDefaultNormalizers(draft, learner) {
  const runConnectors = draft.root.getChild("connectors");
  const types = new Set(runConnectors.children.map((connector) => connector.type));
  const onlyFilters = types.size === 1 && types.has("filter_observations");
  return learner.type !== "random" && (runConnectors.storedValue === undefined || onlyFilters);
}

function renderModuleCard(module) {
  const { draft } = module;
  const [learner, network, connectors] = ["learner", "network", "connectors"].map((name) => module.getChild(name));
  if (!hasDefaultNormalizers(draft, learner)) connectors.schema = { ...connectors.schema, default: [] };
  const hasSeveralModules = draft.moduleIds.length > 1;
  const swatch = h("span", { class: "swatch" });
  swatch.style.setProperty("--colour", `var(--series-${draft.moduleIds.toSorted().indexOf(module.name) % 10})`);
  const head = h(
    "div",
    { class: "row module-head" },
    swatch,
    h("h2", {}, "Module"),
    renderKeyInput(module, "Module id", [], (from, to) => handleModuleRename(draft, from, to)),
    hasSeveralModules && createButton("Remove", () => removeModule(draft, module.name), { class: "button small quiet push" }),
  );
  const multiAgentSettings = hasSeveralModules || draft.agents.length > 1 ? ["frozen", "start_from", "self_play"] : [];
  const exclude = ["learner", "network", "connectors"];
  return createCard(
    createAnchor(module, head),
    renderLearnerSection(learner),
    learner.type !== "random" && renderNetworkSection(network, learner),
    createSubsection(connectors, "Connectors", h("span", { class: "help" }, connectors.schema.description), renderControl(connectors)),
    h("div", { class: "subsection" }, renderSettings(module, { exclude, show: multiAgentSettings, label: "Freeze, start from a run, and more" })),
  );
}

/** Renders the settings that a fork may change. */
function renderForkCards(draft) {
  const learnerCards = draft.root.getChild("modules").children.map((module) => {
    const learner = module.getChild("learner");
    const title = h("h2", {}, `${module.name}: ${getAlgorithmName(learner)}`);
    return createCard(createAnchor(learner, h("div", {}, title)), renderSettings(learner));
  });
  return [learnerCards, renderRunCard(draft, ["version", "connectors", "default_connectors"]), renderEvaluationCard(draft)];
}

function renderCards(draft) {
  if (draft.isFork) return renderForkCards(draft);
  const modules = draft.root.getChild("modules");
  const add = createButton("+ Add a module", () => addModule(draft), { id: "add-module" });
  return [
    renderEnvironmentCard(draft),
    renderMappingCard(draft),
    modules.children.map(renderModuleCard),
    createAnchor(modules, h("div", { class: "row" }, add, h("span", { class: "help" }, "A module is one policy and its learner."))),
    renderRunCard(draft),
    renderEvaluationCard(draft),
  ];
}

/** Returns a key that changes when the form needs different fields, even if no "restructured" event was emitted. */
function getLayoutKey({ root }) {
  const states = root.getChild("modules").children.map((module) => {
    const encoder = module.getChild("network").getChild("encoder");
    return [getAlgorithmName(module.getChild("learner")), encoder.type, getAutoExpansion(encoder)];
  });
  return JSON.stringify(states);
}

/** Updates the form's derived content, such as plots and counts. It renders the form again only if the fields differ. */
export function refreshForm(draft) {
  const card = getById("evaluation-card");
  const hasEnvChanged = JSON.stringify(draft.root.getChild("env").contents) !== renderedEnvJson;
  if (getLayoutKey(draft) !== renderedLayoutKey || (hasEnvChanged && card.contains(document.activeElement))) return renderForm(draft);
  if (hasEnvChanged) card.replaceWith(renderEvaluationCard(draft));
  for (const element of getById("form").querySelectorAll(".refreshed")) element.refresh();
}

/** Renders the form. The first enabled element of `focusIds` gets the focus; without one, the focus is restored. */
export function renderForm(draft, focusIds = []) {
  const focused = document.activeElement;
  const restoredId = getNextId(focused);
  draft.isRendering = true; // tells blur handlers to ignore the blur caused by removing the focused input
  getById("form").replaceChildren(...renderCards(draft).flat().filter(Boolean));
  draft.isRendering = false;
  renderedLayoutKey = getLayoutKey(draft);
  if (focused.isConnected && !focusIds.length) return;
  const target = [...focusIds, restoredId].map(getById).find((element) => element && !element.disabled);
  if (target?.type === "text" && target.id === restoredId) {
    target.value = focused.value;
    target.setSelectionRange(focused.selectionStart, focused.selectionEnd);
  } else if (target?.type === "text") target.select();
  target?.focus();
}
