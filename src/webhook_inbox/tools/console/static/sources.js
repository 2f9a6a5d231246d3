// A card for each source: its condition, its open work, a chart of its traffic, and what can be done to it.

import { address, go, watch } from "./address.js";
import { catchUp } from "./catch-up.js";
import { ago, badge, button, byId, clock, h, plural, show } from "./dom.js";
import { SPANS } from "./filters.js";
import { isKnown, status } from "./health.js";
import { pause, resume } from "./pauses.js";
import { poll } from "./polling.js";
import { showEvents, showQuarantine } from "./views.js";

const TROUBLE = { quiet: "silent", failed: "failed events" };
// A card has room to offer a resume for this many tenants.
const TENANTS_NAMED = 5;

// Each poll reads the index for the whole span, so a busier inbox is counted less often: every 5 to 300 seconds.
const COUNTED_A_SECOND = 100;

let traffic;

const sum = (counts) => counts.reduce((total, count) => total + count, 0);
const span = () => (["1h", "7d"].includes(address().span) ? address().span : "24h");

const refreshTraffic = poll("traffic", {
  query: () => ({ span: span() }),
  every: () => Math.min(Math.max(sum(Object.values(traffic.counts).flat()) / COUNTED_A_SECOND, 5), 300),
  render(reply) {
    traffic = reply;
    showSources();
  },
});

byId("span").onchange = ({ target }) => go({ span: target.value }, { replace: true });
watch(span, () => {
  byId("span").querySelector(`[value="${span()}"]`).checked = true;
  refreshTraffic();
});
document.addEventListener("status", showSources);

function showSources() {
  show(byId("sources"), status?.sources.map(card));
}

function card(source) {
  const { source: name, sender, last_event_at: lastAt, work } = source;
  const counts = traffic?.counts[name];
  const total = counts && sum(counts);
  return h("article.card.source-card", { "aria-label": name },
    h("header", {},
      h("h3", {}, button(".plain", name, () => showEvents({ source: name }), name)),
      h("span.muted", {}, sender),
      h("span.conditions", {}, isKnown ? conditions(source) : badge("unknown"))),
    h("p.total", {},
      h("strong", {}, counts ? total.toLocaleString() : "–"),
      h("span.muted", {}, total === 1 ? "event" : "events", traffic && ` in the last ${SPANS[traffic.span]}`),
      queue(name, work.failed, "failed"),
      queue(name, work.retrying, "retrying"),
      queue(name, work.held, "waiting", "paused"),
      queue(name, work.scheduled, "scheduled"),
      queue(name, work.awaiting, "waiting", "awaiting an event"),
      queue(name, source.unhandled, "unhandled"),
      work.ready + work.limited > 0 && h("span.queue", { "data-status": "received" }, `${atLeast(work.ready + work.limited)} queued`)),
    chart(counts ?? []),
    h("p.axis.muted", {},
      h("span", {}, traffic ? clock(traffic.since * 1000, false) : ""),
      h("span", {}, lastAt ? `Last event ${ago(lastAt)}` : `No ${total ? "live delivery" : "event"} yet`)),
    h("footer", {}, actions(source)));
}

// A pause or a refusal shows beside whatever else is wrong. A source is called healthy only if the inbox is too.
function conditions(report) {
  const { source, paused, paused_handlers: handlers, refused, has_secret: hasSecret, setting_up: settingUp } = report;
  const problem = status.problems.find((each) => (each.source === source && each.cause !== "paused") || (!each.source && each.cause === "stuck"));
  const notes = [
    paused && "paused",
    ...handlers.map((name) => `${name} paused`),
    someTenants(report.paused_tenants, "paused"),
    someTenants(report.refused_tenants, "refused"),
    refused > 0 && problem?.cause !== "refusing" && `${refused.toLocaleString()} refused`,
  ].filter((text) => text).map((text) => badge("paused", text));
  if (problem) return [notes, badge("failed", TROUBLE[problem.cause] ?? problem.cause.replace("-", " "))];
  if (!hasSecret) return [notes, badge("retrying", "no secret")];
  if (notes.length || status.problems.some((each) => !each.source)) return notes;
  if (report.work.retrying) return badge("retrying");
  return settingUp ? badge("received", "new") : badge("done", "healthy");
}

const someTenants = ({ length }, word) => length > 0 && `${atLeast(length)} ${length === 1 ? "tenant" : "tenants"} ${word}`;

function actions({ source, paused, paused_handlers: handlers, paused_tenants: tenants, refused_tenants: refused, has_catch_up: hasCatchUp, complete_to: completeTo }) {
  return [
    paused && button(".link", `pause ${source}`, () => resume({ source }), "Resume"),
    !paused && button(".link", `pause ${source}`, () => pause(source, status.with_tenants.includes(source)), "Pause"),
    handlers.map((name) => button(".link", `resume ${source} ${name}`, () => resume({ source, handler: name }), `Resume ${name}`)),
    tenants.slice(0, TENANTS_NAMED).map((tenant) =>
      button(".link", `resume ${source}@${tenant}`, () => resume({ source, tenant }), `Resume tenant ${tenant}`)),
    tenants.length > 0 && button(".link", `parked ${source}`, () => showEvents({ source, status: "waiting" }), "Show waiting events"),
    refused.length > 0 && button(".link", `refused ${source}`, () => showQuarantine(), "Show refusals"),
    hasCatchUp && button(".link", `catch up ${source}`, () => catchUp(source), "Catch up"),
    completeTo && h("span.muted", { title: completeTo }, `Complete up to ${clock(completeTo, false)}`),
  ];
}

const atLeast = (count) => (count >= status.counted_up_to ? `${count}+` : count);

function queue(source, count, eventStatus, word = eventStatus) {
  const attributes = { title: plural(count, "job"), "data-key": `${source} ${word}`, "data-status": eventStatus, onclick: () => showEvents({ source, status: eventStatus }) };
  return count > 0 && h("button.plain.queue", attributes, `${atLeast(count)} ${word}`);
}

function chart(counts) {
  const peak = Math.max(0, ...counts);
  const bars = counts.map((count, index) => {
    const start = clock((traffic.start + index * traffic.period) * 1000, false);
    const bar = h("i", { title: `${start}: ${plural(count, "event")}`, "data-empty": count === 0 && "" });
    bar.style.setProperty("--share", count / (peak || 1));
    return bar;
  });
  return h("div.chart", { role: "img", "aria-label": `Traffic, with at most ${plural(peak, "event")} in a bar` }, bars);
}
