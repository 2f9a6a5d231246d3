// Shows the audit trail, which says who changed what.

import { filters, view, watch } from "./address.js";
import { byId, h, moment, plural, prose, show } from "./dom.js";
import { status } from "./health.js";
import { poll } from "./polling.js";

const refresh = poll("audit", {
  query: () => (view() === "audit" ? { tenant: filters().tenant } : null),
  every: () => 30,
  render({ entries, more }) {
    show(byId("changes"), entries.map(entry));
    const rest = more && prose(`These are the latest ${entries.length}. \`inbox audit${status?.option ?? ""}\` lists them all.`);
    show(byId("changes-end"), entries.length ? rest : nothing(), filters().tenant && " Changes that named no tenant are left out, though they may have included this one.");
  },
  failed: () => show(byId("changes")),
});

watch(() => [view(), filters().tenant], refresh);

const nothing = () => (filters().tenant ? `No change has named tenant ${filters().tenant}.` : "Nobody has changed anything yet.");

// The noun for each command's count. A command that is not listed changes one thing, so it shows no count.
const COUNTED = { replay: "event", discard: "event", ingest: "event", "catch-up": "event", "catch-up started": "event", retime: "job", erase: "event", import: "id", "quarantine retry": "request", "quarantine clear": "request" };

function entry({ at, actor, via, command, count, source, tenant, name }) {
  const facts = [COUNTED[command] && plural(count, COUNTED[command]), source, tenant && `tenant ${tenant}`, name].filter((each) => each);
  return h("li", {},
    h("span", {}, h("strong", {}, command), " ", facts.join(" · ")),
    h("span.muted", {}, `${actor} · ${via === "cli" ? "command line" : via} · `, moment(at)));
}
