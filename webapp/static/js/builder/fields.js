// Renders any section of the spec from its JSON schema: one row per setting, with its name, control and help text.

import { getSuggestions, getUnsupportedReasons } from "./agents.js";
import { Cursor, getPointsSchema, makeUniqueName } from "./cursor.js";
import { createButton, createIconButton, h, refreshOnChange } from "./dom.js";
import { changeType, toggleSection } from "./inactive.js";
import { renderSchedulePlot } from "./schedule-plot.js";
import { formatValue, parseValue } from "./values.js";

const openStates = new Map(); // whether each <details> is open, by the id of its summary

/** Marks `element` as the container for the problems and notices at `cursor`, and returns it. */
export function createAnchor(cursor, element) {
  element.classList.add("anchor");
  return Object.assign(element, { cursor, renderedKey: cursor.key });
}

/** Returns the id of `control` after the next render, which differs if a parent key was renamed. */
export function getNextId(control) {
  const { cursor, renderedKey } = control.closest(".anchor, .collapsible") ?? {};
  return cursor && control.id.startsWith(renderedKey) ? cursor.key + control.id.slice(renderedKey.length) : control.id;
}

export function createDetails(cursor, name, summary, ...children) {
  const id = () => `${cursor.key}:${name}`;
  const ontoggle = (event) => openStates.set(id(), event.target.open);
  const details = h("details", { class: "collapsible", open: openStates.get(id()), ontoggle }, h("summary", { id: id() }, summary), children);
  return Object.assign(details, { cursor, renderedKey: cursor.key });
}

/** Moves the open states of the key `from`, and of all keys nested in it, to the key `to`. */
function moveOpenStates(from, to) {
  for (const [key, value] of [...openStates]) {
    if (!key.startsWith(from) || !/^($|[.:])/.test(key.slice(from.length))) continue;
    openStates.delete(key);
    openStates.set(to + key.slice(from.length), value);
  }
}

/**
 * Renders a section's settings, except those in `exclude`. The advanced ones and those in `collapse` go into a
 * <details> that is titled `label`, unless they are in `show`.
 */
export function renderSettings(cursor, { exclude = [], show = [], collapse = [], label = "Advanced" } = {}) {
  const children = cursor.children.filter((child) => !exclude.includes(child.name));
  const compareListsFirst = (a, b) => (b.kind === "list") - (a.kind === "list");
  const advanced = children.filter(({ name, schema }) => (schema.advanced || collapse.includes(name)) && !show.includes(name));
  return [
    children.filter((child) => !advanced.includes(child)).sort(compareListsFirst).map(renderSetting),
    cursor.unknownChildren.map(renderUnknownKey),
    advanced.length && createDetails(cursor, "advanced", [label, renderModifiedCount(advanced)], advanced.map(renderSetting)),
  ];
}

function renderModifiedCount(cursors) {
  const badge = h("span", { class: "badge accent" });
  return refreshOnChange(badge, () => {
    const modifiedCount = cursors.filter((cursor) => cursor.isModified).length;
    Object.assign(badge, { hidden: !modifiedCount, textContent: modifiedCount ? `${modifiedCount} set` : "" });
  });
}

/** Renders one setting and the settings nested in it. */
function renderSetting(cursor) {
  return h("div", {}, renderSettingRow(cursor, renderControl(cursor), cursor.schema.description), renderNestedSettings(cursor));
}

export function renderSettingRow(cursor, control, helpText) {
  const input = control?.matches("input, select") ? control : control?.querySelector(":scope > :is(input, select)");
  const label = input ? h("label", { class: "name", for: cursor.key }, cursor.name) : h("span", { class: "name" }, cursor.name);
  const help = h("span", { class: "help", id: `${cursor.key}:help` }, helpText);
  input?.setAttribute("aria-describedby", help.id);
  return createAnchor(cursor, h("div", { class: `setting ${cursor.kind}` }, label, control, help));
}

function renderNestedSettings(cursor) {
  const rows = ["section", "choice"].includes(cursor.kind) ? renderSettings(cursor).flat().filter(Boolean) : [];
  return rows.length ? h("div", { class: "nested" }, rows) : null;
}

function renderUnknownKey(cursor) {
  const removeButton = createButton("Remove", () => cursor.setAndRender(undefined));
  return createAnchor(cursor, h("div", { class: "setting" }, h("span", { class: "name" }, cursor.name), removeButton));
}

const RENDERERS = {
  text: renderText,
  boolean: renderBoolean,
  enum: renderEnum,
  section: renderSectionToggle,
  choice: renderChoice,
  tuple: renderTuple,
  list: renderList,
  map: renderMap,
  schedule: renderSchedule,
};

export function renderControl(cursor) {
  return RENDERERS[cursor.kind](cursor);
}

/** Creates a text input, with a datalist if there are `suggestions`. */
function createTextInput(attributes, suggestions) {
  const input = h("input", { type: "text", autocomplete: "off", spellcheck: "false", ...attributes });
  if (!suggestions.length) return input;
  const id = `${attributes.id}:suggestions`;
  input.setAttribute("list", id);
  const options = suggestions.map(([value, label]) => h("option", { value, label }));
  return h("span", { class: "input-group" }, input, h("datalist", { id }, options));
}

function renderText(cursor) {
  const { schema, parent } = cursor;
  const isOptional = ["section", "choice"].includes(parent.kind);
  const oninput = ({ target }) => cursor.set(isOptional && !target.value ? undefined : parseValue(target.value, schema));
  const placeholder = formatValue(schema.default, schema) || (isOptional ? "not set" : "");
  const value = formatValue(cursor.storedValue, schema);
  return createTextInput({ id: cursor.key, "aria-label": getAccessibleName(cursor), value, placeholder, oninput }, getSuggestions(cursor));
}

/** Returns the accessible name of a control, which may have no visible label. */
function getAccessibleName({ name, parent, schema }) {
  if (parent.kind === "tuple") return `${getAccessibleName(parent)} ${schema.title?.toLowerCase() ?? name + 1}`;
  return parent.kind === "list" ? `${parent.name} ${name + 1}` : name;
}

function renderBoolean(cursor) {
  const checked = /^(true|yes|on|1)$/i.test(cursor.value);
  return h("input", { type: "checkbox", id: cursor.key, checked, onchange: (event) => cursor.set(event.target.checked) });
}

function createSelect(cursor, current, options, onchange) {
  const isKnown = options.some(({ value }) => value === current);
  const allOptions = isKnown ? options : [{ value: current, disabled: true }, ...options];
  const items = allOptions.map(({ value, label, ...rest }) =>
    h("option", { value, selected: value === current, ...rest }, label ?? value),
  );
  const attributes = { id: cursor.key, "aria-label": getAccessibleName(cursor) };
  return h("select", { ...attributes, onchange: (event) => onchange(event.target.value) }, items);
}

function renderEnum(cursor) {
  const values = cursor.schema.enum;
  const findValue = (name) => values.find((value) => String(value).toLowerCase() === String(name).toLowerCase());
  const options = values.map((value) => ({ value: String(value) }));
  return createSelect(cursor, String(findValue(cursor.value) ?? cursor.value), options, (name) => cursor.set(findValue(name)));
}

function renderSectionToggle(cursor) {
  if (!cursor.schema.nullable) return null;
  const onchange = (event) => toggleSection(cursor, event.target.checked);
  return h("input", { type: "checkbox", id: cursor.key, checked: !cursor.isDisabled, onchange });
}

function renderChoice(cursor) {
  const reasons = getUnsupportedReasons(cursor);
  const options = [...cursor.variants].map(([value, { description }]) => ({
    value,
    label: value in reasons ? `${value} (${reasons[value]})` : value,
    title: description,
    disabled: value in reasons,
  }));
  if (cursor.schema.nullable) options.unshift({ value: "", label: "not set" });
  return createSelect(cursor, cursor.type, options, (type) => changeType(cursor, type));
}

function renderTuple(cursor) {
  return h("span", { class: "cells" }, cursor.children.map((child) => Object.assign(renderControl(child), { cursor: child })));
}

/** Returns the initial value of a new list item or map entry. */
function getInitialValue(cursor) {
  const { kind, schema } = cursor;
  if (kind === "choice") return { type: [...cursor.variants.keys()][0] };
  if (kind === "tuple") return [32, 3, 2].slice(0, schema.minItems);
  if (kind === "text") return { integer: 64, number: 1 }[schema.type] ?? getSuggestions(cursor)[0]?.[0] ?? "";
  return { list: [], boolean: false, enum: schema.enum?.[0] }[kind] ?? {};
}

function renderItem(cursor, head, ...actions) {
  const removeItem = () => cursor.setAndRender(undefined, `${cursor.parent.key}:add`);
  const help = cursor.kind === "choice" && cursor.variants.get(cursor.type)?.description;
  const line = h(
    "div",
    { class: "line" },
    head,
    renderControl(cursor),
    h("span", { class: "actions" }, actions, createIconButton("✕", `Remove ${getAccessibleName(cursor)}`, removeItem)),
    help && h("span", { class: "help" }, help),
  );
  return h("li", { class: cursor.kind }, createAnchor(cursor, line), renderNestedSettings(cursor));
}

const renderItemNumber = ({ name }) => h("span", { class: "item-number" }, `${name + 1}`);

function renderList(cursor) {
  const next = cursor.getChild(cursor.contents.length);
  const createMoveButton = (child, offset, symbol, direction) => {
    const to = child.name + offset;
    const moveItem = () => {
      const items = cursor.contents;
      const ids = [direction, "up", "down"].map((name) => `${cursor.key}.${to}:${name}`);
      const order = [...items.keys()].with(to, child.name).with(child.name, to);
      cursor.recordMoves([...order.entries()]);
      cursor.setAndRender(items.with(to, items[child.name]).with(child.name, items[to]), ...ids);
    };
    const state = { id: `${child.key}:${direction}`, disabled: to < 0 || to >= next.name };
    return createIconButton(symbol, `Move ${getAccessibleName(child)} ${direction}`, moveItem, state);
  };
  const items = cursor.children.map((child) =>
    renderItem(child, renderItemNumber(child), createMoveButton(child, -1, "↑", "up"), createMoveButton(child, 1, "↓", "down")),
  );
  const repeated = ["text", "tuple"].includes(next.kind) ? cursor.contents.at(-1) : undefined;
  const addItem = () => next.setAndRender(repeated ?? getInitialValue(next), next.key, `${next.key}.0`);
  return renderCollection(cursor, items, addItem);
}

/** Renders a setting that is a constant or a schedule, with a button that converts one to the other. */
function renderSchedule(cursor) {
  const { draft, key, name } = cursor;
  const getTotalSteps = () => Number(draft.root.getChild("steps").value) || 0;
  if (Array.isArray(cursor.value)) return renderSchedulePoints(cursor, getTotalSteps);

  const input = renderText(cursor);
  input.addEventListener("input", () => {
    if (Array.isArray(cursor.storedValue)) draft.emit("restructured", [`${key}:add`]); // a typed or pasted schedule
  });
  const startSchedule = () => {
    const value = Array.isArray(cursor.value) ? undefined : [[0, cursor.value ?? ""], [getTotalSteps(), 0]];
    cursor.setAndRender(value, `${key}.0.1`);
  };
  const attributes = { id: `${key}:schedule`, "aria-label": `Schedule ${name}` };
  return h("span", { class: "input-group" }, input, createButton("Schedule", startSchedule, attributes));
}

function renderSchedulePoints({ draft, key, name, parent, schema }, getTotalSteps) {
  const titles = ["step", "value"];
  const prefixItems = getPointsSchema(schema).items.prefixItems.map((item, index) => ({ ...item, title: titles[index] }));
  const points = new Cursor(draft, { type: "array", items: { prefixItems }, default: schema.default, unsetWhenEmpty: true }, parent, name);
  const addPoint = () => {
    const point = points.getChild(points.contents.length);
    const [lastStep = 0, lastValue = 0] = points.children.at(-1)?.contents ?? [];
    point.setAndRender([lastStep < getTotalSteps() ? getTotalSteps() : 2 * lastStep || 1, lastValue], `${point.key}.0`);
  };
  const useConstant = () => {
    const firstValue = points.getChild(0).contents[1];
    points.setAndRender(firstValue === schema.default || firstValue === "" ? undefined : firstValue, key);
  };
  const items = points.children.map((point) => renderItem(point, renderItemNumber(point)));
  const constantButton = createButton("Use a constant", useConstant, { "aria-label": `Use a constant ${name}` });
  const plot = h("div", { class: "schedule-plot" });
  refreshOnChange(plot, () => plot.replaceChildren(renderSchedulePlot(name, points.contents, getTotalSteps()) ?? ""));
  return h("div", { class: "schedule-editor" }, renderCollection(points, items, addPoint, constantButton), plot);
}

function renderMap(cursor) {
  const suggestions = getSuggestions(cursor);
  const items = cursor.children.map((child) => {
    const updateAccessibleNames = (_, name) => {
      const line = item.firstElementChild;
      line.querySelector(":is(input, select)[aria-label]:not(.key)")?.setAttribute("aria-label", name);
      Object.assign(line.querySelector(":scope > .actions > button"), { title: `Remove ${name}`, ariaLabel: `Remove ${name}` });
    };
    const item = renderItem(child, renderKeyInput(child, `Key in ${cursor.name}`, suggestions, updateAccessibleNames));
    return item;
  });
  const addItem = () => {
    const unused = suggestions.find(([name]) => !Object.hasOwn(cursor.contents, name));
    const entry = cursor.getChild(unused?.[0] ?? makeUniqueName(cursor.contents, "key"));
    entry.setAndRender(getInitialValue(entry), `${entry.key}:name`);
  };
  return renderCollection(cursor, items, addItem);
}

function renderCollection(cursor, items, addItem, ...buttons) {
  const titles = cursor.children[0]?.schema.prefixItems?.map(({ title }) => h("span", {}, title?.toLowerCase()));
  const heading = titles && h("div", { class: "cells titles help", "aria-hidden": "true" }, titles);
  const attributes = { id: `${cursor.key}:add`, "aria-label": `Add to ${cursor.name}` };
  const footer = h("div", { class: "row" }, createButton("+ Add", addItem, attributes), buttons);
  return h("div", { class: "collection" }, heading, items.length && h("ol", {}, items), footer);
}

/** Renders a text input that renames a map entry on every keystroke. */
export function renderKeyInput(cursor, label, suggestions = [], onrename = () => {}) {
  const oninput = ({ target }) => {
    const { name: oldName, key: oldKey } = cursor;
    const isRenamed = cursor.rename(target.value);
    target.setCustomValidity(isRenamed || !target.value ? "" : "This name is already in use.");
    target.reportValidity();
    if (cursor.name === oldName) return;
    moveOpenStates(oldKey, cursor.key);
    onrename(oldName, cursor.name);
  };
  const onblur = ({ target }) => {
    target.value = cursor.name;
    target.setCustomValidity("");
  };
  const attributes = { id: `${cursor.key}:name`, class: "key", "aria-label": label, value: cursor.name };
  return createTextInput({ ...attributes, oninput, onblur }, suggestions);
}
