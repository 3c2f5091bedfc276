// A path in the spec, with the JSON schema that describes the value there.

export const isMap = (value) => value?.constructor === Object;
export const normalizeKey = (name) => String(name).trim().toLowerCase();

/** Follows `$ref`, and converts a union with null into a `nullable` flag. */
function resolveSchema(schema, definitions) {
  const { $ref, anyOf, ...keywords } = schema;
  if ($ref) return resolveSchema({ ...definitions[$ref.split("/").pop()], ...keywords }, definitions);
  if (!anyOf) return keywords;
  const options = anyOf.filter((option) => option.type !== "null");
  const resolved = options.length === 1 ? resolveSchema(options[0], definitions) : { options };
  return { ...resolved, ...keywords, nullable: options.length < anyOf.length };
}

/** Returns the schema of a schedule's list of [step, value] points, or undefined if `schema` allows no schedule. */
export const getPointsSchema = (schema) => schema.options?.find(({ items }) => items?.prefixItems?.length === 2);

function getKind(schema) {
  if (getPointsSchema(schema)) return "schedule";
  if (schema.oneOf) return "choice";
  if (schema.properties) return "section";
  if (schema.prefixItems) return "tuple";
  if (schema.enum) return "enum";
  return { object: "map", array: "list", boolean: "boolean" }[schema.type] ?? "text";
}

/** Reads and writes the draft directly, so it never holds a stale value. Writes preserve unknown keys. */
export class Cursor {
  constructor(draft, schema, parent = null, name = null) {
    this.draft = draft;
    this.schema = resolveSchema(schema, draft.schema.$defs);
    this.kind = getKind(this.schema);
    this.parent = parent;
    this.name = name;
  }

  get path() {
    return this.parent ? [...this.parent.path, this.name] : [];
  }

  get key() {
    return this.path.join(".");
  }

  /** The path in the letter case of the document. */
  get writtenPath() {
    return this.parent ? [...this.parent.writtenPath, String(this.parent.getWrittenKey(this.name))] : [];
  }

  /** The value in the document, or undefined if it is not set. */
  get storedValue() {
    if (!this.parent) return this.draft.document;
    const [contents, name] = [this.parent.contents, this.parent.getWrittenKey(this.name)];
    return Object.hasOwn(contents, name) ? contents[name] : undefined;
  }

  get value() {
    return this.storedValue === undefined ? this.schema.default : this.storedValue;
  }

  /** The value as a list or a map, with the spec's shorthands expanded. */
  get contents() {
    const { value, kind } = this;
    if (kind === "list" || kind === "tuple") return Array.isArray(value) ? value : [];
    if (kind === "choice" && typeof value === "string") return { type: value };
    return isMap(value) ? value : {};
  }

  /** Whether this is an optional section that is disabled. */
  get isDisabled() {
    return Boolean(this.schema.nullable) && (this.value == null || this.value === false);
  }

  /** The schema of each type of a choice. */
  get variants() {
    const variants = this.schema.oneOf.map((variant) => resolveSchema(variant, this.draft.schema.$defs));
    return new Map(variants.map((variant) => [variant.properties.type.const, variant]));
  }

  get type() {
    const written = this.contents[this.getWrittenKey("type")];
    if (written != null) return normalizeKey(written);
    return isMap(this.value) && this.variants.has("mlp") ? "mlp" : "";
  }

  /** The schemas of a section's keys, or of the chosen type's. Undefined for an unknown type. */
  get properties() {
    return (this.kind === "choice" ? this.variants.get(this.type) : this.schema)?.properties;
  }

  get children() {
    if (this.isDisabled) return [];
    const listNames = { list: () => [...this.contents.keys()], map: () => Object.keys(this.contents) };
    listNames.tuple = () => [...this.schema.prefixItems.keys()];
    const names = listNames[this.kind]?.() ?? Object.keys(this.properties ?? {}).filter((name) => name !== "type");
    return names.map((name) => this.getChild(name));
  }

  /** Keys in the document that the schema does not have. */
  get unknownChildren() {
    const { properties } = this;
    const names = properties ? Object.keys(this.contents) : [];
    return names.filter((name) => !Object.hasOwn(properties, normalizeKey(name))).map((name) => this.getChild(name));
  }

  /** Whether the document has this value, as opposed to the default of this key or of a parent. */
  get isWritten() {
    return this.storedValue !== undefined && (this.parent?.isWritten ?? true);
  }

  /** Whether the document sets this value, or any value nested in it, to something other than its default. */
  get isModified() {
    if (!this.isWritten) return false;
    const defaultValue = this.schema.default;
    if (this.kind === "choice" && this.type !== (defaultValue?.type ?? defaultValue ?? "")) return true;
    if (this.kind === "section" && this.isDisabled !== (defaultValue === null)) return true;
    if (this.kind === "choice" || this.kind === "section") return this.children.some((child) => child.isModified);
    return JSON.stringify(this.value) !== JSON.stringify(defaultValue);
  }

  getChild(name) {
    const { items, prefixItems, additionalProperties, patternProperties } = this.schema;
    const entry = Object.values(patternProperties ?? {})[0] ?? additionalProperties;
    const schema = this.properties?.[name] ?? prefixItems?.[name] ?? items ?? entry;
    return new Cursor(this.draft, isMap(schema) ? schema : {}, this, name);
  }

  /** Returns `name` as it is written in the document, because the spec's keys are case-insensitive. */
  getWrittenKey(name) {
    if (this.kind !== "section" && this.kind !== "choice") return name;
    return Object.keys(this.contents).find((written) => normalizeKey(written) === name) ?? name;
  }

  /** Stores `value`. Undefined removes the key or the list item. */
  set(value) {
    if (!this.parent) return this.draft.edit(value);
    const contents = structuredClone(this.parent.contents);
    const name = this.parent.getWrittenKey(this.name);
    if (value === undefined && ["list", "map"].includes(this.parent.kind)) this.#recordRemoval();
    if (value !== undefined) contents[name] = value;
    else if (Array.isArray(contents)) contents.splice(name, 1);
    else delete contents[name];
    const { nullable, unsetWhenEmpty } = this.parent.schema;
    const isUnsetWhenEmpty = unsetWhenEmpty || (nullable && ["list", "map"].includes(this.parent.kind));
    this.parent.set(isUnsetWhenEmpty && !Object.keys(contents).length ? undefined : contents);
  }

  #recordRemoval() {
    const others = Object.keys(this.parent.contents).filter((name) => name !== String(this.name));
    this.parent.recordMoves(others.map((name, index) => [name, this.parent.kind === "list" ? index : name]));
  }

  /** Records the pending moves of this map's or list's entries, as [from, to]. Unlisted entries count as removed. */
  recordMoves(pairs) {
    const to = Object.fromEntries(pairs.map(([from, name]) => [from, String(name)]));
    this.draft.addMove(this.writtenPath, to);
  }

  /** Stores a list of maps, and records a move for each one that is already an item of this list. */
  setItems(items, ...focusIds) {
    const pairs = this.contents.map((item, from) => [from, items.indexOf(item)]);
    this.recordMoves(pairs.filter(([, to]) => to >= 0));
    this.setAndRender(items.length ? items : undefined, ...focusIds);
  }

  /** Stores `value` and renders the form again. The first available element of `focusIds` gets the focus. */
  setAndRender(value, ...focusIds) {
    this.set(value);
    this.draft.emit("restructured", focusIds);
  }

  /** Renames this map entry and keeps the key order. Returns false if `name` is empty or already in use. */
  rename(name) {
    if (name === this.name) return true;
    if (!name || Object.hasOwn(this.parent.contents, name)) return false;
    const { contents } = this.parent;
    const pairs = Object.keys(contents).map((key) => [key, key === this.name ? name : key]);
    this.parent.recordMoves(pairs);
    this.parent.set(Object.fromEntries(pairs.map(([from, to]) => [to, contents[from]])));
    this.name = name;
    return true;
  }
}

/** Returns the first of `stem`, `stem_2`, `stem_3` and so on that is not a key of `map`. */
export function makeUniqueName(map, stem) {
  let name = stem;
  for (let number = 2; Object.hasOwn(map, name); number++) name = `${stem}_${number}`;
  return name;
}
