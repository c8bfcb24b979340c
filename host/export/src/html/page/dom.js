// Builds elements and formats numbers.

/** @param {string} id */
const byId = (id) => /** @type {HTMLElement} */ (document.getElementById(id));

/** @param {string} id */
const inputById = (id) => /** @type {HTMLInputElement} */ (byId(id));

/**
 * Children that are strings become text nodes, so no name from a device is ever parsed as markup.
 * @param {string} tag
 * @param {string} className
 * @param {...(Node | string | false | null | undefined)} children
 */
function make(tag, className, ...children) {
  const node = document.createElement(tag);
  if (className) node.className = className;
  for (const child of children) if (child) node.append(child);
  return node;
}

/**
 * @param {string} className
 * @param {string} text
 * @param {() => void} action
 */
function button(className, text, action) {
  return Object.assign(make("button", className, text), { type: "button", onclick: action });
}

const COUNTS = new Intl.NumberFormat("en-US");

/** @param {number | null} value */
const count = (value) => (value === null ? "" : COUNTS.format(value));

/** @param {number} value */
const signed = (value) => (value > 0 ? "+" : "") + count(value);

/** @type {(value: number, noun: string) => string} */
const counted = (value, noun) => `${count(value)} ${noun}${value === 1 ? "" : "s"}`;

/** @type {(part: number, whole: number) => string} */
const percent = (part, whole) => `${((100 * part) / (whole || 1)).toFixed(2)}%`;

/**
 * Writes an amount with its unit. Nanoseconds get the unit of time that suits them.
 * @param {number} value
 * @param {string} unit
 */
function amount(value, unit) {
  if (unit !== "ns" || Math.abs(value) < 1000) return `${count(value)} ${unit}`;
  const power = Math.min(Math.floor(Math.log10(Math.abs(value)) / 3), 3);
  return `${count(Number((value / 1000 ** power).toPrecision(3)))} ${["", "µs", "ms", "s"][power]}`;
}

/** @param {string} path */
const baseName = (path) => path.slice(path.lastIndexOf("/") + 1);

/**
 * Returns a function that computes its value again only when its key changes.
 * @template T
 * @returns {(key: unknown[], compute: () => T) => T}
 */
function remembered() {
  /** @type {{key: unknown[], value: T} | undefined} */
  let last;
  return (key, compute) => {
    if (!last || key.some((part, at) => part !== last?.key[at])) last = { key, value: compute() };
    return last.value;
  };
}
