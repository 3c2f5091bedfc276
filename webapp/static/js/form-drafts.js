// Saves the input of each <form data-draft="NAME"> in sessionStorage until the server has accepted it.

const SUBMITTED_KEY = "sent";
const EXCLUDED_TYPES = ["hidden", "password", "file"];
const isPostResponse = document.body.dataset.method === "POST"; // the forms then show submitted values, not stored ones

const getStorageKey = (form) => `draft:${document.body.dataset.user}:${form.dataset.draft}`;
const isCheckable = (field) => ["checkbox", "radio"].includes(field.type);
const getFieldId = (field) => (isCheckable(field) ? `${field.name}=${field.value}` : field.name);
const getFieldValue = (field) => (isCheckable(field) ? field.checked : field.value);
const getNamedFields = (form) => [...form.elements].filter((field) => field.name && field.matches("input, select, textarea"));

function isEdited(field) {
  if (EXCLUDED_TYPES.includes(field.type)) return false;
  if (isPostResponse) return true;
  if (isCheckable(field)) return field.checked !== field.defaultChecked;
  if (!field.options) return field.value !== field.defaultValue;
  const initial = [...field.options].find((option) => option.defaultSelected) ?? field.options[0];
  return field.value !== initial?.value;
}

function saveDraft(form) {
  const values = {};
  for (const field of getNamedFields(form).filter(isEdited)) {
    values[getFieldId(field)] = getFieldValue(field);
    // The value before the edit, with which the server detects a concurrent save from another tab.
    const original = form.elements.namedItem(`${field.name}_was`);
    if (original) values[original.name] = original.value;
  }
  const edited = Object.keys(values).length > 0;
  if (edited) sessionStorage.setItem(getStorageKey(form), JSON.stringify(values));
  else sessionStorage.removeItem(getStorageKey(form));
  for (const hint of form.querySelectorAll("[data-unsaved]")) hint.hidden = !edited;
}

function restoreDraft(form) {
  const values = JSON.parse(sessionStorage.getItem(getStorageKey(form))) ?? {};
  const fields = getNamedFields(form).filter((field) => getFieldId(field) in values);
  for (const field of fields) field[isCheckable(field) ? "checked" : "value"] = values[getFieldId(field)];
  for (const field of fields) field.dispatchEvent(new Event("change", { bubbles: true }));
}

/** Records that `form` was submitted, so that the next page can discard its draft if the server accepted it. */
export function markSubmitted(form) {
  if (form.dataset.draft) sessionStorage.setItem(SUBMITTED_KEY, getStorageKey(form));
}

export const unmarkSubmitted = () => sessionStorage.removeItem(SUBMITTED_KEY);

for (const type of ["input", "change"]) {
  document.addEventListener(type, ({ target }) => target.form?.dataset.draft && saveDraft(target.form));
}

const submittedKey = sessionStorage.getItem(SUBMITTED_KEY);
const accepted = performance.getEntriesByType("navigation")[0].redirectCount > 0;
if (submittedKey && accepted) sessionStorage.removeItem(submittedKey);
unmarkSubmitted();

if (!isPostResponse) for (const form of document.querySelectorAll("form[data-draft]")) restoreDraft(form);
