// Lists the requests in quarantine and why each was refused. The reader can verify them again, or delete them.

import { filters, go, view, watch } from "./address.js";
import { post } from "./api.js";
import { ask, failure, warning } from "./dialog.js";
import { button, byId, h, moment, plural, prose, scopeName, show } from "./dom.js";
import { poll } from "./polling.js";

const refresh = poll("quarantine", {
  query: () => (view() === "quarantine" ? { tenant: filters().tenant } : null),
  every: () => 30,
  quiet: true,
  render: (sources) => show(byId("quarantine"), sources.toSorted((one, other) => other.waiting - one.waiting).map(ofSource)),
  failed: (error) => show(byId("quarantine"), failure(error.message)),
});

watch(() => [view(), filters().tenant], () => {
  show(byId("quarantine"), h("p.muted", {}, "Loading")); // The old buttons would reach past the new filter.
  refresh();
});

function ofSource(kept) {
  const { source, is_on: isOn, waiting, has_more: hasMore, latest, tenants = [] } = kept;
  const empty = isOn ? "Nothing is kept." : "Its quarantine is off.";
  return h("section.card.list", { "aria-label": `Quarantine of ${source}` },
    h("header.bar", {},
      h("h3", {}, scopeName(kept)),
      h("span.muted", {}, hasMore && "At least ", waiting ? plural(waiting, "refused request") : empty),
      waiting > 0 && !hasMore && h("span.buttons", {},
        button("", `clear ${source}`, () => isCurrent(kept) && clear(kept), "Delete"),
        button(".primary", `retry ${source}`, () => isCurrent(kept) && retry(kept), "Verify again"))),
    h("ul.entries", {}, latest.map(request), tenants.map(([tenant, count]) =>
      h("li", {},
        button(".link", `refused ${source} ${tenant}`, () => go({ tenant }), tenant),
        h("span.muted", {}, plural(count, "refused request"))))),
    h("p.end.muted", {}, ending(kept)));
}

// A click that ends the typing of a tenant lands on the buttons of the filter before it.
const isCurrent = ({ tenant }) => (tenant ?? "") === byId("tenant").value.trim();

const request = ({ received_at: receivedAt, expires_at: expiresAt, size, explanation }) =>
  h("li", {},
    h("span", {}, prose(explanation)),
    h("span.muted", {}, moment(receivedAt), ` · ${plural(size, "byte")} · kept until `, moment(expiresAt)));

function ending({ waiting, latest, tenants, other_tenants: others }) {
  if (!tenants) return waiting > latest.length && `These are the latest ${latest.length}.`;
  return tenants.length > 0 && [others > 0 && `Not listed: ${plural(others, "tenant")}. `, "Choose a tenant to see why it was refused."];
}

const covered = (kept) => (kept.tenants ? `all tenants of ${kept.source}` : scopeName(kept));

function retry(kept) {
  const { source, tenant, waiting } = kept;
  async function act() {
    const { recovered, known, refused, gone, in_all: inAll } = await post("quarantine/retry", { source, tenant, waiting });
    return [
      `${covered(kept)}:`,
      recovered + known + refused > 0 && `${recovered} recovered, ${known} already known, ${refused} still refused.`,
      gone > 0 && `${plural(gone, "request")} had already left the quarantine, which the watchdog verifies too.`,
      gone > 0 && `Of its latest events, ${inAll.toLocaleString()} came from there.`,
    ].filter((words) => words).join(" ");
  }
  ask({ title: `Verify ${plural(waiting, "request")} again?`, verb: "Verify", act },
    h("p", {}, `Those that pass with the present keys of ${covered(kept)} become events, and run. The others stay here.`));
}

function clear(kept) {
  const { source, tenant, waiting } = kept;
  const requests = (count) => `${plural(count, "refused request")} of ${covered(kept)}`;
  const act = () => post("quarantine/clear", { source, tenant, waiting }).then(({ deleted }) => `Deleted ${requests(deleted)}.`);
  ask({ title: `Delete ${requests(waiting)}?`, verb: "Delete", style: "danger", act },
    warning("Any real delivery among them can then never be recovered."));
}
