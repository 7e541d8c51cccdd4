"use strict";
// The timeline. Only the rows in view exist as elements, and a log's text only ever goes into `textContent`.

const ROW_HEIGHT = 30;
const LEVELS = ["routine", "notice", "warning", "alert"];
const ANY_CONCERN = "Anything but routine";

const byId = (id) => document.getElementById(id);
const scroller = byId("scroller");
const filters = { text: byId("text"), server: byId("server"), tag: byId("tag"), concern: byId("concern") };

const data = JSON.parse(byId("data").textContent);
const entries = data.timeline.map(([time, index, level, tag, duration, concerns, steps]) => {
  const [session, server] = data.sessions[index];
  return { time, session, server, level, tag, duration, concerns, steps, haystack: null };
});
let shown = entries;
let selected = -1;

function element(name, className, text) {
  const node = document.createElement(name);
  node.className = className;
  node.textContent = text;
  return node;
}

function drawRow(entry, index) {
  const row = element("div", `row ${LEVELS[entry.level]}`, "");
  row.role = "option";
  row.ariaSelected = String(index === selected);
  row.style.top = `${index * ROW_HEIGHT}px`;
  row.onclick = () => select(index);
  const took = typeof entry.duration === "number" ? `${entry.duration.toFixed(entry.duration < 10 ? 1 : 0)} ms` : entry.duration;
  row.append(
    element("span", "time", entry.time.slice(0, 19)),
    element("span", "", entry.server),
    element("span", entry.tag === "allow" ? "pill routine" : "pill", entry.tag),
    element("code", "", entry.steps[0][1]),
    element("span", "number", took),
  );
  return row;
}

function drawRows() {
  const first = Math.max(0, Math.floor(scroller.scrollTop / ROW_HEIGHT) - 10);
  const visible = shown.slice(first, first + Math.ceil(scroller.clientHeight / ROW_HEIGHT) + 20);
  byId("rows").replaceChildren(...visible.map((entry, offset) => drawRow(entry, first + offset)));
}

function drawDetail(entry) {
  const detail = byId("detail");
  if (!entry) {
    detail.replaceChildren(element("span", "note", "No event matches these filters."));
    return;
  }
  detail.className = LEVELS[entry.level];
  detail.replaceChildren(element("small", "", `${entry.time} UTC · session ${entry.session}`));
  detail.append(...entry.concerns.map((title) => element("span", "pill", title)));
  for (const [seq, text, grounds, body] of entry.steps) {
    const step = element("article", "", "");
    step.append(element("small", "", `line ${seq}`), element("h3", "", text), element("p", "", grounds));
    if (body) step.append(element("pre", "", body));
    detail.append(step);
  }
  detail.scrollTop = 0;
}

function select(index) {
  selected = Math.max(0, Math.min(index, shown.length - 1));
  const top = selected * ROW_HEIGHT;
  if (top < scroller.scrollTop || top + ROW_HEIGHT > scroller.scrollTop + scroller.clientHeight) {
    scroller.scrollTop = (selected - 6) * ROW_HEIGHT;
  }
  drawRows();
  drawDetail(shown[selected]);
}

function applyFilters() {
  const [text, server, tag, concern] = Object.values(filters).map((filter) => filter.value);
  const needle = text.trim().toLowerCase();
  shown = entries.filter((entry) => {
    if ((server && entry.server !== server) || (tag && entry.tag !== tag)) return false;
    if (concern && !(concern === ANY_CONCERN ? entry.level : entry.concerns.includes(concern))) return false;
    if (!needle) return true;
    entry.haystack ??= [entry.session, entry.server, ...entry.steps.flatMap((step) => step.slice(1))].join("\n").toLowerCase();
    return entry.haystack.includes(needle);
  });
  byId("shown").value = `${shown.length.toLocaleString("en")} of ${entries.length.toLocaleString("en")}`;
  byId("rows").style.height = `${shown.length * ROW_HEIGHT}px`;
  const gravity = (entry) => entry.level * 100 + entry.concerns.length;
  select(shown.reduce((best, entry, index) => (gravity(entry) > gravity(shown[best]) ? index : best), 0));
}

function offer(filter, values) {
  for (const value of [...new Set(values)].sort()) filter.add(new Option(value, value));
}

offer(filters.server, entries.map((entry) => entry.server));
offer(filters.tag, entries.map((entry) => entry.tag));
offer(filters.concern, [ANY_CONCERN]);
offer(filters.concern, entries.flatMap((entry) => entry.concerns));
for (const filter of Object.values(filters)) filter.oninput = applyFilters;

for (const link of document.querySelectorAll("[data-concern], [data-time]")) {
  link.onclick = () => {
    const { concern = "", time } = link.dataset;
    for (const filter of Object.values(filters)) filter.value = "";
    filters.concern.value = concern;
    applyFilters();
    if (time) select(shown.findIndex((entry) => entry.time >= time));
  };
}

scroller.onscroll = drawRows;
scroller.onkeydown = (event) => {
  const step = { ArrowDown: 1, ArrowUp: -1, PageDown: 12, PageUp: -12, Home: -Infinity, End: Infinity }[event.key];
  if (step) {
    event.preventDefault();
    select(selected + step);
  }
};
applyFilters();
