// Keeps each part of the page current, and says so when it cannot.

import { get } from "./api.js";
import { afterClick } from "./clicks.js";
import { byId, h, prose, show } from "./dom.js";

// After a call, the page waits this many times as long as the call took, so that slow calls are made less often.
const REST = 10;
// The wait after a slow call has a limit, so that it does not leave an old answer on screen for long.
const LONGEST_REST_SECONDS = 60;
// A call that failed is tried again this soon, so the page recovers by itself.
const RETRY_SECONDS = 5;

const errors = new Map();
const refreshers = [];

function report(name, message) {
  errors.set(name, message);
  const distinct = [...new Set(errors.values())].filter((each) => each);
  show(byId("errors"), distinct.map((each) => h("p.notice", {}, h("span", {}, prose(each)))));
}

export const refreshAll = () => refreshers.forEach((refresh) => refresh());

// Polls while the tab is in view, and returns a function that refreshes now.
// If `query` returns null, no call is made. If `every` returns null, the call is not repeated.
// A `quiet` poll's errors stay out of the page's banner, because its caller shows them.
export function poll(name, { query = () => ({}), call = get, every, render, failed = () => {}, quiet = false }) {
  let latest = 0;
  let timer;

  async function refresh() {
    clearTimeout(timer);
    const [turn, started, values] = [++latest, performance.now(), query()];
    if (!values) return report(name, null);
    const reply = await call(name, values).catch((error) => error);
    const took = performance.now() - started;
    await afterClick();
    if (turn !== latest) return;
    const hasFailed = reply instanceof Error;
    report(name, hasFailed && !quiet ? reply.message : null);
    (hasFailed ? failed : render)(reply);
    const rest = hasFailed ? 0 : Math.min(took * REST, LONGEST_REST_SECONDS * 1000);
    const seconds = hasFailed ? RETRY_SECONDS : every();
    if (seconds) timer = setTimeout(whenSeen, Math.max(seconds * 1000, rest));
  }

  function whenSeen() {
    if (document.hidden) document.addEventListener("visibilitychange", whenSeen, { once: true });
    else refresh();
  }

  refreshers.push(refresh);
  return refresh;
}
