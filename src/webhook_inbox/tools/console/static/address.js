// Keeps the page's view and filters in its URL, so that reload, Back and a copied link all work.
// The search text often names a person, so it stays in the tab's state, out of the browser's history.

const FILTERS = ["source", "tenant", "status", "handler", "type", "text", "within", "since", "until"];

const watchers = [];

export const address = () => ({ ...Object.fromEntries(new URLSearchParams(location.search)), ...history.state });

const given = (entries) => entries.filter(([, value]) => value);

export const filters = () => Object.fromEntries(given(FILTERS.map((name) => [name, address()[name]])));

export const view = () => (["handlers", "quarantine", "audit"].includes(address().view) ? address().view : "events");

// Returns the event that the URL names as SOURCE/ID, or SOURCE@TENANT/ID. Only an id may contain a slash.
export function openEvent() {
  const [, source, tenant, id] = address().event?.match(/^([^/@]+)(?:@([^/]+))?\/(.+)$/s) ?? [];
  return source && view() === "events" ? { source, tenant, id } : null;
}

export const nameOf = ({ source, tenant, id }) => `${source}${tenant ? `@${tenant}` : ""}/${id}`;

// Changes parameters of the URL, and removes those whose value is empty. With `replace`, the history gets no new entry.
export function go(changes, { replace = false } = {}) {
  const { text, ...shown } = { ...address(), ...changes };
  const query = new URLSearchParams(given(Object.entries(shown)));
  const sameText = (text || "") === (address().text || "");
  if (sameText && String(query) === String(new URLSearchParams(location.search))) return;
  history[replace ? "replaceState" : "pushState"](text ? { text } : null, "", query.size ? `/?${query}` : "/");
  notify();
}

export function filterBy(wanted, others = {}, options = {}) {
  go({ ...Object.fromEntries(FILTERS.map((name) => [name, wanted[name]])), limit: null, ...others }, options);
}

// Calls `react` when the page starts, and whenever `part` of the address changes.
export function watch(part, react) {
  watchers.push({ part, react });
}

export function notify() {
  for (const watcher of watchers) {
    const now = JSON.stringify(watcher.part());
    if (now === watcher.before) continue;
    watcher.before = now;
    watcher.react();
  }
}

addEventListener("popstate", notify);
