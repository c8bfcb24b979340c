// The selection, which every view follows and the page's address holds.

/**
 * Lists are separated by commas, and an empty text means the default.
 * @typedef {object} Choice
 * @property {string} view
 * @property {string} measure
 * @property {string} threads Thread IDs.
 * @property {string} clusters
 * @property {string} function The index of the function that is open.
 * @property {string} search
 * @property {string} inverted
 * @property {string} zoom The functions from the flame graph's root to the frame that fills it.
 * @property {string} sort A column of the function table, after a `-` if it is reversed.
 */

class PageSelection {
  /** @param {() => void} onChange */
  constructor(onChange) {
    this.onChange = onChange;
    this.now = PageSelection.read();
    addEventListener("popstate", () => {
      this.now = PageSelection.read();
      onChange();
    });
  }

  /** @returns {Choice} */
  static read() {
    const given = new URLSearchParams(location.hash.slice(1));
    const keys = ["view", "measure", "threads", "clusters", "function", "search", "inverted", "zoom", "sort"];
    return /** @type {Choice} */ (Object.fromEntries(keys.map((key) => [key, given.get(key) ?? ""])));
  }

  /**
   * @param {Partial<Choice>} changes
   * @param {boolean} isStep Whether Back undoes this change by itself. Typing is not a step.
   */
  change(changes, isStep = true) {
    this.now = { ...this.now, ...changes };
    const hash = `#${new URLSearchParams(Object.entries(this.now).filter(([, value]) => value))}`.replaceAll("%2C", ",");
    if (hash !== (location.hash || "#")) history[isStep ? "pushState" : "replaceState"](null, "", hash);
    this.onChange();
  }

  /** @param {"threads" | "clusters" | "zoom"} key */
  list(key) {
    return this.now[key].split(",").filter(Boolean);
  }
}
