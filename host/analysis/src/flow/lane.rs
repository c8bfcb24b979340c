//! The decoding of one source in one chunk.

use std::cell::{Cell, RefCell};

use coretrail_code::tasks::ThreadId;
use coretrail_decode::{
    Address, Decoder, Edge, Event, Gap, GapReason, Graph, ImageId, Memory, Region, Resume, Sink,
    SpaceId,
};
use coretrail_input::model::{ChunkId, Scope};

use super::{
    Health, Place, Visitor,
    attribute::{Extent, NoCode, Owners, Spaces},
};

/// What all the lanes of one thread share.
pub(super) struct Shared<'a> {
    pub graph: Graph,
    pub spaces: Spaces<'a>,
    pub health: Health,
}

pub(super) enum Step<'a> {
    Decode(&'a [u8]),
    Lose,
    Finish,
}

pub(super) struct Lane<'a> {
    owners: Owners<'a>,
    chunk: ChunkId,
    at: Checkpoint,
}

/// How far a lane has come. Another thread's lane can go on from it.
#[derive(Clone)]
pub(super) struct Checkpoint {
    decoder: Decoder,
    state: State,
}

#[derive(Clone, Copy, PartialEq, Eq)]
struct State {
    place: Place,
    space: SpaceId,
    /// A loss was reported, and nothing has been decoded since.
    in_loss: bool,
}

impl Checkpoint {
    fn new(extent: &Extent<'_>, offset: u64) -> Self {
        let scope = Scope { cpu: extent.source.cpu, thread: None };
        let place = Place { source: extent.id, scope, assumed: false, region: Region::default() };
        Self {
            decoder: Decoder::new(&extent.source.config).with_offset(offset),
            state: State { place, space: SpaceId(0), in_loss: false },
        }
    }

    /// Whether any further trace would decode alike from both.
    pub fn agrees_with(&self, other: &Self) -> bool {
        self.state == other.state && self.decoder.agrees_with(&other.decoder)
    }
}

impl<'a> Lane<'a> {
    pub fn new(extent: Extent<'a>, chunk: ChunkId) -> Self {
        Self { at: Checkpoint::new(&extent, 0), owners: Owners::new(extent), chunk }
    }

    pub fn checkpoint(&self) -> Checkpoint {
        self.at.clone()
    }

    /// Goes on from a checkpoint, or else from the start of the chunk.
    pub fn restore(&mut self, checkpoint: Option<Checkpoint>) {
        self.at = checkpoint.unwrap_or_else(|| Checkpoint::new(&self.owners.extent, 0));
    }

    /// Goes on from `offset` in the source's stream, knowing nothing of what came before.
    pub fn restart_at(&mut self, offset: u64) {
        self.at = Checkpoint::new(&self.owners.extent, offset);
    }

    pub fn step(&mut self, step: Step<'_>, shared: &mut Shared<'a>, visitor: &mut impl Visitor) {
        let Shared { graph, spaces, health } = shared;
        let (owner, spaces) = (Cell::new((None, false)), RefCell::new(spaces));
        let memory = &mut Lookup { spaces: &spaces, owners: &self.owners, owner: &owner };
        let Checkpoint { decoder, state } = &mut self.at;
        let mut relay =
            Relay { chunk: self.chunk, state, owner: &owner, spaces: &spaces, health, visitor };
        match step {
            Step::Decode(bytes) => decoder.decode(bytes, graph, memory, &mut relay),
            Step::Lose if decoder.offset() == 0 && !self.owners.extent.was_busy() => {}
            Step::Lose => decoder.lose(graph, memory, &mut relay),
            Step::Finish => decoder.finish(graph, memory, &mut relay),
        }
        health.sources[state.place.source.0].add_statistics(decoder.take_statistics());
    }
}

/// The thread that the last [`Memory::select`] chose, and whether its context was assumed.
type Owner = Cell<(Option<ThreadId>, bool)>;

struct Lookup<'a, 'b> {
    spaces: &'b RefCell<&'b mut Spaces<'a>>,
    owners: &'b Owners<'a>,
    owner: &'b Owner,
}

impl Memory for Lookup<'_, '_> {
    fn select(&mut self, resume: &Resume) -> SpaceId {
        let (thread, space) = self.owners.at(resume);
        self.owner.set((thread, resume.context.assumed));
        self.spaces.borrow_mut().id(space)
    }

    fn locate(&mut self, space: SpaceId, address: Address) -> Option<Region> {
        self.spaces.borrow_mut().locate(space, address).ok()
    }

    fn code(&mut self, image: ImageId) -> &[u8] {
        self.spaces.borrow().code(image)
    }
}

/// Keeps the place and the health, and passes the flow on.
struct Relay<'a, 'b, V> {
    chunk: ChunkId,
    spaces: &'b RefCell<&'b mut Spaces<'a>>,
    state: &'b mut State,
    owner: &'b Owner,
    health: &'b mut Health,
    visitor: &'b mut V,
}

impl<V> Relay<'_, '_, V> {
    /// Asks the address spaces which code a gap lacks, or disagrees with.
    fn explain(&mut self, gap: Gap) {
        let State { place, space, .. } = *self.state;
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
                self.health.mismatch(Some(place.region.image), place.region.start);
            }
            _ => {}
        }
    }
}

impl<V: Visitor> Sink for Relay<'_, '_, V> {
    #[inline]
    fn only_counts(&self) -> bool {
        V::ONLY_COUNTS
    }

    fn counts_on(&self) -> bool {
        let Place { scope, assumed, .. } = self.state.place;
        self.owner.get() == (scope.thread, assumed)
    }

    #[inline]
    fn repeated(&mut self, graph: &Graph, edges: &[Edge], times: u64) {
        self.visitor.repeated(&self.state.place, graph, edges, times);
    }

    #[inline]
    fn edges(&mut self, graph: &Graph, edges: &[Edge]) {
        self.visitor.edges(&self.state.place, graph, edges);
    }

    #[inline]
    fn event(&mut self, graph: &Graph, event: Event) {
        let State { place, space, in_loss } = &mut *self.state;
        let health = &mut self.health.sources[place.source.0];
        match event {
            Event::Region(region) => place.region = region,
            Event::Resume { space: chosen, .. } => {
                (place.scope.thread, place.assumed) = self.owner.get();
                (*space, *in_loss) = (chosen, false);
                health.resumes += 1;
            }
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
                // One loss shows as a record, as a barrier and as bytes before a sync point.
                let is_loss = matches!(gap.reason, GapReason::Lost | GapReason::Unsynced);
                if is_loss && std::mem::replace(in_loss, true) {
                    return;
                }
                health.add_gap(self.chunk, &gap);
                self.explain(gap);
            }
            _ => {}
        }
        self.visitor.event(&self.state.place, graph, event);
    }
}
