// Settings that left the document when a choice's type changed or a section was disabled.
//
// `draft.inactiveSettings` holds a record { path, type, settings } per choice or section, and is stored with
// the draft. `type` is the choice's type when the record was written; editing it in the YAML invalidates the record.

import { normalizeKey } from "./cursor.js";

const getType = (cursor) => (cursor.kind === "choice" ? cursor.type : "");
const hasPath = (record, cursor) => JSON.stringify(record.path) === JSON.stringify(cursor.writtenPath);
const hasSetting = (cursor, type, key) => Object.hasOwn(cursor.variants.get(type)?.properties ?? {}, normalizeKey(key));
const filterSettings = (settings, predicate) => Object.fromEntries(Object.entries(settings).filter(predicate));

function readRecord(cursor) {
  const record = cursor.draft.inactiveSettings.find((candidate) => hasPath(candidate, cursor));
  return record?.type === getType(cursor) ? record.settings : {};
}

function writeRecord(cursor, type, settings) {
  const others = cursor.draft.inactiveSettings.filter((record) => !hasPath(record, cursor));
  cursor.draft.inactiveSettings = [...others, { path: cursor.writtenPath, type, settings }];
}

/** Returns the names of a choice's inactive settings. */
export const getInactiveNames = (cursor) => Object.keys(readRecord(cursor));

/** Returns the settings for `type`: the written and inactive ones that it has, except `exclude`. The others become inactive. */
function transferSettings(cursor, type, written, exclude) {
  // Null means "use the default", which one type may allow and another not.
  const settings = filterSettings({ ...readRecord(cursor), ...written }, ([, value]) => value !== null);
  // A key that no type has stays in the document, so that a misspelling is still reported.
  const isUnknown = (key) => ![...cursor.variants.keys()].some((name) => hasSetting(cursor, name, key));
  const isActive = ([key]) => !exclude.includes(normalizeKey(key)) && (hasSetting(cursor, type, key) || (type && isUnknown(key)));
  writeRecord(cursor, type, filterSettings(settings, (entry) => !isActive(entry)));
  return filterSettings(settings, isActive);
}

/** The types of a list item share no settings, so its record holds the settings of each type separately. */
function swapSettings(cursor, type, written) {
  const settingsByType = { ...readRecord(cursor), [cursor.type]: written };
  writeRecord(cursor, type, settingsByType);
  return settingsByType[type];
}

/**
 * Changes the type of a choice. An empty `type` unsets it. The settings named in `exclude` become inactive,
 * and `defaults` has values for settings that are neither written nor inactive.
 */
export function changeType(cursor, type, { exclude = [], defaults = {} } = {}) {
  const typeKey = cursor.getWrittenKey("type");
  const { [typeKey]: _, ...written } = cursor.contents;
  const settings = (cursor.parent.kind === "list" ? swapSettings : transferSettings)(cursor, type, written, exclude);
  const writtenKeys = Object.keys(settings ?? {}).map(normalizeKey);
  const missing = filterSettings(defaults, ([key]) => !writtenKeys.includes(key));
  cursor.setAndRender(type ? { [typeKey]: type, ...settings, ...missing } : null);
}

/** Enables an optional section with its previous settings, or disables it. */
export function toggleSection(cursor, isEnabled) {
  const value = isEnabled ? readRecord(cursor) : null;
  writeRecord(cursor, "", cursor.contents);
  cursor.setAndRender(value);
}
