// Opens a report in Chromium, and reads it as a person would.

import { execFileSync } from "node:child_process";
import { pathToFileURL } from "node:url";
import { chromium } from "playwright-core";

export function launch() {
  const executablePath = execFileSync("sh", ["-c", "command -v chromium"], { encoding: "utf8" }).trim();
  return chromium.launch({ executablePath, args: ["--disable-gpu", "--disable-quic"] });
}

/** Reads `1,234` or `+1,234`. An empty cell has no number. */
export const number = (text) => (text === "" ? null : Number(text.replaceAll(",", "")));

export class Visitor {
  /** Any error of the page, and any request for another file, is noted in `faults`. */
  static async open(browser, file, options = {}) {
    const page = await browser.newPage({ viewport: { width: 1500, height: 1100 }, ...options });
    const visitor = Object.assign(new Visitor(), { page, faults: [] });
    const address = pathToFileURL(file).href;
    page.on("pageerror", (error) => visitor.faults.push(error.stack));
    page.on("console", (message) => message.type() === "error" && visitor.faults.push(message.text()));
    page.on("request", (request) => request.url().startsWith(address) || visitor.faults.push(request.url()));
    await page.goto(address);
    await visitor.ready();
    return visitor;
  }

  ready() {
    return this.page.waitForSelector("body[data-state=ready]");
  }

  text(selector) {
    return this.page.locator(selector).textContent();
  }

  grid(name) {
    return this.page.getByRole("grid", { name, exact: true });
  }

  /** Scrolls through a table, and returns each row's texts by column. `tip` is that of its first cell. */
  rows(name) {
    return this.grid(name).evaluate((grid) => {
      const titles = [...grid.querySelectorAll("[role=columnheader]")].map((cell) => cell.textContent);
      const rows = [];
      const start = grid.scrollTop;
      for (let top = 0; top < grid.scrollHeight; top += grid.clientHeight) {
        grid.scrollTop = top;
        grid.dispatchEvent(new Event("scroll"));
        for (const row of grid.querySelectorAll("[role=rowgroup] [role=row]")) {
          const cells = [...row.children].map((cell, at) => [titles[at], cell.textContent]);
          rows[row.ariaRowIndex - 2] = { ...Object.fromEntries(cells), tip: row.firstChild.title };
        }
      }
      grid.scrollTop = start;
      return rows;
    });
  }

  /** Lists the frames in sight. */
  frames(selector = ".frame") {
    return this.page.locator(selector).evaluateAll((all) => all.map((it) => ({ name: it.textContent, width: parseFloat(it.style.width) })));
  }

  async openFunction(name) {
    await this.page.fill("#search", name);
    await this.grid("Functions").getByRole("gridcell", { name, exact: true }).first().click();
    await this.page.fill("#search", "");
  }

  view(name) {
    return this.page.getByRole("button", { name, exact: true }).click();
  }
}
