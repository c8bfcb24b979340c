//! The first pass, which finds the callers that only later returns show.

use coretrail_input::{
    Input,
    model::{Filter, Scope},
};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::calls::{
    event::{Call, CallEvent, Moment, TrackId},
    steps::{Step, Steps},
};

/// This bounds the memory of the first pass. Further callers begin where they are revealed.
const MAX_REVEALED: usize = 1 << 18;

/// The callers below each unknown root, innermost first. A root has a number within its track.
pub(super) type Revealed = FxHashMap<(TrackId, u64), Vec<Call>>;

/// A frame on the stack whose caller is unknown.
#[derive(Clone, Copy)]
pub(super) struct OpenRoot {
    pub number: u64,
    /// The number of frames below it.
    pub depth: usize,
    /// How many of its callers returns have revealed so far.
    pub revealed: usize,
}

/// The state of one track.
#[derive(Clone, Default)]
pub(super) struct Surveyed {
    /// The number of unknown roots that it has had.
    pub roots: u64,
    pub open: Vec<OpenRoot>,
    pub stack: Vec<Call>,
    pub scope: Option<Scope>,
    pub admitted: bool,
    pub paused_at: Moment,
    instructions: u64,
}

pub(super) struct Survey<'a> {
    pub input: &'a Input,
    pub filter: &'a Filter,
    pub tracks: Vec<Surveyed>,
    pub revealed: Revealed,
    pub scopes: FxHashSet<Scope>,
    /// The number of instructions that the filter admits.
    pub instructions: u64,
    pub start: u64,
    /// The number of callers in `revealed`.
    kept: usize,
}

impl<'a> Survey<'a> {
    pub fn new(input: &'a Input, filter: &'a Filter) -> Self {
        Self {
            input,
            filter,
            tracks: Vec::new(),
            revealed: Revealed::default(),
            scopes: FxHashSet::default(),
            instructions: 0,
            start: u64::MAX,
            kept: 0,
        }
    }

    #[inline(never)]
    fn rare_step(&mut self, at: &Moment, step: Step) {
        let track = at.track.slot(&mut self.tracks);
        let ran = at.instructions - std::mem::replace(&mut track.instructions, at.instructions);
        self.instructions += if track.admitted { ran } else { 0 };
        match step {
            Step::Event(CallEvent::Resume | CallEvent::WindowEdge) => {
                track.scope = Some(at.scope);
                track.admitted = self.filter.admits(self.input, at.scope);
                self.start = self.start.min(at.time);
                self.scopes.insert(at.scope);
            }
            Step::Event(_) => track.paused_at = *at,
            Step::Open => {
                let depth = track.stack.len();
                track.open.push(OpenRoot { number: track.roots, depth, revealed: 0 });
                track.roots += 1;
            }
            Step::Reveal(call) => {
                track.stack.push(call);
                let Some(root) = track.open.last_mut() else { return };
                root.revealed += 1;
                if self.kept < MAX_REVEALED {
                    self.kept += 1;
                    self.revealed.entry((at.track, root.number)).or_default().push(call);
                }
            }
            Step::Close => _ = track.open.pop(),
            _ => {}
        }
    }
}

impl Steps for Survey<'_> {
    #[inline(always)]
    fn step(&mut self, at: &Moment, step: Step) {
        match step {
            Step::Enter(call) => at.track.slot(&mut self.tracks).stack.push(call),
            Step::Leave(_) => _ = at.track.slot(&mut self.tracks).stack.pop(),
            _ => self.rare_step(at, step),
        }
    }
}
