// Shows the list of events, and their count.

import { address, filters, go, nameOf, openEvent, view, watch } from "./address.js";
import { post } from "./api.js";
import { badge, button, byId, due, h, moment, plural, prose, show } from "./dom.js";
import { offer } from "./filters.js";
import { firstStep } from "./health.js";
import { poll } from "./polling.js";

const PAGE = 50;
// These statuses have no index, so a search for one may read far back. Polls then reread only the rows found.
const UNINDEXED = ["done", "unhandled", "discarded", "superseded", "cancelled", "erased"];

let found = null;
let total = null;
// `place` is the event that the keyboard last reached. That event may since have left the list.
let place = null;

const limit = () => Number(address().limit) || PAGE;
const isFiltered = () => Object.keys(filters()).length > 0;
const isLive = () => !["type", "text", "handler"].some((name) => filters()[name]) && !UNINDEXED.includes(filters().status);
const isOpen = (event) => Boolean(openEvent()) && nameOf(event) === nameOf(openEvent());
const listed = () => found?.events.filter((each) => each.id) ?? []; // An erased event has no id.

const refreshList = poll("events", {
  query: () => (view() === "events" ? { ...filters(), limit: limit() } : null),
  every: () => (isLive() ? 5 * (limit() / PAGE) : null),
  render(reply) {
    found = reply;
    offer("handler", found.events.flatMap((each) => Object.keys(each.jobs)));
    showList();
    showActivity(isLive() ? "Live" : "Search results");
    if (!total) refreshCount();
    refreshRows();
  },
  failed() {
    showList();
    showActivity("Not current");
  },
});

const refreshCount = poll("count", {
  query: () => (found?.more ? filters() : null),
  every: () => (isLive() ? 30 : null),
  render(reply) {
    total = reply;
    showList();
  },
});

const refreshRows = poll("rows", {
  call: post,
  query: () => (!isLive() && listed().length ? { keys: listed().map(({ key }) => key) } : null),
  every: () => 5 * (limit() / PAGE),
  render: update,
});

function search() {
  showActivity("Loading");
  refreshList();
}

watch(() => [view(), filters()], () => {
  [found, total, place] = [null, null, null];
  refreshCount();
  refreshRows();
  byId("bulk").hidden = true;
  show(byId("count"));
});
watch(() => [view(), filters(), limit()], search);
watch(openEvent, () => found && showList());
byId("filters").addEventListener("search", () => {
  total = null;
  if (byId("list").ariaBusy !== "true") search();
});
// The open event is read more often than the list, and its row should agree with it.
byId("detail").addEventListener("shown", ({ detail }) => update([detail]));

function update(fresher) {
  if (!found) return;
  found.events = found.events.map((each) => ({ ...each, ...fresher.find(({ key }) => key === each.key) }));
  showList();
}

function showActivity(activity) {
  show(byId("live"), activity);
  byId("live").dataset.activity = activity;
  byId("list").ariaBusy = activity === "Loading";
}

function showList() {
  place = listed().find(isOpen) ?? place;
  // The Tab key stops at only one row of the list, and the arrow keys move between the rows.
  const stop = listed().find(isOpen) ?? listed()[0];
  show(byId("rows"), found?.events.map((each) => row(each, each === stop)));
  show(byId("count"), found && count());
  show(byId("end"), found && ending());
  byId("bulk").hidden = !(isFiltered() && found?.events.length);
}

function count() {
  if (!found.more) return plural(found.events.length, "event");
  if (!total || total.more) return `More than ${plural(total?.count ?? found.events.length, "event")}`;
  return plural(total.count, "event");
}

function row(event, isStop) {
  const { source, tenant, id, type, status, attempts, received_at: receivedAt, next_attempt_at: nextAt, flow_reason: why } = event;
  const link = { "data-key": event.key, tabindex: isStop ? 0 : -1 };
  return h("tr", { "aria-current": isOpen(event) && "true", onclick: id ? () => open(event) : null },
    h("td.status", {}, badge(status), nextAt && h("time.due", { datetime: nextAt, title: nextAt }, due(nextAt))),
    h("td.type", {}, type || h("span.muted", {}, "no type"), why && h("p.muted.why", {}, why)),
    h("td.id", {}, id && h("button.plain", link, id), tenant && h("p.whose", {}, h("span.of-source", {}, `${source} · `), tenant)),
    h("td.tenant", { title: tenant }, tenant),
    h("td.source", {}, source),
    h("td.attempts", {}, String(attempts)),
    h("td.when", {}, moment(receivedAt)));
}

// Opens an event in the panel. Only the first adds to the history, so that one press of Back closes the panel.
const open = (event) => go({ event: nameOf(event) }, { replace: Boolean(openEvent()) });

function ending() {
  const { events, more, longest } = found;
  if (more && limit() >= longest) return `These are the latest ${longest}. Narrow the filters to see others.`;
  if (more) return button("", "more", () => go({ limit: limit() + PAGE }, { replace: true }), "Show more");
  if (events.length) return null;
  return isFiltered() ? "No event matches these filters." : h("span", {}, prose(`No events yet.${firstStep()}`));
}

const linkOf = (event) => event && byId("rows").querySelector(`[data-key="${CSS.escape(event.key)}"]`);

// Finds the row that is `step` rows from the focused one. If no row has the focus, it counts from `place`.
function neighbour(step) {
  const events = listed();
  const from = events.find((each) => linkOf(each) === document.activeElement) ?? place;
  if (!from) return events[0];
  const index = events.findIndex((each) => each.key === from.key);
  if (index >= 0) return events[index + step];
  const [older, newer] = [events.find((each) => each.order < from.order), events.findLast((each) => each.order > from.order)];
  return step < 0 ? (newer ?? older) : (older ?? newer);
}

// Moves the focus by `step` rows. If the panel is open, it then shows the newly focused event.
export function move(step) {
  const next = neighbour(step);
  if (!next) return;
  place = next;
  linkOf(next).focus();
  if (openEvent()) open(next);
}

document.addEventListener("status", () => found && showList());
byId("detail").addEventListener("left", () => linkOf(neighbour(0))?.focus());
