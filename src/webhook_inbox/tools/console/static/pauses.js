// Pauses and resumes a source, or one of its handlers.

import { get, post } from "./api.js";
import { ask, prepare } from "./dialog.js";
import { h } from "./dom.js";

const titleOf = (source, handler) => (handler ? `handler ${handler} of ${source}` : source);

export async function pause(source) {
  const title = `Pause ${source}?`;
  // The whole source can be paused even if the handlers do not load on this machine.
  const names = await prepare(title, "Loading its handlers.", get("handlers", { source }).catch(() => []));
  if (!names) return;
  const act = ({ handler }) => post("pause", { source, handler }).then(() => `Paused ${titleOf(source, handler)}.`);
  ask({ title, verb: "Pause", act },
    h("p", {}, "Events are still stored, and wait until you resume. What is running now finishes."),
    names.length > 1 && h("select", { name: "handler", "aria-label": "What to pause" },
      h("option", { value: "" }, "All of its handlers"),
      names.map((name) => h("option", { value: name }, `Only ${name}`))));
}

export function resume(source, handler) {
  const act = () => post("resume", { source, handler }).then(() => `Resumed ${titleOf(source, handler)}.`);
  ask({ title: `Resume ${titleOf(source, handler)}?`, verb: "Resume", act },
    h("p", {}, "The events that this pause held will run, oldest first, unless another pause holds them too."));
}
