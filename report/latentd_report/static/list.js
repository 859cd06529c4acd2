// The flagged items, to sort, filter and mark.

const PAGE_ITEMS = 25;
const PRINTED_ITEMS = 200;
const MOST_CAUSE_BUTTONS = 20;

const firstCause = (item) => item.causes?.[0]?.[0];
const inOrder = new Intl.Collator("en", { numeric: true }).compare;

const list = {
  flagged: [],
  range: null,
  cause: null,
  page: 0,
  pageItems: PAGE_ITEMS,
  sortedBy: "How unusual",
  descending: true,

  columns: [
    { name: "Image", needs: "picture", bare: "picture", cell: (item) => element("img", { src: item.picture, alt: `${placeOf(item)} and its heat map` }) },
    { name: "Where", key: (item) => item.id, cell: placeOf },
    { name: "Name", needs: "name", key: (item) => item.name ?? "", cell: (item) => item.name },
    { name: "Time", needs: "time", key: (item) => (data.timeline.incidents ? item.x : item.time ?? ""), cell: (item) => item.time },
    { name: "Label", needs: "label", key: (item) => item.label ?? "", cell: (item) => item.label },
    { name: "How unusual", key: (item) => -item.p, cell: (item) => rarity(item.p) },
    { name: "Causes", needs: "causes", bare: "causes", key: (item) => firstCause(item) ?? "", cell: (item) => causeLines(item.causes) },
    { name: "The alarm is", bare: "verdict", key: (item) => marks.verdicts[item.id] ?? "", cell: (item) => list.verdictButtons(item) },
  ].filter((column) => !column.needs || data.items.some((item) => item[column.needs])),

  start() {
    const heads = this.columns.map(({ name, key }) =>
      element("th", { scope: "col" }, key ? element("button", { click: () => this.sortBy(name) }, name) : name),
    );
    $("list").tHead.append(element("tr", {}, ...heads));
    $("picture-key").hidden = !data.items[0]?.picture;
    for (const id of ["filter", "unmarked"]) $(id).addEventListener("input", () => this.show(0));
    $("previous").addEventListener("click", () => this.show(this.page - 1));
    $("next").addEventListener("click", () => this.show(this.page + 1));
    $("save").addEventListener("click", () => {
      $("saved").textContent = `Saved as ${marks.save()}. ${data.feedbackAdvice}`;
    });
    for (const [event, count] of [["beforeprint", PRINTED_ITEMS], ["afterprint", PAGE_ITEMS]]) {
      addEventListener(event, () => {
        this.pageItems = count;
        this.show(0);
      });
    }
    this.countMarks();
  },

  sortBy(name) {
    this.descending = this.sortedBy === name ? !this.descending : name === "How unusual";
    this.sortedBy = name;
    this.show(0);
  },

  verdictButtons(item) {
    const buttons = Object.entries({ anomaly: "Right", normal: "Wrong" }).map(([verdict, word]) => {
      const click = () => {
        marks.toggle(item, verdict);
        press();
        this.countMarks();
      };
      return element("button", { click, value: verdict, "aria-label": `${word}: ${placeOf(item)}` }, word);
    });
    const press = () => buttons.forEach((button) => button.setAttribute("aria-pressed", marks.verdicts[item.id] === button.value));
    press();
    return buttons;
  },

  countMarks() {
    const count = Object.keys(marks.verdicts).length;
    $("save").disabled = !count;
    $("save").textContent = count ? `Save ${counted(count, "verdict")}` : "Save verdicts";
    $("saved").textContent = "Mark alarms right or wrong and save the verdicts, for the next model to learn from.";
  },

  matching() {
    const words = $("filter").value.toLowerCase().split(/\s+/).filter(Boolean);
    const textOf = (item) => (item.text ??= [item.file, placeOf(item), item.name, item.time, item.label, item.causes].join(" ").toLowerCase());
    return this.flagged.filter(
      (item) =>
        (!this.range || (this.range[0] <= item.x && item.x <= this.range[1])) &&
        !($("unmarked").checked && marks.verdicts[item.id]) &&
        words.every((word) => textOf(item).includes(word)),
    );
  },

  showCauses(items) {
    const counts = new Map(this.cause ? [[this.cause, 0]] : []);
    for (const cause of items.map(firstCause).filter(Boolean)) counts.set(cause, (counts.get(cause) ?? 0) + 1);
    const commonest = [...counts].sort((a, b) => b[1] - a[1]).filter(([cause], at) => at < MOST_CAUSE_BUTTONS || cause === this.cause);
    const buttons = commonest.map(([cause, count]) => {
      const click = () => {
        this.cause = this.cause === cause ? null : cause;
        this.show(0);
        [...$("causes").children].find((button) => button.value === cause)?.focus();
      };
      return element("button", { click, value: cause, "aria-pressed": this.cause === cause }, `${cause}: ${number(count)}`);
    });
    $("causes").replaceChildren(buttons.length ? "By first cause:" : "", ...buttons);
  },

  show(page, focused) {
    const matching = this.matching();
    this.showCauses(matching);
    const { key } = this.columns.find((column) => column.name === this.sortedBy);
    const compare = (a, b) => (typeof a === "number" ? a - b : inOrder(a, b));
    const items = matching.filter((item) => !this.cause || firstCause(item) === this.cause);
    items.sort((a, b) => (this.descending ? -1 : 1) * compare(key(a), key(b)));
    this.page = items.includes(focused) ? Math.floor(items.indexOf(focused) / this.pageItems) : page;
    const first = this.page * this.pageItems;
    const shown = items.slice(first, first + this.pageItems);
    const rows = shown.map((item) => tableRow(this.columns, item, { tabindex: -1 }));
    $("list").tBodies[0].replaceChildren(...rows);
    rows[shown.indexOf(focused)]?.focus();
    this.columns.forEach(({ name }, at) =>
      $("list").tHead.rows[0].cells[at].setAttribute("aria-sort", name !== this.sortedBy ? "none" : this.descending ? "descending" : "ascending"),
    );
    $("previous").disabled = !this.page;
    $("next").disabled = first + shown.length >= items.length;
    $("page").textContent = items.length ? `${number(first + 1)} to ${number(first + shown.length)} of ${number(items.length)}` : "None match.";
    $("review").hidden = !this.flagged.length;
    $("list-summary").textContent = this.summary();
  },

  summary() {
    const { flagged, rate } = data.rates[$("rate").value];
    if (!flagged) return `Nothing is flagged at a false-alarm rate of ${percent(rate)}.`;
    const unit = this.flagged[0]?.unit;
    return [
      `${counted(flagged, data.noun)} ${flagged === 1 ? "is" : "are"} flagged at ${percent(rate)}.`,
      flagged > this.flagged.length && `This list holds the ${number(this.flagged.length)} most unusual, which is its limit; latentd score writes them all.`,
      this.range && "It shows those in the zoomed range.",
      `“1 in 500” means that about one normal ${data.noun} in 500 looks as unusual.`,
      { line: "Lines are numbered as a spreadsheet numbers them.", row: "Rows count from 0." }[unit],
    ].filter(Boolean).join(" ");
  },
};
