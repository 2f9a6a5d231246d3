// Shows the tabs that choose between the events, the quarantine and the audit trail.

import { filterBy, filters, go, openEvent, view, watch } from "./address.js";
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

// A link opens on the list or the event that it names. The sources' cards come later, and push the lists down.
if (openEvent() || view() !== "events" || Object.keys(filters()).length) {
  document.addEventListener("status", () => queueMicrotask(() => byId("work").scrollIntoView()), { once: true });
}

export function showEvents(wanted) {
  filterBy(wanted, { view: null, event: null });
  reveal();
}

export function showQuarantine(tenant) {
  go({ view: "quarantine", tenant });
  reveal();
}
