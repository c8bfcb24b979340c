use std::{fs, process::Command};

use coretrail_e2e::*;
use serde_json::json;

use crate::recorded::*;

/// Uses the page as a person would, and leaves what it saw as the page's only text.
const VISITOR: &str = r##"<script>
const all = (selector) => [...document.querySelectorAll(selector)];
const box = (name) => all("#flame div").find((box) => box.textContent === name);
const names = () => all("#functions td:last-child").map((cell) => cell.textContent);
const seen = { bold: all("b").length, requests: performance.getEntriesByType("resource").length };
seen.clusters = all("#cpus .sum td:first-child").map((cell) => cell.textContent);
seen.annotated = all("#annotations summary code").slice(0, 1).map((name) => name.textContent);
seen.narrowAtFirst = parseFloat(box("<\/script><b>").style.width) < 50;
box("<\/script><b>").click();
seen.zoomed = [box("<\/script><b>").style.width, box("=cmd()") === undefined];
document.getElementById("reset").click();
all("#functions th button").find((button) => button.textContent === "calls").click();
seen.mostCalled = names().slice(0, 3).sort();
const search = document.getElementById("search");
search.value = "CMD(";
search.dispatchEvent(new Event("input"));
seen.found = [all("#flame .match").map((box) => box.textContent), names()];
document.body.replaceChildren(`SEEN${btoa(JSON.stringify(seen))}SEEN`);
</script>"##;

#[test]
fn the_page_zooms_searches_and_sorts_and_keeps_names_as_text() {
    let Some(names) = hostile_names().filter(|_| have("chromium")) else { return };
    let folder = tempfile::tempdir().unwrap();
    let page = fs::read_to_string(names.export("html", &[], folder.path())).unwrap();
    let visited = folder.path().join("visited.html");
    fs::write(&visited, page.replace("</body>", &format!("{VISITOR}</body>"))).unwrap();

    let mut chromium = Command::new("chromium");
    chromium.args([
        "--headless",
        "--disable-gpu",
        "--disable-quic",
        "--no-first-run",
        "--dump-dom",
    ]);
    chromium.args([
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-sync",
    ]);
    // Chromium refuses to run as root inside its sandbox.
    chromium
        .args((Command::new("id").arg("-u").run().stdout.trim() == "0").then_some("--no-sandbox"));
    chromium.arg(format!("--user-data-dir={}", folder.path().join("profile").display()));
    let dom = chromium.arg(format!("file://{}", visited.display())).run().ok().stdout;
    fs::write(folder.path().join("seen"), dom.split("SEEN").nth(1).unwrap()).unwrap();

    let expected = json!({
        "bold": 0,
        "requests": 0,
        "clusters": ["little", "big"],
        "annotated": ["main"],
        "narrowAtFirst": true,
        "zoomed": ["100%", true],
        "mostCalled": ["\x1b[2Jwipe", "</script><b>", "=cmd()"],
        "found": [["=cmd()"], ["=cmd()"]],
    });
    assert_eq!(
        Command::new("base64").arg("-d").arg(folder.path().join("seen")).run().ok().json(),
        expected
    );
}
