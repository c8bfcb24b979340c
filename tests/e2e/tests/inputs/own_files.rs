//! Recordings without build IDs, read on the machine that made them.

use std::{fs, path::Path, process::Command};

use coretrail_e2e::*;
use serde_json::Value;

/// Runs a script in `folder`, in which `$SOURCES` is the folder of the workloads.
pub fn shell(folder: &Path, script: &str) -> Run {
    let mut shell = Command::new("sh");
    shell.env("SOURCES", repository().join("tests/workloads/symbols")).env("HOME", folder);
    shell.env("CORETRAIL", coretrail_path()).env_remove("DEBUGINFOD_URLS");
    shell.args(["-ec", script]).current_dir(folder).run()
}

/// The start of a command that samples with perf, and adds nothing to perf's cache.
pub const PERF: &str = "perf record -q -N -e cpu-clock:u -c 200000";

/// Runs a script that records with perf. Returns `None` if perf is not permitted.
pub fn record(folder: &Path, script: &str) -> Option<()> {
    let trial = have("perf").then(|| shell(folder, &format!("{PERF} -o /dev/null true")))?;
    if trial.code != Some(0) {
        skip(&format!("perf cannot record here: {}", trial.stderr));
        return None;
    }
    shell(folder, script).ok();
    Some(())
}

pub fn names(report: &Value) -> Vec<&str> {
    let functions = report["functions"].as_array().unwrap().iter();
    functions.map(|function| function["name"].as_str().unwrap()).collect()
}

const BUILD: &str = "gcc -O1 -fno-omit-frame-pointer $SOURCES/inlined.c -o app";

#[test]
fn an_unchanged_file_is_used_without_a_build_id() {
    let folder = tempfile::tempdir().unwrap();
    let folder = folder.path();
    for (linker, flags) in [("none", ""), ("sha1", "-z"), ("sha1", "-o - >perf.data")] {
        let script = format!("{BUILD} -Wl,--build-id={linker}; {PERF} {flags} ./app 5000000");
        let Some(()) = record(folder, &script) else { return };
        let piped = shell(folder, "cat perf.data | $CORETRAIL analyze - --format json").ok().json();
        for report in [analyze(&folder.join("perf.data")), piped] {
            assert!(names(&report).contains(&"hot"), "{flags}: {report}");
            assert!(!finding_codes(&report).contains(&"build-id-mismatch"), "{flags}: {report}");
        }
        fs::remove_file(folder.join("perf.data")).unwrap();
    }
}

#[test]
fn a_library_that_is_only_a_caller_is_named() {
    let folder = tempfile::tempdir().unwrap();
    let script = format!(
        "echo 'int relay(int (*f)(void)) {{ return f() + 1; }}' > relay.c
        echo 'int relay(int (*)(void)); volatile int n; int spin(void) {{ while (++n < 9000000); return -1; }}
              int main(void) {{ return relay(spin); }}' > app.c
        gcc -shared -fPIC -Wl,--build-id relay.c -o librelay.so; gcc app.c $PWD/librelay.so -o app
        {PERF} -g ./app"
    );
    let Some(()) = record(folder.path(), &script) else { return };
    assert!(names(&analyze(&folder.path().join("perf.data"))).contains(&"relay"));

    fs::remove_file(folder.path().join("librelay.so")).unwrap();
    let report = analyze(&folder.path().join("perf.data"));
    assert!(finding(&report, "symbols-missing")["message"].to_string().contains("librelay.so"));
}

#[test]
fn a_file_that_changed_is_refused_aloud() {
    let rebuild = "gcc -O1 $SOURCES/spin.c -o other";
    // The first keeps the inode and the old time of modification. The second hides when the
    // recording was made, as a copy of it would.
    for change in ["touch -r app other; cp -p other app", "mv other app; touch perf.data"] {
        let folder = tempfile::tempdir().unwrap();
        let script = format!("{BUILD}; cp app old; {PERF} -z ./app 5000000; {rebuild}; {change}");
        let Some(()) = record(folder.path(), &script) else { return };
        let report = analyze(&folder.path().join("perf.data"));
        assert!(names(&report)[0].starts_with("app+0x"), "{change}: {report}");
        let message = &finding(&report, "build-id-mismatch")["message"];
        assert!(message.to_string().contains("app has changed since"), "{message}");

        let remedy = "mkdir s; mv old s/app; $CORETRAIL analyze perf.data --symfs s --format json";
        let report = shell(folder.path(), remedy).ok().json();
        assert!(names(&report).contains(&"hot"));
        assert!(!finding_codes(&report).contains(&"build-id-mismatch"));
    }
}
