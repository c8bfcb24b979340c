// A table of any length. Only the rows in sight are elements.

/**
 * @typedef {object} Column
 * @property {string} title
 * @property {(row: number) => string} text
 * @property {number} [width] In characters. A column without it shares the room that is left.
 * @property {string} [style] Class names. Narrow tables drop `optional-1` first, and then `optional-2`.
 * @property {(row: number) => number} [share] Draws a bar, from 0 to 1.
 * @property {(row: number) => string} [tip]
 * @property {string} [key] Makes the column sortable under this name.
 * @property {(row: number) => number | string} [value] What it sorts by.
 */

/** This must equal `--row` in the style sheet. */
const ROW_HEIGHT = 22;

class Grid {
  static made = 0;

  /**
   * @param {string} label
   * @param {number} visibleRows
   * @param {{open?: (row: number) => void, sort?: (key: string) => void, isCold?: (row: number) => boolean}} actions
   */
  constructor(label, visibleRows, actions = {}) {
    this.actions = actions;
    this.visibleRows = visibleRows;
    this.id = `grid${Grid.made++}`;
    /** @type {Column[]} */
    this.columns = [];
    /** @type {ArrayLike<number>} */
    this.rows = [];
    /** The position of the row that the keys act on. */
    this.active = -1;
    this.head = Object.assign(make("div", "row head"), { role: "row" });
    this.body = Object.assign(make("div", "rows"), { role: "rowgroup" });
    this.element = Object.assign(make("div", actions.open ? "grid opens" : "grid", this.head, this.body), { role: "grid", ariaLabel: label, tabIndex: 0 });
    this.element.style.maxHeight = `${(visibleRows + 1) * ROW_HEIGHT + 2}px`;
    this.element.onscroll = () => this.draw();
    this.element.onkeydown = (event) => this.press(event);
    this.body.onclick = (event) => {
      // Someone who drags over a name wants to copy it.
      if (!getSelection()?.isCollapsed) return;
      const top = this.body.getBoundingClientRect().top;
      this.activate(Math.floor((event.clientY - top) / ROW_HEIGHT));
      actions.open?.(this.rows[this.active]);
    };
  }

  /**
   * @param {Column[]} columns
   * @param {ArrayLike<number>} rows
   * @param {{key: string, isAscending: boolean}} [order]
   */
  show(columns, rows, order) {
    if (rows !== this.rows) {
      this.active = -1;
      this.element.scrollTop = 0;
    }
    const focused = [...this.head.children].findIndex((cell) => cell.contains(document.activeElement));
    this.columns = columns;
    this.rows = rows;
    this.element.ariaRowCount = String(rows.length + 1);
    this.body.style.height = `${rows.length * ROW_HEIGHT}px`;
    this.head.replaceChildren(...columns.map((column) => {
      const { key, title } = column;
      const cell = this.cell(column, key && this.actions.sort ? button("", title, () => this.actions.sort?.(key)) : title);
      if (order && key === order.key) cell.ariaSort = order.isAscending ? "ascending" : "descending";
      return Object.assign(cell, { role: "columnheader", title });
    }));
    this.head.children[focused]?.querySelector("button")?.focus();
    this.draw();
    return this;
  }

  /**
   * @param {Column} column
   * @param {Node | string} content
   */
  cell({ width, style = "number" }, content) {
    const cell = make("div", width ? style : `text ${style}`, content);
    if (width) cell.style.width = `calc(${width}ch + 0.9rem)`;
    return cell;
  }

  draw() {
    const first = Math.max(Math.floor(this.element.scrollTop / ROW_HEIGHT) - 4, 0);
    const drawn = [];
    for (let at = first; at < Math.min(first + this.visibleRows + 9, this.rows.length); at++) {
      const row = this.rows[at];
      const line = make("div", this.actions.isCold?.(row) ? "row cold" : "row", ...this.columns.map((column) => {
        const text = column.text(row);
        const cell = Object.assign(this.cell(column, text), { role: "gridcell", title: column.tip?.(row) ?? text });
        if (column.share) {
          cell.classList.add("share");
          cell.style.setProperty("--share", `${100 * (column.share(row) || 0)}%`);
        }
        return cell;
      }));
      line.style.top = `${at * ROW_HEIGHT}px`;
      drawn.push(Object.assign(line, { id: `${this.id}-${at}`, role: "row", ariaRowIndex: String(at + 2), ariaSelected: String(at === this.active) }));
    }
    this.body.replaceChildren(...drawn);
    this.element.setAttribute("aria-activedescendant", this.active < 0 ? "" : `${this.id}-${this.active}`);
  }

  /**
   * Marks a row, and scrolls to it.
   * @param {number} position
   * @param {number} margin How many rows to keep in sight on each side.
   */
  activate(position, margin = 0) {
    this.active = Math.max(Math.min(position, this.rows.length - 1), 0);
    const highest = (this.active - margin) * ROW_HEIGHT;
    const lowest = (this.active + margin + 1 - this.visibleRows) * ROW_HEIGHT;
    this.element.scrollTop = Math.min(Math.max(this.element.scrollTop, lowest), highest);
    this.draw();
  }

  /** @param {KeyboardEvent} event */
  press(event) {
    if (event.target !== this.element || event.altKey || !this.rows.length) return;
    /** @type {Record<string, number>} */
    const moves = { ArrowDown: 1, ArrowUp: -1, PageDown: this.visibleRows, PageUp: -this.visibleRows, End: Infinity, Home: -Infinity };
    if (event.key in moves) this.activate(this.active + moves[event.key]);
    else if (event.key === "Enter") this.actions.open?.(this.rows[Math.max(this.active, 0)]);
    else return;
    event.preventDefault();
  }
}

/** @param {number} length */
const indexes = (length) => Array.from({ length }, (_, index) => index);

/**
 * @param {string} title
 * @param {(row: number) => number | null} value
 * @param {number} largest It decides the width.
 * @returns {Column}
 */
function countColumn(title, value, largest, style = "") {
  const width = Math.max(count(largest).length, title.length + 1);
  return { title, key: title, width, style: `number ${style}`, text: (row) => count(value(row)), value: (row) => value(row) ?? -1 };
}

/**
 * @param {string} title
 * @param {(row: number) => number} value
 * @param {number} whole
 * @returns {Column}
 */
function shareColumn(title, value, whole) {
  const text = (/** @type {number} */ row) => (value(row) ? percent(value(row), whole) : "");
  return { title, key: title, width: Math.max(8, title.length + 1), text, value, share: (row) => value(row) / whole };
}

/**
 * @param {string} title
 * @param {(row: number) => string} text
 * @returns {Column}
 */
const textColumn = (title, text, style = "code") => ({ title, key: title, style, text, value: text });

/** @param {ArrayLike<number>} values */
function largestOf(values) {
  let largest = 0;
  for (let at = 0; at < values.length; at++) largest = Math.max(largest, values[at]);
  return largest;
}
