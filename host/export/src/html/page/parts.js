// The view of the clusters side by side, of the threads, and of the CPUs.

/**
 * Compares the functions across the clusters, for the selected threads.
 * @param {ReportModel} report
 */
function clusterTable(report) {
  const chosen = report.selection.list("clusters");
  const clusters = report.clusters.filter((name) => !chosen.length || chosen.includes(name));
  const { measure } = report;
  const [executed, cycles] = ["instructions", "cycles"].map((name) => (measure.traced ? report.tracedMeasure(name) : undefined));
  const columns = clusters.flatMap((name) => {
    const admitted = report.admit(report.selection.list("threads"), [name]);
    const selfOf = (/** @type {Measure} */ it) => report.profileFor(it, admitted).functions.self;
    const self = selfOf(measure);
    const main = countColumn(name, (id) => self[id], largestOf(self));
    if (!executed || !cycles) return [main];
    const [ran, spent] = [executed, cycles].map(selfOf);
    const ipc = { title: `${name} ~IPC`, width: name.length + 5, text: (/** @type {number} */ id) => (spent[id] ? (ran[id] / spent[id]).toFixed(2) : "") };
    return [main, ...(measure === cycles ? [] : [countColumn(`${name} ~cycles`, (id) => spent[id], largestOf(spent), "optional-1")]), ipc];
  });
  const { self } = report.profile().functions;
  const rows = sorted(indexes(self.length).filter((id) => self[id] > 0), (id) => self[id]);
  const note = cycles ? " Cycles and instructions per cycle (IPC) are interpolated." : executed ? " Record with --cycles to compare their speed." : "";
  return [
    make("h2", "", "Clusters"),
    make("p", "dim", `Each function's own ${measure.name} on each cluster.${note}`),
    new Grid("Clusters", 12, { open: (id) => report.open(id) }).show([nameColumn(report), ...columns], rows).element,
  ];
}

/**
 * Returns each thread's sum of the selected measure, on the selected clusters.
 * @param {ReportModel} report
 */
function threadTotals(report) {
  const { data: { scopes, threads }, measure } = report;
  const admitted = report.admit([], report.selection.list("clusters"));
  const totals = new Float64Array(threads.length);
  report.trees[measure.tree].byScope(measure.values, scopes.length).forEach((sum, at) => {
    const { thread } = scopes[at];
    if (thread !== null && admitted[at]) totals[thread] += sum;
  });
  return totals;
}

/** @param {ReportModel} report */
function threadTable(report) {
  const { threads } = report.data;
  const totals = threadTotals(report);
  const whole = totals.reduce((sum, total) => sum + total, 0);
  const chosen = report.selection.list("threads");
  const grid = new Grid("Threads", 10, {
    open: (at) => report.selection.change({ threads: String(threads[at].tid), view: "" }),
    isCold: (at) => chosen.length > 0 && !chosen.includes(String(threads[at].tid)),
  });
  grid.show([
    textColumn("thread", (at) => threads[at].name, ""),
    { title: "tid", width: 7, text: (at) => String(threads[at].tid) },
    { title: "pid", width: 7, style: "number optional-2", text: (at) => String(threads[at].pid) },
    shareColumn("share", (at) => totals[at], whole),
    countColumn(report.measure.unit, (at) => totals[at], whole, "optional-2"),
  ], sorted(indexes(threads.length), (at) => totals[at]));
  return [make("h2", "", "Threads"), make("p", "dim", "Open a thread to see only its profile."), grid.element];
}

/** @param {Summary} summary */
function cpuTable({ cpus, trace, samples }) {
  /** @type {(keyof Health)[]} */
  const counts = [];
  if (trace) counts.push("bytes", "instructions", "gaps");
  if (samples) counts.push("samples");
  const grid = new Grid("CPUs", 12).show([
    textColumn("CPU", (at) => [cpus[at].cpu, cpus[at].cluster, cpus[at].core, cpus[at].sink].filter((it) => it !== null).join("  "), ""),
    ...counts.map((key) => countColumn(key, (at) => cpus[at][key], largestOf(cpus.map((cpu) => cpu[key])), key === "bytes" ? "optional-2" : "")),
  ], indexes(cpus.length));
  return [make("h2", "", "CPUs"), make("p", "dim", "This covers the whole recording, whatever is selected."), grid.element];
}

/** @param {ReportModel} report */
function partsView(report) {
  const { threads, summary } = report.data;
  return [
    ...(report.clusters.length ? clusterTable(report) : []),
    ...(threads.length ? threadTable(report) : []),
    ...(summary?.cpus.length ? cpuTable(summary) : []),
  ];
}

/**
 * Lists the cost that a comparison found to have only moved.
 * @param {ReportModel} report
 */
function movesView(report) {
  /** @type {Record<string, string>} */
  const causes = { renamed: "renamed", inlined: "inlined", outlined: "no longer inlined" };
  const moves = (report.data.comparison?.moves ?? []).slice(0, 200).map(({ kind, from, to, cost }) =>
    make("li", "", `${amount(cost, report.measure.unit)} from `, report.link(from), " to ", report.link(to), `, probably ${causes[kind]}`));
  return [make("h2", "", "Cost that only moved between functions"), make("ul", "", ...moves)];
}
