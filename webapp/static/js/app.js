// Behavior of every POST form: an optional confirmation dialog, no duplicate submission, and a current CSRF token.

import { markSubmitted, unmarkSubmitted } from "./form-drafts.js";
import { getCsrfToken, hasSessionExpired, waitRetryDelay, waitForSignIn } from "./session.js";

const isSubmitting = (form) => form.hasAttribute("aria-busy");

function resetSubmittingForms() {
  for (const form of document.querySelectorAll("form[aria-busy]")) form.removeAttribute("aria-busy");
  unmarkSubmitted();
}

/** Polls the session while `form` is submitting: if it has expired, the server's response causes no navigation or event. */
async function watchForSessionExpiry(form) {
  await waitRetryDelay();
  while (isSubmitting(form) && !(await hasSessionExpired())) await waitRetryDelay();
  if (!isSubmitting(form)) return;
  resetSubmittingForms();
  waitForSignIn();
}

// Registered on the window, so that it runs after the page's own listeners.
addEventListener("submit", (event) => {
  const form = event.target;
  if (event.defaultPrevented || form.getAttribute("method") !== "post") return;
  const confirmation = event.submitter?.dataset.confirm;
  if (isSubmitting(form) || (confirmation && !window.confirm(confirmation))) return event.preventDefault();
  form.setAttribute("aria-busy", "true");
  markSubmitted(form);
  watchForSessionExpiry(form);
});

addEventListener(
  "formdata",
  ({ formData }) => {
    if (!formData.has("csrfmiddlewaretoken")) return;
    if (getCsrfToken()) formData.set("csrfmiddlewaretoken", getCsrfToken());
    formData.set("stay_if_signed_out", "yes");
  },
  { capture: true },
);

// The second click of a double click may land on the next page, where Resume has replaced Stop.
addEventListener(
  "click",
  (event) => {
    const button = event.target.closest("button");
    const sendsPost = button?.closest("[hx-post]") || (button?.type === "submit" && button.form?.getAttribute("method") === "post");
    if (event.detail < 2 || !sendsPost) return;
    event.preventDefault();
    event.stopPropagation();
  },
  { capture: true },
);

addEventListener("pageshow", ({ persisted }) => persisted && resetSubmittingForms()); // Back
window.navigation?.addEventListener("navigateerror", resetSubmittingForms); // the browser's Stop button

// Rejects an oversized file before it is uploaded.
document.addEventListener("change", ({ target }) => {
  if (!target.matches("input[type=file][data-limit]")) return;
  target.setCustomValidity(target.files[0]?.size > Number(target.dataset.limit) ? "This file is too large." : "");
  target.reportValidity();
});
