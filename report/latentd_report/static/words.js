// The page's data, and ways to put it in words. Users' text only ever enters the page as text nodes.
"use strict";

const data = JSON.parse(document.getElementById("data").textContent);
for (const item of data.items) item.file = data.files[item.file];
const $ = (id) => document.getElementById(id);
const RAREST = 1e9;

function element(tag, attributes, ...children) {
  const made = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") made.addEventListener(name, value);
    else made.setAttribute(name, value);
  }
  made.append(...children);
  return made;
}

const number = (value) => Math.round(value).toLocaleString("en");
const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
const percent = (share) => `${Number((100 * share).toPrecision(3))}%`;
const rarity = (p) => (1 / p >= RAREST ? "under 1 in a billion" : `1 in ${number((1 / p).toPrecision(2))}`);
const moment = (x) => new Date(x).toISOString().replace("T", " ").replace(/(\.000)?Z/, "");
const onAxis = (x) => (data.timeline.dates ? moment(x) : x);
const fromAxis = (x) => (data.timeline.dates ? Date.parse(x.replace(" ", "T").padEnd(16, "T00:00".slice(x.length - 10)) + "Z") : x);

function placeOf(item) {
  const line = item.unit ? `${item.unit} ${item.line}` : "";
  return [data.sources > 1 || !line || item.unit === "page" ? item.file : "", line].filter(Boolean).join(", ");
}

function causeLines(causes) {
  return (causes ?? []).map(([column, observed, expected, usual], rank) =>
    element(
      "div",
      rank ? { class: "note" } : {},
      element(rank ? "span" : "b", {}, column),
      `: ${observed}, expected ${expected}${usual ? ` (usually ${usual})` : ""}`,
    ),
  );
}

// `columns` have a name and a cell; those with a key can be sorted by.
function tableRow(columns, item, attributes = {}) {
  const cells = columns.map((column) =>
    element("td", column.bare ? { class: column.bare } : { "data-name": column.name }, ...[column.cell(item)].flat().filter(Boolean)),
  );
  return element("tr", attributes, ...cells);
}
