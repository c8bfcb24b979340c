//! The calls of trace as a stream.
//!
//! Where trace starts in the middle of a stack, only later returns show the callers, but a viewer
//! needs them first. So there are two passes. The first finds those callers, and leaves an index of
//! checkpoints. The second delivers all the calls, or just one [`Window`] of them.

mod index;
mod player;
mod survey;

use std::{io, sync::Mutex};

use coretrail_code::tasks::ThreadId;
use coretrail_format::Finding;
use coretrail_input::{
    Input,
    model::{Filter, Scope},
    progress::ProgressFn,
};
use rustc_hash::FxHashMap;

pub use index::{Axis, CallStart, Window};
pub use player::CallSink;

use super::{
    event::TrackId,
    legs::{LegWriter, Legs},
    machine::{Machine, Shard},
    timing::Timing,
    tree::TimeUnit,
};
use crate::{
    flow::{
        Health, Visitors,
        ordered::{Bookmark, OrderedWalk, Stretch},
    },
    profile::Functions,
};
use index::{Clip, FirstCall, Index};
use player::{Player, Script};
use survey::Survey;

/// What the first pass over the trace has learned.
pub struct Timeline<'a> {
    /// Every function that ran.
    pub functions: Functions,
    /// The unit of [`Moment::time`](super::Moment::time), if the trace has timestamps.
    pub time_unit: Option<TimeUnit>,
    /// Whether the trace has cycle counts.
    pub has_cycles: bool,
    /// The time that viewers show as 0. For nanoseconds, it is the start of the recording.
    pub start: u64,
    /// The number of instructions that the filter admits.
    pub instructions: u64,
    /// Every CPU and thread on which anything ran, whether or not the filter admits it.
    pub scopes: Vec<Scope>,
    /// The health of all the trace, without its counts of instructions.
    pub health: Health,
    /// The findings about stacks.
    pub findings: Vec<Finding>,
    /// If this is set, [`Self::play`] delivers only this call and what happened inside it.
    pub only: Option<CallStart>,
    jobs: usize,
    /// The functions under the IDs that the checkpoints use.
    surveyed_functions: Mutex<Functions>,
    tracks: FxHashMap<ThreadId, TrackId>,
    script: Script<'a>,
    index: Index<'a>,
}

impl<'a> Timeline<'a> {
    /// Returns the track of a thread, if the thread ran in the trace.
    pub fn track_of(&self, thread: ThreadId) -> Option<TrackId> {
        self.tracks.get(&thread).copied()
    }

    /// Delivers all the calls, and stops at the sink's first error.
    pub fn play(&self, progress: ProgressFn<'_>, sink: &mut impl CallSink) -> io::Result<()> {
        if let Some(CallStart { track, instructions }) = self.only {
            let window = Window { track, axis: Axis::Instructions, range: instructions..u64::MAX };
            let mut sink = FirstCall { sink, below: None, has_ended: false };
            return self.play_window(&window, progress, &mut sink);
        }
        let input = self.script.input;
        let timing = Timing::new(input, Player::new(&self.script, sink));
        self.run(Machine::new(input, Shard::ALL, timing), None, progress)
    }

    /// Delivers those events of [`Self::play`] that lie in a window, with the same stacks. It
    /// decodes only from the last checkpoint before the window to the window's end.
    pub fn play_window(
        &self,
        window: &Window,
        progress: ProgressFn<'_>,
        sink: &mut impl CallSink,
    ) -> io::Result<()> {
        let input = self.script.input;
        let shard = Shard::only(window.track);
        let mut player = Player::new(&self.script, Clip { window, sink, is_past: false });
        let checkpoint = self.index.before(window);
        let machine = match checkpoint.map(|checkpoint| &checkpoint.machine) {
            Some(machine) => {
                let surveyed = machine.out.out.get(window.track.index());
                surveyed.into_iter().for_each(|surveyed| player.seek(window.track, surveyed));
                machine.fork(shard, machine.out.fork(player))
            }
            None => Machine::new(input, shard, Timing::new(input, player)),
        };
        let from = checkpoint.map(|checkpoint| &checkpoint.bookmark);
        self.run(machine, from, progress)
    }

    fn run<S: CallSink>(
        &self,
        mut machine: Machine<Timing<Player<'_, S>>>,
        from: Option<&Bookmark<'a>>,
        progress: ProgressFn<'_>,
    ) -> io::Result<()> {
        let input = self.script.input;
        let worker = &|| (LegWriter::new(input, &self.surveyed_functions, 0), Visitors::new());
        let stops = |player: &Player<'_, S>| player.result.is_err() || player.sink.is_done();
        OrderedWalk { input, jobs: self.jobs, progress, worker, from }.run(|merge| {
            while !stops(&machine.out.out)
                && let Some(stretch) = merge.next()
            {
                stretch.play(&mut machine);
            }
        });
        match stops(&machine.out.out) {
            true => machine.out.out.result,
            false => machine.finish().0.out.result,
        }
    }
}

/// Makes the first pass, in a walk that other results may share.
pub(super) struct Surveyor<'a> {
    machine: Machine<Timing<Survey<'a>>>,
    index: Index<'a>,
}

impl<'a> Surveyor<'a> {
    pub fn new(input: &'a Input, filter: &'a Filter) -> Self {
        let timing = Timing::new(input, Survey::new(input, filter));
        Self { machine: Machine::new(input, Shard::ALL, timing), index: Index::new() }
    }

    /// Reads the next stretch. `bytes` and `bookmark` describe the point just after it.
    pub fn read(
        &mut self,
        stretch: &Stretch<'a, Legs>,
        bytes: u64,
        bookmark: impl FnOnce() -> Bookmark<'a>,
    ) {
        stretch.play(&mut self.machine);
        self.index.advance(bytes, bookmark, &self.machine);
    }

    /// The second pass will use up to `jobs` threads.
    pub fn finish(self, mut functions: Functions, health: Health, jobs: usize) -> Timeline<'a> {
        let tracks = self.machine.threads.clone();
        let (Timing { out: survey, seen, .. }, cuts) = self.machine.finish();
        let Survey { input, filter, revealed, scopes, instructions, start, .. } = survey;
        let first_record = Some(input.span().start).filter(|&time| time > 0).unwrap_or(start);
        let surveyed_functions = Mutex::new(functions.clone());
        // Workers number the functions in the order in which they happen to meet them.
        let new_ids = functions.sort();
        Timeline {
            functions,
            time_unit: seen.time_unit,
            has_cycles: seen.has_cycles,
            start: if seen.time_unit == Some(TimeUnit::Nanoseconds) {
                start.min(first_record)
            } else {
                start
            },
            only: None,
            instructions,
            scopes: scopes.into_iter().collect(),
            health,
            findings: cuts.findings(),
            jobs,
            surveyed_functions,
            tracks,
            script: Script { input, filter, revealed, new_ids },
            index: self.index,
        }
    }
}
