// Builds elements and formats text. A string only ever becomes a text node or an attribute's value, and never markup.

// Matches control characters, and the characters that hide or reorder the text around them.
const UNSEEN = /(?![\n\t]|\r\n)[\p{Cc}\p{Cf}]/u;
// Matches those of them that ordinary text needs. After ASCII, a joiner only hides, and so it is not among them.
const SPELLING = [
  /(?<=[^\0-\xa0\u2000-\u206f])[\u200c\u200d]/u, // A joiner shapes Persian or an emoji.
  /(?<=[\p{sc=Arabic}\p{sc=Hebrew}])[\u200e\u200f\u061c]/u, // A mark of direction keeps punctuation with its word.
  /[\u0600-\u0605\u06dd]/u, // These are Arabic signs that span a number.
  /\u{1f3f4}[\u{e0061}-\u{e007a}]{5}\u{e007f}/u, // This is a region's flag, such as Scotland's.
];
const SPELLING_OR_UNSEEN = new RegExp(`(${SPELLING.map((each) => each.source).join("|")})|${UNSEEN.source}`, "gu");
const UNITS = [["d", 86400], ["h", 3600], ["m", 60], ["s", 1]];

export const byId = (id) => document.getElementById(id);

const escaped = (character) =>
  character.split("").map((unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, "0")}`).join("");

const visible = (text) => text.replace(SPELLING_OR_UNSEEN, (found, spelling) => spelling ?? escaped(found));

const present = (children) =>
  children
    .flat(Infinity)
    .filter((child) => child)
    .map((child) => (typeof child === "string" ? visible(child) : child));

// Builds an element, as in h("p.muted", {title: "…", onclick}, "text", child).
// Attributes and children that are false or null are left out.
export function h(selector, attributes, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  if (classes.length) element.className = classes.join(" ");
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element[name] = value;
    else if (value !== false && value != null) element.setAttribute(name, value);
  }
  for (const child of present(children)) element.append(child);
  return element;
}

// Replaces only the children that differ, so that a poll keeps the reader's selection, scrolling and focus.
export function show(parent, ...children) {
  const focused = parent.contains(document.activeElement) && document.activeElement;
  const wanted = present(children).map((child) => (child instanceof Node ? child : new Text(child)));
  const current = [...parent.childNodes];
  wanted.forEach((child, index) => {
    if (!current[index]) parent.append(child);
    else if (!current[index].isEqualNode(child)) current[index].replaceWith(child);
  });
  current.slice(wanted.length).forEach((child) => child.remove());
  if (focused && !focused.isConnected) refocus(focused, parent);
}

// Gives the focus to an element, or to the one that has been drawn in its place, or else to the region that held it.
export function refocus(element, region) {
  const redrawn = element.dataset.key && region.querySelector(`[data-key="${CSS.escape(element.dataset.key)}"]`);
  const candidates = [element, redrawn, region.closest('[tabindex="-1"]')];
  for (const each of candidates) {
    each?.focus?.({ preventScroll: true });
    if (each === document.activeElement) return;
  }
}

export const badge = (status, text = status) => h("span.badge", { "data-status": status }, text);

// Turns the backticks in one of the server's messages into <code> elements.
export const prose = (text) => text.split("`").map((part, index) => (index % 2 ? h("code", {}, part) : part));

export const plural = (count, noun) => `${count.toLocaleString()} ${noun}${count === 1 ? "" : "s"}`;

// Names a source, or one of its handlers or tenants.
export function scopeName({ source, handler, tenant }) {
  if (tenant) return `tenant ${tenant} of ${source}`;
  return handler ? `handler ${handler} of ${source}` : source;
}

// Writes a duration in its largest unit and the one below, as in "3h 5m". It rounds, so a moment short of 2d is "2d".
export function span(seconds) {
  if (!(seconds >= 1)) return "0s";
  const largest = (total) => UNITS.findIndex(([, size]) => total >= size);
  const [, step] = UNITS[largest(seconds) + 1] ?? UNITS.at(-1);
  const rounded = Math.round(seconds / step) * step;
  const [[unit, size], [smaller, smallerSize] = []] = UNITS.slice(largest(rounded));
  const rest = rounded % size;
  return `${Math.floor(rounded / size)}${unit}${rest ? ` ${rest / smallerSize}${smaller}` : ""}`;
}

export const ago = (time) => `${span((Date.now() - Date.parse(time)) / 1000)} ago`;

export const due = (time) => (Date.parse(time) > Date.now() ? `in ${span((Date.parse(time) - Date.now()) / 1000)}` : "due");

// Formats a time in the reader's time zone, and adds the day unless it is today.
export function clock(time, seconds = "2-digit") {
  const date = new Date(time);
  const day = date.toDateString() === new Date().toDateString() ? {} : { month: "short", day: "numeric" };
  const year = date.getFullYear() === new Date().getFullYear() ? undefined : "numeric";
  const parts = { year, ...day, hour: "2-digit", minute: "2-digit", second: seconds || undefined, hourCycle: "h23" };
  return date.toLocaleString(undefined, parts);
}

export const dayAndTime = (time) => new Date(time).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "short", hourCycle: "h23" });

export const moment = (time) => h("time", { datetime: time, title: time }, clock(time));

export function duration(seconds) {
  if (seconds < 1) return `${Math.round(seconds * 1000)} ms`;
  return seconds < 60 ? `${seconds.toFixed(1)} s` : span(seconds);
}

export const pairs = (selector, entries) =>
  h(selector, {}, entries.filter(([, value]) => value).map(([name, value]) => [h("dt", {}, name), h("dd", {}, value)]));

export const section = (title, ...children) => h("section", { "aria-label": title }, h("h4", {}, title), children);

// Builds a button that keeps the focus when its part of the page is drawn again.
export const button = (selector, key, onclick, ...children) => h(`button${selector}`, { "data-key": key, onclick }, children);
