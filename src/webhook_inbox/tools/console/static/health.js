// The inbox's health and its problems. The document fires "status" each time that they are read, or cannot be.

import { ago, badge, button, byId, h, plural, prose, show } from "./dom.js";
import { offer } from "./filters.js";
import { resume } from "./pauses.js";
import { poll } from "./polling.js";
import { showEvents, showQuarantine } from "./views.js";

// The status of the events that each problem is about.
const AFFECTED = { failed: "failed", failing: "retrying" };

export let status = null;
export let isKnown = false;

export const refreshStatus = poll("status", {
  every: () => 15,
  render(reply) {
    status = reply;
    document.body.classList.toggle("with-tenants", status.with_tenants.length > 0);
    byId("tenant").hidden = !status.with_tenants.length && !byId("tenant").value;
    offer("source", status.sources.map((each) => each.source));
    offer("handler", status.sources.flatMap((each) => Object.keys(each.work.handlers)));
    announce(true, status.healthy ? "done" : "failed", status.healthy ? "Healthy" : plural(status.problems.length, "problem"));
  },
  failed: () => announce(false, "unknown", "Health unknown"),
});

export const firstStep = () =>
  status?.sources.length ? ` Send one with \`inbox send ${status.sources[0].source}${status.option}\`.` : "";

function announce(known, tone, verdict) {
  isKnown = known;
  document.title = `${verdict} · ${status?.stack ?? "Webhook Inbox"}`;
  document.body.classList.toggle("stale", !known);
  show(byId("stack"), status?.stack);
  show(byId("watchdog"), known && status.watchdog_ran_at && `Watchdog ran ${ago(status.watchdog_ran_at)}`);
  show(byId("health"), badge(tone, verdict));
  show(byId("problems"), known && status.problems.map(problem));
  document.dispatchEvent(new Event("status"));
}

function problem({ cause, source, handler, summary, advice }) {
  const key = `${cause} ${source} ${handler}`;
  // A traceback has several lines.
  const words = advice.includes("\n") ? h("pre.advice", {}, advice) : h("span.advice", {}, prose(advice));
  const help = h("span.help", {}, prose(`For more help, run \`inbox explain ${cause}\`.`));
  return h("div.notice", {},
    h("div", {}, h("strong", {}, summary), " ", words, " ", help),
    AFFECTED[cause] && button("", key, () => showEvents({ source, handler, status: AFFECTED[cause] }), "Show events"),
    cause === "refusing" && button("", key, () => showQuarantine(), "Show quarantine"),
    cause === "paused" && button("", key, () => resume({ source, handler }), "Resume"));
}
