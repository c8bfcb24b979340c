// The frames of a flame graph. They are made only as far as someone looks.

class FlameFrame {
  /**
   * @param {number} id The function, or -1 for the root.
   * @param {FlameFrame | null} parent
   */
  constructor(id, parent) {
    this.id = id;
    this.parent = parent;
    /** @type {number} */
    this.depth = parent ? parent.depth + 1 : 0;
    /** The sum of each profile. The first gives the frame its width. */
    this.totals = [0, 0];
    /**
     * The nodes of the call tree that the frame stands for.
     * @type {number[]}
     */
    this.nodes = [];
    /**
     * In an inverted graph, the node whose own cost has led to each of those.
     * @type {number[]}
     */
    this.leaves = [];
    /** @type {FlameFrame[] | undefined} */
    this.children = undefined;
  }

  /** Lists the frames from the root to this one. */
  get path() {
    const path = [];
    for (let frame = /** @type {FlameFrame | null} */ (this); frame; frame = frame.parent) path.push(frame);
    return path.reverse();
  }
}

class FlameFrames {
  /**
   * @param {Profile[]} profiles The one that is shown, and perhaps one to compare it with.
   * @param {boolean} isInverted
   */
  constructor(profiles, isInverted) {
    this.profiles = profiles;
    this.tree = profiles[0].tree;
    this.isInverted = isInverted;
    this.root = new FlameFrame(-1, null);
    profiles.forEach((profile, side) => (this.root.totals[side] = profile.whole));
  }

  /**
   * Lists the frames below one, widest first.
   * @param {FlameFrame} frame
   */
  childrenOf(frame) {
    if (frame.children) return frame.children;
    const { tree, isInverted } = this;
    const [shown, other] = this.profiles.map((profile) => (isInverted ? profile.nodes.self : profile.nodes.total));
    /** @type {Map<number, FlameFrame>} */
    const children = new Map();
    /** @type {(node: number, leaf: number) => void} */
    const add = (node, leaf) => {
      if (node < 0 || !(shown[leaf] || other?.[leaf])) return;
      let child = children.get(tree.function[node]);
      if (!child) children.set(tree.function[node], (child = new FlameFrame(tree.function[node], frame)));
      child.totals[0] += shown[leaf];
      if (other) child.totals[1] += other[leaf];
      child.nodes.push(node);
      if (isInverted) child.leaves.push(leaf);
    };
    /** @type {(first: number, end: number) => void} */
    const addSiblings = (first, end) => {
      for (let node = first; node < end; node = isInverted ? node + 1 : tree.end[node]) add(node, node);
    };
    if (frame === this.root) addSiblings(0, tree.size);
    else if (isInverted) frame.nodes.forEach((node, at) => add(tree.parent[node], frame.leaves[at]));
    else frame.nodes.forEach((node) => addSiblings(node + 1, tree.end[node]));
    frame.children = [...children.values()].filter((child) => child.totals[0] > 0).sort((a, b) => b.totals[0] - a.totals[0]);
    return frame.children;
  }

  /**
   * Follows these functions from the root, as far as the graph has them.
   * @param {number[]} ids
   */
  find(ids) {
    let frame = this.root;
    for (const id of ids) {
      const child = this.childrenOf(frame).find((it) => it.id === id);
      if (!child) break;
      frame = child;
    }
    return frame;
  }

  /**
   * Finds the outermost frames of the functions that match.
   * @param {Uint8Array} matches
   */
  search(matches) {
    const { tree, isInverted } = this;
    const { nodes, functions } = this.profiles[0];
    /** Marks the nodes that match, or that have a match below them. */
    const holds = new Uint8Array(tree.size);
    const outermost = [];
    let total = 0;
    for (let node = 0, insideUntil = 0; node < tree.size; node++) {
      if (!matches[tree.function[node]] || !nodes.total[node]) continue;
      for (let up = node; up >= 0 && !holds[up]; up = tree.parent[up]) holds[up] = 1;
      if (node < insideUntil) continue;
      insideUntil = tree.end[node];
      total += nodes.total[node];
      outermost.push(node);
    }
    const ids = indexes(matches.length).filter((id) => matches[id] && functions.total[id] > 0);
    const stops = isInverted ? ids.filter((id) => functions.self[id] > 0) : outermost;
    let isSorted = false;
    return {
      total,
      self: ids.reduce((sum, id) => sum + functions.self[id], 0),
      functions: ids.length,
      stops: stops.length,
      /** @param {FlameFrame} frame */
      isIn: (frame) => (isInverted ? matches[frame.id] === 1 : frame.nodes.some((node) => holds[node])),
      /**
       * Returns a match, counted from the widest.
       * @param {number} index
       */
      frameAt: (index) => {
        const width = isInverted ? functions.self : nodes.total;
        if (!isSorted) stops.sort((a, b) => width[b] - width[a]);
        isSorted = true;
        if (isInverted) return this.find([stops[index]]);
        const path = [];
        for (let node = stops[index]; node >= 0; node = tree.parent[node]) path.push(tree.function[node]);
        return this.find(path.reverse());
      },
    };
  }
}
