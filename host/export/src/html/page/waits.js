// The view of where threads waited, and of the slowest calls.

/**
 * @param {ReportModel} report
 * @param {Measure} offCpu
 */
function waitTable(report, offCpu) {
  const { tree, nodes, whole } = report.profile(offCpu);
  const rows = sorted(indexes(tree.size).filter((node) => nodes.self[node] > 0), (node) => nodes.self[node]);
  /** @param {number} node */
  const pathOf = (node) => {
    const ids = [];
    for (; node >= 0; node = tree.parent[node]) ids.push(tree.function[node]);
    return ids;
  };
  const open = (/** @type {number} */ node) =>
    report.selection.change({ view: "", measure: offCpu.name, inverted: "", zoom: pathOf(node).reverse().join(",") });
  const grid = new Grid("Waits", 8, { open }).show([
    textColumn("stack, innermost first", (node) => pathOf(node).map((id) => report.label(id)).join(" < ")),
    shareColumn("share", (node) => nodes.self[node], whole),
    { title: "waited", width: 8, text: (node) => amount(nodes.self[node], offCpu.unit), tip: (node) => count(nodes.self[node]) },
  ], rows);
  return [
    make("h2", "", "Waiting time"),
    make("p", "dim", `The selected threads had no CPU for ${amount(whole, offCpu.unit)}. Open a stack to see it in the flame graph.`),
    grid.element,
  ];
}

/**
 * @param {ReportModel} report
 * @param {Latency} latency
 * @param {SlowCall} call
 */
function slowCall(report, { unit }, call) {
  const matters = (/** @type {number} */ part) => part >= call.duration / 20;
  const parts = /** @type {const} */ (["running", "blocked", "preempted"]).flatMap((key) =>
    call.blocked !== null && call[key] ? `${key} ${amount(call[key], unit)}` : []);
  const waits = call.waits.filter((wait) => matters(wait.duration)).map(({ duration, kind, syscall, woken_by: waker, stack }) =>
    make("p", "", `${amount(duration, "ns")} ${kind}${syscall ? ` in ${syscall}` : ""}${waker === null ? "" : `, woken by ${report.threadName(waker)}`}: `,
      make("code", "", stack.join(" > "))));
  const callees = call.callees.filter((callee) => matters(callee.extra)).map(({ name, extra }) =>
    make("p", "", `${amount(extra, unit)} more than the median in `, report.link(name)));
  return make("div", "call",
    make("p", "", make("strong", "", `Call ${call.index}: ${amount(call.duration, unit)}`), ` in ${report.threadName(call.tid)}`),
    make("p", "dim", [...parts, counted(call.instructions, "instruction")].join(", ")),
    ...waits, ...callees);
}

/**
 * @param {ReportModel} report
 * @param {Latency} latency
 * @param {boolean} isOpen
 */
function slowCalls(report, latency, isOpen) {
  const [threads, clusters] = [report.selection.list("threads"), report.selection.list("clusters")];
  const isSelected = (/** @type {SlowCall} */ call) =>
    (!threads.length || threads.includes(String(call.tid))) && (!clusters.length || clusters.includes(call.cluster ?? ""));
  const calls = latency.slowest.filter(isSelected).slice(0, 5);
  const percentiles = Object.entries(latency.percentiles).map(([name, value]) => `${name} ${amount(value, latency.unit)}`);
  const cut = latency.cut ? `, and ${count(latency.cut)} that gaps cut` : "";
  const details = make("details", "",
    make("summary", "", make("code", "", report.label(latency.function)), ` ${counted(latency.calls, "call")}${cut}: ${percentiles.join(", ")}`),
    ...calls.map((call) => slowCall(report, latency, call)),
    !calls.length && make("p", "dim", `None of its ${latency.slowest.length} slowest calls is in the selection.`));
  return Object.assign(details, { open: isOpen });
}

/** @param {ReportModel} report */
function waitsView(report) {
  const { measures, latencies } = report.data;
  const offCpu = measures.find((measure) => measure.name === "off-cpu");
  const opened = Math.max(latencies.findIndex((it) => it.function === report.opened), 0);
  const slow = [
    make("h2", "", "Slowest calls of the hottest functions"),
    make("p", "dim", "Durations are interpolated. Percentiles cover every thread of the export. `coretrail latency` measures any function."),
    ...latencies.map((latency, at) => slowCalls(report, latency, at === opened)),
  ];
  return [...(offCpu ? waitTable(report, offCpu) : []), ...(latencies.length ? slow : [])];
}
