// The data that the export writes into the page. `mod.rs`, `stacks.rs` and `code.rs` are its source.

/**
 * @typedef {object} PageData
 * @property {string} title
 * @property {Summary | null} summary
 * @property {string[]} filters What the export was narrowed to.
 * @property {string | null} exactness
 * @property {{code: string, message: string, fix: string}[]} findings
 * @property {string[]} images
 * @property {{name: string[], label: (string | null)[], image: number[], inlined: number[]}} functions
 * @property {{pid: number, tid: number, name: string}[]} threads
 * @property {{thread: number | null, cluster: string | null, group: number}[]} scopes
 * @property {TreeData[]} trees
 * @property {Measure[]} measures
 * @property {number} shown The measure that the page opens with.
 * @property {{budget: number, places: (number | string)[]} | null} code
 * @property {Latency[]} latencies
 * @property {Ending | null} ending
 * @property {{labels: string[], verdict: string, below: string | null, moves: Move[]} | null} comparison
 */

/**
 * The nodes are in depth-first order. A part is the cost of one node in one scope, and `step` is the
 * distance from the node of the part before.
 * @typedef {{depth: number[], function: number[], step: number[], scope: number[], columns: number[][]}} TreeData
 */

/**
 * The numbers are indexes of the tree's columns, except for `tree` and `baseline`.
 * @typedef {object} Measure
 * @property {string} name
 * @property {string} unit
 * @property {string} accuracy
 * @property {number} tree
 * @property {number} values
 * @property {number | null} calls
 * @property {number | null} samples
 * @property {boolean} traced
 */

/**
 * @typedef {{bytes: number, instructions: number, gaps: number, samples: number}} Health
 * @typedef {object} Summary
 * @property {{kind: string, device: string | null, kernel: string | null, command: string[]}} input
 * @property {object | null} trace
 * @property {number} samples
 * @property {(Health & {cpu: number, cluster: string | null, core: string | null, sink: string | null})[]} cpus
 */

/** @typedef {{kind: string, from: string, to: string, cost: number}} Move */

/**
 * @typedef {object} Latency
 * @property {number} function
 * @property {string} unit
 * @property {number} calls
 * @property {number} cut
 * @property {Record<string, number>} percentiles
 * @property {SlowCall[]} slowest
 *
 * @typedef {object} SlowCall
 * @property {number} index
 * @property {number | null} tid
 * @property {string | null} cluster
 * @property {number} duration
 * @property {number} instructions
 * @property {number | null} running
 * @property {number | null} blocked
 * @property {number | null} preempted
 * @property {{kind: string, syscall: string | null, duration: number, woken_by: number | null, stack: string[]}[]} waits
 * @property {{name: string, extra: number}[]} callees
 */

/**
 * @typedef {{name: string, image: string, offset: number | null, source: string | null, link?: string}} Spot
 * @typedef {object} Ending
 * @property {number | null} tid
 * @property {string | null} exception
 * @property {string | null} address
 * @property {string | null} handler
 * @property {{code: string, shown: boolean} | null} trigger
 * @property {Spot[]} stack
 * @property {(Spot & {depth: number} | {gap: string})[]} calls
 * @property {{kind: string, taken: boolean, from: Spot, to: Spot | null, target?: string, loop?: {branches: number, rounds: number, at_least: boolean}}[]} branches
 * @property {{tid: number | null, state: string, syscall: string | null, waited: number | null, stack: Spot[]}[]} threads
 */

/**
 * The code of one function. A column without a measure counts the taken branches.
 * @typedef {object} Listing
 * @property {number} function
 * @property {string} start The address from which `step` counts.
 * @property {number[]} step
 * @property {string[]} text
 * @property {number[]} line For each instruction, an index into `lines`, or -1.
 * @property {{file: string, line: number, text: string | null}[]} lines
 * @property {Record<string, string>} notes
 * @property {number[]} conditional
 * @property {{measure: number | null, group: number, values: number[]}[]} columns
 * @property {number} omitted
 */

/** The function that stands for the callers which a recording lacks. */
const UNKNOWN_CALLER = 0;

/**
 * Reads one of the page's blocks of compressed JSON.
 * @param {string} id
 * @returns {Promise<any>}
 */
function readBlock(id) {
  const text = atob(byId(id).textContent ?? "");
  const bytes = new Uint8Array(text.length);
  for (let at = 0; at < text.length; at++) bytes[at] = text.charCodeAt(at);
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
}
