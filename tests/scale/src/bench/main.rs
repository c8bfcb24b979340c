//! The program behind `scripts/bench scale`.

mod measure;
mod subject;

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::Parser;
use coretrail_scale::{KIB, MIB, Recipe};
use subject::Subject;

/// Holds `coretrail analyze` to its bounds on generated captures, and checks every result.
///
/// A large capture must fit in the heap, and ten times anything must cost about ten times the CPU
/// time at most.
#[derive(Clone, Parser)]
#[command(name = "scripts/bench scale")]
struct Options {
    #[arg(long, hide = true)]
    coretrail: PathBuf,
    /// Where the captures are made
    #[arg(long, value_name = "DIR")]
    scratch: PathBuf,
    /// The size of the large captures
    #[arg(long, value_name = "MIB", default_value_t = 1024)]
    size: u64,
    /// The bound on the heap for the large captures
    #[arg(long, value_name = "MIB", default_value_t = 300)]
    heap: u64,
    /// Only the rows whose first column holds one of these words
    #[arg(long, value_name = "WORD", value_delimiter = ',')]
    only: Vec<String>,
    /// Run all three reports on every large capture, which takes three times as long
    #[arg(long)]
    all: bool,
    /// Keep the captures, and say where
    #[arg(long)]
    keep: bool,
}

/// Ten times the input may cost a little more than ten times the time, because larger tables fit
/// the caches less well.
const MOST_RATIO: f64 = 12.0;

const FLAT: &[&str] = &[];
const BY_THREAD: &[&str] = &["--by", "thread"];
const TREE: &[&str] = &["--tree", "--percent-limit", "0.5"];
const REPORTS: [&[&str]; 3] = [FLAT, BY_THREAD, TREE];

impl Options {
    fn wants(&self, name: &str) -> bool {
        self.only.is_empty() || self.only.iter().any(|word| name.contains(word))
    }
}

fn main() -> Result<()> {
    let options = Options::parse();
    let failures = heap(&options)? + time(&options)?;
    ensure!(failures == 0, "{failures} of the rows failed");
    Ok(())
}

/// Prints a row, and returns 1 if it failed.
fn row(name: &str, report: &[&str], figures: Result<String>) -> usize {
    let report = report.iter().copied().take_while(|&flag| flag != TREE[1]).collect::<Vec<_>>();
    let failed = figures.is_err().into();
    let figures = figures.unwrap_or_else(|error| format!("FAILED: {error}"));
    println!("{name:24} analyze {:12} {figures}", report.join(" "));
    failed
}

fn heap(options: &Options) -> Result<usize> {
    let size = options.size * MIB;
    let trace = Recipe { trace: size, visit: 8 * KIB, threads: 200, maps: 2, ..Recipe::BASE };
    let samples = Recipe { samples: size, threads: 200, maps: 2, ..Recipe::BASE };
    let cases: [(_, _, &[_]); 5] = [
        ("ETR, 16 MiB chunks", trace, &[FLAT]),
        ("ETFs, 64 KiB chunks", Recipe { chunk: 64 * KIB, by_cluster: true, ..trace }, &[TREE]),
        ("ETR, 1 KiB chunks", Recipe { chunk: KIB, visit: 900, ..trace }, &[FLAT]),
        ("stacks", samples, &[FLAT]),
        // perf.data takes that much more room for the same samples.
        ("perf.data of stacks", Recipe { samples: size / 8, ..samples }, &[BY_THREAD, TREE]),
    ];
    let mut failures = 0;
    for (name, recipe, reports) in cases.into_iter().filter(|(name, ..)| options.wants(name)) {
        let mut subject = Subject::capture(options, recipe)?;
        if name.starts_with("perf.data") {
            subject = subject.into_perf_data()?;
        }
        let mib = subject.bytes()? / MIB;
        for report in if options.all { &REPORTS } else { reports } {
            let figures = subject.analyze(report).map(|cost| {
                format!(
                    "{mib:5} MiB of input {:4} MiB of heap {:6.1} s of CPU",
                    cost.heap / MIB,
                    cost.seconds
                )
            });
            failures += row(name, report, figures);
        }
    }
    Ok(failures)
}

fn time(options: &Options) -> Result<usize> {
    // These rows judge time. Their heap is shown, and follows the amount of code that ran.
    let options = &Options { heap: 10 * options.heap, ..options.clone() };
    // More threads, maps and images come with more trace and samples, so that all of them run.
    let busy = |times: u32| {
        let bytes = u64::from(times) * 512 * KIB;
        Recipe { trace: bytes, samples: bytes / 8, unique: bytes, threads: 4, ..Recipe::BASE }
    };
    let cases: [(_, &dyn Fn(u32) -> Recipe); 5] = [
        ("10x trace", &|times| Recipe { trace: u64::from(times) * 2 * MIB, ..Recipe::BASE }),
        ("10x samples", &|times| Recipe { samples: u64::from(times) * MIB, ..Recipe::BASE }),
        ("10x threads", &|times| Recipe { threads: times * 100, maps: 1, ..busy(times) }),
        ("10x maps", &|times| Recipe { maps: times * 5000, ..busy(times) }),
        ("10x images", &|times| Recipe { maps: times * 50, images: times * 50, ..busy(times) }),
    ];
    let mut failures = 0;
    for (name, recipe) in cases.into_iter().filter(|(name, _)| options.wants(name)) {
        let subjects =
            [Subject::capture(options, recipe(1))?, Subject::capture(options, recipe(10))?];
        for report in REPORTS {
            failures += row(name, report, ratio(&subjects, report));
        }
    }
    Ok(failures)
}

/// The two take turns on one thread, and the faster of two runs counts.
fn ratio(subjects: &[Subject<'_>; 2], report: &[&str]) -> Result<String> {
    let (mut best, mut heap) = ([f64::MAX; 2], 0);
    for _ in 0..2 {
        for (best, subject) in best.iter_mut().zip(subjects) {
            let cost = subject.analyze(&[report, &["--jobs", "1"]].concat())?;
            (*best, heap) = (best.min(cost.seconds), heap.max(cost.heap / MIB));
        }
    }
    let ([one, ten], ratio) = (best, best[1] / best[0]);
    let figures = format!("{one:6.3} s to {ten:6.3} s {heap:4} MiB of heap {ratio:6.1}x");
    ensure!(ratio <= MOST_RATIO, figures);
    Ok(figures)
}
