// Runs a source's catch-up now: it counts what is missing, asks, and then recovers it.

import { get, post } from "./api.js";
import { ask, dismiss, failure, isShown, present, warning } from "./dialog.js";
import { h, plural, prose, show, span } from "./dom.js";
import { refreshAll } from "./polling.js";

const LOOK_EVERY_SECONDS = 1;
const HOUR = 3_600_000;
const HOURS_BACK = [["", "From where it last checked"], [1, "The last hour"], [24, "The last day"], [72, "The last 3 days"], [168, "The last week"]];

export function catchUp(source) {
  function act({ hours }) {
    count({ source, since: hours && new Date(Date.now() - hours * HOUR).toISOString() });
  }
  ask({ title: `Catch up ${source}?`, verb: "Count missing events", act },
    h("p", {}, "The processor asks the sender what it sent, up to five minutes ago. Nothing runs until you have seen the count."),
    h("select", { name: "hours", "aria-label": "Period" }, HOURS_BACK.map(([value, words]) => h("option", { value }, words))));
}

async function count(wanted) {
  const run = await follow(`Counting what ${wanted.source} lacks`, { ...wanted, dry_run: true });
  if (!run) return;
  if (!run.missing) return present(verdict(run), [findings(run), run.period && earlier(wanted)]);
  const question = `Recover ${plural(run.missing, "event")}`;
  ask({ title: `${question}?`, verb: question, act: () => void recover(wanted) },
    findings(run), wanted.since && warning("An event that another endpoint handled would run again."));
}

async function recover(wanted) {
  const run = await follow(`Catching up ${wanted.source}`, wanted);
  if (run) present(`Recovered ${plural(run.recovered, "event")}`, findings(run));
  refreshAll();
}

function verdict({ problems, period, seconds }) {
  if (problems.length) return "Catch-up found a problem";
  return period ? `Nothing is missing from the ${span(seconds)} that it checked` : "Nothing was checked";
}

const earlier = ({ since }) => !since && warning("Earlier events were not checked in this run. To check them, choose a longer period.");

const findings = ({ listed, missing, problems, period, left_out: leftOut }) => [
  period && h("p", {}, `The sender listed ${plural(listed, "event")} ${period}, of which the inbox lacked ${missing.toLocaleString()}.`),
  leftOut && warning(leftOut),
  problems.map(failure),
];

const activity = ({ is_started: isStarted, delay, listed }) =>
  delay || (isStarted ? `Listed ${plural(listed, "event")} so far.` : "Waiting for the processor. It goes on if you close this.");

// Starts a catch-up and shows its progress. Returns the finished run, or null if it failed or the dialog was closed.
async function follow(title, wanted) {
  const line = h("p.muted", { role: "status" }, "Starting.");
  const form = present(title, line, dismiss("Close"));
  try {
    let run = await post("catch-up", wanted);
    while (!run.is_over && isShown(form)) {
      show(line, prose(activity(run)));
      await new Promise((resolve) => setTimeout(resolve, LOOK_EVERY_SECONDS * 1000));
      run = await get("catch-up", { run: run.run });
    }
    if (run.error) throw new Error(run.error);
    return isShown(form) ? run : null;
  } catch (error) {
    if (isShown(form)) present(title, failure(error.message));
    return null;
  }
}
