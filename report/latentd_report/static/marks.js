// The reviewer's verdicts, and the file of them that `latentd train --feedback` reads.

const marks = {
  verdicts: {},
  storageKey: `latentd-${data.key}`,

  // A browser may refuse storage to a local file. The marks then last until the page is closed.
  load() {
    try {
      this.verdicts = JSON.parse(localStorage.getItem(this.storageKey)) ?? {};
    } catch {}
  },

  toggle(item, verdict) {
    if (this.verdicts[item.id] === verdict) delete this.verdicts[item.id];
    else this.verdicts[item.id] = verdict;
    try {
      localStorage.setItem(this.storageKey, JSON.stringify(this.verdicts));
    } catch {}
  },

  file() {
    const header = [...data.feedbackColumns, "verdict"];
    const rows = data.items.filter((item) => this.verdicts[item.id]).map((item) => [...item.cells, this.verdicts[item.id]]);
    // A spreadsheet would run such a cell, and a guarding apostrophe would change its value.
    const isFormula = (cell) => /^\s*[=+\-@]|^[\t\r]/.test(cell) && isNaN(cell) && cell.trim() !== "-";
    if ([header, ...rows].some((row) => row.some(isFormula))) {
      const records = rows.map((row) => Object.fromEntries(header.map((name, at) => [name, row[at]])));
      return { extension: "jsonl", lines: records.map((record) => JSON.stringify(record)) };
    }
    const quoted = (cell) => (/[",\r\n]/.test(cell) ? `"${cell.replaceAll('"', '""')}"` : cell);
    return { extension: "csv", lines: [header, ...rows].map((row) => row.map(quoted).join(",")) };
  },

  save() {
    const { extension, lines } = this.file();
    const name = `verdicts.${extension}`;
    const href = URL.createObjectURL(new Blob([lines.join("\n") + "\n"], { type: "application/octet-stream" }));
    element("a", { href, download: name }).click();
    return name;
  },
};
