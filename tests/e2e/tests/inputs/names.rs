//! Every name that a report prints is accepted by the commands that take a name.

use std::path::Path;

use coretrail_e2e::*;

use crate::own_files::{PERF, record};

fn run(folder: &Path, words: &[&str]) -> String {
    coretrail().current_dir(folder).args(words).run().ok().stdout
}

/// Returns the last column of the profile in a text report.
fn printed_names(report: &str) -> Vec<&str> {
    let mut lines = report.lines().skip_while(|line| !line.contains("self%"));
    let column = lines.next().unwrap().find("function").unwrap();
    lines.map(|line| &line[column..]).collect()
}

fn assert_accepted(folder: &Path, name: &str) {
    run(folder, &["analyze", "perf.data", "--callers", name]);
    run(folder, &["analyze", "perf.data", "--function", name]);
    run(folder, &["annotate", "perf.data", name]);
}

#[test]
fn long_names_are_shortened_in_text_and_go_round() {
    let folder = tempfile::tempdir().unwrap();
    let folder = folder.path();
    let build = "g++ -std=c++20 -fno-omit-frame-pointer $SOURCES/templates.cpp -o app";
    let script = format!("{build}; {PERF} -g ./app || true");
    let Some(()) = have("g++").then(|| record(folder, &script)).flatten() else { return };
    let flags = ["analyze", "perf.data", "--image", "app"];
    let short = run(folder, &flags);
    let full = run(folder, &[&flags[..], &["--full-names"]].concat());
    let short = printed_names(&short)[0];
    let full = printed_names(&full)[0];
    assert_eq!(short, "geometry::detail::accumulate<...>(...)");
    assert!(full.contains("Box<Box<long double> >") && full.ends_with(", long)"), "{full}");
    assert_eq!(analyze(&folder.join("perf.data"))["functions"][0]["name"], full);
    // No sample fell in `main` itself.
    for name in [short, full, "geometry::detail::accumulate", "main", "main+0x4"] {
        assert_accepted(folder, name);
    }
}

#[test]
fn stripped_functions_and_aliases_go_round() {
    let folder = tempfile::tempdir().unwrap();
    let folder = folder.path();
    // Some processors never take a sample in the few instructions between two calls. So `main` has
    // a loop of its own.
    let script = format!(
        "echo 'void *malloc(unsigned long); void free(void *); void *volatile p;
              int main(void) {{
                  for (int i = 0; i < 5000000; i++) free(p = malloc(9));
                  for (int i = 0; i < 100000000; i++) p = 0;
              }}' > app.c
        gcc -O1 -s app.c -o app; {PERF} ./app"
    );
    let Some(()) = record(folder, &script) else { return };
    let own = run(folder, &["analyze", "perf.data", "--function", "app+0x"]);
    assert_accepted(folder, printed_names(&own)[0]);
    for alias in ["free", "cfree", "__libc_free"] {
        assert_accepted(folder, alias);
        let report = run(folder, &["analyze", "perf.data", "--function", alias]);
        assert!(printed_names(&report).contains(&"free"), "{report}");
    }
}
