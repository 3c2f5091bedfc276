// The searchable list of environments, as an ARIA combobox.

import { h } from "./dom.js";

const MAX_OPTIONS = 200;

/**
 * Scores a match: the full id ranks first, then the name without namespace and version, then a prefix of that name.
 * Newer versions win ties.
 */
function scoreMatch(id, query) {
  const [, name, version = 0] = id.toLowerCase().match(/([^/]*?)(?:-v(\d+))?$/);
  const closeness = [name.startsWith(query), name === query, id.toLowerCase() === query].lastIndexOf(true);
  return query ? closeness + version / 1000 : 0;
}

export function renderEnvironmentSearch(cursor) {
  const { key, draft } = cursor;
  let matches = [];
  let activeIndex = -1;

  const list = h("ul", { id: `${key}:options`, role: "listbox", "aria-label": "Environments", tabindex: "-1", hidden: true });
  const input = h("input", {
    id: key,
    type: "text",
    role: "combobox",
    "aria-label": "Environment",
    "aria-controls": list.id,
    "aria-expanded": "false",
    autocomplete: "off",
    spellcheck: "false",
    placeholder: `Search ${draft.environments.length} environments`,
    value: cursor.value ?? "",
    onclick: () => {
      if (!list.hidden) return;
      input.select();
      showMatches("");
    },
    oninput: () => showMatches(input.value),
    onblur: () => selectId(input.value.trim()),
    onkeydown: (event) => {
      if (!Object.hasOwn(keyHandlers, event.key)) return;
      event.preventDefault();
      keyHandlers[event.key]();
    },
  });
  const keyHandlers = {
    ArrowDown: () => (list.hidden ? showMatches("") : highlightOption(Math.min(activeIndex + 1, matches.length - 1))),
    ArrowUp: () => highlightOption(Math.max(activeIndex - 1, 0)),
    Enter: () => selectId(matches[activeIndex]?.id ?? input.value.trim()),
    Escape: () => selectId(cursor.value ?? ""),
  };

  function showMatches(text) {
    const query = text.trim().toLowerCase();
    const words = query.split(/\s+/);
    const allMatches = draft.environments.filter(({ id, suite }) => words.every((word) => `${id} ${suite}`.toLowerCase().includes(word)));
    matches = allMatches.sort((a, b) => scoreMatch(b.id, query) - scoreMatch(a.id, query)).slice(0, MAX_OPTIONS);
    const options = matches.map(({ id, suite }, index) =>
      h("li", { id: `${list.id}:${index}`, role: "option", onclick: () => selectId(id) }, id, h("span", { class: "help" }, suite)),
    );
    const omittedCount = allMatches.length - matches.length;
    const note = omittedCount ? `${omittedCount} more: type to narrow the list.` : !allMatches.length && "No environment matches.";
    list.replaceChildren(...options, ...(note ? [h("li", { class: "help", role: "option", "aria-disabled": "true" }, note)] : []));
    setExpanded(true);
    highlightOption(query ? 0 : matches.findIndex(({ id }) => id === cursor.value));
  }

  function highlightOption(index) {
    activeIndex = index;
    matches.forEach((_, optionIndex) => list.children[optionIndex].setAttribute("aria-selected", optionIndex === index));
    if (!matches[index]) return input.removeAttribute("aria-activedescendant");
    input.setAttribute("aria-activedescendant", list.children[index].id);
    list.children[index].scrollIntoView({ block: "nearest" });
  }

  function setExpanded(isOpen) {
    list.hidden = !isOpen;
    input.setAttribute("aria-expanded", isOpen);
  }

  function selectId(id) {
    matches = [];
    highlightOption(-1);
    setExpanded(false);
    input.value = id;
    if (id !== (cursor.value ?? "") && !draft.isRendering) cursor.set(id);
  }

  list.addEventListener("mousedown", (event) => event.preventDefault()); // the input keeps the focus
  return h("div", { class: "search" }, input, list);
}
