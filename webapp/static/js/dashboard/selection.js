// The selected runs of a list, and the bulk actions on them.
// A selection persists in the tab across searches, pages and Back, until an action is submitted.

const MAX_NAMED_RUNS = 12; // per section of a confirmation, since browsers truncate a long one
const STORAGE_KEY = `selection:${document.body.dataset.user}:${location.pathname}`;

const form = document.getElementById("bulk");
const getCheckboxes = () => [...document.querySelectorAll("input[name=run]")];
const getRunIds = (checkbox) => checkbox.value.split(","); // a grouped row represents several runs
const loadSelection = () => new Map(JSON.parse(sessionStorage.getItem(STORAGE_KEY)));

let selection = loadSelection(); // run names by id

const formatRunCount = () => `${selection.size} run${selection.size === 1 ? "" : "s"}`;

/** Returns the selected ids that no checked row shows. Those in a partly selected grouped row are included. */
function getHiddenIds() {
  const checked = getCheckboxes().filter((checkbox) => checkbox.checked);
  const visibleIds = new Set(checked.flatMap(getRunIds));
  return [...selection.keys()].filter((id) => !visibleIds.has(id));
}

/** Returns a line for each of the first MAX_NAMED_RUNS runs, and one with the ids of the rest. */
function formatRuns(ids) {
  const lines = ids.slice(0, MAX_NAMED_RUNS).map((id) => `#${id} ${selection.get(id)}`);
  const remaining = ids.slice(MAX_NAMED_RUNS).map((id) => `#${id}`);
  if (remaining.length) lines.push(`and ${remaining.join(", ")}`);
  return lines.join("\n");
}

/** Returns the confirmation text for the action of `button`, or "" if it needs none. */
function buildConfirmation(button) {
  const hiddenIds = getHiddenIds();
  const visibleIds = [...selection.keys()].filter((id) => !hiddenIds.includes(id));
  const newName = button.value === "label" && selection.size > 1 && form.elements.name.value.trim();
  if (!hiddenIds.length && !newName && !button.hasAttribute("data-destructive")) return "";
  const question = newName
    ? `Rename ${formatRunCount()} to "${newName}"? This cannot be undone.`
    : button.dataset.question.replace("RUNS", formatRunCount());
  const sections = hiddenIds.length
    ? [`Not shown on this page:\n${formatRuns(hiddenIds)}`, visibleIds.length && `Shown on this page:\n${formatRuns(visibleIds)}`]
    : [formatRuns(visibleIds)];
  return [question, ...sections].filter(Boolean).join("\n\n");
}

/** Updates the checkboxes, the count and the buttons from the selection. */
export function renderSelection() {
  for (const checkbox of getCheckboxes()) {
    checkbox.checked = getRunIds(checkbox).every((id) => selection.has(id));
    checkbox.indeterminate = !checkbox.checked && getRunIds(checkbox).some((id) => selection.has(id));
  }
  const hiddenCount = getHiddenIds().length;
  const summary = `${formatRunCount()} selected${hiddenCount ? `, ${hiddenCount} not shown` : ""}`;
  form.querySelector("output").value = selection.size ? summary : "";
  for (const button of form.querySelectorAll("button")) button.disabled = !selection.size;
  form.setAttribute("action", form.getAttribute("action").split("?")[0] + location.search);
  const selectAll = document.getElementById("select-all");
  if (selectAll) selectAll.checked = getCheckboxes().every((checkbox) => checkbox.checked);
}

function saveSelection() {
  sessionStorage.setItem(STORAGE_KEY, JSON.stringify([...selection]));
  renderSelection();
}

function setRowSelected(checkbox, isSelected) {
  const names = checkbox.dataset.names.split("\n");
  for (const [index, id] of getRunIds(checkbox).entries()) {
    if (isSelected) selection.set(id, names[index]);
    else selection.delete(id);
  }
}

/** Adds the event listeners of the checkboxes and of the bulk form. */
export function bindSelection() {
  document.getElementById("results").addEventListener("change", ({ target }) => {
    for (const checkbox of target.id === "select-all" ? getCheckboxes() : [target]) setRowSelected(checkbox, target.checked);
    saveSelection();
  });
  document.getElementById("clear-selection").addEventListener("click", () => {
    selection.clear();
    saveSelection();
  });
  // app.js shows `data-confirm` when the event reaches the window.
  form.addEventListener("submit", ({ submitter }) => (submitter.dataset.confirm = buildConfirmation(submitter)));
  form.addEventListener("formdata", ({ formData }) => {
    formData.delete("run");
    for (const id of selection.keys()) formData.append("run", id);
    // `selection` is left intact, so that the action can be repeated if an expired sign-in leaves the page in place.
    sessionStorage.removeItem(STORAGE_KEY);
  });
  // The back/forward cache restores `selection` and the typed labels as they were before an action.
  addEventListener("pageshow", ({ persisted }) => {
    if (!persisted) return;
    selection = loadSelection();
    if (!selection.size) form.reset();
    renderSelection();
  });
}
