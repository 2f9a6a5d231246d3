// Shows the dialog that asks before a change, and the message that reports the result.

import { byId, h, prose, refocus, show } from "./dom.js";
import { refreshAll } from "./polling.js";

// A message stays on screen long enough to be noticed, and then read.
const TOAST_SECONDS = 5;
const LETTERS_A_SECOND = 20;

const dialog = byId("confirm");
let toastTimer;
let opener;

// The browser returns the focus only to the same element, which a poll may have replaced meanwhile.
dialog.onclose = () => {
  const isLost = document.activeElement === document.body || dialog.contains(document.activeElement);
  if (isLost && !dialog.open) refocus(opener.element, opener.region);
};

export function toast(message) {
  show(byId("toast"), prose(message));
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => show(byId("toast")), (TOAST_SECONDS + message.length / LETTERS_A_SECOND) * 1000);
}

export const warning = (text) => h("p.warning", {}, prose(text));

export const failure = (text) => h("p.notice", { role: "alert" }, h("span", {}, prose(text)));

export const dismiss = (word) => h("button", { type: "button", autofocus: "", onclick: () => dialog.close() }, word);

// Shows a form in the dialog, and returns it. `isShown(form)` is true until the dialog closes or shows another form.
export function present(title, body, buttons = dismiss("Close")) {
  const form = h("form", {}, h("h2", { id: "confirm-title" }, title), body, h("footer", {}, buttons));
  dialog.replaceChildren(form);
  if (!dialog.open) {
    const element = document.activeElement;
    if (!dialog.contains(element)) opener = { element, region: element.closest('[tabindex="-1"]') ?? document.body };
    dialog.showModal();
  }
  form.querySelector("[autofocus]")?.focus();
  return form;
}

export const isShown = (form) => form.isConnected && dialog.open;

// Shows `activity` while waiting for `promise`, such as a count. Returns its value, or null on failure or Cancel.
export async function prepare(title, activity, promise) {
  const form = present(title, h("p.muted", {}, activity), dismiss("Cancel"));
  const reply = await promise.catch((error) => error);
  if (!isShown(form)) return null;
  if (!(reply instanceof Error)) return reply;
  present(title, failure(reply.message));
  return null;
}

// Asks the reader to confirm, then calls `act` with the form's values and shows the message that it returns.
// If `act` fails, its error stays in the dialog until the reader closes it.
export function ask({ title, verb, style = "primary", act }, ...explanation) {
  const form = present(title, explanation, [dismiss("Cancel"), h(`button.${style}`, {}, verb)]);
  form.onsubmit = async (submission) => {
    submission.preventDefault();
    const values = Object.fromEntries(new FormData(form));
    const working = present(title, h("p.muted", {}, "Working on it."));
    try {
      const outcome = await act(values);
      if (isShown(working)) dialog.close();
      if (outcome) toast(outcome);
    } catch (error) {
      present(title, failure(error.message));
    }
    refreshAll();
  };
}
