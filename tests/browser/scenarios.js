// Uses the HTML report in a real browser, and holds its numbers to those of the command line.
//
// usage: node scenarios.js SCENARIO CORETRAIL INPUT...
// The tests in `tests/e2e/tests/reports/html.rs` record the inputs, and run this in a scratch folder.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { writeFileSync } from "node:fs";
import { Visitor, launch, number } from "./visitor.js";

const [scenario, program, ...inputs] = process.argv.slice(2);
const [input] = inputs;
const run = (...words) => execFileSync(program, words.map(String), { encoding: "utf8", maxBuffer: 1 << 30, stdio: "pipe" });
const ask = (...words) => JSON.parse(run(...words, "--format", "json"));
const browser = await launch();
const visitors = [];

async function visit(file, options) {
  visitors.push(await Visitor.open(browser, file, options));
  return visitors.at(-1);
}

function exported(flags = [], options = {}) {
  run("export", input, "--to", "html", "-o", "report.html", ...flags);
  return visit("report.html", options);
}

const cell = (row, title) => number(row[Object.keys(row).find((key) => key === title || key.startsWith(`${title} (`))] ?? "");
const inOrder = (lines) => lines.map((line) => JSON.stringify(line)).sort();

/** Asserts that the table of functions is the profile that `analyze` gives with these flags. */
async function assertProfile(visitor, ...flags) {
  const { functions } = ask("analyze", input, "--sort", "function,total", ...flags);
  const expected = functions.filter((it) => it.self > 0).map((it) => [`${it.name}\n${it.image}`, it.self, it.total ?? it.self, it.calls, it.samples ?? null]);
  const rows = (await visitor.rows("Functions")).filter((row) => cell(row, "self") > 0);
  assert.ok(expected.length > 0);
  assert.deepEqual(inOrder(rows.map((row) => [row.tip, ...["self", "total", "calls", "samples"].map((title) => cell(row, title))])), inOrder(expected));
}

/** Asserts the same of the callers, the callees and the code of the open function. */
async function assertFunction(visitor, name, ...flags) {
  const [graph] = ask("analyze", input, "--callers", name, ...flags).call_graph;
  for (const [title, lines] of [["Callers", graph.callers], ["Callees", graph.callees]]) {
    const rows = lines.length ? await visitor.rows(title) : [];
    assert.deepEqual(inOrder(rows.map((row) => [row.tip.split("\n")[0], cell(row, "total"), cell(row, "calls")])),
      inOrder(lines.map((line) => [line.name, line.total, line.calls])));
  }
  const [code] = ask("annotate", input, name, ...flags).functions;
  assert.deepEqual((await visitor.rows("Disassembly")).map((row) => [`0x${row.address}`, row.instruction, cell(row, "count") ?? 0]),
    code.instructions.map((it) => [it.address, it.text, it.count]));
  assert.deepEqual((await visitor.rows("Source")).map((row) => [row.source, cell(row, "self") ?? 0]), code.lines.map((it) => [it.text.trim(), it.self]));
  const hottest = Math.max(...code.instructions.map((it) => it.weight));
  const marked = visitor.grid("Disassembly").locator("[aria-selected=true] [role=gridcell]").nth(1);
  assert.equal(number(await marked.textContent()), hottest);
}

const scenarios = {
  // The input is `requests.c`, with cycles and waits.
  async numbers() {
    const visitor = await exported();
    const { page } = visitor;
    await assertProfile(visitor);
    await visitor.openFunction("serve");
    await assertFunction(visitor, "serve");
    for (const [measure, flag] of [["cycles", "--weight"], ["branches", "--weight"], ["time", "--weight"], ["off-cpu", "-e"], ["wall", "-e"]]) {
      await page.selectOption("#measure", measure);
      await assertProfile(visitor, flag, measure);
    }
    await page.selectOption("#measure", "instructions");

    const { tid } = ask("analyze", input, "--by", "thread").rows.find((row) => row.name === "keep_ledger");
    await visitor.openFunction("doze");
    await page.click("#threads summary");
    await page.locator("#threads label.thread", { hasText: `${tid} requests` }).click();
    await page.keyboard.press("Escape");
    await assertProfile(visitor, "--tid", tid);
    await assertFunction(visitor, "doze", "--tid", tid);
    await page.reload();
    await visitor.ready();
    await assertFunction(visitor, "doze", "--tid", tid);
    await page.goBack();

    await visitor.view("Waits and slow calls");
    const { slowest } = ask("latency", input, "serve");
    const waits = await visitor.text("#view-waits");
    assert.match(waits, new RegExp(`Call ${slowest[0].index}: .*blocked in futex, woken by thread ${tid} \\(requests\\)`));
    await visitor.grid("Waits").getByRole("gridcell").first().click();
    assert.equal(await page.inputValue("#measure"), "off-cpu");

    const narrowed = await exported(["--tid", tid]);
    const total = ask("analyze", input, "--tid", tid).functions.reduce((sum, it) => sum + it.self, 0);
    assert.match(await narrowed.text("#totals"), new RegExp(` ${total.toLocaleString("en-US")} instructions .*holds only thread ${tid}`));
  },

  // The input is `calls.c` on both clusters, with cycles.
  async clusters() {
    const visitor = await exported();
    await visitor.view("Clusters and threads");
    const leaf = (await visitor.rows("Clusters")).find((row) => row.function === "leaf");
    for (const name of ["little", "big"]) {
      const line = ask("analyze", input, "--cluster", name, "--weight", "cycles").functions.find((it) => it.name === "leaf");
      assert.deepEqual([cell(leaf, name), cell(leaf, `${name} ~cycles`), leaf[`${name} ~IPC`]], [line.instructions, line.self, line.ipc.toFixed(2)]);
    }
    await visitor.view("Profile");
    await visitor.page.getByLabel("big").check();
    await assertProfile(visitor, "--cluster", "big");
    await visitor.openFunction("phase");
    await assertFunction(visitor, "phase", "--cluster", "big");
  },

  // The input is `names.c`, whose functions are named like markup.
  async keyboard() {
    const visitor = await exported();
    const { page } = visitor;
    const press = async (...keys) => {
      for (const key of keys) await page.keyboard.press(key);
    };
    const widthOf = async (name) => (await visitor.frames()).find((frame) => frame.name === name)?.width;
    const markup = "</script><b>";
    assert.ok((await widthOf(markup)) < 50);

    await press("/");
    await page.keyboard.type(" </SCRIPT ");
    const report = ask("analyze", input);
    const share = ((100 * report.functions.find((it) => it.name === markup).self) / report.trace.instructions).toFixed(2);
    assert.equal(await visitor.text("#matched"), `1 function: self ${share}%, total ${share}%; 1 to step through`);
    assert.deepEqual((await visitor.frames(".match")).map((frame) => frame.name), [markup]);
    await press("Enter");
    assert.equal(await visitor.text("#active-frame"), markup);

    await press("Tab", "Tab", "Tab", "Tab", "Tab", "Enter");
    assert.deepEqual([await widthOf(markup), await widthOf("=cmd()"), await visitor.text("#function h2")], [100, undefined, markup]);
    assert.notEqual(await page.evaluate(() => getComputedStyle(document.activeElement).outlineStyle), "none");
    await page.reload();
    await visitor.ready();
    assert.equal(await widthOf(markup), 100);
    await press("Escape");
    assert.ok((await widthOf(markup)) < 100 && (await widthOf("=cmd()")) > 0);
    await page.goBack();
    assert.equal(await widthOf(markup), 100);
    await page.focus("#flame");
    await press("ArrowUp", "Enter");
    assert.equal(await visitor.text("#function h2"), "main");

    await page.fill("#search", "");
    await page.getByLabel("Inverted").check();
    assert.equal((await widthOf(markup)).toFixed(2), share);
    await visitor.grid("Functions").getByRole("button", { name: "calls" }).press("Enter");
    const mostCalled = (await visitor.rows("Functions")).slice(0, 3).map((row) => row.function);
    assert.deepEqual(mostCalled.sort(), ["\x1b[2Jwipe", markup, "=cmd()"]);
    assert.equal(await page.locator("b").count(), 0);

    // A match that is far less than a pixel wide must be brought into sight.
    await page.getByLabel("Inverted").uncheck();
    await page.fill("#search", "frame_dummy");
    assert.ok((await visitor.frames(".hides-match")).length > 0);
    await page.click("#next");
    assert.ok((await visitor.frames(".match")).some((frame) => frame.name === "frame_dummy" && frame.width > 10));

    const narrow = await exported([], { viewport: { width: 400, height: 800 }, colorScheme: "dark" });
    await narrow.openFunction("main");
    assert.equal(await narrow.page.evaluate(() => document.documentElement.scrollWidth), 400);
    const name = await narrow.grid("Functions").getByRole("gridcell").first().boundingBox();
    assert.ok(name.x < 40 && name.width > 140);
  },

  async samples() {
    const visitor = await exported();
    await assertProfile(visitor);
    assert.match(await visitor.text("#totals"), new RegExp(`s of cpu-clock:u in ${ask("analyze", input).samples.toLocaleString("en-US")} samples`));
  },

  // The input is a fault in `faults.c`, with a handler.
  async crash() {
    const visitor = await exported();
    assert.match(await visitor.text("#view-ending"), /data fault with the PC at 0x.*handler log_and_exit.*poke inlined, .*faults\.c:\d+/);
    await visitor.page.locator("#view-ending").getByRole("button", { name: "update" }).click();
    assert.equal(await visitor.text("#function h2"), "update");
  },

  async comparison() {
    writeFileSync("diff.html", run("diff", ...inputs, "--format", "html"));
    const visitor = await visit("diff.html");
    const { functions } = ask("diff", ...inputs);
    const rows = (await visitor.rows("Functions")).filter((row) => cell(row, "before") + cell(row, "after") > 0);
    assert.deepEqual(inOrder(rows.map((row) => [row.function, ...["before", "after", "Δ self", "calls after"].map((title) => cell(row, title))])),
      inOrder(functions.map((it) => [it.name, it.before, it.after, it.delta, it.calls_after])));
    assert.equal(rows[0].function, functions[0].name);
    await visitor.page.locator(".frame", { hasText: "leaf" }).click();
    assert.match(await visitor.text("#function .sums"), /self \+6,000, from 6,000 to 12,000/);
  },
};

try {
  await scenarios[scenario]();
  assert.deepEqual(visitors.flatMap((visitor) => visitor.faults), []);
} finally {
  await browser.close();
}
