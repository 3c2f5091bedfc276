// Updates the references to a module id: in the mapping rules and in `evaluation.metric`.

const MODULE_METRIC = /^((?:evaluation\/)?module\/)(.*)(\/[^/]*)$/;

const getMetricCursor = ({ root }) => root.getChild("evaluation").getChild("metric");

/** Returns the module id in `evaluation.metric`, or undefined if it has none. */
export function getMetricModule(draft) {
  return String(getMetricCursor(draft).value).match(MODULE_METRIC)?.[2];
}

/** Replaces the module id in `evaluation.metric`. An undefined `id` resets the metric to its default. */
export function setMetricModule(draft, id) {
  const metric = getMetricCursor(draft);
  const [, prefix, , suffix] = metric.value.match(MODULE_METRIC);
  metric.set(id === undefined ? undefined : prefix + id + suffix);
}

const refersTo = (cursor, id) => cursor.value != null && String(cursor.value) === id;

export function renameReferences(draft, from, to) {
  for (const rule of draft.root.getChild("mapping").children) {
    rule.getChild("draw").children.find((weight) => weight.name === from)?.rename(to);
    for (const name of [rule.getChild("module"), ...rule.getChild("modules").children]) {
      if (refersTo(name, from)) name.set(to);
    }
  }
  if (getMetricModule(draft) === from) setMetricModule(draft, to);
}

/** Removes the references to module `id`, and every rule that then has no module. */
export function removeReferences(draft, id) {
  for (const rule of draft.root.getChild("mapping").children.toReversed()) {
    const references = [...rule.getChild("draw").children, ...rule.getChild("modules").children];
    const removed = references.filter((reference) => (reference.parent.kind === "map" ? reference.name === id : refersTo(reference, id)));
    if (refersTo(rule.getChild("module"), id) || (removed.length && removed.length === references.length)) rule.set(undefined);
    else for (const reference of removed.toReversed()) reference.set(undefined);
  }
  if (getMetricModule(draft) === id) setMetricModule(draft, undefined);
}
