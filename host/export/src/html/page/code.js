// The source lines and the instructions of one function.

/** @type {Map<number, Promise<Listing[]>>} */
const codeBlocks = new Map();

/**
 * Explains why the page has no code for a function.
 * @param {ReportModel} report
 * @param {number} id
 * @param {string} reason
 */
function whyNoCode(report, id, reason) {
  const budget = count(report.data.code?.budget ?? 0);
  return {
    budget: `The page holds at most ${budget} instructions, for the hottest functions, and that ran out before this one. \`coretrail annotate\` shows any function.`,
    missing: `The code of ${report.image(id)} is not in the recording, and was not found. Export again with --symfs and a folder that holds it.`,
    unbounded: "No symbol gives the bounds of this code, so it cannot be listed. Export again with --symfs and a folder that holds the symbols.",
    inlined: "This function was inlined, so its code is listed within its callers.",
    idle: "Nothing was counted in this function's own code.",
  }[reason];
}

/** The counts of a listing for the selection. */
class CodeCounts {
  /**
   * @param {ReportModel} report
   * @param {Listing} listing
   */
  constructor(report, listing) {
    this.listing = listing;
    this.measures = report.data.measures;
    const { scopes } = report.data;
    const { admitted } = report.scopes;
    this.groups = new Set(scopes.filter((_, at) => admitted[at]).map((scope) => scope.group));
    /** Code is counted for groups of threads, and a selection may split a group. */
    this.isWider = scopes.some((scope, at) => !admitted[at] && this.groups.has(scope.group));
  }

  /**
   * Returns the count of each instruction. Without a measure, it is that of the taken branches.
   * @param {Measure | null} measure
   */
  of(measure) {
    const index = measure && this.measures.indexOf(measure);
    const sums = new Float64Array(this.listing.text.length);
    for (const column of this.listing.columns) {
      if (column.measure === index && this.groups.has(column.group)) column.values.forEach((value, at) => (sums[at] += value));
    }
    return sums;
  }

  /** @param {Measure | undefined} measure */
  has(measure) {
    return this.listing.columns.some((column) => column.measure !== null && this.measures[column.measure] === measure);
  }
}

/**
 * Fills `place`, which must be in the document so that its tables can scroll.
 * @param {ReportModel} report
 * @param {number} id
 * @param {HTMLElement} place
 */
async function showCode(report, id, place) {
  const block = report.data.code?.places[id];
  if (typeof block === "string") place.append(make("h3", "", "Code"), make("p", "dim", whyNoCode(report, id, block)));
  if (typeof block !== "number") return;
  if (!codeBlocks.has(block)) codeBlocks.set(block, readBlock(`code${block}`));
  const listing = /** @type {Listing} */ ((await codeBlocks.get(block))?.find((it) => it.function === id));
  if (!place.isConnected) return;

  const counts = new CodeCounts(report, listing);
  const executed = report.measure.traced ? report.tracedMeasure("instructions") : undefined;
  const measure = executed && !counts.has(report.measure) ? executed : report.measure;
  const weights = counts.of(measure);
  const whole = weights.reduce((sum, weight) => sum + weight, 0);
  const notes = [
    measure !== report.measure && `The page has no ${report.measure.name} for single instructions, so this shows executions.`,
    counts.isWider && "The page counts code apart only for the busiest threads, so this includes threads that are not selected.",
    listing.omitted > 0 && `The ${count(listing.omitted)} coldest instructions are left out. \`coretrail annotate\` shows them.`,
    !listing.lines.length && "There is no line table. To see source, build with -g or export with --symfs.",
    listing.lines.length > 0 && listing.lines.every((line) => line.text === null) && "The source was not found. Export with --source-dir to include it.",
  ];
  place.append(...notes.filter(Boolean).map((note) => make("p", "dim", note)));

  const instructions = instructionGrid(report, counts, weights, whole, measure);
  const hottest = sorted(indexes(weights.length).filter((at) => weights[at] > 0), (at) => weights[at]);
  const lineWeights = new Float64Array(listing.lines.length);
  listing.line.forEach((line, at) => line >= 0 && (lineWeights[line] += weights[at]));
  const source = new Grid("Source", 9, {
    open: (line) => instructions.activate(hottest.find((at) => listing.line[at] === line) ?? listing.line.indexOf(line), 6),
    isCold: (line) => !lineWeights[line],
  });
  source.show([
    shareColumn("self %", (line) => lineWeights[line], whole),
    countColumn("self", (line) => lineWeights[line] || null, whole, "optional-2"),
    { title: "line", width: 5, style: "number dim", text: (line) => String(listing.lines[line].line) },
    textColumn("source", (line) => listing.lines[line].text?.trim() ?? "", "code wide"),
    { ...textColumn("file", (line) => baseName(listing.lines[line].file), "dim optional-2"), width: 14, tip: (line) => listing.lines[line].file },
  ], indexes(listing.lines.length));

  let rank = 0;
  const next = button("", "Next hottest", () => {
    const at = hottest[(rank = (rank + 1) % hottest.length)];
    instructions.activate(at, 6);
    if (listing.line[at] >= 0) source.activate(listing.line[at], 4);
  });
  if (listing.lines.length) place.append(make("h3", "", "Source"), source.element);
  place.append(make("div", "tools", make("h3", "", "Disassembly"), hottest.length > 1 && next), instructions.element);
  source.activate(lineWeights.indexOf(largestOf(lineWeights)), 4);
  instructions.activate(hottest[0] ?? 0, 6);
}

/** @param {Listing["lines"][number]} line */
const placeOf = ({ file, line }) => `${baseName(file)}:${line}`;

/**
 * @param {ReportModel} report
 * @param {CodeCounts} counts
 * @param {Float64Array} weights
 * @param {number} whole
 * @param {Measure} measure
 */
function instructionGrid(report, counts, weights, whole, measure) {
  const { listing } = counts;
  const others = report.data.measures.filter((it) => it !== measure && it.tree === measure.tree && counts.has(it));
  const executions = counts.of(measure.traced ? report.tracedMeasure("instructions") ?? measure : measure);
  const taken = counts.of(null);
  const conditional = new Set(listing.conditional);
  let offset = 0;
  const offsets = listing.step.map((step) => (offset += step));
  const address = (/** @type {number} */ at) => (BigInt(listing.start) + BigInt(offsets[at])).toString(16);
  const note = (/** @type {number} */ at) => [
    measure.traced && conditional.has(at) && executions[at] > 0 && `taken ${count(taken[at])}, not taken ${count(executions[at] - taken[at])}`,
    listing.notes[at],
    listing.line[at] >= 0 && listing.line[at] !== listing.line[at - 1] && placeOf(listing.lines[listing.line[at]]),
  ].filter(Boolean).join("; ");
  /** @type {(it: Measure, style: string) => Column} */
  const column = (it, style) => {
    const values = counts.of(it);
    const title = it.traced && it.name === "instructions" ? "count" : (it.traced ? "~" : "") + it.unit;
    return countColumn(title, (at) => values[at] || null, largestOf(values), style);
  };
  return new Grid("Disassembly", 14, { isCold: (at) => !executions[at] }).show([
    shareColumn("self %", (at) => weights[at], whole),
    column(measure, ""),
    ...others.map((it) => column(it, "optional-2")),
    { ...textColumn("address", address, "code dim optional-2"), width: Math.max(address(offsets.length - 1).length, 7) },
    { ...textColumn("instruction", (at) => listing.text[at], "code wide"), tip: (at) => `${listing.text[at]}\n${note(at)}` },
    textColumn("notes", note, "dim optional-2"),
  ], indexes(listing.text.length));
}
