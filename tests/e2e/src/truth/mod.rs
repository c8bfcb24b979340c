//! Compares decoded trace with what the emulator really executed.
//!
//! For each thread on each CPU: no decoded instruction may be false or out of order, and every
//! stretch that is missing must lie in a reported gap.

mod decoded;
mod matching;

use std::ops::Range;

use coretrail_board::truth::Entry;

pub use decoded::Decoded;
use decoded::Item;
use matching::Mismatch;

/// The part of the execution that a recording should contain. The default is a command, from its
/// `execve` to its exit.
#[derive(Clone, Debug, Default)]
pub struct Extent {
    /// The recording may begin while the threads are already running.
    pub late_start: bool,
    /// The recording may end while the threads are still running.
    pub early_end: bool,
    /// Code may be missing wherever the trace unit says that it starts again.
    pub restarts: bool,
    /// Only this code is compared, on both sides.
    pub code: Option<Range<u64>>,
    /// Only these threads are compared. By default, all that have a decoded range.
    pub threads: Option<Vec<u32>>,
}

/// How much of the compared execution was decoded.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Coverage {
    /// Instructions that executed, since each thread's last `execve`.
    pub executed: u64,
    /// Instructions that were decoded.
    pub decoded: u64,
}

/// Consecutive instructions that a thread executed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Executed {
    /// The CPU that ran them.
    pub cpu: usize,
    /// Their addresses.
    pub code: Range<u64>,
}

/// What every CPU executed in AArch64, from [`Board::with_truth`](crate::Board::with_truth).
pub struct Truth {
    cpus: Vec<Vec<Entry>>,
}

/// One thread's instructions on one CPU.
#[derive(Clone, Default)]
struct History {
    addresses: Vec<u64>,
    /// How many of them came before the thread's last `execve`.
    before_exec: usize,
}

impl Truth {
    pub(crate) fn new(cpus: Vec<Vec<Entry>>) -> Self {
        Self { cpus }
    }

    /// A thread's runs in order, across CPUs, since its last `execve`.
    pub fn thread(&self, thread: u32) -> Vec<Executed> {
        let (mut runs, before_exec) = self.runs(thread);
        runs.split_off(before_exec)
    }

    /// All of a thread's runs in order, and how many came before its last `execve`.
    fn runs(&self, thread: u32) -> (Vec<Executed>, usize) {
        // The model writes a time whenever the thread may have changed, or moved.
        let mut stints = Vec::new();
        for (cpu, log) in self.cpus.iter().enumerate() {
            for stint in log.chunk_by(|_, next| !matches!(next, Entry::Time(_))) {
                if let [Entry::Time(time), Entry::Run { context_id, .. }, ..] = *stint
                    && context_id == thread
                {
                    stints.push((time, cpu, stint));
                }
            }
        }
        stints.sort_by_key(|&(time, ..)| time);

        let (mut runs, mut before_exec) = (Vec::new(), 0);
        for (_, cpu, stint) in stints {
            for entry in stint {
                match *entry {
                    Entry::Run { start, instructions, .. } => {
                        runs.push(Executed {
                            cpu,
                            code: start..start + 4 * u64::from(instructions),
                        });
                    }
                    Entry::Exec => before_exec = runs.len(),
                    Entry::Time(_) => {}
                }
            }
        }
        (runs, before_exec)
    }

    /// Asserts that every decoded instruction really ran, and that the gaps account for every
    /// missing one.
    #[track_caller]
    pub fn check(&self, decoded: &Decoded, extent: &Extent) -> Coverage {
        let all = || {
            decoded
                .threads()
                .into_iter()
                .map(|thread| thread.expect("a range has no thread"))
                .collect()
        };
        let threads: Vec<u32> = extent.threads.clone().unwrap_or_else(all);
        let mut coverage = Coverage::default();
        for thread in threads {
            for (cpu, history) in self.histories(thread, extent).iter().enumerate() {
                let items = decoded.cpus.get(&cpu).map_or(&[][..], Vec::as_slice);
                let stretches = stretches(items, thread, extent);
                if let Err(mismatch) =
                    matching::check(&history.addresses, &stretches, history.before_exec)
                {
                    panic!(
                        "thread {thread} on CPU {cpu}: {}",
                        explain(mismatch, &history.addresses, &stretches)
                    );
                }
                coverage.executed += (history.addresses.len() - history.before_exec) as u64;
                coverage.decoded +=
                    stretches.iter().map(|stretch| stretch.len() as u64).sum::<u64>();
            }
        }
        assert!(coverage.decoded > 0, "nothing was decoded");
        coverage
    }

    fn histories(&self, thread: u32, extent: &Extent) -> Vec<History> {
        let mut histories = vec![History::default(); self.cpus.len()];
        let (runs, before_exec) = self.runs(thread);
        for (index, run) in runs.into_iter().enumerate() {
            let history = &mut histories[run.cpu];
            append(&mut history.addresses, run.code, extent);
            if index < before_exec {
                history.before_exec = history.addresses.len();
            }
        }
        histories
    }
}

fn append(addresses: &mut Vec<u64>, mut code: Range<u64>, extent: &Extent) {
    if let Some(compared) = &extent.code {
        code = code.start.max(compared.start)..code.end.min(compared.end);
    }
    while code.start < code.end {
        addresses.push(code.start);
        code.start += 4;
    }
}

/// A thread's decoded instructions, split wherever its CPU's trace has a gap.
fn stretches(items: &[Item], thread: u32, extent: &Extent) -> Vec<Vec<u64>> {
    let mut stretches = vec![Vec::new(); 1 + usize::from(extent.late_start)];
    for item in items {
        match *item {
            Item::Gap => stretches.push(Vec::new()),
            Item::Range { start, end, thread: owner } if owner == Some(thread) => {
                append(stretches.last_mut().unwrap(), start..end, extent);
            }
            Item::TraceOn if extent.restarts => stretches.push(Vec::new()),
            Item::Range { .. } | Item::TraceOn => {}
        }
    }
    stretches.extend(extent.early_end.then(Vec::new));
    stretches
}

fn explain(mismatch: Mismatch, executed: &[u64], stretches: &[Vec<u64>]) -> String {
    let around = |addresses: &[u64], at: usize| {
        let (before, after) = addresses.split_at(at);
        format!("{:x?} then {:x?}", &before[at.saturating_sub(8)..], &after[..after.len().min(8)])
    };
    match mismatch {
        Mismatch::Missing(missing) => format!(
            "instructions {missing:?} of {} are missing, and no gap is reported\n  executed {}",
            executed.len(),
            around(executed, missing.start),
        ),
        Mismatch::False { stretch, from, matched, at } => format!(
            "stretch {stretch} of {}, with {} instructions, did not execute after instruction {from} of {}; \
             its first {matched} did, at {at}\n  decoded  {}\n  executed {}",
            stretches.len(),
            stretches[stretch].len(),
            executed.len(),
            around(&stretches[stretch], matched),
            around(executed, at + matched),
        ),
    }
}
