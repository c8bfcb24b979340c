//! Decodes the bytes of one source, and attributes their flow.

use std::{
    cell::{Cell, RefCell},
    collections::BTreeMap,
    ops::Range,
    sync::Arc,
};

use coretrail_code::tasks::ThreadId;
use coretrail_decode::{
    Address, Decoder, Edge, Event, Gap, GapReason, Graph, ImageId, Memory, Region, Resume, Sink,
    SpaceId, TimeMark, TimedPaths, Traversal,
};
use coretrail_format::records::TraceClock;
use coretrail_input::model::{ChunkId, Scope, SourceId};

use crate::flow::{
    attribute::{NoCode, Owners, Spaces},
    clock::time_base,
    health::Health,
    paths::Ruler,
    visitor::{Attribution, Detail, Visitor},
};

/// What all the lanes of one worker share.
pub(super) struct Workspace<'a> {
    pub graph: Graph,
    pub spaces: Spaces<'a>,
    pub health: Health,
    pub ruler: Ruler,
    /// This is room for the timestamps among some paths, without their cycle counts.
    pub timestamps: Vec<TimeMark>,
}

#[derive(Clone, Copy)]
pub(super) enum Step<'a> {
    Decode(&'a [u8]),
    Lose,
    Finish,
}

/// The lane of each source that has had any trace in a chunk. A lane is large, and even the
/// smallest node of the map has room for eleven values.
pub(super) type Lanes<'a> = BTreeMap<SourceId, Box<Lane<'a>>>;

/// How far one source's trace in one chunk has been decoded. Any worker can go on from there.
#[derive(Clone)]
pub(super) struct Lane<'a> {
    pub owners: Arc<Owners<'a>>,
    decoder: Decoder,
    state: State,
}

#[derive(Clone, Copy, PartialEq, Eq)]
struct State {
    by: Attribution,
    space: SpaceId,
    /// A loss was reported, and nothing has been decoded since.
    in_loss: bool,
    /// The trace is now of a process that is not a part of the target.
    is_foreign: bool,
}

impl<'a> Lane<'a> {
    /// Makes a lane that starts at `offset` in the source's stream, and knows nothing of the bytes
    /// before that.
    pub fn new(owners: Arc<Owners<'a>>, offset: u64) -> Self {
        let extent = &owners.extent;
        // Until its first timestamp, a chunk's trace counts as if it were from the chunk's start.
        let start = || extent.input.span().start.max(*extent.window.start());
        let is_outside_window =
            extent.input.window.is_some() && extent.input.is_outside_window(start());
        let by = Attribution {
            source: extent.id,
            scope: Scope { cpu: extent.source.cpu, thread: None, is_outside_window },
            assumed: false,
            region: Region::default(),
        };
        let decoder = Decoder::new(&extent.source.config).with_offset(offset);
        Self {
            owners,
            decoder,
            state: State { by, space: SpaceId(0), in_loss: false, is_foreign: false },
        }
    }

    /// Returns the offset of the next byte in the source's stream.
    pub fn offset(&self) -> u64 {
        self.decoder.offset()
    }

    /// Returns whether any further trace would give the same flow in both lanes.
    pub fn agrees_with(&self, other: &Self) -> bool {
        self.state == other.state && self.decoder.agrees_with(&other.decoder)
    }

    /// Takes one step. `turn_at` gives the [turn](Visitor::turn) of an offset in the stream.
    pub fn step(
        &mut self,
        step: Step<'_>,
        turn_at: &dyn Fn(u64) -> u32,
        workspace: &mut Workspace<'a>,
        visitor: &mut dyn Visitor,
    ) {
        let Self { owners, decoder, state } = self;
        let Workspace { graph, spaces, health, ruler, timestamps } = workspace;
        let spaces = &RefCell::new(spaces);
        let selection = &Cell::new(Selection::default());
        let memory = &mut Lookup { spaces, owners, selection };
        let input = owners.extent.input;
        let window = input.window.as_ref().and_then(|it| Some((it, time_base(input)?.clock)));
        let mut relay = Relay {
            window,
            chunk: owners.extent.chunk_id,
            detail: visitor.detail(),
            spaces,
            state,
            selection,
            turn_at,
            health,
            ruler,
            timestamps,
            visitor,
        };
        match step {
            Step::Decode(bytes) => decoder.decode(bytes, graph, memory, &mut relay),
            Step::Lose if decoder.offset() == 0 && !owners.extent.was_busy() => {}
            Step::Lose => decoder.lose(graph, memory, &mut relay),
            Step::Finish => decoder.finish(graph, memory, &mut relay),
        }
        health.sources[state.by.source.0].add_statistics(decoder.take_statistics());
    }
}

/// What the last call of [`Memory::select`] found. It applies from the next [`Event::Resume`] on.
#[derive(Clone, Copy, Default)]
struct Selection {
    thread: Option<ThreadId>,
    assumed: bool,
    offset: u64,
}

/// Finds the code for the decoder.
struct Lookup<'a, 'b> {
    spaces: &'b RefCell<&'b mut Spaces<'a>>,
    owners: &'b Owners<'a>,
    selection: &'b Cell<Selection>,
}

impl Memory for Lookup<'_, '_> {
    fn select(&mut self, resume: &Resume) -> SpaceId {
        let (thread, space) = self.owners.at(resume);
        let assumed = resume.context.assumed;
        self.selection.set(Selection { thread, assumed, offset: resume.offset });
        self.spaces.borrow_mut().id(space)
    }

    fn locate(&mut self, space: SpaceId, address: Address) -> Option<Region> {
        self.spaces.borrow_mut().locate(space, address).ok()
    }

    fn code(&mut self, image: ImageId) -> &[u8] {
        self.spaces.borrow().code(image)
    }

    fn ignores(&mut self, space: SpaceId) -> bool {
        self.spaces.borrow_mut().is_foreign(space)
    }
}

/// Keeps what an event of a foreign process says about the source as a whole. The last of its
/// timestamps is the one that dates the target's return.
fn without_foreign_flow(event: Event) -> Option<Event> {
    match event {
        Event::Gap(gap) if gap.reason != GapReason::NoImage => Some(event),
        Event::Context(_) | Event::Timestamp { .. } => Some(event),
        Event::End { .. } => Some(Event::End { stopped_at: None }),
        // For the target, the code of another process is as good as untraced.
        Event::Resume { .. } => Some(Event::TraceOn { stopped_at: None }),
        _ => None,
    }
}

/// Keeps the attribution and the health up to date, and passes the flow on.
struct Relay<'a, 'b> {
    /// The times that results count, and the conversion of timestamps to those times.
    window: Option<(&'a Range<u64>, TraceClock)>,
    chunk: ChunkId,
    detail: Detail,
    spaces: &'b RefCell<&'b mut Spaces<'a>>,
    state: &'b mut State,
    selection: &'b Cell<Selection>,
    turn_at: &'b dyn Fn(u64) -> u32,
    health: &'b mut Health,
    ruler: &'b mut Ruler,
    timestamps: &'b mut Vec<TimeMark>,
    visitor: &'b mut dyn Visitor,
}

impl Relay<'_, '_> {
    /// Notes in the health which code a gap lacks, or disagrees with.
    fn explain(&mut self, gap: Gap) {
        let State { by, space, .. } = *self.state;
        let locate = |address| self.spaces.borrow_mut().locate(space, address);
        match (gap.reason, gap.address) {
            (GapReason::NoImage, Some(address)) => {
                let why =
                    locate(address).map_or_else(|why| why, |found| NoCode::Image(found.image));
                self.health.no_code(why, address);
            }
            (GapReason::CodeMismatch, Some(address)) => {
                let image = locate(address).ok().map(|region| region.image);
                self.health.mismatch(image, address);
            }
            // The last edge ended in an indirect branch, for which no target came.
            (GapReason::CodeMismatch, None) => {
                self.health.mismatch(Some(by.region.image), by.region.start);
            }
            _ => {}
        }
    }
}

impl Sink for Relay<'_, '_> {
    #[inline]
    fn takes_paths(&self) -> bool {
        self.detail != Detail::Edges
    }

    #[inline]
    fn needs_time_in_place(&self) -> bool {
        self.detail > Detail::PathsAndTime
    }

    /// A timestamp that crosses an edge of the window changes the attribution in the middle of a path.
    #[inline]
    fn needs_in_place(&self, marks: &[TimeMark]) -> bool {
        let crosses = |(window, clock): (&Range<u64>, TraceClock)| {
            let mut times = marks.iter().filter_map(TimeMark::timestamp);
            let was_outside = self.state.by.scope.is_outside_window;
            times.any(|value| window.contains(&clock.nanoseconds(value)) == was_outside)
        };
        self.needs_time_in_place() || self.window.is_some_and(crosses)
    }

    #[inline]
    fn paths(&mut self, graph: &Graph, traversals: &[Traversal]) {
        self.timed_paths(graph, TimedPaths { traversals, marks: &[] });
    }

    #[inline]
    fn timed_paths(&mut self, graph: &Graph, paths: TimedPaths<'_>) {
        let marks = match self.detail {
            Detail::Paths => &[],
            Detail::PathsAndTimestamps => {
                self.timestamps.clear();
                self.timestamps.extend(paths.marks.iter().filter(|it| it.timestamp().is_some()));
                &self.timestamps[..]
            }
            _ => paths.marks,
        };
        let paths = self.ruler.place(graph, TimedPaths { marks, ..paths });
        self.visitor.paths(&self.state.by, graph, paths);
    }

    #[inline]
    fn edges(&mut self, graph: &Graph, edges: &[Edge]) {
        self.visitor.edges(&self.state.by, graph, edges);
    }

    #[inline]
    fn event(&mut self, graph: &Graph, event: Event) {
        let State { by, space, in_loss, is_foreign } = &mut *self.state;
        if let (Event::Timestamp { value, .. }, Some((window, clock))) = (event, self.window) {
            by.scope.is_outside_window = !window.contains(&clock.nanoseconds(value));
        }
        if let Event::Resume { space, .. } = event {
            *is_foreign = self.spaces.borrow_mut().is_foreign(space);
        }
        // Foreign code may have run since the last timestamp, so no block may get a share of that time.
        if *is_foreign && matches!(event, Event::Context(_)) {
            self.visitor.event(by, graph, Event::TraceOn { stopped_at: None });
        }
        let Some(event) = (if *is_foreign { without_foreign_flow(event) } else { Some(event) })
        else {
            return;
        };
        let health = &mut self.health.sources[by.source.0];
        match event {
            Event::Region(region) => by.region = region,
            Event::Timestamp { .. } | Event::Cycles(_) if self.detail == Detail::Paths => return,
            Event::Resume { space: chosen, .. } => {
                let Selection { thread, assumed, offset } = self.selection.get();
                by.scope.thread = thread;
                by.assumed = assumed;
                *space = chosen;
                *in_loss = false;
                health.resumes += 1;
                self.visitor.turn((self.turn_at)(offset));
            }
            Event::End { .. } => self.visitor.turn(u32::MAX),
            Event::Context(context) => health.context_assumed |= context.assumed,
            Event::UnknownPath { instructions, .. } => {
                health.unknown_paths += 1;
                health.unknown_path_instructions += u64::from(instructions.unwrap_or(0));
            }
            Event::Disagreement(address) | Event::Redirect { from: address, .. } => {
                let region = self.spaces.borrow_mut().locate(*space, address);
                self.health.mismatch(region.ok().map(|region| region.image), address);
            }
            Event::Gap(gap) => {
                // One loss can show as a record, as a barrier and as bytes before a sync point.
                // It is reported only once.
                let is_loss = matches!(gap.reason, GapReason::Lost | GapReason::Unsynced);
                if is_loss && std::mem::replace(in_loss, true) {
                    return;
                }
                health.add_gap(self.chunk, &gap);
                self.explain(gap);
                self.visitor.turn((self.turn_at)(gap.offset));
            }
            _ => {}
        }
        self.visitor.event(&self.state.by, graph, event);
    }
}
