// The panel of the function that is open: its sums, callers, callees and code.

/**
 * @param {ReportModel} report
 * @param {number} id
 * @param {"callers" | "callees"} relation
 */
function relativesOf(report, id, relation) {
  const profile = report.profile();
  const all = (report.sides ?? [profile]).map((side) => side[relation](id));
  const [{ total, calls }] = all;
  const whole = profile.functions.total[id];
  const isCounted = (/** @type {number} */ other) => !report.inlined.has(relation === "callers" ? id : other);
  const numbers = report.sides
    ? changeColumns("total", all.map((sums) => sums.total))
    : [
      shareColumn("share", (other) => total[other], whole),
      countColumn("total", (other) => total[other], whole),
      ...(profile.measure.calls === null ? [] : [countColumn("calls", (other) => (isCounted(other) ? calls[other] : null), largestOf(calls))]),
    ];
  const rows = sorted(functionsIn(all), numbers[0].value ?? numbers[0].text);
  const title = relation === "callers" ? "Callers" : "Callees";
  const grid = new Grid(title, 5, { open: (other) => report.open(other) }).show([nameColumn(report), ...numbers], rows);
  return make("div", "", make("h3", "", title), rows.length ? grid.element : make("p", "dim", "None."));
}

/**
 * @param {ReportModel} report
 * @param {number} id
 */
function sumsOf(report, id) {
  const { functions, whole, measure } = report.profile();
  const { sides } = report;
  /** @param {"self" | "total"} key */
  const sum = (key) => {
    if (!sides) return `${key} ${amount(functions[key][id], measure.unit)} (${percent(functions[key][id], whole)})`;
    const [before, after] = sides.map((side) => side.functions[key][id]);
    return `${key} ${signed(after - before)}, from ${count(before)} to ${count(after)}`;
  };
  return [
    sum("self"),
    sum("total"),
    !sides && measure.calls !== null && !report.inlined.has(id) && counted(functions.calls[id], "call"),
    !sides && measure.samples !== null && `${counted(functions.samples[id], "sample")} of its own`,
  ].filter(Boolean).join(" · ");
}

class FunctionPanel {
  /** @param {ReportModel} report */
  constructor(report) {
    this.report = report;
    this.element = byId("function");
    /** @type {ReturnType<typeof remembered<void>>} */
    this.lastDrawn = remembered();
    /**
     * What had the focus before the panel took it.
     * @type {Element | null}
     */
    this.opener = null;
  }

  draw() {
    const { report, element } = this;
    const id = report.opened;
    this.lastDrawn([id, report.profile()], () => {
      const hadFocus = element.contains(document.activeElement);
      if (!hadFocus) this.opener = document.activeElement;
      element.hidden = id < 0;
      if (id < 0) {
        element.replaceChildren();
        if (hadFocus && this.opener instanceof HTMLElement) this.opener.focus();
        return;
      }
      const code = make("div", "");
      element.replaceChildren(
        button("close", "Close", () => report.selection.change({ function: "" })),
        make("h2", "code", report.data.functions.name[id]),
        make("p", "dim", report.image(id)),
        make("p", "sums", sumsOf(report, id)),
        relativesOf(report, id, "callers"),
        relativesOf(report, id, "callees"),
        code);
      if (hadFocus) element.querySelector(/** @type {"div"} */ (".grid"))?.focus({ preventScroll: true });
      // In a narrow window the panel lies below the rest. The flame graph must stay in sight for a zoom.
      const isBelow = element.offsetTop > byId("left").offsetTop;
      if (isBelow && this.opener?.matches("#left .grid, #left .link")) element.scrollIntoView();
      void showCode(report, id, code);
    });
  }
}
