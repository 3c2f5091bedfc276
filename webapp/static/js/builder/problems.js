// Shows each problem or notice beside its field, or else at the nearest rendered section.
// A notice is a warning, such as about a setting that has no effect. It does not prevent a start.

import { h } from "./dom.js";

export function expandAncestors(element) {
  for (let details = element.closest("details"); details; details = details.parentElement.closest("details")) details.open = true;
}

/** Marks `control` as invalid and described by `element`, or as valid if `element` is null. Its help text stays. */
function setProblemElement(control, element) {
  const otherIds = (control.getAttribute("aria-describedby") ?? "").split(" ").filter((id) => !id.startsWith("problem-"));
  control.setAttribute("aria-describedby", [element?.id, ...otherIds].filter(Boolean).join(" "));
  control.ariaInvalid = element ? "true" : null;
}

/** Shows the problems and notices in `form`, and returns those that have no anchor there. */
export function showMessagesInForm(form, { problems, notices }) {
  for (const message of form.querySelectorAll(".problem, .spec-notice")) message.remove();
  for (const control of form.querySelectorAll("[aria-invalid]")) setProblemElement(control, null);
  const anchors = new Map([...form.querySelectorAll(".anchor")].map((anchor) => [anchor.cursor.key, anchor]));
  const cells = new Map([...form.querySelectorAll(".cells > :is(input, select)")].map((cell) => [cell.cursor.key, cell]));

  /** Appends the message to its anchor, and returns it with the control that it refers to, or null without an anchor. */
  function attachMessage({ path, key, message }, attributes) {
    const depth = path.findLastIndex((_, index) => anchors.has(path.slice(0, index + 1).join("."))) + 1;
    if (!depth) return null;
    const anchor = anchors.get(path.slice(0, depth).join("."));
    const cell = cells.get(path.slice(0, depth + 1).join("."));
    const subkey = cell ? cell.cursor.schema.title?.toLowerCase() : path.slice(depth).join(".");
    const text = subkey && subkey !== "type" ? `${subkey}: ${message}` : message;
    const element = anchor.appendChild(h("p", { ...attributes, "data-key": key, tabindex: "-1" }, text));
    return { element, control: cell ?? anchor.querySelector(":is(:scope, :scope > .input-group, :scope > .search) > :is(input, select)") };
  }

  const unattached = { problems: [], notices: [] };
  for (const [index, problem] of problems.entries()) {
    const { element, control } = attachMessage(problem, { class: "problem error", id: `problem-${index}` }) ?? {};
    if (element) expandAncestors(element);
    else unattached.problems.push(problem);
    if (control) setProblemElement(control, element);
  }
  for (const notice of notices) {
    if (!attachMessage(notice, { class: "spec-notice" })) unattached.notices.push(notice);
  }
  return unattached;
}

function renderMessages(messages, kind) {
  return messages.map(({ key, message }) =>
    h("p", { class: `notice ${kind}`, tabindex: "-1" }, key && h("strong", { class: "mono" }, `${key}: `), message),
  );
}

export const renderProblems = (problems) => renderMessages(problems, "problem error");
export const renderNotices = (notices) => renderMessages(notices, "spec-notice warning");
