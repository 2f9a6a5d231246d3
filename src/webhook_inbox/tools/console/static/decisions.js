// Replays or discards one event, or one handler's job, after asking the reader to confirm.

import { post } from "./api.js";
import { ask, warning } from "./dialog.js";
import { h, scopeName } from "./dom.js";

export const EFFECTS = {
  repeat: "will run again, and repeat whatever it does outside a finished step.",
  discard: "will not run again unless you replay, and will expire with the source's retention.",
  running: "Discarding cannot stop a handler, so its work may still be done, and a replay would repeat it.",
  broken: "The handlers do not load, so nothing runs until you fix them.",
};

export const freshChoice = () =>
  h("label", {}, h("input", { type: "checkbox", name: "fresh", value: "true" }), "Run finished steps again, except those with a step key");

function subject(event, names) {
  if (Object.keys(event.jobs).join() === "default") return "Its handler";
  return `${names.length > 1 ? "Handlers" : "Handler"} ${names.join(", ")}`;
}

export function replay(event, handler) {
  const { replays: names, replay_warnings: overrides } = event.jobs[handler] ?? event;
  const [done, paused] = [(job) => job.status === "done", (job) => job.paused].map((test) => names.filter((name) => test(event.jobs[name])));
  const when = paused.length || event.tenant_paused || !event.handlers_load ? "will get a full set of attempts." : "will run now, with a full set of attempts.";
  decide(event, handler, { action: "replay", verb: "Replay" },
    h("p", {}, `${subject(event, names)} ${when}`),
    done.length > 0 && warning(`${subject(event, done)} finished before. The work ${EFFECTS.repeat}`),
    overrides.map(warning),
    paused.length > 0 && warning(`${subject(event, paused)} will wait until you end the pause.`),
    event.tenant_paused && warning(`Tenant ${event.tenant} is paused, so nothing runs until you resume it.`),
    !event.handlers_load && warning(EFFECTS.broken),
    Object.keys(event.steps).length > 0 && freshChoice());
}

export function discard(event, handler) {
  const names = (event.jobs[handler] ?? event).discards;
  decide(event, handler, { action: "discard", verb: "Discard", style: "danger" },
    h("p", {}, handler ? `The job of handler ${handler} will not run again unless you replay it.` : `It ${EFFECTS.discard}`),
    names.some((name) => event.jobs[name].status === "processing") && warning(`It is running now. ${EFFECTS.running}`));
}

function decide(event, handler, { action, verb, style }, ...explanation) {
  const [{ source, tenant, id }, { state }] = [event, event.jobs[handler] ?? event];
  const act = (values) => post(action, { source, tenant, id, seen: state, handler, ...values }).then(() => `${verb}ed ${id} of ${scopeName({ source, tenant })}${handler ? ` for ${handler}` : ""}.`);
  ask({ title: `${verb} this ${handler ? "job" : "event"}?`, verb, style, act }, h("p.id", {}, `${source} ${id}`, tenant && ` of tenant ${tenant}`), ...explanation);
}
