// The new-experiment page: connects the draft to the form, the YAML, the diagram and Start.

import { getById, h } from "./dom.js";
import { Draft } from "./draft.js";
import { refreshForm, renderForm } from "./form.js";
import { markStarted, openDraft } from "./persistence.js";
import { expandAncestors, renderNotices, renderProblems, showMessagesInForm } from "./problems.js";

const SLOW_CHECK_MS = 300; // showing "Checking" any sooner would make the status flicker

const draft = new Draft(JSON.parse(getById("builder-data").textContent));
const [builder, form, yaml, start, status, noticeCount] = ["builder", "form", "yaml", "start", "status", "notice-count"].map(getById);
let slowCheckTimer;

const formatCount = (items, noun) => `${items.length} ${noun}${items.length === 1 ? "" : "s"}`;

const isFormShown = () => !form.hidden && draft.document !== null;

function showMessages() {
  const { problems, notices = [] } = draft.checkResult;
  const unattached = form.hidden ? { problems, notices } : showMessagesInForm(form, { problems, notices });
  getById("problems").replaceChildren(...renderProblems(unattached.problems), ...renderNotices(unattached.notices));
}

function showStatus() {
  const { problems, notices = [] } = draft.checkResult;
  getById("diagram").classList.toggle("stale", problems.length > 0);
  status.className = `badge ${problems.length ? "error" : "success"}`;
  status.textContent = problems.length ? formatCount(problems, "problem") : "Ready";
  noticeCount.hidden = !notices.length;
  noticeCount.textContent = formatCount(notices, "notice");
}

function focusFirstNotice() {
  const notice = [...builder.querySelectorAll(".spec-notice")].find((element) => !element.closest("[hidden]"));
  expandAncestors(notice);
  notice.scrollIntoView({ block: "center" });
  notice.focus();
}

function focusFirstProblem() {
  const problem = [...builder.querySelectorAll(".problem")].find((element) => element.checkVisibility());
  problem?.scrollIntoView({ block: "center" });
  (problem?.parentElement.querySelector("[aria-invalid]") ?? problem)?.focus();
}

async function showView(requestedView) {
  await draft.waitForCheck();
  if (requestedView === "yaml" && !(await draft.writeText())) return;
  const view = draft.document ? requestedView : "yaml"; // text that is not YAML has no form
  form.hidden = view !== "form";
  yaml.hidden = view !== "yaml";
  for (const tab of getById("views").children) tab.setAttribute("aria-pressed", tab.value === view);
  if (view === "form") renderForm(draft);
  else if (yaml.value !== draft.text) yaml.value = draft.text;
  const url = new URL(location);
  if (view === "yaml") url.searchParams.set("view", view);
  else url.searchParams.delete("view");
  history.replaceState(history.state, "", url);
  showMessages();
  if (view !== requestedView) focusFirstProblem();
}

draft.addEventListener("checked", () => {
  // The server escapes every name in the diagram.
  if (draft.checkResult.diagram) getById("diagram").innerHTML = draft.checkResult.diagram;
  clearTimeout(slowCheckTimer);
  slowCheckTimer = null;
  if (isFormShown()) refreshForm(draft);
  showMessages();
  showStatus();
});

draft.addEventListener("infokeys", () => getById("evaluation.metric")?.parentElement.refresh());

draft.addEventListener("edited", () => {
  slowCheckTimer ??= setTimeout(() => Object.assign(status, { className: "badge", textContent: "Checking" }), SLOW_CHECK_MS);
});

draft.addEventListener("restructured", ({ detail: focusIds }) => {
  if (form.hidden) return;
  renderForm(draft, focusIds);
  showMessages();
});

yaml.addEventListener("input", () => draft.editText(yaml.value));
status.addEventListener("click", focusFirstProblem);
noticeCount.addEventListener("click", focusFirstNotice);
getById("views").addEventListener("click", ({ target }) => target.value && showView(target.value));
getById("open-presets")?.addEventListener("click", () => getById("presets").showModal());
getById("preset-filter").addEventListener("input", ({ target }) => {
  const words = target.value.toLowerCase().split(/\s+/);
  for (const entry of getById("presets").querySelectorAll("li")) {
    entry.hidden = !words.every((word) => entry.textContent.toLowerCase().includes(word));
  }
  getById("no-preset").hidden = getById("presets").querySelector("li:not([hidden])") !== null;
});

getById("open-zoo")?.addEventListener("click", () => getById("zoo").showModal());
getById("zoo-entry").addEventListener("submit", async (event) => {
  event.preventDefault();
  const { text, notes, problems } = await draft.post("zoo", Object.fromEntries(new FormData(event.target)));
  getById("zoo-problems").replaceChildren(...renderProblems(problems));
  if (!text) return;
  getById("zoo").close();
  getById("zoo-notes").hidden = !notes.length;
  getById("zoo-notes").lastElementChild.replaceChildren(...notes.map((note) => h("li", {}, note)));
  event.target.reset(); // the next entry may be for another algorithm
  draft.replaceText(text);
  await showView(form.hidden ? "yaml" : "form");
});

getById("launch").addEventListener("submit", async (event) => {
  event.preventDefault();
  start.disabled = true;
  await draft.waitForCheck();
  const result = await draft.post("start", { ...draft.state, seeds: getById("seeds").valueAsNumber });
  getById("maybe-started").hidden = !result.requestFailed;
  if (result.url) {
    markStarted(draft);
    return location.assign(result.url);
  }
  start.disabled = false;
  draft.reportFailure(result);
  focusFirstProblem();
});
getById("sweep").addEventListener("click", async () => {
  if (!(await draft.writeText())) return;
  getById("to-sweep").elements.text.value = draft.text;
  getById("to-sweep").requestSubmit();
});
addEventListener("focus", () => draft.check()); // a plugin may have been edited in another window
addEventListener("pageshow", () => (start.disabled = false));

openDraft(draft, () => showView(form.hidden ? "yaml" : "form"));
await showView(new URL(location).searchParams.get("view") === "yaml" ? "yaml" : "form");
builder.removeAttribute("aria-busy");
