//! The decoding of one source in one chunk.

use std::cell::Cell;

use coretrail_decode::{
    Address, Decoder, Edge, Event, Gap, GapReason, Graph, ImageId, Memory, Region, Resume, Sink,
    SpaceId,
};

use super::{
    Health, Place, Visitor,
    owners::{Extent, Owners},
    spaces::{NoCode, Spaces},
};
use crate::{model::ChunkId, profile::Scope, tasks::ThreadId};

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
    decoder: Decoder,
    owners: Owners<'a>,
    state: State,
}

struct State {
    chunk: ChunkId,
    place: Place,
    space: SpaceId,
    /// A loss was reported, and nothing has been decoded since.
    in_loss: bool,
    /// Gaps whose cause the address spaces will tell, once the decoder has let go of them.
    unexplained: Vec<(SpaceId, Gap)>,
}

impl<'a> Lane<'a> {
    pub fn new(extent: Extent<'a>, chunk: ChunkId) -> Self {
        let scope = Scope { cpu: extent.source.cpu, thread: None };
        let place = Place { source: extent.id, scope, assumed: false, region: Region::default() };
        Self {
            decoder: Decoder::new(&extent.source.config),
            owners: Owners::new(extent),
            state: State {
                chunk,
                place,
                space: SpaceId(0),
                in_loss: false,
                unexplained: Vec::new(),
            },
        }
    }

    pub fn step(&mut self, step: Step<'_>, shared: &mut Shared<'a>, visitor: &mut impl Visitor) {
        let Shared { graph, spaces, health } = shared;
        let owner = Cell::new((None, false));
        let memory = &mut Lookup { spaces, owners: &self.owners, owner: &owner };
        let sink = &mut Relay { state: &mut self.state, owner: &owner, health, visitor };
        match step {
            Step::Decode(bytes) => self.decoder.decode(bytes, graph, memory, sink),
            Step::Lose
                if !self.owners.extent.was_busy() && self.decoder.statistics().bytes == 0 => {}
            Step::Lose => self.decoder.lose(graph, memory, sink),
            Step::Finish => {
                self.decoder.finish(graph, memory, sink);
                health.sources[self.state.place.source.0].add_statistics(self.decoder.statistics());
            }
        }
        for (space, Gap { reason, address, .. }) in self.state.unexplained.drain(..) {
            let address = address.unwrap_or_default();
            match (reason, spaces.locate(space, address)) {
                (GapReason::NoImage, Ok(region)) => {
                    health.no_code(NoCode::Image(region.image), address)
                }
                (GapReason::NoImage, Err(why)) => health.no_code(why, address),
                (_, region) => health.mismatch(region.ok().map(|region| region.image), address),
            }
        }
    }
}

/// The thread that the last [`Memory::select`] chose, and whether its context was assumed.
type Owner = Cell<(Option<ThreadId>, bool)>;

struct Lookup<'a, 'b> {
    spaces: &'b mut Spaces<'a>,
    owners: &'b Owners<'a>,
    owner: &'b Owner,
}

impl Memory for Lookup<'_, '_> {
    fn select(&mut self, resume: &Resume) -> SpaceId {
        let (thread, space) = self.owners.at(resume);
        self.owner.set((thread, resume.context.assumed));
        self.spaces.id(space)
    }

    fn locate(&mut self, space: SpaceId, address: Address) -> Option<Region> {
        self.spaces.locate(space, address).ok()
    }

    fn code(&mut self, image: ImageId) -> &[u8] {
        self.spaces.code(image)
    }
}

/// Keeps the place and the health, and passes the flow on.
struct Relay<'b, V> {
    state: &'b mut State,
    owner: &'b Owner,
    health: &'b mut Health,
    visitor: &'b mut V,
}

impl<V: Visitor> Sink for Relay<'_, V> {
    #[inline]
    fn edges(&mut self, graph: &Graph, edges: &[Edge]) {
        self.visitor.edges(&self.state.place, graph, edges);
    }

    #[inline]
    fn event(&mut self, graph: &Graph, event: Event) {
        let State { chunk, place, space, in_loss, unexplained } = &mut *self.state;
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
            Event::Gap(gap) => {
                // One loss shows as a record, as a barrier and as bytes before a sync point.
                let is_loss = matches!(gap.reason, GapReason::Lost | GapReason::Unsynced);
                if is_loss && std::mem::replace(in_loss, true) {
                    return;
                }
                health.add_gap(*chunk, &gap);
                if matches!(gap.reason, GapReason::NoImage | GapReason::CodeMismatch) {
                    unexplained.push((*space, gap));
                }
            }
            _ => {}
        }
        self.visitor.event(place, graph, event);
    }
}
