// Shows the tabs that choose between the events, the quarantine and the audit trail.

import { filterBy, go, view, watch } from "./address.js";
import { byId } from "./dom.js";

const tabs = [...byId("tabs").querySelectorAll("button")];

for (const tab of tabs) tab.onclick = () => go({ view: tab.value === "events" ? null : tab.value });

watch(view, () => {
  for (const tab of tabs) tab.ariaCurrent = tab.value === view() ? "page" : null;
  for (const part of document.querySelectorAll("[data-view]")) part.hidden = part.dataset.view !== view();
});

// Scrolls to the lists and moves the focus there, because they may be below the visible part of the page.
function reveal() {
  byId("work").focus({ preventScroll: true });
  byId("work").scrollIntoView();
}

export function showEvents(filters) {
  filterBy(filters, { view: null, event: null });
  reveal();
}

export function showQuarantine(tenant) {
  go({ view: "quarantine", tenant });
  reveal();
}
