// Elements, words and days. Text only ever reaches the page as text nodes and attribute values.

const $ = (id) => document.getElementById(id);

function filled(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name === "style") Object.assign(element.style, value);
    else if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value != null) element.setAttribute(name, value);
  }
  return fill(element, children);
}

function fill(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter(Boolean));
  return element;
}

const h = (tag, attributes, ...children) => filled(document.createElement(tag), attributes, children);
const svg = (tag, attributes, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
const px = (pixels) => `${pixels}px`;
const clamp = (value, least, most) => Math.max(least, Math.min(most, value));
const sum = (numbers) => numbers.reduce((total, each) => total + each, 0);

// A day is its number since 1970, which no time zone can shift.
const DAY = 86_400_000;
const MONTHS = "Jan Feb Mar Apr May Jun Jul Aug Sep Oct Nov Dec".split(" ");
const WEEKDAYS = "Sun Mon Tue Wed Thu Fri Sat".split(" ");
const dayOf = (text) => Date.parse(text.slice(0, 10)) / DAY;
const dateOf = (day) => new Date(day * DAY);
const iso = (day) => dateOf(day).toISOString().slice(0, 10);
const monthOf = (day) => `${MONTHS[dateOf(day).getUTCMonth()]} ${dateOf(day).getUTCFullYear()}`;
const spoken = (day) => `${WEEKDAYS[dateOf(day).getUTCDay()]} ${dateOf(day).getUTCDate()} ${monthOf(day)}`;
const span = (first, last) => (first === last ? iso(first) : `${iso(first)} to ${iso(last)}`);
const moment = (text) => text.slice(0, 19).replace("T", " ").replace(" 00:00:00", "");

const number = (value) => value.toLocaleString("en-US");
const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;

function bytes(count) {
  const power = clamp(Math.floor(Math.log10(count) / 3), 0, 4);
  return `${number(+(count / 1000 ** power).toFixed(1))} ${["B", "kB", "MB", "GB", "TB"][power]}`;
}

function duration(seconds) {
  if (seconds < 1) return `${Math.max(1, Math.round(seconds * 1000))} ms`;
  return seconds < 120 ? `${seconds.toFixed(1)} s` : `${Math.round(seconds / 60)} min`;
}

// The gravest first.
const STATES = {
  failed: "The last attempt went wrong.",
  blocked: "A node that it needs has failed.",
  running: "A run is at work on it.",
  late: "It is past its due time, and has not arrived.",
  waiting: "An input day is not there yet.",
  stale: "Its input or its text has changed since it was built.",
  missing: "Its inputs are there, but it is not built yet.",
  held: "The dump was left out, as bad or retracted.",
  done: "Built from its inputs as they are.",
  skipped: "It was said that it will never come.",
};
const gravity = (state) => Object.keys(STATES).indexOf(state);
const symbol = (state) => h("i", { class: `symbol ${state}`, "aria-hidden": true });
const badge = (state, word = state) => h("span", { class: "badge" }, symbol(state), word);
const empty = (text) => h("p", { class: "empty" }, text);

function table(header, rows) {
  const head = h("tr", {}, header.map((name) => h("th", { scope: "col" }, name)));
  return h("div", { class: "table", tabindex: 0 }, h("table", {}, h("thead", {}, head), h("tbody", {}, rows)));
}

// Shows what `promise` gives, or why it did not.
function later(promise, draw) {
  const place = h("div", {}, empty("Reading…"));
  promise.then((answer) => fill(place, draw(answer)))
    .catch((error) => fill(place, h("p", { class: "notice" }, error.message)));
  return place;
}
