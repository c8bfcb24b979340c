// Sums the call trees for a selection. Every number on the page except those of code comes from here.

/** The shape of one call tree. */
class StackTree {
  /** @param {TreeData} data */
  constructor(data) {
    this.data = data;
    this.size = data.depth.length;
    this.function = Int32Array.from(data.function);
    /** The parent of each node, or -1. */
    this.parent = new Int32Array(this.size);
    /** The index after the last descendant of each node. */
    this.end = new Int32Array(this.size);
    const open = [-1];
    for (let node = 0; node < this.size; node++) {
      this.parent[node] = open[data.depth[node]];
      open[data.depth[node] + 1] = node;
    }
    for (let node = this.size - 1; node >= 0; node--) {
      this.end[node] ||= node + 1;
      if (this.parent[node] >= 0) this.end[this.parent[node]] ||= this.end[node];
    }
  }

  /**
   * Returns each node's own sum of a column, over the scopes that are admitted.
   * @param {number} column
   * @param {boolean[]} admitted
   */
  own(column, admitted) {
    const { step, scope, columns } = this.data;
    const values = columns[column];
    const sums = new Float64Array(this.size);
    for (let part = 0, node = 0; part < step.length; part++) {
      node += step[part];
      if (admitted[scope[part]]) sums[node] += values[part];
    }
    return sums;
  }

  /**
   * Returns the sum of a column in each scope.
   * @param {number} column
   * @param {number} scopes
   */
  byScope(column, scopes) {
    const sums = new Float64Array(scopes);
    this.data.columns[column].forEach((value, part) => (sums[this.data.scope[part]] += value));
    return sums;
  }
}

/** @typedef {{self: Float64Array, total: Float64Array, calls: Float64Array, samples: Float64Array}} Sums */

/** One measure, for some scopes. */
class Profile {
  /**
   * @param {StackTree} tree
   * @param {Measure} measure
   * @param {boolean[]} admitted
   * @param {number} functions The number of functions on the page.
   */
  constructor(tree, measure, admitted, functions) {
    this.tree = tree;
    this.measure = measure;
    this.functionCount = functions;
    /** @param {number | null} column */
    const own = (column) => (column === null ? new Float64Array(tree.size) : tree.own(column, admitted));
    const self = own(measure.values);
    /** @type {Sums} */
    this.nodes = { self, total: self.slice(), calls: own(measure.calls), samples: own(measure.samples) };
    this.whole = 0;
    this.samples = 0;
    for (let node = tree.size - 1; node >= 0; node--) {
      if (tree.parent[node] >= 0) this.nodes.total[tree.parent[node]] += this.nodes.total[node];
      this.whole += self[node];
      this.samples += this.nodes.samples[node];
    }
    this.functions = this.sumBy((node) => tree.function[node]);
  }

  /**
   * Sums the nodes by a function that `keyOf` gives, or -1 to leave a node out. Recursion adds to a
   * total only once.
   * @param {(node: number) => number} keyOf
   * @returns {Sums}
   */
  sumBy(keyOf) {
    const [self, total, calls, samples] = [0, 0, 0, 0].map(() => new Float64Array(this.functionCount));
    const openUntil = new Int32Array(this.functionCount);
    const { tree, nodes } = this;
    for (let node = 0; node < tree.size; node++) {
      const key = keyOf(node);
      if (key < 0) continue;
      self[key] += nodes.self[node];
      calls[key] += nodes.calls[node];
      samples[key] += nodes.samples[node];
      if (node >= openUntil[key]) {
        total[key] += nodes.total[node];
        openUntil[key] = tree.end[node];
      }
    }
    return { self, total, calls, samples };
  }

  /** @param {number} node */
  callerOf(node) {
    const parent = this.tree.parent[node];
    return parent < 0 ? UNKNOWN_CALLER : this.tree.function[parent];
  }

  /**
   * Returns the sums of a function, by its callers.
   * @param {number} id
   */
  callers(id) {
    return this.sumBy((node) => (this.tree.function[node] === id ? this.callerOf(node) : -1));
  }

  /** @param {number} id */
  callees(id) {
    const of = this.tree.function;
    return this.sumBy((node) => (this.callerOf(node) === id && of[node] !== UNKNOWN_CALLER ? of[node] : -1));
  }

  /** Describes the whole, as in `3 ms of cpu-clock in 12 samples`. */
  describeWhole() {
    const { name, unit, samples } = this.measure;
    return amount(this.whole, unit) + (unit === name ? "" : ` of ${name}`) + (samples === null ? "" : ` in ${counted(this.samples, "sample")}`);
  }
}

/** The page's data, and what the selection makes of it. */
class ReportModel {
  /**
   * @param {PageData} data
   * @param {PageSelection} selection
   */
  constructor(data, selection) {
    this.data = data;
    this.selection = selection;
    this.trees = data.trees.map((tree) => new StackTree(tree));
    this.lowerNames = data.functions.name.map((name, id) => `${name}\n${data.functions.label[id] ?? ""}`.toLowerCase());
    this.inlined = new Set(data.functions.inlined);
    const ran = new Set(data.scopes.map((scope) => scope.cluster));
    this.clusters = [...new Set(data.summary?.cpus.flatMap(({ cluster }) => (cluster && ran.has(cluster) ? cluster : [])))];
    /** @type {ReturnType<typeof remembered<{admitted: boolean[], profiles: Map<Measure, Profile>}>>} */
    this.lastScopes = remembered();
    /** @type {ReturnType<typeof remembered<Uint8Array | null>>} */
    this.lastMatches = remembered();
  }

  get measure() {
    return this.data.measures.find((it) => it.name === this.selection.now.measure) ?? this.data.measures[this.data.shown];
  }

  /** @param {string} name */
  tracedMeasure(name) {
    return this.data.measures.find((it) => it.traced && it.name === name);
  }

  /**
   * Says for each scope whether it has one of these threads and clusters. An empty list admits all.
   * @param {string[]} threads
   * @param {string[]} clusters
   */
  admit(threads, clusters) {
    const tids = new Set(threads.map(Number));
    return this.data.scopes.map(({ thread, cluster }) =>
      (!tids.size || (thread !== null && tids.has(this.data.threads[thread].tid))) &&
      (!clusters.length || clusters.includes(cluster ?? "")));
  }

  get scopes() {
    const { selection } = this;
    return this.lastScopes([selection.now.threads, selection.now.clusters], () => ({
      admitted: this.admit(selection.list("threads"), selection.list("clusters")),
      profiles: new Map(),
    }));
  }

  /**
   * @param {Measure} measure
   * @param {boolean[]} admitted
   */
  profileFor(measure, admitted) {
    return new Profile(this.trees[measure.tree], measure, admitted, this.lowerNames.length);
  }

  /** Returns the profile of the selected threads and clusters. */
  profile(measure = this.measure) {
    const { admitted, profiles } = this.scopes;
    if (!profiles.has(measure)) profiles.set(measure, this.profileFor(measure, admitted));
    return /** @type {Profile} */ (profiles.get(measure));
  }

  /** Returns the profiles before and after, if the page compares two. */
  get sides() {
    return this.data.comparison && this.data.measures.map((measure) => this.profile(measure));
  }

  /** Marks the functions whose names contain the search text. It is `null` without one. */
  get matches() {
    const text = this.selection.now.search.trim().toLowerCase();
    return this.lastMatches([text], () =>
      text ? Uint8Array.from(this.lowerNames, (name, id) => Number(id !== UNKNOWN_CALLER && name.includes(text))) : null);
  }

  /** Returns the function that is open, or -1. */
  get opened() {
    const id = Number(this.selection.now.function);
    return Number.isInteger(id) && id > UNKNOWN_CALLER && id < this.lowerNames.length ? id : -1;
  }

  /** @param {number} id */
  open(id) {
    if (id > UNKNOWN_CALLER) this.selection.change({ function: String(id) });
  }

  /** @param {number} id */
  label(id) {
    return (this.data.functions.label[id] ?? this.data.functions.name[id]) + (this.inlined.has(id) ? " (inlined)" : "");
  }

  /** @param {number} id */
  image(id) {
    return this.data.images[this.data.functions.image[id]];
  }

  /** @param {number | null} tid */
  threadName(tid) {
    const name = this.data.threads.find((thread) => thread.tid === tid)?.name;
    return tid === null ? "an unknown thread" : `thread ${tid}${name ? ` (${name})` : ""}`;
  }

  /**
   * Makes a link that opens the function with this name, or plain text if the page does not have it.
   * @param {string} name
   * @param {string} [image]
   */
  link(name, image) {
    const id = this.data.functions.name.findIndex((it, id) => it === name && (image === undefined || this.image(id) === image));
    return id < 0 ? make("code", "", name) : this.linkTo(id);
  }

  /** @param {number} id */
  linkTo(id) {
    return button("link code", this.label(id), () => this.open(id));
  }
}
