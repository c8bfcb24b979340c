//! Names and code from elfutils' debuginfod server.

use std::{fs, net::TcpListener, path::Path, process::Command};

use coretrail_e2e::*;
use serde_json::Value;

use crate::own_files::{PERF, names, record, shell};

/// Serves the files in `folder/served` on the loopback address, and returns the server's URL.
fn serve(folder: &Path) -> (Running, String) {
    let port = free_port().unwrap();
    let mut server = Command::new("debuginfod");
    server.env("LD_PRELOAD", compile("gcc", "symbols/loopback.c", &["-shared", "-fPIC"]));
    server.env_remove("DEBUGINFOD_URLS").env("HOME", folder).current_dir(folder);
    let mut server =
        server.args(["-vvv", "-d", ":memory:", "-F", "served", "-p"]).arg(port.to_string()).start();
    wait_until("the server has read its files", || {
        assert!(!server.has_ended(), "{}", server.stderr());
        server.stderr().matches(" atype=").count() == 2
    });
    (server, format!("http://127.0.0.1:{port}"))
}

fn command(folder: &Path, urls: &str, words: &[&str]) -> Value {
    let mut command = coretrail();
    command.current_dir(folder).env("HOME", folder).env("CORETRAIL_CACHE_DIR", "cache");
    command.env("DEBUGINFOD_URLS", urls).env("DEBUGINFOD_TIMEOUT", "600").env("NO_PROXY", "*");
    command.args(words).args(["--format", "json"]).run().ok().json()
}

#[test]
fn a_server_supplies_symbols_lines_and_code() {
    let folder = tempfile::tempdir().unwrap();
    let folder = folder.path();
    let script = format!(
        "mkdir served; gcc -O2 -g -Wl,--build-id $SOURCES/inlined.c -o full; strip full -o app
        objcopy --only-keep-debug full served/a; cp app served/b; rm full; {PERF} ./app 5000000"
    );
    let Some(()) = have("debuginfod").then(|| record(folder, &script)).flatten() else { return };
    let analyze = |urls: &str| command(folder, urls, &["analyze", "perf.data", "--image", "app"]);
    let build_id = shell(folder, "readelf -n app | sed -n 's/.*Build ID: //p'").ok().stdout;
    let without = analyze("");
    let missing = finding(&without, "symbols-missing");
    assert!(missing["message"].to_string().contains(build_id.trim()), "{missing}");
    assert!(missing["fix"].to_string().contains("DEBUGINFOD_URLS"));

    // A server that is down is reported, and the next one is asked.
    let down = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let (server, url) = serve(folder);
    let report = analyze(&format!("http://user:secret@{down} {url}/"));
    assert!(names(&report).contains(&"hot"), "{report}");
    let failure = finding(&report, "debuginfod-failed").to_string();
    assert!(failure.contains(&down.to_string()) && !failure.contains("secret"), "{failure}");

    fs::remove_file(folder.join("app")).unwrap();
    let annotate = |urls: &str| command(folder, urls, &["annotate", "perf.data", "hot"]);
    let annotation = annotate(&url);
    let text = annotation["functions"].to_string();
    assert!(text.contains("\"inner\"") && !text.contains("code not found"), "{annotation}");

    // What was downloaded is in the cache.
    drop(server);
    assert_eq!(annotate("")["functions"], annotation["functions"]);
}
