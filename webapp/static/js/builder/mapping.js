// The mapping editor: each agent with its spaces and the module that controls it.

import { getAssignment } from "./agents.js";
import { makeUniqueName } from "./cursor.js";
import { createButton, h } from "./dom.js";
import { createAnchor, createDetails, renderControl } from "./fields.js";
import { getMetricModule, removeReferences, setMetricModule } from "./references.js";

/** Returns the mapping rules, including the implicit rule of a single module. */
function getRules({ root, moduleIds }) {
  const written = root.getChild("mapping").contents;
  return written.length || !moduleIds.length ? written : [{ agents: "*", module: moduleIds[0] }];
}

export function addModule(draft) {
  const modules = draft.root.getChild("modules");
  const id = makeUniqueName(modules.contents, "module");
  modules.getChild(id).set({ learner: { type: "ppo" } });
  draft.root.getChild("mapping").setItems(getRules(draft), `modules.${id}:name`);
}

/** Asks the user to confirm `action` if any of `losses` is a message. Returns true otherwise. */
function confirmLosses(action, ...losses) {
  const lines = losses.filter(Boolean);
  return !lines.length || confirm(`${action}?\n\n${lines.join("\n")}`);
}

const describeLostModules = (ids) => ids.length && `This removes ${ids.join(", ")} with ${ids.length > 1 ? "their" : "its"} settings.`;

function describeLostMetric(draft, ids) {
  const metricModuleId = getMetricModule(draft);
  return ids.includes(metricModuleId) && `evaluation.metric measures ${metricModuleId}, and is reset to return.`;
}

function removeModules(draft, ids, ...focusIds) {
  for (const id of ids) {
    removeReferences(draft, id);
    draft.root.getChild("modules").getChild(id).set(undefined);
  }
  const mapping = draft.root.getChild("mapping");
  mapping.setItems(draft.moduleIds.length > 1 ? mapping.contents : [], ...focusIds);
}

export function removeModule(draft, id) {
  if (confirmLosses(`Remove the module ${id}`, describeLostMetric(draft, [id]))) removeModules(draft, [id], "add-module");
}

function shareOneModule(draft) {
  const [first, ...others] = draft.moduleIds;
  if (confirmLosses(`Use ${first} for every agent`, describeLostModules(others), describeLostMetric(draft, others))) removeModules(draft, others);
}

/** Gives each agent a copy of the module that currently controls it. */
function createModulePerAgent(draft) {
  const modules = draft.root.getChild("modules");
  const [oldModules, oldIds] = [modules.contents, draft.moduleIds];
  const copies = {};
  const entries = draft.agents.map((agent) => {
    const id = makeUniqueName(copies, agent.id.replace(/[^\w-]/g, "_"));
    const { modules: currentIds } = getAssignment(draft, agent);
    const source = oldIds.includes(currentIds[0]) ? currentIds[0] : oldIds[0];
    copies[id] = oldModules[source] ?? { learner: { type: "ppo" } };
    return { agent, id, source, isSampled: currentIds.length > 1 };
  });
  const getCopyIds = (id) => entries.filter((entry) => entry.source === id).map((entry) => entry.id);
  const dropped = oldIds.filter((id) => !getCopyIds(id).length);
  const ambiguous = oldIds.filter((id) => getCopyIds(id).length !== 1);
  const samplingLoss = entries.some((entry) => entry.isSampled) && "Modules are no longer drawn per episode.";
  if (!confirmLosses("Give each agent a separate module", describeLostModules(dropped), samplingLoss, describeLostMetric(draft, ambiguous))) return;

  const metricModuleId = getMetricModule(draft);
  if (oldIds.includes(metricModuleId)) setMetricModule(draft, ambiguous.includes(metricModuleId) ? undefined : getCopyIds(metricModuleId)[0]);
  modules.recordMoves(oldIds.filter((id) => !dropped.includes(id)).map((id) => [id, getCopyIds(id)[0]]));
  modules.set(copies);
  const mapping = draft.root.getChild("mapping");
  const ruleIndices = entries.map(({ agent }) => mapping.contents.findIndex((rule) => rule?.agents === agent.id));
  mapping.recordMoves(ruleIndices.map((from, to) => [from, to]).filter(([from]) => from >= 0));
  mapping.setAndRender(entries.map(({ agent, id }) => ({ agents: agent.id, module: id })));
}

function renderModuleSelect(draft, agent) {
  const { rule, modules } = getAssignment(draft, agent);
  const isFixed = draft.moduleIds.includes(modules[0]) && (!rule || rule.getChild("module").value != null);
  const placeholder = modules.length > 1 ? `per episode: ${modules.join(", ")}` : "none";
  const onchange = ({ target }) => {
    if (isFixed && rule?.getChild("agents").value === agent.id) return rule.getChild("module").setAndRender(target.value);
    const others = getRules(draft).filter((other) => other?.agents !== agent.id);
    draft.root.getChild("mapping").setItems([{ agents: agent.id, module: target.value }, ...others]);
  };
  return h(
    "select",
    { id: `agent:${agent.id}`, "aria-label": `Module of ${agent.id}`, onchange },
    !isFixed && h("option", { selected: true, disabled: true }, placeholder),
    draft.moduleIds.map((id) => h("option", { selected: isFixed && id === modules[0] }, id)),
  );
}

function renderAgentRows(draft) {
  return draft.agents.map((agent) =>
    h(
      "tr",
      {},
      h("th", { scope: "row", class: "mono" }, agent.id),
      [agent.observation, agent.action].map((space) => h("td", { class: "mono muted" }, space)),
      h("td", {}, renderModuleSelect(draft, agent)),
    ),
  );
}

/** Renders the card, or returns null for one agent with one module. */
export function renderMappingCard(draft) {
  const mapping = draft.root.getChild("mapping");
  if (draft.agents.length < 2 && draft.moduleIds.length < 2 && !mapping.contents.length) return null;
  const body = h("tbody", {}, renderAgentRows(draft));
  const titles = ["Agent", "Observation space", "Action space", "Module"].map((title) => h("th", { scope: "col" }, title));
  const editor = createDetails(
    mapping,
    "rules",
    "Rules: globs, and modules drawn per episode",
    h("p", { class: "help" }, mapping.schema.description),
    renderControl(mapping),
  );
  editor.addEventListener("input", () => body.replaceChildren(...renderAgentRows(draft)));
  const shortcuts = [
    createButton("All share one module", () => shareOneModule(draft), { id: "share-one" }),
    createButton("One module each", () => createModulePerAgent(draft), { id: "one-each", disabled: !draft.agents.length }),
  ];
  return h(
    "section",
    { class: "card", id: "mapping-card" },
    h("div", { class: "card-head" }, h("h2", {}, "Agents and modules"), h("div", { class: "row" }, shortcuts)),
    createAnchor(mapping, h("div", {}, h("div", { class: "scroll agents" }, h("table", { class: "table" }, h("thead", {}, h("tr", {}, titles)), body)))),
    editor,
  );
}
