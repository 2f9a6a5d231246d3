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
  async function act(only) {
    const scope = { source, ...only };
    const { changed } = await post("pause", scope);
    return changed ? `Paused ${scopeName(scope)}.` : `Nothing to pause: ${scopeName(scope)} is already paused.`;
  }
  ask({ title, verb: "Pause", act },
    h("p", {}, "Events are still stored, and wait until you resume. What is running now finishes."),
    names.length > 1 && h("select", { name: "handler", "aria-label": "What to pause" },
      h("option", { value: "" }, "All of its handlers"),
      names.map((name) => h("option", { value: name }, `Only ${name}`))),
    hasTenants && h("input", { name: "tenant", value: filters().tenant, "aria-label": "Only this tenant", placeholder: "All of its tenants" }));
}

export function resume(scope) {
  async function act() {
    const { changed, source_paused: isHeld } = await post("resume", scope);
    const outcome = changed ? `Resumed ${scopeName(scope)}.` : `Nothing to resume: ${scopeName(scope)} is not paused.`;
    return isHeld ? `${outcome} Nothing runs yet, since ${scope.source} itself is still paused.` : outcome;
  }
  ask({ title: `Resume ${scopeName(scope)}?`, verb: "Resume", act },
    h("p", {}, "The events that this pause held will run, oldest first, unless another pause holds them too."));
}
