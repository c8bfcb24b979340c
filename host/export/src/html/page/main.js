// Loads the data, and draws the views whenever the selection changes.

/** @typedef {{name: string, title: string, section: string, content?: (report: ReportModel) => Node[]}} View */

/**
 * Lists the views for which the page has data. The first one is the default.
 * @param {PageData} data
 * @returns {View[]}
 */
function viewsOf({ comparison, latencies, measures, ending }) {
  const hasWaits = latencies.length > 0 || measures.some((measure) => measure.name === "off-cpu");
  return [
    { name: "", title: "Profile", section: "view-profile" },
    ...(comparison ? [] : [{ name: "parts", title: "Clusters and threads", section: "view-parts", content: partsView }]),
    ...(comparison?.moves.length ? [{ name: "moves", title: "Moved cost", section: "view-parts", content: movesView }] : []),
    ...(hasWaits ? [{ name: "waits", title: "Waits and slow calls", section: "view-waits", content: waitsView }] : []),
    ...(ending ? [{ name: "ending", title: "Ending", section: "view-ending", content: endingView }] : []),
  ];
}

/**
 * @param {KeyboardEvent} event
 * @param {PageSelection} selection
 * @param {FlameGraph} flame
 */
function pressAnywhere(event, selection, flame) {
  const search = inputById("search");
  const picker = /** @type {HTMLDetailsElement} */ (byId("threads"));
  if (event.key === "/" && event.target !== search) {
    event.preventDefault();
    selection.change({ view: "" });
    search.focus();
    search.select();
  } else if (event.key !== "Escape" || (event.target === search && search.value)) {
    // The browser itself clears the search on Escape.
  } else if (picker.open) {
    picker.open = false;
    picker.querySelector("summary")?.focus();
  } else if (byId("function").contains(document.activeElement) || selection.now.view || !flame.zoomOut()) {
    selection.change({ function: "" });
  }
}

async function start() {
  /** @type {PageData} */
  const data = await readBlock("data");
  const selection = new PageSelection(() => draw());
  const report = new ReportModel(data, selection);
  showHeader(report);
  if (!data.measures.length) return;

  const views = viewsOf(data);
  const tabs = views.map(({ name, title }) => button("", title, () => selection.change({ view: name })));
  byId("views").append(...tabs);
  /** @type {HTMLElement} */ (document.querySelector("main")).hidden = false;
  const toolbar = new Toolbar(report);
  const panel = new FunctionPanel(report);
  const flame = new FlameGraph(report);
  const table = new FunctionTable(report);
  /** @type {ReturnType<typeof remembered<void>>} */
  const lastView = remembered();

  function draw() {
    const view = views.find((it) => it.name === selection.now.view) ?? views[0];
    tabs.forEach((tab, at) => (tab.ariaCurrent = String(views[at] === view)));
    for (const section of byId("left").children) /** @type {HTMLElement} */ (section).hidden = section.id !== view.section;
    toolbar.draw();
    // The panel comes first, because it changes the width that is left for the flame graph.
    panel.draw();
    lastView([view, report.profile()], () => view.content && byId(view.section).replaceChildren(...view.content(report)));
    if (view.content) return;
    flame.draw();
    table.draw();
  }

  addEventListener("keydown", (event) => pressAnywhere(event, selection, flame));
  // The reason to open the report of a crash is the crash.
  selection.change(data.ending && !location.hash ? { view: "ending" } : {}, false);
}

start().then(
  () => (document.body.dataset.state = "ready"),
  (error) => {
    byId("title").textContent = "This report cannot be shown";
    byId("origin").textContent = `It needs a browser from 2023 or later, and a file that was copied whole. The error was: ${error}`;
    throw error;
  });
