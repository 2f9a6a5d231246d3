// Shows one event with its jobs, attempts and steps. The panel fires "shown" each time that the event is read.

import { openEvent, watch } from "./address.js";
import { discard, replay } from "./decisions.js";
import { failure } from "./dialog.js";
import { badge, button, byId, duration, h, moment, pairs, plural, section, show } from "./dom.js";
import { coloured } from "./json.js";
import { close } from "./panel.js";
import { payload } from "./payload.js";
import { poll } from "./polling.js";

const RUNNING = ["received", "processing"];

const panel = byId("detail");
let event = null;

const refresh = poll("event", {
  query: openEvent,
  every: () => (RUNNING.includes(event.status) ? 1 : 10),
  quiet: true,
  render(reply) {
    event = reply;
    showEvent();
    panel.dispatchEvent(new CustomEvent("shown", { detail: event }));
  },
  failed: (error) => showInstead(failure(error.message)),
});

watch(openEvent, () => {
  if (openEvent()) showInstead(h("p.muted", {}, "Loading"));
  else show(panel);
  refresh();
});

const showEvent = () => show(panel, heading(), facts(), jobs(), attempts(), steps(), payload(event, showEvent), headers());

const showInstead = (message) => show(panel, header("Event", openEvent().id), h("section", {}, message));

const header = (title, id, ...buttons) => h("header", {},
  h("div.name", {}, h("h3", {}, title), h("p.id", {}, id)),
  buttons,
  h("button.plain.close", { "data-key": "close", "aria-label": "Close", onclick: close }, "×"));

const hasNamedJobs = () => Object.keys(event.jobs).join() !== "default";

function heading() {
  const { type, id, status, cannot_replay: whyNot, discards } = event;
  const replaying = { id: "replay", "data-key": "replay", disabled: Boolean(whyNot) && "", title: whyNot && `No replay: ${whyNot}.` };
  const isPaused = Object.values(event.jobs).every((job) => job.paused);
  return header([h("span", {}, type || "no type"), badge(status), isPaused && badge("paused")], id,
    discards.length > 0 && h("button", { id: "discard", "data-key": "discard", onclick: () => discard(event) }, "Discard"),
    h("button.primary", { ...replaying, onclick: () => replay(event) }, "Replay"));
}

function facts() {
  const time = (name) => event[name] && moment(event[name]);
  return h("section", {}, pairs("dl.facts", [
    ["Source", event.source],
    ["Tenant", event.tenant && [event.tenant, event.tenant_paused && [" ", badge("paused", "tenant paused")]]],
    ["Came from", event.origin !== "delivery" && event.origin],
    ["Received", time("received_at")],
    ["Occurred", time("occurred_at")],
    ["Replayed", time("replayed_at")],
    ["Next attempt", time("next_attempt_at")],
    ["Finished", time("finished_at")],
    ["Reason", !hasNamedJobs() && event.reason],
    ["Idempotency key", !hasNamedJobs() && h("span.id", {}, event.idempotency_key)],
  ]));
}

const jobs = () => hasNamedJobs() && section("Jobs", h("ul.jobs", {}, Object.entries(event.jobs).map(job)));

function job([name, { status, paused, attempts: count, next_attempt_at: nextAt, reason, replays, discards, idempotency_key: key }]) {
  return h("li", { "aria-label": name },
    h("p", {},
      h("strong", { title: `Idempotency key: ${key}` }, name), badge(status), paused && badge("paused"),
      h("span.muted", {}, plural(count, "attempt"), nextAt && [", next at ", moment(nextAt)]),
      h("span.buttons", {},
        discards.length > 0 && button(".link", `discard ${name}`, () => discard(event, name), "Discard"),
        replays.length > 0 && button(".link", `replay ${name}`, () => replay(event, name), "Replay"))),
    reason && h("p.muted", {}, reason));
}

function attempts() {
  const { history, attempts: count } = event;
  const lines = history.toReversed().map(({ handler, number, started_at: startedAt, seconds, outcome, error, note }) =>
    h("li", { "data-status": outcome },
      h("p", {},
        h("strong", {}, `${hasNamedJobs() ? `${handler} ` : ""}#${number} ${outcome}`),
        h("span.muted", {}, duration(seconds)),
        moment(startedAt)),
      note && h("p.note", {}, h("span.muted", {}, "Note"), h("span", {}, note)),
      error && h("pre", {}, error)));
  const title = history[0]?.number > 1 ? `Attempts (the last ${history.length} of ${count})` : "Attempts";
  return section(title, lines.length ? h("ol.history", {}, lines) : h("p.muted", {}, "None has ended."));
}

function steps() {
  const entries = Object.entries(event.steps).map(([name, result]) => [name, result ? h("pre", {}, coloured(result)) : "(not kept)"]);
  return entries.length > 0 && section("Finished steps", pairs("dl.code", entries));
}

function headers() {
  const entries = Object.entries(event.headers);
  return entries.length > 0 && section("Headers", pairs("dl.code", entries));
}
