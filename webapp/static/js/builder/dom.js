/** Creates an element, like hyperscript. `on…` attributes are listeners, and strings become text nodes. */
export function h(tag, attributes = {}, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value === true) element.setAttribute(name, "");
    else if (value !== false && value != null) element.setAttribute(name, value);
  }
  element.append(...children.flat(Infinity).filter(Boolean));
  return element;
}

export function createButton(label, onclick, attributes = {}) {
  return h("button", { type: "button", class: "button small", onclick, ...attributes }, label);
}

/** Creates a button that shows `symbol` and has `title` as its accessible name. */
export function createIconButton(symbol, title, onclick, attributes = {}) {
  return createButton(symbol, onclick, { class: "button small quiet icon", title, "aria-label": title, ...attributes });
}

export const getById = (id) => document.getElementById(id);

/** Calls `refresh` now, and again whenever the draft changes while `element` is in the form. Returns `element`. */
export function refreshOnChange(element, refresh) {
  element.classList.add("refreshed");
  refresh();
  return Object.assign(element, { refresh });
}
