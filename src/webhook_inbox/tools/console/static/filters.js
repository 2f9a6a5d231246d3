// Keeps the form of filters in step with the URL.

import { filterBy, filters, watch } from "./address.js";
import { byId } from "./dom.js";

const form = byId("filters");
const fields = form.elements;
const DATES = ["since", "until"];
const MINUTE = 60_000;

// The address holds UTC, so that a link means the same everywhere. The fields are in the reader's time zone.
function toField(time) {
  const date = new Date(time);
  return Number.isNaN(+date) ? "" : new Date(date - date.getTimezoneOffset() * MINUTE).toISOString().slice(0, 16);
}

// A range includes the whole of its last minute.
const fromField = (name) => fields[name].value && new Date(+new Date(fields[name].value) + (name === "until" ? MINUTE - 1 : 0)).toISOString();

function typed() {
  const values = Object.fromEntries([...new FormData(form)].map(([name, value]) => [name, value.trim()]));
  const isRange = values.within === "range";
  return { ...values, ...Object.fromEntries(DATES.map((name) => [name, isRange && fromField(name)])), within: !isRange && values.within };
}

export function offer(name, values) {
  const offered = [...fields[name].options].map((option) => option.value);
  fields[name].append(...[...new Set(values)].filter((value) => value && !offered.includes(value)).map((value) => new Option(value)));
  // The menu of handlers is hidden while it offers only "Any" and one handler.
  fields.handler.hidden = fields.handler.options.length < 3 && !fields.handler.value;
}

function fill() {
  const wanted = filters();
  const isRange = !wanted.within && Boolean(wanted.since || wanted.until || byId("range").contains(document.activeElement));
  // The URL may name a source or a handler that the project no longer has, so the menus must offer it too.
  for (const name of ["source", "handler"]) offer(name, [wanted[name]]);
  for (const name of ["source", "tenant", "status", "handler", "type", "text", "within"]) fields[name].value = wanted[name] ?? "";
  for (const name of DATES) if (fields[name] !== document.activeElement) fields[name].value = toField(wanted[name]);
  if (isRange) fields.within.value = "range";
  for (const name of ["handler", "tenant"]) if (wanted[name]) fields[name].hidden = false;
  byId("range").hidden = !isRange;
}

function apply() {
  const isRange = fields.within.value === "range";
  filterBy(typed());
  if (isRange) fields.within.value = "range"; // Keep the range chosen even if no date has been entered yet.
  byId("range").hidden = !isRange;
}

form.onchange = apply;
fields.tenant.onchange = apply; // This field is outside the form, since it filters every view.
form.onsubmit = (submission) => {
  submission.preventDefault();
  apply();
  form.dispatchEvent(new Event("search"));
};

watch(filters, fill);
