// The timeline, the incidents, and the sensors to blame.

// As in parts.py: the data, what the model makes, and an alarm.
const BLUE = "#2b6cb0", ORANGE = "#dd8a1c", RED = "#c53030";
const MOST_DOTS = 1500;
const MOST_BANDS = 200;
const MOST_EXPLAINED = 2;

// Plotly reads a few tags in its labels.
const literal = (text) => String(text).replace(/[&<>%]/g, (character) => `&#${character.charCodeAt(0)};`);
const height = (p) => Math.min(1 / p, RAREST);
const CONFIG = { displayModeBar: false, responsive: true, showTips: false, doubleClick: false };

function layout(yaxis, xaxis, shapes) {
  return {
    margin: { l: 75, r: 10, t: 30, b: 10 },
    font: { family: "system-ui, sans-serif", size: 12, color: "#1a202c" },
    legend: { orientation: "h", x: 0, y: 1, yanchor: "bottom", itemclick: false, itemdoubleclick: false },
    showlegend: true,
    hovermode: "closest",
    xaxis: { title: { text: literal(data.timeline.axis) }, type: data.timeline.dates ? "date" : "linear", automargin: true, showgrid: false, zeroline: false, ...xaxis },
    yaxis: { automargin: true, fixedrange: true, zeroline: false, ...yaxis },
    shapes,
  };
}

const band = ({ start, end }) => ({
  type: "rect", layer: "below", yref: "paper", y0: 0, y1: 1, x0: onAxis(start), x1: onAxis(end),
  fillcolor: "rgba(197, 48, 48, 0.15)", line: { color: "rgba(197, 48, 48, 0.3)", width: 1 },
});

const charts = {
  incidents: data.timeline.incidents ?? [],
  range: null,

  start(onZoom, onPick) {
    this.onZoom = onZoom;
    const places = [...data.timeline.x, ...data.items.map((item) => item.x)].filter((x) => x !== null);
    const [first, last] = [Math.min(...places), Math.max(...places)];
    this.whole = places.length ? [first - 0.01 * (last - first || 100), last + 0.01 * (last - first || 100)] : [0, 1];
    const { stretch } = data.timeline;
    $("timeline-key").textContent = [
      `Blue is ${stretch > 1 ? `the most unusual of every ${counted(stretch, data.noun)}` : `each ${data.noun}`}, and the higher, the more unusual.`,
      "Red dots, above the dashed line, are flagged.",
      this.incidents.length && "Red bands are incidents: zoom in on one to see the sensors to blame.",
      "Drag to zoom, and click a red dot to find it in the list.",
    ].filter(Boolean).join(" ");
    Plotly.newPlot("timeline", [], {}, CONFIG);
    $("timeline").on("plotly_relayout", (change) => {
      if ("xaxis.range[0]" in change) this.zoom([change["xaxis.range[0]"], change["xaxis.range[1]"]].map(fromAxis));
    });
    $("timeline").on("plotly_click", ({ points: [point] }) => point.curveNumber === 1 && onPick(this.dots[point.pointIndex]));
    const moves = { "zoom-in": [0.25, 0.75], "zoom-out": [-0.5, 1.5], earlier: [-0.5, 0.5], later: [0.5, 1.5] };
    for (const [id, shares] of Object.entries(moves)) {
      $(id).addEventListener("click", () => {
        const [from, to] = this.range ?? this.whole;
        this.zoom(shares.map((share) => from + share * (to - from)));
      });
    }
    $("zoom-reset").addEventListener("click", () => this.zoom(null));
    if (this.incidents.length) this.listIncidents();
  },

  zoom(range, incident) {
    const [first, last] = this.whole;
    const shift = range && Math.max(first - range[0], 0) + Math.min(last - range[1], 0);
    this.range = !range || range[1] - range[0] >= last - first ? null : range.map((x) => x + shift);
    this.chosen = incident;
    this.onZoom(this.range);
  },

  draw(flagged, rate) {
    const [from, to] = this.range ?? this.whole;
    const inView = this.incidents.filter(({ start, end }) => start <= to && end >= from).sort((a, b) => a.p - b.p);
    this.dots = flagged.filter((item) => item.x !== null && from <= item.x && item.x <= to).slice(0, MOST_DOTS);
    const all = {
      name: `${data.noun}s`, mode: "markers", hoverinfo: "skip", marker: { color: BLUE, size: 3, opacity: 0.6 },
      x: data.timeline.x.map(onAxis), y: data.timeline.p.map(height),
    };
    const alarms = {
      name: "flagged", mode: "markers", hoverinfo: "text", marker: { color: RED, size: 6 }, cliponaxis: false,
      x: this.dots.map((item) => onAxis(item.x)), y: this.dots.map((item) => height(item.p)),
      text: this.dots.map((item) => [placeOf(item), rarity(item.p), firstCause(item)].filter(Boolean).map(literal).join("<br>")),
    };
    const top = Math.log10(Math.max(10 / rate, height(data.items[0]?.p ?? 1)));
    const ticks = { 1: "1", 10: "10", 100: "100", 1e3: "1,000", 1e4: "10,000", 1e6: "a million", 1e9: "a billion" };
    const yaxis = {
      title: { text: `1 in … normal ${data.noun}s` }, type: "log", range: [0, 1.04 * top],
      tickvals: Object.keys(ticks).map(Number), ticktext: Object.values(ticks),
    };
    const threshold = { type: "line", xref: "paper", x0: 0, x1: 1, y0: 1 / rate, y1: 1 / rate, line: { color: RED, dash: "dash", width: 1 } };
    const shapes = [threshold, ...inView.slice(0, MOST_BANDS).map(band)];
    Plotly.react("timeline", [all, alarms], layout(yaxis, { range: [from, to].map(onAxis) }, shapes), CONFIG);
    $("zoom-reset").disabled = $("zoom-out").disabled = $("earlier").disabled = $("later").disabled = !this.range;
    this.drawSensors(this.chosen ? [this.chosen] : this.range ? inView.slice(0, MOST_EXPLAINED) : []);
  },

  drawSensors(incidents) {
    $("sensors").querySelectorAll(".sensor").forEach((chart) => Plotly.purge(chart));
    $("sensors").replaceChildren();
    for (const incident of incidents) {
      const sensors = Object.entries(incident.sensors).filter(([, points]) => points.length);
      const whose = incident.group ? ` on ${incident.group}` : "";
      const key = sensors.length ? "Blue is what was read, with a break where there was no reading, and orange is what the model expected." : "The page holds no readings for it.";
      $("sensors").append(element("h3", {}, `The incident${whose} from ${onAxis(incident.start)}`), element("p", { class: "note" }, key));
      for (const [name, points] of sensors) {
        const chart = $("sensors").appendChild(element("div", { class: "sensor", role: "img", "aria-label": `${name}, read and expected` }));
        const line = (at, label, color) => ({
          name: label, mode: "lines", line: { color, width: 1.5 }, hoverinfo: "x+y",
          x: points.map((point) => onAxis(point[0])), y: points.map((point) => (typeof point[at] === "string" ? literal(point[at]) : point[at])),
        });
        const [from, to] = this.range ?? this.whole;
        const range = [Math.max(from, points[0][0]), Math.min(to, points.at(-1)[0])].map(onAxis);
        const axes = layout({ title: { text: literal(name) } }, { range, fixedrange: true }, [band(incident)]);
        Plotly.newPlot(chart, [line(1, "read", BLUE), line(2, "expected", ORANGE)], axes, CONFIG);
      }
    }
  },

  listIncidents() {
    const look = (incident) => {
      const margin = Math.max(incident.end - incident.start, (this.whole[1] - this.whole[0]) / 100);
      this.zoom([incident.start - margin, incident.end + margin], incident);
      $("when").scrollIntoView();
      $("zoom-in").focus({ preventScroll: true });
    };
    const columns = [
      { name: "Start", cell: (incident) => String(onAxis(incident.start)) },
      { name: "End", cell: (incident) => (incident.open ? "still open" : String(onAxis(incident.end))) },
      ...(this.incidents.some(({ group }) => group) ? [{ name: "Group", cell: (incident) => incident.group }] : []),
      { name: "Rows", cell: (incident) => number(incident.rows) },
      { name: "How unusual", cell: (incident) => rarity(incident.p) },
      { name: "Causes", bare: "causes", cell: (incident) => causeLines(incident.causes) },
      { name: "", bare: "for-screen", cell: (incident) => element("button", { click: () => look(incident) }, "Zoom in") },
    ];
    const listed = new Set([...this.incidents].sort((a, b) => a.p - b.p).slice(0, MOST_BANDS));
    if (listed.size < this.incidents.length) $("incident-list").createCaption().append(`The ${listed.size} most unusual`);
    $("incident-list").tHead.append(element("tr", {}, ...columns.map(({ name }) => element("th", { scope: "col" }, name))));
    $("incident-list").tBodies[0].append(...this.incidents.filter((each) => listed.has(each)).map((each) => tableRow(columns, each)));
  },
};
