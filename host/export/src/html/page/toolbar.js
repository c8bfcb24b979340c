// The top of the page: what was recorded, the findings, and the controls of the selection.

/** @param {ReportModel} report */
function showHeader(report) {
  const { title, summary, filters, exactness, findings, measures, comparison } = report.data;
  document.title = byId("title").textContent = title;
  const input = summary?.input;
  byId("origin").textContent = [input?.kind, input?.command.join(" "), input?.device, input?.kernel && `kernel ${input.kernel}`].filter(Boolean).join(" · ");

  const everything = report.admit([], []);
  const wholes = measures.map((measure) => report.profileFor(measure, everything));
  const totals = byId("totals");
  if (comparison && wholes.length) {
    const [before, after] = wholes.map((profile) => profile.whole);
    const below = comparison.below ? ` below ${comparison.below}` : "";
    totals.append(make("strong", after > before ? "warn" : "good", `${after > before ? "+" : ""}${percent(after - before, before)}`),
      ` in ${measures[0].unit}${below}, from ${count(before)} in ${comparison.labels[0]} to ${count(after)} in ${comparison.labels[1]}. `,
      comparison.verdict === "not-judged" ? "" : `The gate's verdict is: ${comparison.verdict}. `);
  } else {
    if (exactness) totals.append(make("strong", exactness === "exact" ? "good" : "warn", `The trace is ${exactness}. `));
    totals.append(wholes.length ? `${wholes.map((profile) => profile.describeWhole()).join(" · ")}. ` : "Nothing was counted. ");
  }
  if (filters.length) totals.append(make("strong", "", `This export holds only ${filters.join("; ")}.`));

  const [heading, list] = byId("findings").children;
  heading.textContent = findings.length ? counted(findings.length, "finding") : "No findings";
  list.append(...findings.map(({ code, message, fix }) => make("li", "", make("code", "", code), message, make("div", "dim", `Fix: ${fix}`))));
  /** @type {HTMLElement} */ (list).hidden = !findings.length;
}

class Toolbar {
  /** @param {ReportModel} report */
  constructor(report) {
    this.report = report;
    /** @type {{box: HTMLInputElement, key: "threads" | "clusters", values: string[]}[]} */
    this.boxes = [];
    /** @type {{label: HTMLElement, threads: number[]}[]} */
    this.shares = [];
    /** @type {ReturnType<typeof remembered<void>>} */
    this.lastDrawn = remembered();
    const { data: { measures, threads }, selection, clusters } = report;

    const select = inputById("measure");
    select.append(...measures.map(({ name }) => new Option(name, name)));
    select.onchange = () => selection.change({ measure: select.value });
    byId("clusters").append(...clusters.map((name) => this.checkbox("clusters", [name], name)));
    byId("clusters").hidden = !clusters.length;

    const picker = /** @type {HTMLDetailsElement} */ (byId("threads"));
    picker.hidden = !threads.length;
    const list = /** @type {HTMLElement} */ (picker.lastElementChild);
    list.append(button("link", "Show all threads", () => selection.change({ threads: "" })));
    const totals = threadTotals(report);
    /** @type {Map<number, number[]>} */
    const processes = new Map();
    for (const at of sorted(indexes(threads.length), (it) => totals[it])) {
      processes.set(threads[at].pid, [...(processes.get(threads[at].pid) ?? []), at]);
    }
    /** @type {(members: number[], text: string, className: string) => void} */
    const add = (members, text, className) => {
      const share = make("span", "dim");
      this.shares.push({ label: share, threads: members });
      const label = this.checkbox("threads", members.map((at) => String(threads[at].tid)), text);
      label.append(share);
      list.append(Object.assign(label, { className }));
    };
    for (const [pid, members] of processes) {
      add(members, `process ${pid} ${threads.find((thread) => thread.tid === pid)?.name ?? ""}`, "");
      members.forEach((at) => add([at], `${threads[at].tid} ${threads[at].name}`, "thread"));
    }
    addEventListener("click", (event) => (picker.open &&= event.composedPath().includes(picker)));
    byId("toolbar").hidden = false;
  }

  /**
   * Makes a box that adds `values` to a list of the selection.
   * @param {"threads" | "clusters"} key
   * @param {string[]} values
   * @param {string} text
   */
  checkbox(key, values, text) {
    const { selection } = this.report;
    const box = Object.assign(document.createElement("input"), { type: "checkbox" });
    box.onchange = () => {
      const others = selection.list(key).filter((value) => !values.includes(value));
      selection.change({ [key]: [...others, ...(box.checked ? values : [])].join(",") });
    };
    this.boxes.push({ box, key, values });
    return make("label", "", box, ` ${text}`);
  }

  draw() {
    const { report } = this;
    const profile = report.profile();
    this.lastDrawn([profile], () => {
      const chosen = { threads: new Set(report.selection.list("threads")), clusters: new Set(report.selection.list("clusters")) };
      inputById("measure").value = profile.measure.name;
      for (const { box, key, values } of this.boxes) {
        box.checked = values.every((value) => chosen[key].has(value));
        box.indeterminate = !box.checked && values.some((value) => chosen[key].has(value));
      }
      const totals = threadTotals(report);
      const whole = totals.reduce((sum, total) => sum + total, 0);
      for (const { label, threads } of this.shares) label.textContent = ` ${percent(threads.reduce((sum, at) => sum + totals[at], 0), whole)}`;
      const [only] = chosen.threads;
      const all = report.data.threads.length;
      byId("threads").children[0].textContent = chosen.threads.size === 1 ? `Only ${report.threadName(Number(only))}`
        : chosen.threads.size ? `${chosen.threads.size} of ${all} threads` : all === 1 ? report.threadName(report.data.threads[0].tid) : `All ${count(all)} threads`;
      byId("selected").textContent = report.sides ? "Width is this side. Red has grown, and blue has shrunk."
        : `Selected: ${profile.describeWhole()} (${profile.measure.accuracy})`;
    });
  }
}
