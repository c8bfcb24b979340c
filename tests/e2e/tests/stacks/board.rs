//! Optimized, dynamically linked programs on the board. Counts and order are compared with what the
//! emulator executed, and stacks with what the guest's own unwinder saw at each `probe`.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Range,
    path::{Path, PathBuf},
    process::Command,
};

use coretrail_e2e::*;
use serde_json::Value;

use crate::log::{self, Entry};

const OPTIMIZED: &[&str] = &["-O2", "-g", "-pthread"];

/// A program's functions at their link-time addresses, by binutils.
struct Symbols(Vec<(Range<u64>, String)>);

impl Symbols {
    fn of(program: &Path) -> Self {
        let listing = Command::new("aarch64-linux-gnu-nm").arg("-S").arg(program).run().ok().stdout;
        let symbol = |line: &str| {
            let [start, size, "t" | "T" | "W", name] = *line.split(' ').collect::<Vec<_>>() else {
                return None;
            };
            let [start, size] = [start, size].map(|hex| u64::from_str_radix(hex, 16).unwrap());
            Some((start..start + size, name.to_owned()))
        };
        let mut symbols: Vec<_> = listing.lines().filter_map(symbol).collect();
        symbols.sort_by_key(|(range, _)| range.start);
        symbols.dedup_by_key(|(range, _)| range.start);
        Self(symbols)
    }

    fn at(&self, address: u64) -> Option<&(Range<u64>, String)> {
        let below = &self.0[..self.0.partition_point(|(range, _)| range.start <= address)];
        below.last().filter(|(range, _)| range.contains(&address))
    }

    fn start_of(&self, name: &str) -> u64 {
        self.0.iter().find(|(_, it)| it == name).unwrap().0.start
    }
}

/// Demanglers differ in their details, so a name is compared by the identifier that ends it, or
/// that comes before a parameter list.
fn is_same(shown: &str, mangled: &str) -> bool {
    let ends = shown.match_indices('(').map(|(at, _)| at);
    let mut ends = ends.chain((!shown.contains('(')).then_some(shown.len()));
    let is_in_mangled = |end: usize| {
        let mut words = shown[..end].rsplit(|c: char| !c.is_alphanumeric() && c != '_');
        words
            .find(|word| word.len() > 1 && *word != "closure")
            .is_some_and(|it| mangled.contains(it))
    };
    shown == mangled || mangled.starts_with('_') && ends.any(is_in_mangled)
}

struct Recording {
    report: Value,
    probes: Vec<Entry>,
    notes: Vec<String>,
}

/// Records a program without loss, and makes the checks that apply to every program.
fn record(board: &Board, program: &Path, flags: &[&str], mode: &str) -> Recording {
    let (remote, capture) = (board.push(program), board.path("capture.trail"));
    let mut command = board.coretrail();
    command.args(["record", "--etm", "--stall"]).args(flags).args(["--", &remote, mode]);
    let (run, truth) = board.with_truth(|| command.run().ok());
    let mut analyze = coretrail();
    let report =
        analyze.arg("analyze").arg(&capture).args(["--tree", "--format", "json"]).run().ok().json();
    assert!(!finding_codes(&report).contains(&"trace-lost"), "{}", report["findings"]);
    assert_eq!(report["trace"]["gaps"], 0, "{}", report["findings"]);
    let symbols = Symbols::of(program);
    let (probes, notes) = log::entries(&capture, "probe");

    let mut unwound = BTreeMap::<u32, Vec<Vec<u64>>>::new();
    for line in run.stdout.lines().filter_map(|line| line.strip_prefix("probe ")) {
        let (tid, addresses) = line.split_once(' ').unwrap();
        let addresses = addresses.split(' ').map(|hex| u64::from_str_radix(&hex[2..], 16).unwrap());
        unwound.entry(tid.parse().unwrap()).or_default().push(addresses.collect());
    }
    let probe = unwound.values().next().expect("no probe ran")[0][0];
    let bias = probe - symbols.start_of("probe");
    let function = |address: u64| symbols.at(address.wrapping_sub(bias));
    let nodes = report["call_tree"]["nodes"].as_array().unwrap();
    let in_program = || nodes.iter().filter(|node| node["image"] == *remote);
    let own_names: BTreeSet<&str> =
        in_program().map(|node| node["name"].as_str().unwrap()).collect();

    let (mut executed, mut counts) = (0, BTreeMap::<&str, (u64, u64)>::new());
    for (&tid, unwound) in &unwound {
        let traced: Vec<&Entry> = probes.iter().filter(|entry| entry.tid == tid).collect();
        let addresses: Vec<u64> =
            truth.thread(tid).into_iter().flat_map(|run| run.code.step_by(4)).collect();
        executed += addresses.len() as u64;
        for &address in &addresses {
            if let Some((range, name)) = function(address) {
                let (own, calls) = counts.entry(name).or_default();
                *own += 1;
                *calls += u64::from(address - bias == range.start);
            }
        }
        let positions = (0..).zip(&addresses).filter(|&(_, &address)| address == probe);
        let positions: Vec<u64> = positions.map(|(position, _)| position).collect();
        assert_eq!(traced.iter().map(|entry| entry.instruction).collect::<Vec<_>>(), positions);
        assert_eq!(traced.len(), unwound.len());
        for (traced, unwound) in traced.iter().zip(unwound) {
            // An interrupted instruction can be a function's first; a return address never is.
            let frames = unwound[1..].iter().rev().filter_map(|&address| function(address - 1));
            let unwound: Vec<&str> = frames.map(|(_, name)| name.as_str()).collect();
            // A tail call leaves no frame in memory.
            let replaced =
                |at: usize| traced.stack.get(at + 1).is_some_and(|next| next.mark == "jump");
            let live = traced.stack.iter().enumerate().filter(|&(at, _)| !replaced(at));
            let live = live.map(|(_, frame)| frame.name.as_str());
            let live: Vec<&str> = live.filter(|name| own_names.contains(name)).collect();
            let same = live.iter().zip(&unwound).all(|(shown, mangled)| is_same(shown, mangled));
            assert!(same && live.len() == unwound.len(), "traced {live:?}, unwound {unwound:?}");
        }
    }

    let mut traced = BTreeMap::<&str, (u64, u64)>::new();
    for node in nodes {
        let (own, calls) = traced.entry(node["name"].as_str().unwrap()).or_default();
        *own += node["self"].as_u64().unwrap();
        *calls += node["calls"].as_u64().unwrap();
    }
    for (mangled, counts) in counts.iter().filter(|(name, _)| **name != "_start") {
        let found = traced.iter().any(|(shown, sums)| is_same(shown, mangled) && sums == counts);
        assert!(found, "{mangled} ran {counts:?}: {traced:?}");
    }
    let mut flat = BTreeMap::<&str, (u64, u64)>::new();
    for function in report["functions"].as_array().unwrap() {
        let (own, calls) = flat.entry(function["name"].as_str().unwrap()).or_default();
        *own += function["self"].as_u64().unwrap();
        *calls += function["calls"].as_u64().unwrap();
    }
    assert_eq!(traced, flat);
    assert_eq!(report["call_tree"]["total"], executed);
    assert!(!notes.iter().any(|note| note.starts_with("gap")), "{notes:?}");
    Recording { report, probes, notes }
}

impl Recording {
    /// Whether the stack of some probe has these frames next to each other.
    #[track_caller]
    fn shows(&self, frames: &str) {
        let text = |entry: &Entry| {
            let frames = entry.stack.iter().map(|frame| format!("{}[{}]", frame.name, frame.mark));
            frames.collect::<Vec<_>>().join(" ").replace("[]", "")
        };
        let stacks: Vec<String> = self.probes.iter().map(text).collect();
        assert!(stacks.iter().any(|stack| stack.contains(frames)), "{frames}: {stacks:#?}");
    }
}

#[test]
fn c_with_tail_calls_stubs_recursion_longjmp_and_signals() {
    let Some(board) = Board::shared() else { return };
    let program = workload("stacks/flow.c", OPTIMIZED);
    let recording =
        record(&board, &program, &["--pin", "little", "--return-stack", "--cycles"], "");
    recording.shows("main tail_start tail_middle[jump] tail_end[jump] probe");
    recording.shows("main tail_through tail_end[jump] probe");
    recording.shows("main even tail_end[jump] probe");
    recording.shows("main sort qsort");
    recording.shows("fault on_fault[signal] probe");
    assert!(recording.notes.contains(&"unwound leap".into()));

    // A little core takes one cycle for each instruction and four more for each taken branch, and
    // reports them at a threshold.
    let tree = &recording.report["call_tree"];
    assert_eq!(tree["units"]["interpolated"][0], "cycles");
    let root = &tree["nodes"][0];
    let branches =
        &board.ask("analyze capture.trail --tree --weight branches")["call_tree"]["total"];
    let expected = root["total"].as_f64().unwrap() + 4.0 * branches.as_f64().unwrap();
    let ratio = root["total_cycles"].as_f64().unwrap() / expected;
    assert!((0.9..=1.01).contains(&ratio), "{root}");
    assert_eq!((&root["link"], &root["total"]), (&"call".into(), &tree["total"]));
}

#[test]
fn threads_that_bounce_between_clusters() {
    let Some(board) = Board::shared() else { return };
    let program = workload("stacks/flow.c", OPTIMIZED);
    for sinks in [&["--sink", "tmc_etf0", "--sink", "tmc_etf1"][..], &["--sink", "tmc_etr0"]] {
        let recording = record(&board, &program, sinks, "threads");
        recording.shows("worker bounce bounce bounce bounce bounce bounce probe");
        recording.shows("main bounce bounce bounce bounce bounce bounce probe");
    }
}

#[test]
fn cpp_with_throws_and_virtual_calls() {
    let Some(board) = Board::shared() else { return };
    let program = workload("stacks/throw.cpp", OPTIMIZED);
    let recording = record(&board, &program, &["--pin", "big", "--sink", "tmc_etr0"], "");
    assert_eq!(recording.probes.len(), 10);
    assert!(recording.notes.iter().any(|note| note.starts_with("unwound pass_on")));
    assert!(recording.notes.contains(&"landing frame inferred".into()));
}

fn rust_workload(folder: &Path) -> PathBuf {
    let (library, program) = (folder.join("libtraits.a"), folder.join("traits"));
    let script = "source scripts/lib/common.sh; require_rust; source scripts/lib/debian.sh
        source scripts/lib/rust-target.sh
        rustc --edition 2024 --crate-type staticlib --target $0 --sysroot \"$(target_sysroot $0)\" \
            -O -Clto -Cpanic=abort -Cforce-unwind-tables tests/workloads/stacks/traits.rs -o \"$1\"";
    let mut rustc = Command::new("bash");
    rustc.current_dir(repository()).args(["-ec", script, "aarch64-unknown-linux-musl"]);
    rustc.arg(&library).run().ok();
    let mut link = Command::new("aarch64-linux-gnu-gcc");
    link.arg(repository().join("tests/workloads/stacks/probe.c")).arg(library);
    link.args(["-O2", "-Wl,--gc-sections", "-o"]).arg(&program).run().ok();
    program
}

#[test]
fn rust_with_trait_objects_closures_and_drops() {
    let Some(board) = Board::shared() else { return };
    let folder = tempfile::tempdir().unwrap();
    let recording = record(&board, &rust_workload(folder.path()), &[], "");
    assert_eq!(recording.probes.len(), 8);
    recording.shows("<traits::Sum as traits::Expression>::value <traits::Literal as");
}

#[test]
fn a_crash_is_shown_with_its_stack_and_its_last_calls_and_branches() {
    let Some(board) = Board::shared() else { return };
    // Link statically, because tracing the kernel through a dynamic link is slow on the board.
    let program = board.push(&workload("stacks/flow.c", &["-O2", "-g", "-static"]));
    for flags in [&["--snapshot"][..], &["--kernel", "--sink", "tmc_etr0", "--buffer-size", "32M"]]
    {
        let mut record = board.coretrail();
        record.args(["record", "--etm"]).args(flags).args(["--", &program, "crash"]).run().exits(4);
        let capture = board.path("capture.trail");
        let ending = analyze(&capture)["ending"].take();
        let names = |list: &str| {
            let list = ending[list].as_array().unwrap().iter();
            list.map(|it| it["name"].as_str().unwrap_or("gap")).collect::<Vec<_>>()
        };
        assert_eq!(ending["exception"], "data fault");
        assert_eq!(names("stack")[..5], ["fault", "doomed", "doomed", "doomed", "main"]);
        assert!(names("calls").ends_with(&["doomed", "doomed", "doomed", "fault"]), "{ending}");
        let source = std::fs::read_to_string(repository().join("tests/workloads/stacks/flow.c"));
        let line =
            source.unwrap().lines().position(|line| line.contains("*nowhere = 1")).unwrap() + 1;
        assert!(
            ending["stack"][0]["source"].as_str().unwrap().ends_with(&format!("flow.c:{line}"))
        );
        let last = ending["branches"].as_array().unwrap().last().unwrap();
        assert_eq!((&last["kind"], &last["to"]["name"]), (&"call".into(), &"fault".into()));
        let text = coretrail().arg("analyze").arg(&capture).run().ok().stdout;
        assert!(text.contains("ends: data fault") && text.contains("Last branches"), "{text}");
    }

    // The kernel's frames are on top of the function that faulted.
    let mut export = board.coretrail();
    let folded = export.args(["export", "capture.trail", "--to", "folded", "-o", "-"]).run().ok();
    let of_fault = |line: &str| {
        line.contains(";main;doomed;doomed;doomed;fault;") && line.contains(";do_mem_abort;")
    };
    assert!(folded.stdout.lines().any(of_fault));
}
