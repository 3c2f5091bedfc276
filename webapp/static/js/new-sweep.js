// This page is a POST response when it comes from the builder, adds a row or shows errors. Reload and Back cannot
// repeat that POST, so the form is saved as a draft, and the URL is replaced by one that renders as many rows.

import "./form-drafts.js";

const form = document.getElementById("sweep");

if (document.body.dataset.method === "POST") {
  form.elements.text.dispatchEvent(new Event("change", { bubbles: true }));
  const url = new URL(location.href);
  url.searchParams.set("rows", form.querySelectorAll("fieldset").length);
  history.replaceState(null, "", url);
}
