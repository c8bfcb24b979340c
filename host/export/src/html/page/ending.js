// The view of a crash, a trigger or a hang.

/** @param {Spot} spot */
const spotName = ({ name, offset }) => (offset === null ? name : `${name}+0x${offset.toString(16)}`);

/**
 * @param {ReportModel} report
 * @param {Spot[]} stack
 */
function stackList(report, stack) {
  const MOST = 200;
  const frames = stack.slice(0, MOST).map(({ name, image, offset, source, link }) =>
    make("li", "", report.link(name, image), offset !== null && make("code", "", `+0x${offset.toString(16)}`),
      make("span", "dim", ` ${link === "inlined" ? "inlined, " : ""}${source ?? baseName(image)}`)));
  const rest = stack.length > MOST ? `and ${count(stack.length - MOST)} more` : stack.length ? "" : "The trace holds nothing of this thread.";
  return make("div", "", make("ol", "stack", ...frames), rest && make("p", "dim", rest));
}

/**
 * @param {ReportModel} report
 * @param {Ending} ending
 */
function lastSteps(report, { tid, exception, address, handler, trigger, stack, calls, branches }) {
  const thread = report.threadName(tid);
  const last = branches.at(-1);
  const heading = trigger?.shown ? `The trigger ${trigger.code} is reached by ${thread}`
    : `The trace of ${thread} ends${exception ? `: ${exception}` : " without an exception"}${address ? ` with the PC at ${address}` : ""}`;
  const notes = [
    trigger && !trigger.shown && `The trigger ${trigger.code} was reached, but the trace does not hold that moment.`,
    exception === "data fault" && "That is the load or store which failed. Trace does not hold the address that it used.",
    exception === "instruction fault" && last?.target && `The ${last.kind} at ${spotName(last.from)} went to ${last.target}, where no code can run.`,
    handler && `The signal handler ${handler} ran after that, and is left out.`,
  ];
  const least = Math.min(...calls.map((call) => ("depth" in call ? call.depth : Infinity)));
  const callGrid = new Grid("Last calls", 10).show([textColumn("function", (at) => {
    const call = calls[at];
    return "gap" in call ? `[gap: ${call.gap}]` : "  ".repeat(call.depth - least) + call.name;
  })], indexes(calls.length));
  const rounds = (/** @type {number} */ at) => {
    const { loop } = branches[at];
    const isInside = branches.slice(0, at).some((it, start) => start + (it.loop?.branches ?? 0) > at);
    return loop ? `${count(loop.rounds)}${loop.at_least ? "+" : ""} ×` : isInside ? "│" : "";
  };
  const branchGrid = new Grid("Last branches", 10).show([
    { title: "loop", width: 6, text: rounds },
    { ...textColumn("from", (at) => spotName(branches[at].from)), tip: (at) => branches[at].from.source ?? "" },
    { ...textColumn("branch", (at) => (branches[at].taken ? branches[at].kind : "not taken"), "optional-2"), width: 12 },
    textColumn("to", (at) => {
      const { to, target } = branches[at];
      return to ? spotName(to) : target ?? "";
    }),
  ], indexes(branches.length));
  // The newest entries matter most, and a table can scroll only once it is in the document.
  queueMicrotask(() => [callGrid, branchGrid].forEach((grid) => grid.activate(Infinity)));
  return [
    make("h2", "", heading), ...notes.filter(Boolean).map((note) => make("p", "", note)), stackList(report, stack),
    make("h3", "", "Last calls, oldest first"), callGrid.element,
    make("h3", "", "Last branches, oldest first"), branchGrid.element,
  ];
}

/** @param {ReportModel} report */
function endingView(report) {
  const ending = /** @type {Ending} */ (report.data.ending);
  const chosen = report.selection.list("threads");
  const isSelected = (/** @type {{tid: number | null}} */ { tid }) => !chosen.length || chosen.includes(String(tid));
  const onlyWaits = !ending.trigger && !ending.handler && ending.threads.some((it) => it.tid === ending.tid && it.waited !== null);
  const threads = ending.threads.filter(isSelected).flatMap(({ tid, state, syscall, waited, stack }) => {
    const what = waited === null ? "is running" : `has been ${state}${syscall ? ` in ${syscall}` : ""} for ${amount(waited, "ns")}`;
    return [make("h2", "", `At the end, ${report.threadName(tid)} ${what}`), stackList(report, stack)];
  });
  const all = [...(isSelected(ending) && !onlyWaits ? lastSteps(report, ending) : []), ...threads];
  return all.length ? all : [make("p", "dim", `The ending is that of ${report.threadName(ending.tid)}, which is not selected.`)];
}
