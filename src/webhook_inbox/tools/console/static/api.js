// Calls the server, with this run's token.

import { h } from "./dom.js";

// The token is removed from the URL at once, so that a copied link never holds it. It is kept in localStorage so that a
// new tab works. Only pages on this port can read it there, and it is worthless once the console stops.
let offered = location.hash.slice(1);
history.replaceState(history.state, "", location.pathname + location.search);
addEventListener("hashchange", () => location.reload());

async function request(path, options) {
  const token = offered || localStorage.token;
  const headers = { Authorization: `Bearer ${token}`, "Content-Type": "application/json" };
  const response = await fetch(`/api/${path}`, { ...options, headers }).catch(() => {
    throw new Error("The console has stopped. Run `inbox console` again.");
  });
  // Only a token that was accepted is kept, so that an old link cannot lock the other tabs out.
  if (token === offered && response.status !== 401) localStorage.token = token;
  offered = "";
  if (response.ok) return response;
  const fallback = { error: `The console answered ${response.status}. Its terminal may say why.` };
  throw new Error((await response.json().catch(() => fallback)).error);
}

const withQuery = (name, query) => `${name}?${new URLSearchParams(Object.entries(query).filter(([, value]) => value != null))}`;

export const get = async (name, query = {}) => (await request(withQuery(name, query))).json();

export const post = async (name, values = {}) => (await request(name, { method: "POST", body: JSON.stringify(values) })).json();

export async function download(name, query, filename) {
  const href = URL.createObjectURL(await (await request(withQuery(name, query))).blob());
  h("a", { href, download: filename }).click();
  URL.revokeObjectURL(href);
}
