//! Inlined functions in samples, beside what perf and binutils say about the same samples.

use std::collections::BTreeMap;

use coretrail_e2e::*;

use crate::own_files::{PERF, record, shell};

#[test]
fn each_sample_counts_towards_the_function_that_addr2line_names() {
    let folder = tempfile::tempdir().unwrap();
    let folder = folder.path();
    let build = "gcc -O2 -g -no-pie $SOURCES/inlined.c -o app";
    let script = format!("{build}; {PERF} --call-graph dwarf,512 ./app 10000000");
    let Some(()) = record(folder, &script) else { return };
    let innermost = "perf script -G -F ip,dso | awk '/app\\)$/ { print $1 }' | addr2line -f -e app";
    let listing = shell(folder, innermost).ok().stdout;
    let mut theirs: BTreeMap<&str, u64> = BTreeMap::new();
    listing.lines().step_by(2).for_each(|name| *theirs.entry(name).or_default() += 1);
    assert!(theirs.contains_key("inner"), "{theirs:?}");

    let run = |words: &str| shell(folder, &format!("$CORETRAIL {words}")).ok();
    let report = run("analyze perf.data --inline --image app --format json").json();
    for (name, samples) in theirs {
        let line = function(&report, name);
        assert_eq!(line["samples"], samples, "{name}");
        assert_eq!(line["inlined"] == true, ["inner", "outer"].contains(&name), "{name}");
    }
    let folded = run("export perf.data --inline --to folded -o -").stdout;
    assert!(
        folded.contains("main;hot;outer;inner ") && folded.contains(";outer;inner;called "),
        "{folded}"
    );
    assert!(!run("export perf.data --to folded -o -").stdout.contains("inner"));

    assert!(run("analyze perf.data --inline --tree").stdout.contains("  inner (inlined)\n"));
    assert!(
        run("analyze perf.data --inline --callers 'inner (inlined)'")
            .stdout
            .contains("from outer (inlined)")
    );
    for words in ["inner", "'outer (inlined)' --inline"] {
        let annotation = run(&format!("annotate perf.data {words} --format json")).json();
        assert_eq!(annotation["functions"][0]["name"], "hot");
    }

    assert!(!report["findings"].to_string().contains("/app"), "{report}");
    shell(folder, "strip -g app").ok();
    let bare = run("analyze perf.data --inline --format json").json();
    assert!(finding(&bare, "dwarf-missing")["message"].to_string().contains("/app"), "{bare}");
}
