// Shows how many jobs each handler had, how many failed, and how long they waited and ran.
// That takes a read of every event, so the table is loaded when it is asked for, and is not polled.

import { address, filters, go, view, watch } from "./address.js";
import { failure, warning } from "./dialog.js";
import { button, byId, dayAndTime, duration, h, show } from "./dom.js";
import { poll } from "./polling.js";
import { showEvents } from "./views.js";

const TIMES = { wait_p50_ms: "Wait p50", wait_p95_ms: "Wait p95", run_p50_ms: "Run p50", run_p95_ms: "Run p95" };

const query = () => (view() === "handlers" ? { period: address().period ?? "24h", tenant: filters().tenant } : null);

const refresh = poll("timings", {
  query,
  every: () => null,
  quiet: true,
  render(reply) {
    const { rows, tenant, since, until, forgotten_before: forgotten } = reply;
    show(byId("covered"), `Events${tenant ? ` of tenant ${tenant}` : ""} received from ${dayAndTime(since)} to ${dayAndTime(until)}`);
    show(byId("timings"),
      Object.keys(forgotten).length > 0 && warning(pastStored(forgotten)),
      rows.length ? table(reply) : h("p.end.muted", {}, "No event arrived in this period."));
  },
  failed: (error) => show(byId("timings"), failure(error.message)),
});

function load() {
  byId("period").value = query()?.period;
  show(byId("covered"));
  show(byId("timings"), h("p.end.muted", {}, "Reading every event of the period."));
  refresh();
}

watch(query, load);
byId("period").onchange = ({ target }) => go({ period: target.value }, { replace: true });
byId("recount").onclick = load;

function pastStored(forgotten) {
  const sources = Map.groupBy(Object.keys(forgotten), (source) => forgotten[source]);
  const limits = [...sources].map(([time, names]) => `before ${dayAndTime(time)} (${names.join(", ")})`);
  return `This period reaches past what is stored. The figures lack the finished events from ${limits.join(" and ")}.`;
}

const table = (reply) => h("table", { "aria-label": "Handlers" },
  h("thead", {}, h("tr", {}, ["Handler", "Jobs", "Failed", ...Object.values(TIMES)].map((title) => h("th", {}, title)))),
  h("tbody", {}, reply.rows.map((each) => row(each, reply))));

function row(figures, { tenant, since }) {
  const { source, handler, count, failed } = figures;
  const cell = (title, content) => h("td", { "data-title": title }, content);
  const showFailed = () => showEvents({ source, tenant, handler, since, status: "failed" });
  return h("tr", {},
    h("td", {}, handler ? h("strong", {}, handler) : "No handler has taken these", " ", h("span.muted", {}, source)),
    cell("Jobs", count.toLocaleString()),
    cell("Failed", failed && handler ? button(".link", `failed ${source} ${handler} ${since}`, showFailed, failed.toLocaleString()) : String(failed)),
    Object.entries(TIMES).map(([name, title]) => cell(title, figures[name] === null ? "–" : duration(figures[name] / 1000))));
}
