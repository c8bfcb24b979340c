"use strict";

const data = JSON.parse(document.getElementById("data").textContent);
const byId = (id) => document.getElementById(id);
const count = (value) => (value == null ? "" : value.toLocaleString("en-US"));
const whole = data.functions.reduce((sum, row) => sum + row.self, 0) || 1;
const percent = (part, of = whole) => `${((100 * part) / of).toFixed(2)}%`;

// Children that are strings become text nodes, so no name from a device is ever parsed as markup.
function make(tag, className, ...children) {
  const node = document.createElement(tag);
  if (className) node.className = className;
  node.append(...children);
  return node;
}

const numberCell = (value) => make("td", "number", count(value));

function shareCell(part, of = whole) {
  const cell = make("td", "number share", part ? percent(part, of) : "");
  cell.style.setProperty("--share", percent(part ?? 0, of));
  return cell;
}

const headings = (text, numbers, more = []) =>
  make("tr", "", ...text.map((name) => make("th", "", name)), ...numbers.map((name) => make("th", "number", name)),
    ...more.map((name) => make("th", "", name)));

function showHeader() {
  const { kind, device, kernel, command } = data.input;
  document.title = byId("title").textContent = data.title;
  byId("origin").textContent = [kind, command.join(" "), device, kernel && `kernel ${kernel}`].filter(Boolean).join(" · ");
  const trace = data.trace
    ? [["instructions", data.trace.instructions], ["trace bytes", data.trace.bytes], ["gaps", data.trace.gaps]]
    : [];
  const samples = data.events.map((event) => [`samples of ${event.name}`, event.samples]);
  for (const [name, value] of [...trace, ...samples, ["functions", data.functions.length]]) {
    byId("totals").append(make("div", "", make("dt", "", name), make("dd", "", count(value))));
  }
  const findings = data.findings.map(({ code, message, fix }) =>
    make("li", "finding", make("code", "", code), message, make("div", "dim", `Fix: ${fix}`)));
  byId("findings").append(...(findings.length ? findings : [make("li", "dim", "None.")]));
}

function showCpus() {
  const columns = [...(data.trace ? ["bytes", "instructions", "gaps"] : []), ...(data.samples ? ["samples"] : [])];
  const row = (style, labels, counts) =>
    make("tr", style, ...labels.map((label) => make("td", "", label ?? "")), ...columns.map((key) => numberCell(counts[key])));
  const cpuRows = (cluster) => data.cpus.filter((cpu) => cpu.cluster === cluster)
    .map((cpu) => row("", ["", String(cpu.cpu), cpu.core, cpu.sink], cpu));
  byId("cpus").append(
    headings(["cluster", "CPU", "core", "sink"], columns),
    ...data.clusters.flatMap((cluster) => [row("sum", [cluster.name, "", "", ""], cluster), ...cpuRows(cluster.name)]),
    ...cpuRows(null));
}

// Each frame starts where its previous sibling ended.
const nextStart = [0];
const frames = data.frames.map(([depth, name, image, total]) => {
  const start = nextStart[depth];
  nextStart[depth] += total;
  nextStart[depth + 1] = start;
  return { depth, name, image, total, start };
});
let zoomed = frames[0];

const matches = (name) => {
  const text = byId("search").value.toLowerCase();
  return text !== "" && name.toLowerCase().includes(text);
};

function colour({ name, image }) {
  const hash = (text) => [...text].reduce((sum, c) => (sum * 31 + c.codePointAt(0)) % 9973, 7);
  return image ? `hsl(${10 + (hash(image) % 40) + (hash(name) % 12)} 85% ${68 + (hash(name) % 11)}%)` : "#cfd6dd";
}

function showFlame() {
  const boxes = document.createDocumentFragment();
  let deepest = 0, matched = 0, matchedUpTo = 0;
  for (const frame of frames) {
    const match = frame.depth > 0 && matches(frame.name);
    if (match && frame.start >= matchedUpTo) [matched, matchedUpTo] = [matched + frame.total, frame.start + frame.total];
    const left = Math.max(frame.start - zoomed.start, 0) / zoomed.total;
    const width = Math.min((frame.start + frame.total - zoomed.start) / zoomed.total, 1) - left;
    if (!(width >= 0.0008)) continue;
    const box = make("div", match ? "match" : "", frame.name);
    box.title = `${frame.name}\n${frame.image}\n${count(frame.total)} ${data.unit}, ${percent(frame.total)}`;
    Object.assign(box.style, { top: `${20 * frame.depth}px`, left: `${100 * left}%`, width: `${100 * width}%`, background: colour(frame) });
    box.onclick = () => zoom(frame);
    boxes.append(box);
    deepest = Math.max(deepest, frame.depth);
  }
  byId("flame").replaceChildren(boxes);
  byId("flame").style.height = `${20 * (deepest + 1)}px`;
  byId("reset").disabled = zoomed === frames[0];
  byId("matched").textContent = byId("search").value
    ? `${percent(matched)} matched`
    : `Width is ${data.unit} (${data.exactness}). Click a frame to zoom.`;
}

function zoom(frame) {
  zoomed = frame;
  showFlame();
}

const listing = { key: "self", descending: true, limit: 25 };

function sortHeading(key, label, numeric) {
  const heading = make("th", numeric ? "number" : "", make("button", "", label));
  if (listing.key === key && !label.endsWith("%")) heading.ariaSort = listing.descending ? "descending" : "ascending";
  heading.firstChild.onclick = () => {
    Object.assign(listing, { key, descending: listing.key === key ? !listing.descending : numeric });
    showFunctions();
  };
  return heading;
}

function functionCell({ name, image }) {
  const index = data.annotations.findIndex((hot) => hot.name === name && hot.image.endsWith(image));
  if (index < 0) return make("td", "code", name);
  const link = make("a", "", name);
  link.href = `#hot${index}`;
  link.onclick = () => void (byId(`hot${index}`).open = true);
  return make("td", "code", link);
}

function showFunctions() {
  const { key, descending, limit } = listing;
  const order = (a, b) => (typeof a[key] === "string" ? a[key].localeCompare(b[key]) : a[key] - b[key]);
  const rows = data.functions.filter((row) => !byId("search").value || matches(row.name));
  rows.sort((a, b) => (descending ? order(b, a) : order(a, b)));
  const numbers = [["self", "self %"], ["self", "self"], ["total", "total %"], ["total", "total"], ...(data.traced ? [["calls", "calls"]] : [])];
  const table = byId("functions");
  table.replaceChildren(make("tr", "", ...numbers.map(([name, label]) => sortHeading(name, label, true)),
    sortHeading("image", "image", false), sortHeading("name", "function", false)));
  for (const row of rows.slice(0, limit)) {
    table.append(make("tr", "", shareCell(row.self), numberCell(row.self), shareCell(row.total), numberCell(row.total),
      ...(data.traced ? [numberCell(row.calls)] : []), make("td", "dim", row.image), functionCell(row)));
  }
  byId("more").hidden = rows.length <= limit;
  byId("more").textContent = `Show all ${count(rows.length)}`;
}

function showAnnotation(hot, index) {
  const place = ({ file, line }) => `${file.split("/").pop()}:${line}`;
  const texts = new Map(hot.lines.map((line) => [`${line.file}:${line.line}`, line.text?.trim() ?? ""]));
  const table = make("table", "", headings([], ["%", "count", "address"], ["instruction", ""]));
  let shown = "";
  for (const { address, text, count: times, taken, not_taken, targets, cycles, source } of hot.instructions) {
    const where = source.map(place).join(" inlined at ");
    if (where && where !== shown) {
      const cell = make("td", "code", `${where}  ${texts.get(`${source[0].file}:${source[0].line}`)}`);
      cell.colSpan = 3;
      table.append(make("tr", "source", make("td"), make("td"), cell));
      shown = where;
    }
    const notes = [
      taken != null && `taken ${count(taken)}, not taken ${count(not_taken)}`,
      ...targets.slice(0, 8).map((target) => `→ ${target.name} ${count(target.count)}`),
      targets.length > 8 && `and ${targets.length - 8} more`,
      cycles != null && `${count(cycles)} cycles (interpolated)`,
    ];
    table.append(make("tr", times ? "" : "cold", shareCell(times, hot.self), numberCell(times || null),
      make("td", "number code dim", address.slice(2)), make("td", "code", text),
      make("td", "dim", notes.filter(Boolean).join("; "))));
  }
  const details = make("details", "", make("summary", "", make("code", "", hot.name), ` ${percent(hot.self)}`), table);
  Object.assign(details, { id: `hot${index}`, open: index === 0 });
  byId("annotations").append(details);
}

byId("search").oninput = () => [showFlame(), showFunctions()];
byId("reset").onclick = () => zoom(frames[0]);
byId("more").onclick = () => [(listing.limit = Infinity), showFunctions()];
showHeader();
showCpus();
showFlame();
showFunctions();
data.annotations.forEach(showAnnotation);
byId("annotations").hidden = data.annotations.length === 0;
