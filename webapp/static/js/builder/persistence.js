// Preserves the draft across a reload, back navigation and a sign-in, in a hidden field that form-drafts.js stores.

import { getById } from "./dom.js";

const [field, seeds, restorePrompt] = ["stored-draft", "seeds", "previous-draft"].map(getById);

function writeField(text) {
  field.value = text;
  field.dispatchEvent(new Event("change", { bubbles: true }));
}

const serializeDraft = (draft) => JSON.stringify({ ...draft.state, seeds: seeds.value });

function saveDraft(draft) {
  writeField(serializeDraft(draft));
  restorePrompt.hidden = true;
  if (!history.state?.edited) history.replaceState({ edited: true }, "");
}

function loadDraft(draft, text) {
  const state = JSON.parse(text);
  seeds.value = state.seeds;
  draft.load(state);
}

/**
 * Loads the draft of this history entry, or the one from before a sign-in. A new visit loads the initial spec
 * and shows a button that restores the stored draft, after which `onrestore` is called.
 */
export function openDraft(draft, onrestore) {
  const storedJson = history.state?.started ?? field.value;
  const isAfterSignIn = performance.getEntriesByType("navigation")[0].redirectCount > 0;
  if (storedJson && (history.state || isAfterSignIn)) {
    loadDraft(draft, storedJson);
    if (!history.state) saveDraft(draft);
  } else {
    draft.load(draft.state);
    restorePrompt.hidden = !storedJson;
  }
  draft.addEventListener("edited", () => saveDraft(draft));
  seeds.addEventListener("input", () => saveDraft(draft));
  restorePrompt.querySelector("button").addEventListener("click", () => {
    loadDraft(draft, storedJson);
    saveDraft(draft);
    onrestore();
  });
}

/** Moves the draft into the history entry, so that only back navigation restores it. */
export function markStarted(draft) {
  history.replaceState({ started: serializeDraft(draft) }, "");
  if (restorePrompt.hidden) writeField("");
}
