// Lists the requests in quarantine and why each was refused. The reader can verify them again, or delete them.

import { view, watch } from "./address.js";
import { post } from "./api.js";
import { ask, failure, warning } from "./dialog.js";
import { button, byId, h, moment, plural, prose, show } from "./dom.js";
import { poll } from "./polling.js";

const refresh = poll("quarantine", {
  query: () => (view() === "quarantine" ? {} : null),
  every: () => 30,
  quiet: true,
  render: (sources) => show(byId("quarantine"), sources.toSorted((one, other) => other.waiting - one.waiting).map(ofSource)),
  failed: (error) => show(byId("quarantine"), failure(error.message)),
});

watch(view, refresh);

function ofSource({ source, is_on: isOn, waiting, latest }) {
  const empty = isOn ? "Nothing is kept." : "Its quarantine is off.";
  return h("section.card.list", { "aria-label": `Quarantine of ${source}` },
    h("header.bar", {},
      h("h3", {}, source),
      h("span.muted", {}, waiting ? plural(waiting, "refused request") : empty),
      waiting > 0 && h("span.buttons", {},
        button("", `clear ${source}`, () => clear(source, waiting), "Delete"),
        button(".primary", `retry ${source}`, () => retry(source, waiting), "Verify again"))),
    h("ul.entries", {}, latest.map(({ received_at: receivedAt, expires_at: expiresAt, size, explanation }) =>
      h("li", {},
        h("span", {}, prose(explanation)),
        h("span.muted", {}, moment(receivedAt), ` · ${plural(size, "byte")} · kept until `, moment(expiresAt))))),
    h("p.end.muted", {}, waiting > latest.length && `These are the latest ${latest.length}.`));
}

function retry(source, waiting) {
  async function act() {
    const { recovered, known, refused } = await post("quarantine/retry", { source });
    return `${source}: ${recovered} recovered, ${known} already known, ${refused} still refused.`;
  }
  ask({ title: `Verify ${plural(waiting, "request")} again?`, verb: "Verify", act },
    h("p", {}, `Those that pass with the present keys of ${source} become events, and run. The others stay here.`));
}

function clear(source, waiting) {
  const act = () => post("quarantine/clear", { source, waiting }).then(({ deleted }) => `Deleted ${plural(deleted, "refused request")}.`);
  ask({ title: `Delete ${plural(waiting, "refused request")} of ${source}?`, verb: "Delete", style: "danger", act },
    warning("Any real delivery among them can then never be recovered."));
}
