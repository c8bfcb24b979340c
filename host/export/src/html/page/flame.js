// Draws the flame graph, and moves through it.

const FRAME_HEIGHT = 20;
/** A frame that is narrower than this many pixels is not drawn. */
const NARROWEST = 3;

/** @typedef {{frame: FlameFrame, left: number, width: number}} PlacedFrame */

class FlameGraph {
  /** @param {ReportModel} report */
  constructor(report) {
    this.report = report;
    this.element = byId("flame");
    this.canvas = /** @type {HTMLElement} */ (this.element.firstElementChild);
    /** @type {ReturnType<typeof remembered<FlameFrames>>} */
    this.lastFrames = remembered();
    /** @type {ReturnType<typeof remembered<PlacedFrame[][]>>} */
    this.lastRows = remembered();
    /** @type {ReturnType<typeof remembered<ReturnType<FlameFrames["search"]> | null>>} */
    this.lastSearch = remembered();
    /**
     * The frame that the keys act on.
     * @type {FlameFrame | null}
     */
    this.active = null;
    /** The index of the match that was last stepped to, or -1. */
    this.stop = -1;

    const { selection } = report;
    const search = inputById("search");
    search.oninput = () => selection.change({ search: search.value }, !selection.now.search);
    search.onkeydown = (event) => event.key === "Enter" ? this.step(event.shiftKey ? -1 : 1) : undefined;
    byId("next").onclick = () => this.step(1);
    byId("previous").onclick = () => this.step(-1);
    byId("reset").onclick = () => selection.change({ zoom: "" });
    byId("inverted").onchange = () => selection.change({ inverted: inputById("inverted").checked ? "1" : "", zoom: "" });
    this.element.onscroll = () => this.drawFrames();
    this.element.onkeydown = (event) => this.press(event);
    this.element.onmouseleave = () => this.describe(this.active ?? this.zoomed);
    new ResizeObserver(() => this.element.clientWidth && this.drawFrames()).observe(this.element);
  }

  get frames() {
    const profile = this.report.profile();
    const isInverted = Boolean(this.report.selection.now.inverted);
    const others = this.report.sides?.filter((side) => side !== profile) ?? [];
    return this.lastFrames([profile, isInverted], () => new FlameFrames([profile, ...others], isInverted));
  }

  get zoomed() {
    return this.frames.find(this.report.selection.list("zoom").map(Number));
  }

  get found() {
    const { frames, report: { matches } } = this;
    return this.lastSearch([frames, matches], () => {
      this.stop = -1;
      return matches && frames.search(matches);
    });
  }

  /** Places the frames that are wide enough, by depth. Positions are shares of the graph's width. */
  get rows() {
    const { frames, zoomed } = this;
    const pixels = this.element.clientWidth;
    return this.lastRows([zoomed, pixels], () => {
      const rows = zoomed.path.map((frame) => [{ frame, left: 0, width: 1 }]);
      for (let row = rows[zoomed.depth]; row.length; rows.push(row)) {
        row = row.flatMap(({ frame, left }) => {
          const placed = [];
          for (const child of frames.childrenOf(frame)) {
            const width = child.totals[0] / zoomed.totals[0];
            if (width * pixels < NARROWEST) break;
            placed.push({ frame: child, left, width });
            left += width;
          }
          return placed;
        });
      }
      return rows.slice(0, -1);
    });
  }

  draw() {
    const { found, zoomed, report } = this;
    const { search, inverted } = report.selection.now;
    if (inputById("search").value !== search) inputById("search").value = search;
    inputById("inverted").checked = Boolean(inverted);
    byId("reset").ariaDisabled = String(zoomed.depth === 0);
    inputById("next").disabled = inputById("previous").disabled = !found?.stops;
    const { whole } = report.profile();
    const position = found && (this.stop < 0 ? `${count(found.stops)} to step through` : `match ${count(this.stop + 1)} of ${count(found.stops)}`);
    byId("matched").textContent = !found ? "" : !found.functions ? "No function matches"
      : `${counted(found.functions, "function")}: self ${percent(found.self, whole)}, total ${percent(found.total, whole)}; ${position}`;
    if (this.active?.path[zoomed.depth] !== zoomed) this.active = zoomed;
    this.reveal(/** @type {FlameFrame} */ (this.active));
  }

  drawFrames() {
    const { rows, found, zoomed, frames, report } = this;
    const pixels = this.element.clientWidth;
    this.canvas.style.height = `${rows.length * FRAME_HEIGHT}px`;
    const first = Math.floor(this.element.scrollTop / FRAME_HEIGHT);
    const inSight = rows.slice(first, first + Math.ceil(this.element.clientHeight / FRAME_HEIGHT) + 1).flat();
    const isTooNarrow = (/** @type {FlameFrame} */ frame) => (frame.totals[0] / zoomed.totals[0]) * pixels < NARROWEST;
    const { matches, opened } = report;
    this.canvas.replaceChildren(...inSight.map(({ frame, left, width }) => {
      const box = make("div", "frame", width * pixels > 18 && this.nameOf(frame));
      box.classList.toggle("outer", frame.depth < zoomed.depth);
      box.classList.toggle("chosen", frame.id === opened && opened >= 0);
      box.classList.toggle("match", Boolean(matches?.[frame.id]));
      if (found && frame.depth >= zoomed.depth) {
        box.classList.toggle("hides-match", frames.childrenOf(frame).some((child) => isTooNarrow(child) && found.isIn(child)));
      }
      box.style.cssText = `top:${frame.depth * FRAME_HEIGHT}px;left:${100 * left}%;width:${100 * width}%;background:${this.colourOf(frame)}`;
      box.role = "option";
      if (frame === this.active) Object.assign(box, { id: "active-frame", ariaSelected: "true", ariaLabel: this.nameOf(frame) });
      box.onclick = () => this.zoomTo(frame);
      box.onmouseenter = () => (box.title = this.describe(frame));
      return box;
    }));
    this.element.setAttribute("aria-activedescendant", "active-frame");
  }

  /** @param {FlameFrame} frame */
  nameOf(frame) {
    return frame.id < 0 ? "all" : this.report.label(frame.id);
  }

  /**
   * Returns a frame's sums before and after, if the page compares two profiles.
   * @param {FlameFrame} frame
   */
  sidesOf({ totals }) {
    const { sides } = this.report;
    return sides && (this.frames.profiles[0] === sides[0] ? totals : [totals[1], totals[0]]);
  }

  /**
   * In a comparison, red has grown and blue has shrunk. Otherwise each image has a hue.
   * @param {FlameFrame} frame
   */
  colourOf(frame) {
    const sides = this.sidesOf(frame);
    if (sides) {
      const change = (sides[1] - sides[0]) / Math.max(...sides);
      return change ? `hsl(${change > 0 ? 4 : 212} 88% ${90 - 24 * Math.sqrt(Math.abs(change))}%)` : "#dde2e7";
    }
    if (frame.id <= UNKNOWN_CALLER) return "#cfd6dd";
    const hue = [24, 44, 8, 170, 80, 198][this.report.data.functions.image[frame.id] % 6];
    return `hsl(${hue + ((frame.id * 7) % 12)} ${hue > 60 ? 48 : 85}% ${70 + ((frame.id * 13) % 11)}%)`;
  }

  /**
   * Shows a frame's numbers below the graph, and returns them.
   * @param {FlameFrame} frame
   */
  describe(frame) {
    const { whole, measure: { unit } } = this.report.profile();
    const sides = this.sidesOf(frame);
    const numbers = sides
      ? `${signed(sides[1] - sides[0])} ${unit}, from ${count(sides[0])} to ${count(sides[1])}`
      : `${percent(frame.totals[0], whole)}, ${amount(frame.totals[0], unit)}`;
    const image = frame.id > UNKNOWN_CALLER && baseName(this.report.image(frame.id));
    return (byId("frame").textContent = `${numbers}: ${this.nameOf(frame)}${image ? ` in ${image}` : ""}`);
  }

  /**
   * Makes a frame the active one, and scrolls to it.
   * @param {FlameFrame} frame
   */
  reveal(frame) {
    this.active = frame;
    this.canvas.style.height = `${this.rows.length * FRAME_HEIGHT}px`;
    const top = frame.depth * FRAME_HEIGHT;
    // A frame that fills the graph goes near the top, because its children are what one looks at.
    const lowest = frame === this.zoomed ? top - 4 * FRAME_HEIGHT : top + 3 * FRAME_HEIGHT - this.element.clientHeight;
    this.element.scrollTop = Math.min(Math.max(this.element.scrollTop, lowest), top - 2 * FRAME_HEIGHT);
    this.drawFrames();
    this.describe(frame);
  }

  /** @param {FlameFrame} frame */
  static zoomOf(frame) {
    return frame.path.slice(1).map((it) => it.id).join(",");
  }

  /** @param {FlameFrame} frame */
  zoomTo(frame) {
    this.active = frame;
    this.report.selection.change({ zoom: FlameGraph.zoomOf(frame), ...(frame.id > UNKNOWN_CALLER && { function: String(frame.id) }) });
  }

  /** Returns whether there was anything to zoom out of. */
  zoomOut() {
    const { zoomed } = this;
    // Callers that are no wider than the frame would show the same picture.
    const wider = zoomed.path.findLast((frame) => frame.totals[0] > zoomed.totals[0]) ?? this.frames.root;
    if (zoomed.parent) this.report.selection.change({ zoom: FlameGraph.zoomOf(wider) });
    return Boolean(zoomed.parent);
  }

  /**
   * Goes to another match, and zooms until its name can be read.
   * @param {number} direction
   */
  step(direction) {
    const { found } = this;
    if (!found?.stops) return;
    const isFirst = this.stop < 0;
    this.stop = (Math.max(this.stop + direction, -1) + found.stops) % found.stops;
    const frame = (this.active = found.frameAt(this.stop));
    const around = frame.path.find((it) => it.totals[0] <= 8 * frame.totals[0]) ?? frame;
    this.report.selection.change({ zoom: FlameGraph.zoomOf(around) }, isFirst);
  }

  /** @param {KeyboardEvent} event */
  press(event) {
    const { active, rows, zoomed } = this;
    if (!active || event.altKey) return;
    const row = rows[active.depth] ?? [];
    const at = row.findIndex((placed) => placed.frame === active);
    /** @type {Record<string, FlameFrame | null | undefined>} */
    const moves = {
      ArrowUp: active.parent,
      ArrowDown: rows[active.depth + 1]?.find((placed) => placed.frame.parent === active)?.frame,
      ArrowLeft: row[at - 1]?.frame,
      ArrowRight: row[at + 1]?.frame,
      Home: zoomed,
    };
    if (event.key in moves) this.reveal(moves[event.key] ?? active);
    else if (event.key === "Enter" || event.key === " ") this.zoomTo(active);
    else return;
    event.preventDefault();
  }
}
