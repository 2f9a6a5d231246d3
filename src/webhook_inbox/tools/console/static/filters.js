// Keeps the form of filters in step with the URL.

import { filterBy, filters, watch } from "./address.js";
import { afterClick } from "./clicks.js";
import { byId, dayAndTime } from "./dom.js";

const form = byId("filters");
const fields = form.elements;
const range = byId("range");
// A date with no time stands for the whole day, and a range includes the whole of its last minute.
const DATES = { since: { time: "00:00", seconds: "00.000" }, until: { time: "23:59", seconds: "59.999" } };
const MINUTE = 60_000;
export const SPANS = { "1h": "hour", "24h": "day", "7d": "week" };

let isApplying = false;
// `edited` is the field that made the latest entry in the history, for as long as it keeps the focus.
let edited = null;

// The address holds UTC, so that a link means the same everywhere. The fields are in the reader's time zone.
function fillDate(name, moment) {
  const date = new Date(moment);
  const local = Number.isNaN(+date) ? "" : new Date(date - date.getTimezoneOffset() * MINUTE).toISOString();
  const time = local.slice(11, 16);
  fields[name].value = local.slice(0, 10);
  fields[`${name}-time`].value = time === DATES[name].time ? "" : time;
}

function typedDate(name) {
  const [date, time] = [fields[name], fields[`${name}-time`]];
  if (!date.validity.valid || !time.validity.valid) return filters()[name];
  return date.value && new Date(`${date.value}T${time.value || DATES[name].time}:${DATES[name].seconds}`).toISOString();
}

function typed() {
  const values = Object.fromEntries([...new FormData(form)].map(([name, value]) => [name, value.trim()]));
  if (values.within !== "range") return values;
  return { ...values, within: null, since: typedDate("since"), until: typedDate("until") };
}

function showRange() {
  range.hidden = range.disabled = fields.within.value !== "range";
  for (const name of Object.keys(DATES)) fields[name].required = Boolean(fields[`${name}-time`].value);
  byId("unfinished").hidden = form.checkValidity();
}

export function offer(name, values) {
  const offered = [...fields[name].options].map((option) => option.value);
  fields[name].append(...[...new Set(values)].filter((value) => value && !offered.includes(value)).map((value) => new Option(value)));
  // The menu of handlers is hidden while it offers only "Any" and one handler.
  fields.handler.hidden = fields.handler.options.length < 3 && !fields.handler.value;
}

function fill() {
  if (isApplying) return; // The fields may hold more than the address does, such as half a date.
  const wanted = filters();
  edited = null;
  // The URL may name a source or a handler that the project no longer has, so the menus must offer it too.
  for (const name of ["source", "handler"]) offer(name, [wanted[name]]);
  for (const name of ["source", "tenant", "status", "handler", "type", "text", "within"]) fields[name].value = wanted[name] ?? "";
  for (const name of Object.keys(DATES)) fillDate(name, wanted[name]);
  if (!wanted.within && (wanted.since || wanted.until)) fields.within.value = "range";
  for (const name of ["handler", "tenant"]) if (wanted[name]) fields[name].hidden = false;
  showRange();
}

// A date changes with each digit, so all its changes share one entry in the history.
function apply(field) {
  const before = location.href;
  showRange();
  isApplying = true;
  filterBy(typed(), {}, { replace: range.contains(field) && field === edited });
  isApplying = false;
  if (location.href !== before) edited = field;
}

// Applies all that has been typed, before a bulk change. If a date is unfinished, it says so and returns false.
export function settle() {
  apply(null);
  return form.reportValidity();
}

// Describes the filters in words, for a question or a result.
export function described() {
  const { within, since, until, text, ...named } = filters();
  return [
    ...Object.entries(named).map(([name, value]) => `${name} ${value}`),
    text && `containing "${text}"`,
    within && `in the last ${SPANS[within]}`,
    since && !within && `from ${dayAndTime(since)}`,
    until && `to ${dayAndTime(until)}`,
  ].filter((words) => words).join(", ");
}

// A click elsewhere ends the typing in a field, and must land before the list changes.
form.onchange = ({ target }) => afterClick().then(() => apply(target));
fields.tenant.onchange = form.onchange; // This field is outside the form, since it filters every view.
form.onsubmit = (submission) => {
  submission.preventDefault();
  apply(document.activeElement);
  form.dispatchEvent(new Event("search"));
};
range.onkeyup = showRange; // Half a date fires no "change".
range.addEventListener("focusout", () => (edited = null));

watch(filters, fill);
