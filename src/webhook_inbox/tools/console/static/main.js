// Starts the page, and binds the keyboard.

import { notify } from "./address.js";
import "./audit.js";
import { refreshProgress } from "./bulk.js";
import "./detail.js";
import { byId } from "./dom.js";
import { refreshStatus } from "./health.js";
import { move } from "./list.js";
import { close } from "./panel.js";
import "./quarantine.js";
import "./sources.js";
import "./timings.js";

const KEYS = {
  "/": () => byId("filters").elements.text.focus(),
  j: () => move(1),
  k: () => move(-1),
  r: () => byId("replay")?.click(),
  d: () => byId("discard")?.click(),
  Escape: close,
};
// The arrow keys move between events only while the focus is in the list. Elsewhere they scroll the page.
const KEYS_IN_LIST = { ...KEYS, ArrowDown: KEYS.j, ArrowUp: KEYS.k };

addEventListener("keydown", (press) => {
  const { key, target } = press;
  if (press.ctrlKey || press.metaKey || press.altKey || byId("confirm").open) return;
  if (target.form === byId("filters")) return key === "Escape" && target.blur();
  const action = (byId("rows").contains(target) ? KEYS_IN_LIST : KEYS)[key];
  if (action) press.preventDefault();
  action?.();
});

notify();
refreshStatus();
refreshProgress();
