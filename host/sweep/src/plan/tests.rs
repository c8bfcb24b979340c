use coretrail_protocol::control::Frequency;

use super::*;

const CLEAN: &str = r#"devices = ["adb:*", "tcp:pi:7411"]
repeats = 5
events = ["cycles", "instructions"]
pins = ["little", "2-3"]
frequencies = ["min", "1.8GHz"]

[[push]]
from = "bïn/test"
to = "/data/local/tmp/"

[[workload]]
name = "uname"
command = ["uname", "-a"]
setup = """
true
true"""
"#;

fn parse_all(texts: &[&str]) -> Vec<Result<SweepPlan, Failure>> {
    let folder = tempfile::tempdir().unwrap();
    std::fs::create_dir(folder.path().join("bïn")).unwrap();
    std::fs::write(folder.path().join("bïn/test"), "program").unwrap();
    texts
        .iter()
        .map(|text| SweepPlan::parse(text.as_bytes(), &folder.path().join("plan.toml")))
        .collect()
}

#[test]
fn a_plan_reads_the_same_however_it_was_saved() {
    let plans = parse_all(&[
        CLEAN,
        &CLEAN.replace('\n', "\r\n"),
        &format!("\u{feff}{CLEAN}"),
        &CLEAN.replace("devices", "Devices").replace("workload", "WORKLOAD").replace("adb", "ADB"),
        &CLEAN.replace("little", "Little").replace("1.8GHz", "1800 mhz").replace("min", "MIN"),
        &CLEAN.replace(" = ", "\t=  ").replace("]\n", "]  # a note\n\n"),
        &CLEAN.replace("\"bïn/test\"", r"'bïn\test'"),
        &CLEAN.replace("[[workload]]", "[workload]").replace("= 5", "= \"5\""),
    ]);
    let clean = plans[0].as_ref().unwrap();
    let workload = &clean.workloads[0];
    assert_eq!(workload.frequencies, [Some(Frequency::Lowest), Some(Frequency::Khz(1_800_000))]);
    assert_eq!((workload.repeats, &workload.event_sets[0].events[1][..]), (5, "instructions"));
    assert_eq!(clean.stage.push[0].to, "/data/local/tmp/test");
    for (i, plan) in plans.iter().enumerate() {
        assert_eq!(plan.as_ref(), Ok(clean), "variant {i}");
    }
}

#[test]
fn a_mistake_names_its_line() {
    let cases = [
        ("repeats = 5", "repeets = 5", 2, "did you mean `repeats`"),
        ("repeats = 5", "repeats = 0", 2, "from 1 to"),
        ("repeats = 5", "repeats = 5\nRepeats = 6", 3, "two spellings"),
        ("repeats = 5", "repeats = five", 2, "TOML"),
        ("repeats = 5", "repeats\u{a0}= 5", 2, "no-break space"),
        ("tcp:pi:7411", "tcp:pi", 1, "tcp:HOST:PORT"),
        ("tcp:pi:7411", "adb:*", 1, "twice"),
        ("\"cycles", "\"{cycles", 3, "has no `}`"),
        ("2-3", "3-2", 4, "lists of CPUs"),
        ("\"1.8GHz\"", "1800", 5, "with their unit"),
        ("bïn/test", r"bïn\test", 8, "single quotes"),
        ("bïn/test", r"bïn\work", 8, "single quotes"),
        ("bïn/test", "bïn/none", 8, "cannot read"),
        ("/data/local/tmp/", "tmp", 9, "absolute"),
        ("name = \"uname\"\n", "", 11, "has no `name`"),
        ("[\"uname\", \"-a\"]", "[]", 13, "a program"),
        ("setup", "flags = [\"--stall\"]\nsetup", 14, "--stall"),
        ("setup", "flags = \"-r 3\"\nsetup", 14, "use repeats"),
        ("setup", "mode = \"sample\"\nflags = \"--stall\"\nsetup", 15, "without --etm"),
        ("setup", "retries = 1\nsetup", 14, "not a key of the workload"),
    ];
    for (right, wrong, line, phrase) in cases {
        let failure =
            parse_all(&[&CLEAN.replacen(right, wrong, 1)]).remove(0).unwrap_err().to_string();
        assert!(
            failure.contains(&format!("line {line}:")) && failure.contains(phrase),
            "{failure}"
        );
    }
    let latin1 = SweepPlan::parse(b"\n# caf\xe9", "p".as_ref()).unwrap_err();
    assert_eq!(latin1.remedy, "save the plan as UTF-8");
    assert!(latin1.cause.contains("line 2:"), "{latin1}");
}

#[test]
fn a_plan_may_be_utf16_with_a_byte_order_mark() {
    let text = "\u{feff}devices = 'local'\nworkload = { name = 'café', command = 'w' }";
    let utf16: Vec<u8> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_eq!(SweepPlan::parse(&utf16, "p".as_ref()).unwrap().workloads[0].name, "café");
}

#[test]
fn no_cut_of_a_plan_panics() {
    let cuts: Vec<_> = CLEAN.char_indices().map(|(at, _)| &CLEAN[..at]).collect();
    assert!(parse_all(&cuts).iter().filter(|plan| plan.is_err()).count() > cuts.len() / 2);
}
