//! A stripped program has the same functions in trace as its unstripped copy.

use std::{fs, process::Command};

use coretrail_e2e::*;

use crate::recorded::*;

#[test]
fn stripped_functions_have_their_exact_counts_and_calls() {
    const NO_TABLES: [&str; 2] = ["-fno-asynchronous-unwind-tables", "-fno-unwind-tables"];
    for flags in [&[][..], &NO_TABLES] {
        let full = workload("symbols/pointers.c", &[&["-O1", "-Wl,--build-id"], flags].concat());
        let bare = full.with_file_name(format!("bare{}", flags.len()));
        Command::new("aarch64-linux-gnu-strip").arg(&full).arg("-o").arg(&bare).run().ok();
        let Some(recorded) = Recorded::of(bare.clone(), &[]) else { return };
        let report = |flags: &[&str]| {
            recorded.command("analyze").args(flags).args(["--format", "json"]).run().ok().json()
        };
        let stripped = report(&["--jobs", "1"]);
        assert_eq!(report(&["--jobs", "3"]), stripped);
        let image = bare.file_name().unwrap().to_str().unwrap();
        assert!(finding(&stripped, "symbols-missing")["message"].to_string().contains(image));

        // The finding's remedy works, although the unstripped copy has another name.
        let symfs = tempfile::tempdir().unwrap();
        fs::copy(&full, symfs.path().join("renamed")).unwrap();
        let named = report(&["--symfs", symfs.path().to_str().unwrap()]);
        let symbols = Command::new("aarch64-linux-gnu-nm").arg(&full).run().ok().stdout;
        for name in ["leaf", "middle", "first_by_pointer", "second_by_pointer", "main"] {
            let line = symbols.lines().find(|line| line.ends_with(&format!(" {name}"))).unwrap();
            let unnamed = format!("{image}+{:#x}", u64::from_str_radix(&line[..16], 16).unwrap());
            for key in ["self", "calls"] {
                assert_eq!(
                    function(&stripped, &unnamed)[key],
                    function(&named, name)[key],
                    "{name}"
                );
            }
            if name == "leaf" {
                let graph = &report(&["--callers", &unnamed])["call_graph"][0];
                assert_eq!(graph["callers"][0]["calls"], 6000);
            }
        }
    }
}
