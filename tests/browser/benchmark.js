// Times a report in Chromium, and fails if it misses an aim.
//
// usage: node benchmark.js PAGE SEARCH

import { statSync } from "node:fs";
import { Visitor, launch } from "./visitor.js";

const [file, search] = process.argv.slice(2);
const browser = await launch();
// The first page pays for starting the browser's renderer.
await (await browser.newPage()).goto("about:blank");
const { page, faults } = await Visitor.open(browser, file);
const painted = () => page.evaluate(() => new Promise((done) => requestAnimationFrame(() => setTimeout(() => done(performance.now())))));
const usable = await painted();

// This notes the time from each input event to the end of the next frame.
await page.evaluate(() => {
  window.answers = [];
  for (const type of ["keydown", "click"]) {
    addEventListener(type, (event) => requestAnimationFrame(() => setTimeout(() => window.answers.push(performance.now() - event.timeStamp))), true);
  }
});
async function slowest(actions) {
  for (const action of actions) {
    await action();
    await painted();
  }
  return page.evaluate(() => Math.max(...window.answers.splice(0)));
}
const keys = (...names) => names.map((name) => () => page.keyboard.press(name));

await page.focus("#search");
const typing = await slowest(keys(...search, "Enter", "Enter", ...[...search].map(() => "Backspace")));
await page.click("#reset");
await page.focus("#flame");
await slowest([]);
const zooms = keys(...Array(8).fill(["ArrowDown", "Enter"]).flat(), ...Array(4).fill("Escape"));
const zoom = await slowest(zooms);
const inverting = await slowest([() => page.click("#inverted")]);
await page.focus("#flame");
const invertedZoom = await slowest(zooms);
await page.getByRole("grid", { name: "Functions" }).focus();
const start = await page.evaluate(() => performance.now());
await page.keyboard.press("Enter");
await page.getByRole("grid", { name: "Disassembly" }).waitFor();
const code = (await painted()) - start;
await browser.close();

const results = [
  ["size in MB", statSync(file).size / 1e6, 8],
  ["ms until usable", usable, 2000],
  ["ms for the slowest keystroke", typing, 100],
  ["ms for the slowest zoom", Math.max(zoom, invertedZoom), 100],
  ["ms to invert the graph", inverting],
  ["ms to open the hottest function's code", code],
];
for (const [what, value, aim] of results) console.log(`${value.toFixed(1).padStart(8)} ${what}${value > aim ? `, over the aim of ${aim}` : ""}`);
faults.forEach((fault) => console.log(fault));
process.exitCode = Number(faults.length > 0 || results.some(([, value, aim]) => value > aim));
