// Derives from the environment's agents their modules, the unsupported types and the input suggestions.

function matchesGlob(glob, id) {
  const pattern = glob.replace(/[.+^${}()|\\]/g, "\\$&").replaceAll("*", ".*").replaceAll("?", ".").replaceAll("[!", "[^");
  try {
    return glob === id || new RegExp(`^${pattern}$`).test(id);
  } catch {
    return false; // an unclosed bracket
  }
}

/** Returns the first mapping rule that matches `agent`, and the ids of the modules that the rule can select. */
export function getAssignment(draft, agent) {
  const allIds = draft.moduleIds;
  const rules = draft.root.getChild("mapping").children;
  if (!rules.length) return { modules: allIds.length === 1 ? allIds : [] };
  const rule = rules.find((candidate) => matchesGlob(String(candidate.getChild("agents").value), agent.id));
  if (!rule) return { modules: [] };
  const [module, draw, moduleList] = ["module", "draw", "modules"].map((name) => rule.getChild(name));
  const selectedIds = module.value == null ? [...Object.keys(draw.contents), ...moduleList.contents] : [String(module.value)];
  return { rule, modules: selectedIds.length ? selectedIds : allIds };
}

export function getModuleAgents(draft, moduleId) {
  return draft.agents.filter((agent) => getAssignment(draft, agent).modules.includes(moduleId));
}

/** Returns, by type, the reason why a type of the choice at this cursor does not support its module's agents. */
export function getUnsupportedReasons({ draft, path }) {
  const category = { learner: "learners", "network.encoder": "encoders" }[path.slice(2).join(".")];
  if (path[0] !== "modules" || !category) return {};
  return Object.assign({}, ...getModuleAgents(draft, path[1]).map((agent) => agent.unfit[category]));
}

/** Returns the suggestions for a text input or for a map's keys, as [value, label]. */
export function getSuggestions({ draft, key, path }) {
  const toSuggestions = (values) => [...new Set(values)].map((value) => [value]);
  if (key === "evaluation.env.id") return draft.environments.map(({ id, suite }) => [id, suite]);
  if (/^mapping\.\d+\.agents$/.test(key)) return toSuggestions(["*", ...draft.agents.map((agent) => agent.id)]);
  if (/^mapping\.\d+\.(module|draw|modules\.\d+)$/.test(key)) return toSuggestions(draft.moduleIds);
  if (/^modules\..+\.start_from\.checkpoint$/.test(key)) return draft.sourceRuns;
  if (/^modules\..+\.self_play\.teams\.\d+$/.test(key)) return toSuggestions(getModuleAgents(draft, path[1]).map((agent) => agent.id));
  if (!/^modules\..+(encoder\.keys|decoder\.key)$/.test(key)) return [];
  return toSuggestions(getModuleAgents(draft, path[1]).flatMap((agent) => agent.parts.map((part) => part.name)));
}
