// Pauses and resumes a source, or one of its handlers or tenants.

import { filters } from "./address.js";
import { get, post } from "./api.js";
import { ask, prepare } from "./dialog.js";
import { h, scopeName } from "./dom.js";

export async function pause(source, hasTenants) {
  const title = `Pause ${source}?`;
  // The whole source can be paused even if the handlers do not load on this machine.
  const names = await prepare(title, "Loading its handlers.", get("handlers", { source }).catch(() => []));
  if (!names) return;
  const act = (only) => post("pause", { source, ...only }).then(() => `Paused ${scopeName({ source, ...only })}.`);
  ask({ title, verb: "Pause", act },
    h("p", {}, "Events are still stored, and wait until you resume. What is running now finishes."),
    names.length > 1 && h("select", { name: "handler", "aria-label": "What to pause" },
      h("option", { value: "" }, "All of its handlers"),
      names.map((name) => h("option", { value: name }, `Only ${name}`))),
    hasTenants && h("input", { name: "tenant", value: filters().tenant, "aria-label": "Only this tenant", placeholder: "All of its tenants" }));
}

export function resume(scope) {
  const act = () => post("resume", scope).then(() => `Resumed ${scopeName(scope)}.`);
  ask({ title: `Resume ${scopeName(scope)}?`, verb: "Resume", act },
    h("p", {}, "The events that this pause held will run, oldest first, unless another pause holds them too."));
}
