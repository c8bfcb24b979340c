//! What the tests of this binary have in common.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::process::Command;

use coretrail_e2e::truth::{Coverage, Decoded, Extent, Truth};
use coretrail_e2e::{
    Board, FREESTANDING, RunExt, Running, analyze, finding_codes, function, wait_until, workload,
};
use serde_json::Value;

pub const BOTH_ETFS: &str = "--sink tmc_etf0 --sink tmc_etf1";
/// Arguments for `calls`, whose counts [`assert_known_counts`] knows.
pub const BOTH_CLUSTERS: &str = "0 1000 3 2000";

pub fn program(name: &str) -> PathBuf {
    workload(&format!("trace/{name}.c"), FREESTANDING)
}

/// Builds `lifecycle.c`, whose calls into libraries are bound lazily.
pub fn lifecycle() -> PathBuf {
    workload("trace/lifecycle.c", &["-O1", "-g", "-pthread", "-Wl,-z,lazy"])
}

/// `coretrail record --etm`, with the arguments split at spaces.
pub fn record(board: &Board, arguments: &str) -> Command {
    let mut command = board.coretrail();
    command.args(["record", "--etm"]).args(arguments.split_whitespace());
    command
}

/// Starts a recording, and returns once its command has printed `done`. The ground truth can end
/// there. Otherwise it would also log the agent compressing megabytes of code.
pub fn start_until_done(command: &mut Command) -> Running {
    let mut recorder = command.start();
    wait_until("the command", || recorder.stdout().contains("done") || recorder.has_ended());
    recorder
}

pub fn capture(board: &Board) -> PathBuf {
    board.path("capture.trail")
}

/// A capture, and what really executed while it was recorded.
pub struct Recording {
    pub truth: Truth,
    pub decoded: Decoded,
    pub report: Value,
}

impl Recording {
    #[track_caller]
    pub fn make(board: &Board, arguments: &str) -> Self {
        let (_, truth) = board.with_truth(|| record(board, arguments).run().ok());
        Self::read(&capture(board), truth)
    }

    #[track_caller]
    pub fn read(capture: &Path, truth: Truth) -> Self {
        Self { truth, decoded: Decoded::of(capture), report: analyze(capture) }
    }

    /// Asserts that every decoded instruction ran, and that every missing one is in a gap.
    #[track_caller]
    pub fn assert_true(&self, extent: &Extent) -> Coverage {
        self.truth.check(&self.decoded, extent)
    }

    /// Asserts that the whole command was decoded, and that no finding says otherwise.
    #[track_caller]
    pub fn assert_exact(&self) {
        let coverage = self.assert_true(&Extent::default());
        let trace = &self.report["trace"];
        assert_eq!(trace["gaps"], 0, "{:#}", self.report["findings"]);
        assert!(coverage.decoded >= coverage.executed, "{coverage:?}");
        assert_eq!(trace["instructions"], coverage.decoded);
        assert!(
            !finding_codes(&self.report).contains(&"trace-lost"),
            "{:#}",
            self.report["findings"]
        );
    }

    /// Like [`assert_true`](Self::assert_true), but also asserts that any loss has a finding.
    #[track_caller]
    pub fn assert_accounted_for(&self) -> Coverage {
        let coverage = self.assert_true(&Extent::default());
        let owned_up = finding_codes(&self.report).contains(&"trace-lost");
        assert!(
            owned_up || coverage.decoded >= coverage.executed,
            "{coverage:?}: {:#}",
            self.report["findings"]
        );
        coverage
    }

    #[track_caller]
    pub fn calls(&self, name: &str) -> u64 {
        function(&self.report, name)["calls"].as_u64().unwrap()
    }

    /// The only thread that was traced.
    #[track_caller]
    pub fn thread(&self) -> u32 {
        match Vec::from_iter(self.decoded.threads())[..] {
            [Some(thread)] => thread,
            ref threads => panic!("expected one thread, not {threads:?}"),
        }
    }
}

pub fn function_names(report: &Value) -> Vec<&str> {
    report["functions"]
        .as_array()
        .unwrap()
        .iter()
        .map(|entry| entry["name"].as_str().unwrap())
        .collect()
}

/// The report on only some CPUs or threads.
#[track_caller]
pub fn analyze_only(capture: &Path, flag: &str, value: &str) -> Value {
    coretrail_e2e::coretrail()
        .arg("analyze")
        .arg(capture)
        .args([flag, value, "--format", "json"])
        .run()
        .ok()
        .json()
}

/// Checks a capture of `calls 0 1000 3 2000`, given the sinks of the two clusters.
#[track_caller]
pub fn assert_known_counts(capture: &Path, sinks: [&str; 2]) {
    let report = analyze(capture);
    assert_eq!(report["trace"]["gaps"], 0, "{report:#}");
    assert_eq!(report["trace"]["assumed_instructions"], 0);
    assert_eq!(function(&report, "leaf")["calls"], 3000);
    for (cpu, cluster, sink, leaves) in [(0, "little", sinks[0], 1000), (3, "big", sinks[1], 2000)]
    {
        let entry =
            report["cpus"].as_array().unwrap().iter().find(|entry| entry["cpu"] == cpu).unwrap();
        assert_eq!([&entry["cluster"], &entry["sink"]], [cluster, sink]);

        let part = analyze_only(capture, "--cluster", cluster);
        let calls =
            ["leaf", "fib", "phase"].map(|name| function(&part, name)["calls"].as_u64().unwrap());
        assert_eq!(calls, [leaves, 177, 1], "on the {cluster} cluster");
    }
}

pub fn addresses(text: &str) -> Vec<u64> {
    text.lines().map(|line| u64::from_str_radix(line.trim(), 16).unwrap()).collect()
}

/// Runs a program on the board under `launcher`, and returns the ground truth of its instructions.
pub fn executed(board: &Board, launcher: &str, command: &str) -> Vec<u64> {
    let (_, truth) = board.with_truth(|| {
        board.shell(&format!("{launcher} sh -c 'echo $$ >pid; exec {command}'")).ok()
    });
    let thread = board.shell("cat pid").ok().stdout.trim().parse().unwrap();
    truth.thread(thread).into_iter().flat_map(|run| run.code.step_by(4)).collect()
}

/// A function's addresses, according to binutils.
pub fn address_of(program: &Path, name: &str) -> Range<u64> {
    let symbols =
        Command::new("aarch64-linux-gnu-nm").arg("--print-size").arg(program).run().ok().stdout;
    let line = symbols.lines().find(|line| line.ends_with(&format!(" {name}"))).unwrap();
    let mut numbers = line.split(' ').map(|word| u64::from_str_radix(word, 16).unwrap());
    let start = numbers.next().unwrap();
    start..start + numbers.next().unwrap()
}

/// Waits until a process of this name runs on the board, and returns its ID.
pub fn wait_for_process(board: &Board, name: &str) -> u32 {
    let mut pid = None;
    wait_until(name, || {
        pid = board.shell(&format!("pidof {name}")).stdout.trim().parse().ok();
        pid.is_some()
    });
    pid.unwrap()
}

/// Like [`wait_for_process`], but also waits until its main thread has exited.
pub fn wait_for_leaderless(board: &Board, name: &str) -> u32 {
    let pid = wait_for_process(board, name);
    let is_zombie = format!("grep -q '^State:.Z' /proc/{pid}/status");
    wait_until("the main thread's exit", || board.shell(&is_zombie).code == Some(0));
    pid
}

/// Runs a script on the board when dropped, to undo what a test changed even if it fails.
pub struct Undo<'a>(pub &'a Board, pub String);

impl Drop for Undo<'_> {
    fn drop(&mut self) {
        self.0.shell(&self.1);
    }
}
