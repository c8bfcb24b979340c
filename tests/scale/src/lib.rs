//! Makes captures of any size, in the agent's forms, whose true counts are known.
//!
//! The device has eight CPUs. Its threads take turns to call into each library that their process
//! maps, and every library holds the same tree of functions.

mod capture;
mod program;
mod samples;
mod tasks;
mod trace;

use std::io::{self, Write};

use coretrail_format::records::End;

pub use program::elf;
pub use tasks::{FIRST_TID, path_of};

pub const KIB: u64 = 1 << 10;
pub const MIB: u64 = 1 << 20;
const CPUS: u32 = 8;

#[derive(Clone, Copy, Debug)]
pub struct Recipe {
    /// Bytes of the file for trace, with its switches and losses.
    pub trace: u64,
    /// Bytes of trace in one read of a sink.
    pub chunk: u64,
    /// A thread leaves its CPU after about this many bytes of trace. It is less than `chunk`.
    pub visit: u64,
    /// Each cluster has its own sink, which often wraps, and the trace has timestamps.
    pub by_cluster: bool,
    /// Bytes of the file for samples, which have stacks.
    pub samples: u64,
    /// Bytes of samples in one frame, before compression.
    pub batch: u64,
    /// Four to a process.
    pub threads: u32,
    /// For each process.
    pub maps: u32,
    /// At least two if `maps` is: a program that is mapped twice in a row counts as moved.
    pub images: u32,
    /// Trace and samples repeat after this many bytes, or once every thread has run.
    pub unique: u64,
    /// The ID of a thread whose reaching a trigger ended the recording.
    pub trigger: Option<u32>,
}

impl Recipe {
    /// A few processes, and as yet neither trace nor samples.
    pub const BASE: Self = Self {
        trace: 0,
        chunk: 16 * MIB,
        visit: 900,
        by_cluster: false,
        samples: 0,
        batch: 160 * KIB,
        threads: 32,
        maps: 4,
        images: 8,
        unique: 4 * MIB,
        trigger: None,
    };

    pub fn write(&self, out: impl Write) -> io::Result<Truth> {
        let mut capture = capture::Capture::start(out);
        let mut truth = Truth::default();
        tasks::begin(self, &mut capture)?;
        trace::write(self, &mut capture, &mut truth)?;
        samples::write(self, &mut capture, &mut truth)?;
        tasks::end(self, &mut capture)?;
        capture.push(&End { time: capture.time }, &[])?;
        Ok(truth)
    }
}

/// What a capture holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Truth {
    pub instructions: u64,
    pub calls: u64,
    pub samples: u64,
    /// The sum of the samples' periods.
    pub period: u64,
}
