// Shows an event's files and its payload, either as the handler reads it or as it was sent.

import { download } from "./api.js";
import { toast } from "./dialog.js";
import { button, h, plural, section } from "./dom.js";
import { coloured } from "./json.js";

const LOSSES = {
  masked: "Masked when the event finished.",
  expired: "Past its retention, and no longer kept.",
  erased: "Erased.",
  unreadable: "It could not be parsed, so none of it was kept.",
  imported: "Only the id was imported.",
};

let wantsRaw = false;

const save = (...what) => download(...what).catch((error) => toast(error.message));

export function payload(event, redraw) {
  const { source, tenant, id, preview } = event;
  const note = LOSSES[event.payload] && h("p.muted", {}, LOSSES[event.payload]);
  if (!preview) return section("Payload", note || h("p.muted", {}, "Missing from the bucket."));
  const { size, data, as_sent: asSent, unreadable, files } = preview;
  const shown = wantsRaw || !data ? asSent : data;
  const filename = `${source}-${event.idempotency_key}.${event.content_type.match(/jsonl?|xml/)?.[0] ?? "txt"}`;
  function toggle() {
    wantsRaw = !wantsRaw;
    redraw();
  }
  return [
    section("Payload",
      h("p.tools.muted", {}, plural(size, "byte"),
        data && button(".link", "raw", toggle, wantsRaw ? "Readable" : "Raw"),
        button(".link", "download", () => save("body", { source, tenant, id }, filename), "Download")),
      note,
      unreadable && h("p.muted", {}, `Shown raw, because ${unreadable}.`),
      shown.is_cut && h("p.muted", {}, "Only the start is shown. The download is whole."),
      h("pre.payload", { id: "payload", tabindex: 0, "data-key": "payload" }, shown === data ? coloured(data.text) : shown.text)),
    files.length > 0 && section("Files", h("ul.files", {}, files.map((each, number) => file(event, each, number)))),
  ];
}

function file({ source, tenant, id, key }, { name, filename, content_type: type, size }, number) {
  return h("li", {},
    button(".link", `file ${key} ${number}`, () => save("file", { source, tenant, id, number }, filename || name), filename || name),
    h("span.muted", {}, `${name} · ${type} · ${plural(size, "byte")}`));
}
