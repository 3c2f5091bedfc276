// The dialog of saved networks. htmx saves, deletes and renders its list.

import { getById } from "./dom.js";

const dialog = getById("networks");
let network; // the cursor of the network that the dialog was opened for

export function openNetworksDialog(cursor) {
  network = cursor;
  for (const message of dialog.querySelectorAll("form [role=alert], form [role=status]")) message.remove(); // from the previous use
  dialog.showModal();
}

dialog.addEventListener("htmx:configRequest", ({ detail }) => {
  detail.parameters.spec = JSON.stringify(network.draft.document);
  detail.parameters.module = network.parent.name;
});

dialog.addEventListener("click", ({ target }) => {
  if (!target.dataset.network) return;
  dialog.close();
  network.setAndRender(JSON.parse(target.dataset.network), `${network.key}:saved`);
});
