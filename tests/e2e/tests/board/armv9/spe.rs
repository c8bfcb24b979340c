use std::collections::BTreeMap;

use coretrail_e2e::{Board, RunExt, agent, analyze, finding, finding_codes, function, workload};
use serde_json::Value;

use super::{assert_kernel_is_content, boot, resume, starving};
use crate::support::*;

/// The keys of our report, with the words of `perf report -D` that add one to each.
const COUNTED: [(&str, &str); 7] = [
    ("samples", "PC"),
    ("loads", "LD"),
    ("stores", "ST"),
    ("l1d_misses", "L1D-REFILL"),
    ("llc_misses", "LLC-REFILL"),
    ("tlb_misses", "TLB-REFILL"),
    ("mispredictions", "MISPRED"),
];

fn rows(report: &Value) -> &Vec<Value> {
    report["rows"].as_array().unwrap()
}

/// Compares every count of each instruction of `memory`, and the samples of each data address.
pub fn assert_read_as_perf_does(board: &Board, file: &str) {
    let mut theirs = BTreeMap::<(String, &str), u64>::new();
    let mut pc = String::new();
    for line in board.shell(&format!("perf report -D -i {file}")).ok().stdout.lines() {
        let words: Vec<&str> = line
            .get(62..)
            .filter(|_| line.starts_with(".  "))
            .unwrap_or("")
            .split_whitespace()
            .collect();
        match words[..] {
            ["PC", address, ..] => pc = address.into(),
            ["LAT", cycles, "TOT"] => {
                *theirs.entry((pc.clone(), "latency")).or_default() +=
                    cycles.parse::<u64>().unwrap()
            }
            _ => {}
        }
        for (key, _) in COUNTED.iter().filter(|(_, word)| words.contains(word)) {
            *theirs.entry((pc.clone(), key)).or_default() += 1;
        }
    }

    board.pull(file);
    board.pull("memory");
    let ask = |keys: &str| board.ask(&format!("analyze {file} --symfs . --sort {keys}"));
    let mut ours = BTreeMap::new();
    for row in rows(&ask("instruction")) {
        for key in
            COUNTED.map(|(key, _)| key).into_iter().chain(["latency"]).filter(|key| row[key] != 0)
        {
            ours.insert(
                (row["instruction"].as_str().unwrap().to_owned(), key),
                row[key].as_u64().unwrap(),
            );
        }
    }
    assert!(ours.len() > 40);
    assert_eq!(
        Vec::from_iter(ours.iter().filter(|(key, count)| theirs.get(key) != Some(count))),
        []
    );
    assert_eq!(
        ours.len(),
        theirs.len(),
        "{:?}",
        Vec::from_iter(theirs.keys().filter(|key| !ours.contains_key(key)))
    );

    let script = format!("perf script -i {file} --itrace=M -F addr --comms memory");
    let mut theirs = BTreeMap::<String, u64>::new();
    for address in addresses(&board.shell(&script).ok().stdout) {
        *theirs.entry(format!("{address:#x}")).or_default() += 1;
    }
    let count = |row: &Value| {
        (row["data_address"].as_str().unwrap().into(), row["samples"].as_u64().unwrap())
    };
    assert_eq!(BTreeMap::from_iter(rows(&ask("data-address")).iter().map(count)), theirs);
}

#[test]
fn reports_name_the_slow_load_its_variable_its_thread_and_every_loss() {
    let Some(board) = boot() else { return };
    let memory = board.push(&program("memory"));
    let record = |arguments: &str| {
        let mut command = board.coretrail();
        command.arg("record").args(arguments.split(' '));
        command
    };
    let (_, truth) = board.with_truth(|| {
        record(&format!("--pin 1 -e arm_spe//u -c 1024 -- {memory} 100000")).run().ok()
    });
    let report = board.ask("analyze capture.trail --sort thread,data-symbol,function,latency");
    assert_eq!(finding_codes(&report), [""; 0]);
    let [slowest, other] = &rows(&report)[..] else { panic!("{report:#}") };
    assert_eq!([&slowest["name"], &slowest["data_symbol"]], ["stride", "large (memory)"]);
    assert_eq!([&other["name"], &other["data_symbol"]], ["tally", "counter (memory)"]);
    assert_eq!([&slowest["loads"], &slowest["l1d_misses"]], [&slowest["samples"]; 2]);
    let runs = truth.thread(slowest["tid"].as_u64().unwrap() as u32);
    let executed: u64 = runs.iter().map(|run| (run.code.end - run.code.start) / 4).sum();
    let estimated: u64 = analyze(&capture(&board))["functions"]
        .as_array()
        .unwrap()
        .iter()
        .map(|it| it["self"].as_u64().unwrap())
        .sum();
    assert!(estimated.abs_diff(executed) < executed / 100, "{estimated} for {executed}");

    let lines = board.ask("analyze capture.trail --sort cache-line");
    assert_eq!(
        rows(&lines)[0]["cache_line"],
        format!("{:#x}", address_of(&program("memory"), "counter").start & !63)
    );
    assert_eq!(rows(&board.ask("analyze capture.trail --sort mispredictions"))[0]["name"], "guess");
    let annotation = board.ask("annotate capture.trail stride");
    let instructions = annotation["functions"][0]["instructions"].as_array().unwrap();
    let load = instructions.iter().max_by_key(|it| it["latency"].as_u64()).unwrap();
    assert!(
        load["text"].as_str().unwrap().starts_with("ldr") && load["latency"] == slowest["latency"],
        "{load}"
    );

    // A user who is not root gets no context IDs, so the context switches name the threads.
    let parallel = board.push(&workload("trace/parallel.c", &["-O1", "-pthread", "-static"]));
    board.push_as(&agent("aarch64"), "agent");
    let command = format!(
        "./agent record --pin 2 -e arm_spe// -c 1024 -o threads.trail -- {parallel} threads 4 200000"
    );
    board.shell(&format!("sysctl -qw kernel.perf_event_paranoid=2; su shell -c '{command}'")).ok();
    board.pull("threads.trail");
    let report = board.ask("analyze threads.trail --sort thread --function leaf --function work");
    let samples: Vec<_> =
        rows(&report).iter().map(|row| row["samples"].as_u64().unwrap()).collect();
    // Each thread runs the same 2.2 million instructions, and shares a count with the others.
    assert!(
        samples.len() == 4 && samples.iter().all(|count| count.abs_diff(2_200_000 / 1152) < 40),
        "{samples:?}"
    );

    record(&format!("-e arm_spe/load_filter=1/u -c 512 -- {memory} 4000000")).run().ok();
    let report = analyze(&capture(&board));
    finding(&report, "spe-collisions");
    assert_eq!(function(&report, "stride")["loads"], function(&report, "stride")["samples"]);

    // Little locked memory makes the ring small, and it fills while the agent is stopped.
    // This kernel stops the event once more, at a later context switch, so the work is repeated.
    let then = format!("for _ in 1 2 3 4 5; do {parallel} alone 1 300000; sleep 0.3; done");
    std::fs::write(board.path("starve"), starving("./memory 2000000", &then)).unwrap();
    board.push(&board.path("starve"));
    let command =
        "ulimit -l 0; ./agent record --pin 1 -e arm_spe//u -c 512 -o full.trail -- sh starve";
    let script = format!(
        "cd {}; sysctl -qw kernel.perf_event_mlock_kb=260; su shell -c '{command}'",
        board.remote("")
    );
    resume(&board, board.adb().args(["shell", &script]).start());
    let report = analyze(&board.pull("full.trail"));
    finding(&report, "spe-truncated");
    assert!(
        function(&report, "leaf")["samples"].as_u64() > Some(100),
        "sampling did not start again"
    );

    record("-e arm_spe// -F 100 -- true").run().exits(2).says(&["no frequency", "-c"]);
    record("-e arm_spe// -g -- true").run().exits(2).says(&["no call stacks"]);
    record("-b -- true").run().exits(1).says(&["cannot record branch stacks", "BRBE", "--etm"]);
    assert_kernel_is_content(&board);
}
