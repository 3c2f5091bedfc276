// The run list: polls for changes, applies the filters, and adds and removes columns.

import { startPolling, refreshPage } from "./polling.js";
import { bindSelection, renderSelection } from "./selection.js";
import * as view from "./view.js";

const POLL_MS = 2000;

if (document.getElementById("bulk")) {
  bindSelection();
  view.onChange(
    startPolling(async () => {
      await refreshPage();
      renderSelection();
      return POLL_MS;
    }),
  );
}

const getColumns = () => view.getParams().getAll("column");

document.getElementById("add-column")?.addEventListener("submit", (event) => {
  event.preventDefault();
  const input = event.target.elements[0];
  view.setParams({ column: [...new Set([...getColumns(), input.value.trim()])] });
  input.value = "";
});
document.addEventListener("click", ({ target }) => {
  const { removeColumn } = target.dataset;
  if (removeColumn === undefined) return;
  const sort = view.getParams().get("sort")?.replace(/^-/, "") === removeColumn ? { sort: "" } : {};
  view.setParams({ column: getColumns().filter((name) => name !== removeColumn), ...sort });
});
