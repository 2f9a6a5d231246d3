// Replays or discards all the events that the filters select. It counts them, asks, and then shows the progress.

import { filters } from "./address.js";
import { post } from "./api.js";
import { EFFECTS, freshChoice } from "./decisions.js";
import { ask, failure, prepare, present, toast, warning } from "./dialog.js";
import { badge, byId, h, plural, show } from "./dom.js";
import { described, settle } from "./filters.js";
import { poll, refreshAll } from "./polling.js";

const VERBS = { replay: "Replay", discard: "Discard" };
const TENANTS_NAMED = 10;

let isFollowed = false;

async function propose(action) {
  if (!settle()) return;
  const [verb, covers] = [VERBS[action], described()];
  const plan = await prepare(`${verb} all that match?`, "Counting them.", post("bulk/count", { ...filters(), action }));
  if (!plan) return;
  const leftOut = Object.entries(plan.left_out).map(([reason, count]) => h("p.muted", {}, `Leaving out ${plural(count, "event")}${count > 1 ? ", each" : ""} because ${reason}.`));
  if (!plan.count) return present(`Nothing to ${action}`, [scope(covers), leftOut.length ? leftOut : h("p", {}, "No event matches.")]);
  async function act(values) {
    await post("bulk/start", { plan: plan.plan, covers, ...values });
    isFollowed = true;
  }
  const question = `${verb} ${plural(plan.count, "event")}`;
  ask({ title: `${question}?`, verb: question, style: action === "discard" ? "danger" : "primary", act },
    scope(covers), tally(plan), leftOut, action === "replay" ? ofReplay(plan) : ofDiscard(plan));
}

const scope = (covers) => h("p", {}, `Filter: ${covers}.`);

const tally = ({ sources, statuses }) => h("p.tally", {},
  h("span", {}, Object.entries(sources).map(([source, count]) => `${count.toLocaleString()} of ${source}`).join(", ")),
  Object.entries(statuses).map(([status, count]) => badge(status, `${plural(count, "job")} ${status}`)));

const ofReplay = ({ statuses, replay_warnings: overrides, paused, of_paused_tenants: ofTenants, handlers_load: handlersLoad }) => [
  h("p", {}, "They are replayed oldest first, each with a full set of attempts."),
  statuses.done && warning(`Work that is done ${EFFECTS.repeat}`),
  overrides.map(warning),
  paused > 0 && warning(`${plural(paused, "job")} will wait until you end the pause.`),
  Object.keys(ofTenants).length > 0 && ofPausedTenants(ofTenants),
  !handlersLoad && warning(EFFECTS.broken),
  freshChoice(),
];

function ofPausedTenants(counts) {
  const [names, jobs] = [Object.keys(counts), Object.values(counts).reduce((sum, count) => sum + count)];
  const others = names.length > TENANTS_NAMED ? ` and ${names.length - TENANTS_NAMED} more` : "";
  return warning(`${plural(jobs, "job")} will wait for a paused tenant: ${names.slice(0, TENANTS_NAMED).join(", ")}${others}.`);
}

const ofDiscard = ({ statuses }) => [
  h("p", {}, `They ${EFFECTS.discard}`),
  statuses.processing && warning(`Running now: ${plural(statuses.processing, "job")}. ${EFFECTS.running}`),
];

// The server carries on without the page, so a page that is loaded meanwhile shows the progress too.
export const refreshProgress = poll("bulk", {
  every: () => (isFollowed ? 0.5 : null),
  render(progress) {
    const [wasFollowed, isUnderWay] = [isFollowed, Boolean(progress) && !progress.is_over];
    isFollowed = isUnderWay;
    byId("progress").hidden = !isUnderWay;
    if (isUnderWay) showProgress(progress);
    else if (wasFollowed && progress) conclude(progress);
  },
});

function showProgress({ action, total, changed, refused }) {
  show(byId("progress-text"), `${VERBS[action]}ing ${(changed + refused).toLocaleString()} of ${total.toLocaleString()}`);
  Object.assign(byId("progress").querySelector("progress"), { max: total, value: changed + refused });
}

function conclude({ action, total, changed, refused, error, covers }) {
  const [done, rest] = [`${VERBS[action]}ed ${plural(changed, "event")}`, total - changed - refused];
  refreshAll();
  if (changed === total && !error) return toast(`${done}: ${covers}.`);
  present(done, [
    scope(covers),
    refused > 0 && h("p", {}, `Left alone, having changed since the count: ${plural(refused, "event")}.`),
    rest > 0 && h("p", {}, `It stopped with ${plural(rest, "event")} to go. The same filters select the rest.`),
    error && failure(error),
  ]);
}

byId("replay-all").onclick = () => propose("replay");
byId("discard-all").onclick = () => propose("discard");
byId("stop").onclick = () => post("bulk/stop").then(refreshProgress, (error) => toast(error.message));
