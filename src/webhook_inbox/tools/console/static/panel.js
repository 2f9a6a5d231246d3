// Opens and closes the event's panel. On a narrow screen it covers the page, and so takes the focus.
// The panel fires "left" when it closes with the focus inside.

import { go, openEvent, watch } from "./address.js";
import { byId } from "./dom.js";

const panel = byId("detail");
const narrow = matchMedia("(width < 960px)"); // This width must match the one in the style sheets.

export const close = () => go({ event: null });

function place() {
  const hadFocus = !panel.hidden && (panel.contains(document.activeElement) || document.activeElement === document.body);
  panel.hidden = !openEvent();
  const covers = narrow.matches && !panel.hidden;
  for (const behind of document.querySelectorAll("[data-behind]")) behind.inert = covers;
  if (covers) panel.focus();
  if (panel.hidden && hadFocus) panel.dispatchEvent(new Event("left"));
}

watch(openEvent, place);
narrow.onchange = place;
