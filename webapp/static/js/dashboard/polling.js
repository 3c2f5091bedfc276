// Keeps a page up to date, with one request at a time and minimal DOM changes.

import { fetchWithSession, showOffline } from "../session.js";

const HIDDEN_TAB_POLL_MS = 15_000;
const RETRY_MS = 3_000;

/** Fetches `url`, and throws unless the response is OK. A 404 reloads the page, which then shows the error. */
export async function fetchOrThrow(url) {
  const response = await fetchWithSession(url);
  if (response.status === 404) location.reload();
  if (!response.ok) throw new Error(`${url} returned HTTP ${response.status}`);
  return response;
}

/** Calls `tick` repeatedly; it returns the delay until the next call in ms. Returns a function that skips the delay. */
export function startPolling(tick) {
  let pollNow = () => {};
  (async () => {
    for (;;) {
      const delayEnded = new Promise((resolve) => (pollNow = resolve));
      let delayMs = RETRY_MS;
      try {
        delayMs = await tick();
        showOffline(false);
      } catch (error) {
        console.warn(error);
        showOffline(true);
      }
      const timer = setTimeout(pollNow, document.hidden && delayMs ? HIDDEN_TAB_POLL_MS : delayMs);
      await delayEnded;
      clearTimeout(timer);
    }
  })();
  document.addEventListener("visibilitychange", () => pollNow());
  return () => pollNow();
}

/** Patches `node` to equal `target`, preserving focus, scroll position, checkboxes and open <details>. */
function patchNode(node, target) {
  if (node.isEqualNode(target)) return;
  if (!(node instanceof Element) || node.nodeName !== target.nodeName || node.id !== target.id) {
    node.replaceWith(target);
    return;
  }
  if (node instanceof HTMLDetailsElement) target.open = node.open;
  for (const name of node.getAttributeNames()) if (!target.hasAttribute(name)) node.removeAttribute(name);
  for (const { name, value } of target.attributes) {
    if (node.getAttribute(name) !== value) node.setAttribute(name, value);
  }
  const children = [...target.childNodes];
  const childrenById = new Map([...node.children].filter((child) => child.id).map((child) => [child.id, child]));
  children.forEach((child, index) => {
    const current = node.childNodes[index];
    const reusable = child.id ? childrenById.get(child.id) : !current?.id && current;
    if (reusable !== current || !reusable) node.insertBefore(reusable || child, current ?? null);
    if (reusable) patchNode(reusable, child);
  });
  while (node.childNodes.length > children.length) node.lastChild.remove();
}

/** Patches every [data-live] element that also occurs in `html`, and returns the parsed document. */
export function updateLiveElements(html) {
  const parsed = new DOMParser().parseFromString(html, "text/html");
  for (const target of parsed.querySelectorAll("[data-live]")) {
    const current = document.getElementById(target.id);
    if (current) patchNode(current, target);
  }
  return parsed;
}

let isFirstRefresh = true;

/** Updates the live elements from the page's URL. The first call does nothing, since the page has just loaded. */
export async function refreshPage() {
  if (!isFirstRefresh) updateLiveElements(await (await fetchOrThrow(location.href)).text());
  isFirstRefresh = false;
}
