// The table of functions, and the columns that the other lists of functions share with it.

/**
 * @param {ReportModel} report
 * @returns {Column}
 */
function nameColumn(report, title = "function") {
  return { ...textColumn(title, (id) => report.label(id)), tip: (id) => `${report.data.functions.name[id]}\n${report.image(id)}` };
}

/**
 * Makes the columns that compare one sum on the two sides.
 * @param {string} name
 * @param {Float64Array[]} sides
 * @returns {Column[]}
 */
function changeColumns(name, [before, after]) {
  const largest = Math.max(largestOf(before), largestOf(after));
  const delta = (/** @type {number} */ id) => after[id] - before[id];
  const growth = (/** @type {number} */ id) => (before[id] ? `${delta(id) > 0 ? "+" : ""}${percent(delta(id), before[id])}` : "new");
  return [
    { ...countColumn(`Δ ${name}`, delta, -largest), text: (id) => signed(delta(id)), value: (id) => Math.abs(delta(id)) },
    { title: "change", key: "change", width: 9, text: (id) => (delta(id) ? growth(id) : ""), value: (id) => delta(id) / (before[id] || 1) },
    countColumn("before", (id) => before[id], largest, "optional-2"),
    countColumn("after", (id) => after[id], largest, "optional-2"),
  ];
}

/**
 * @param {ReportModel} report
 * @returns {Column[]}
 */
function functionColumns(report) {
  const { sides } = report;
  const { functions, whole, measure, samples } = report.profile();
  /** @type {(title: string, calls: Float64Array) => Column[]} */
  const calls = (title, calls) =>
    measure.calls === null ? [] : [countColumn(title, (id) => (report.inlined.has(id) ? null : calls[id]), largestOf(calls), "optional-1")];
  if (sides) {
    const [before, after] = sides.map((side) => side.functions);
    const [total] = changeColumns("total", [before.total, after.total]);
    return [nameColumn(report), ...changeColumns("self", [before.self, after.self]), { ...total, style: "number optional-1" },
      ...calls("calls before", before.calls), ...calls("calls after", after.calls)];
  }
  const unit = measure.unit === measure.name ? "" : ` (${measure.unit})`;
  return [
    nameColumn(report),
    shareColumn("self %", (id) => functions.self[id], whole),
    { ...countColumn(`self${unit}`, (id) => functions.self[id], whole, "optional-2"), key: "self" },
    shareColumn("total %", (id) => functions.total[id], whole),
    { ...countColumn(`total${unit}`, (id) => functions.total[id], whole, "optional-1"), key: "total" },
    ...calls("calls", functions.calls).map((column) => ({ ...column, style: "number optional-2" })),
    ...(measure.samples === null ? [] : [countColumn("samples", (id) => functions.samples[id], samples)]),
    { ...textColumn("image", (id) => baseName(report.image(id)), "dim optional-1"), width: 14 },
  ];
}

/**
 * Lists the functions that have any cost in one of `all`.
 * @param {Sums[]} all
 */
function functionsIn(all) {
  return indexes(all[0].total.length).filter((id) => all.some((sums) => sums.total[id] > 0 || sums.calls[id] > 0));
}

/**
 * Numbers sort with the largest first, and names by the alphabet.
 * @param {number[]} rows
 * @param {(row: number) => number | string} value
 */
function sorted(rows, value) {
  const values = rows.map(value);
  const isText = typeof values[0] === "string";
  return indexes(rows.length).sort((a, b) => (values[a] === values[b] ? a - b : values[a] < values[b] === isText ? -1 : 1)).map((at) => rows[at]);
}

class FunctionTable {
  /** @param {ReportModel} report */
  constructor(report) {
    this.report = report;
    this.key = "";
    const { selection } = report;
    this.grid = new Grid("Functions", 16, {
      open: (id) => report.open(id),
      sort: (key) => selection.change({ sort: key === this.key && !selection.now.sort.startsWith("-") ? `-${key}` : key }),
    });
    byId("functions").append(this.grid.element);
    /** @type {ReturnType<typeof remembered<Column[]>>} */
    this.lastColumns = remembered();
    /** @type {ReturnType<typeof remembered<number[]>>} */
    this.lastOrder = remembered();
    /** @type {ReturnType<typeof remembered<number[]>>} */
    this.lastRows = remembered();
  }

  draw() {
    const { report } = this;
    const { matches, selection } = report;
    const profile = report.profile();
    const columns = this.lastColumns([profile], () => functionColumns(report));
    const isReversed = selection.now.sort.startsWith("-");
    const column = columns.find((it) => it.key === selection.now.sort.slice(Number(isReversed))) ?? columns[1];
    this.key = column.key ?? "";
    const order = this.lastOrder([column, isReversed], () => {
      const ids = functionsIn((report.sides ?? [profile]).map((side) => side.functions)).filter((id) => id !== UNKNOWN_CALLER);
      const rows = sorted(ids, column.value ?? column.text);
      return isReversed ? rows.reverse() : rows;
    });
    const rows = this.lastRows([order, matches], () => (matches ? order.filter((id) => matches[id]) : order));
    const isText = typeof column.value?.(0) === "string";
    this.grid.show(columns, rows, { key: this.key, isAscending: isText !== isReversed });
  }
}
