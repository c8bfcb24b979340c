//! Follows the program through the block graph, as the committed trace of any protocol directs.
//!
//! This file keeps track of where execution stands. The general walker handles any element:
//! [`follow`] moves along the graph's links, [`partial`] moves to places inside blocks, and
//! [`elements`] handles everything else that trace says.
//!
//! The fast path handles only atoms, addresses and time, which are nearly all of a trace: [`paths`]
//! takes many atoms at once from the graph's memo, and [`record`] fills the memo. Whatever the fast
//! path cannot do, it leaves to the general walker. [`deliver`] passes the results to the sink.

mod deliver;
mod elements;
mod follow;
mod partial;
mod paths;
mod record;
mod returns;
mod whole;

use returns::ReturnStack;

use crate::config::{bit, field};
use crate::graph::{Rules, Window};
use crate::isa::Waypoints;
use crate::packet::CodeAddress;
use crate::{
    Address, BlockId, Config, Context, Event, Gap, GapReason, Graph, Isa, Memory, Protocol, Region,
    Resume, Sink, SpaceId,
};

/// Where the next instruction is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Position {
    /// At the start of a block of the current window. Never kept from one [`Walk`] to the next.
    Block(BlockId),
    /// Where the code led.
    At(CodeAddress),
    /// Where the trace said. The next address may correct it, as it can be from a wrong path.
    Given(CodeAddress),
    /// The trace and the code differ. That matters only if an instruction follows: a unit that has
    /// stopped tracing can still send an address at a sync point.
    Disputed { expected: CodeAddress, given: CodeAddress },
    /// At the target of an indirect branch, which an address or else the return stack gives.
    Target {
        /// The branch pushed onto the return stack.
        pushed: bool,
    },
    /// The flow broke here and an address is due. Without code checks, trace that omits it goes on
    /// from this place.
    Broken(CodeAddress),
    Unknown {
        /// The sink knows that flow is missing.
        reported: bool,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Options {
    rules: Rules,
    code_checks: bool,
    /// ETE has no packet for an exception return, so the instruction stands in for it.
    reports_exception_returns: bool,
    wide_addresses: bool,
}

/// The walker's state, which refers to no graph.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Walker {
    options: Options,
    position: Position,
    /// For ETMv3: how many instructions from the position on have run, but are not yet an edge.
    progress: u32,
    context: Option<Context>,
    /// `None` when the memory must select a space before the next instruction.
    space: Option<SpaceId>,
    /// The memory [ignores](Memory::ignores) the space of this context, and the sink has had its gap.
    is_ignored: bool,
    /// The region that was last announced to the sink.
    region: Option<Region>,
    returns: ReturnStack,
    /// No address has come since the last sync point.
    after_sync: bool,
    /// The last exception since a space was selected: its number and preferred return address.
    exception: Option<(u16, Option<Address>)>,
    timestamp: Option<u64>,
    /// A [`Event::TraceOn`] that is due because tracing stopped.
    owed: Option<Event>,
}

impl Walker {
    pub fn new(config: &Config) -> Self {
        let ete = config.protocol() == Protocol::Ete;
        let waypoints = Waypoints {
            waits: bit(config.etm4.trcidr2, 31) && (ete || config.version() >= (4, 3)),
            barriers: config.protocol() == Protocol::Ptm && bit(config.etm3.etmccer, 24),
        };
        Self::with_options(Options {
            rules: Rules { waypoints, return_stack: config.return_stack() },
            code_checks: config.code_checks(),
            reports_exception_returns: ete,
            wide_addresses: ete || field(config.etm4.trcidr2, 0, 5) == 8,
        })
    }

    fn with_options(options: Options) -> Self {
        Self {
            options,
            position: Position::Unknown { reported: false },
            progress: 0,
            context: None,
            space: None,
            is_ignored: false,
            region: None,
            returns: ReturnStack::default(),
            after_sync: false,
            exception: None,
            timestamp: None,
            owed: None,
        }
    }
}

/// A walker together with everything that it needs during one call to the decoder.
pub(crate) struct Walk<'a, M, S> {
    state: &'a mut Walker,
    graph: &'a mut Graph,
    memory: &'a mut M,
    sink: &'a mut S,
    /// The window of `state.region`, or an empty one.
    window: Window,
    /// The offset of the current packet.
    pub offset: u64,
}

impl<'a, M: Memory, S: Sink> Walk<'a, M, S> {
    pub fn new(
        state: &'a mut Walker,
        graph: &'a mut Graph,
        memory: &'a mut M,
        sink: &'a mut S,
    ) -> Self {
        Self { state, graph, memory, sink, window: Window::default(), offset: 0 }
    }

    /// Delivers the last edges, and leaves a state that holds in any graph.
    pub fn pause(mut self) {
        self.leave_window();
        self.flush();
        self.deliver_counts();
    }

    /// Where execution stands, if that is certain.
    #[inline]
    fn place(&self) -> Option<CodeAddress> {
        match self.state.position {
            Position::At(place) | Position::Given(place) => Some(self.narrow(place)),
            Position::Block(id) => Some(self.place_of(id)),
            _ => None,
        }
    }

    /// The start of a block of the current window.
    #[inline]
    fn place_of(&self, id: BlockId) -> CodeAddress {
        let block = self.graph.block(id);
        CodeAddress {
            address: self.window.region.address(block.offset).0,
            thumb: block.isa == Isa::T32,
        }
    }

    /// The instruction after a block of the current window.
    #[inline]
    fn place_after(&self, id: BlockId) -> CodeAddress {
        let block = self.graph.block(id);
        CodeAddress {
            address: self.window.region.address(block.end()).0,
            thumb: block.isa == Isa::T32,
        }
    }

    fn stands_at(&self) -> Option<Address> {
        let place = match self.state.position {
            Position::Disputed { expected, .. } => Some(expected),
            _ => self.place(),
        };
        place.map(|place| Address(place.address))
    }

    /// Drops what the execution state does not have: T32, or the upper half of addresses.
    #[inline]
    fn narrow(&self, place: CodeAddress) -> CodeAddress {
        match self.state.context {
            Some(Context { aarch64: true, .. }) => CodeAddress { thumb: false, ..place },
            Some(_) => CodeAddress { address: place.address & 0xffff_ffff, ..place },
            None => place,
        }
    }

    #[inline]
    fn isa(&self, place: CodeAddress) -> Isa {
        match self.state.context {
            Some(Context { aarch64: true, .. }) => Isa::A64,
            _ if place.thumb => Isa::T32,
            _ => Isa::A32,
        }
    }

    fn leave_window(&mut self) {
        if let (Position::Block(_), Some(place)) = (self.state.position, self.place()) {
            self.state.position = Position::At(place);
        }
        self.window = Window::default();
    }

    /// Makes the memory select a space before the next instruction.
    fn leave_space(&mut self) {
        self.leave_window();
        self.state.space = None;
        self.state.region = None;
    }

    /// Reports missing flow, and waits for an address.
    #[cold]
    fn gap(&mut self, reason: GapReason, address: Option<Address>) {
        self.event(Event::Gap(Gap { reason, offset: self.offset, address }));
        self.leave_space();
        self.state.position = Position::Unknown { reported: true };
        self.state.progress = 0;
        self.state.owed = None;
        // The calls and returns that go unseen would leave the wrong entries on top.
        self.state.returns.clear();
    }

    fn mismatch(&mut self) {
        self.gap(GapReason::CodeMismatch, self.stands_at());
    }

    /// Reports that the trace disagrees with a block. Returns whether to run the block anyway.
    #[cold]
    fn tolerate(&mut self, id: BlockId) -> bool {
        let address = Address(self.place_of(id).address);
        if self.state.options.code_checks {
            self.gap(GapReason::CodeMismatch, Some(address));
        } else {
            self.event(Event::Disagreement(address));
        }
        !self.state.options.code_checks
    }

    /// Settles where the next P0 element starts from, now that no address has come before it.
    fn origin(&mut self) -> Option<CodeAddress> {
        match self.state.position {
            Position::Target { pushed } if self.state.options.rules.return_stack => {
                match self.state.returns.pop(pushed) {
                    Some(place) => self.state.position = Position::At(place),
                    None => self.gap(GapReason::EmptyReturnStack, None),
                }
            }
            Position::Target { .. } => self.mismatch(),
            Position::Disputed { expected, given } => {
                self.diverge(expected, given.address);
                self.state.position = Position::Given(given);
            }
            Position::Broken(place) if !self.state.options.code_checks => {
                self.state.position = Position::At(place);
            }
            _ => {}
        }
        self.place()
    }

    /// Does the same as [`Self::origin`], for an element that may come before the target of a
    /// branch.
    fn origin_if_known(&mut self) -> Option<CodeAddress> {
        match self.state.position {
            Position::Target { .. } if !self.state.options.rules.return_stack => None,
            Position::Broken(_) => None,
            _ => self.origin(),
        }
    }

    /// Returns the block at the position. If there is none, it reports a gap.
    #[inline]
    fn enter(&mut self) -> Option<BlockId> {
        let place = match self.state.position {
            Position::Block(id) => return Some(id),
            Position::At(place) | Position::Given(place) => self.narrow(place),
            Position::Unknown { reported: true } => return None,
            _ => self.origin().or_else(|| {
                self.cannot_follow();
                None
            })?,
        };
        let found = if self.window.contains(place.address) || self.find_window(place) {
            self.graph.block_at(&self.window, place.address, self.isa(place), self.memory)
        } else {
            None
        };
        match found {
            Some(id) => self.state.position = Position::Block(id),
            None => self.lack_code(place),
        }
        found
    }

    #[cold]
    fn lack_code(&mut self, place: CodeAddress) {
        if self.state.is_ignored {
            self.state.position = Position::Unknown { reported: true };
            self.state.exception = None;
            self.state.progress = 0;
        } else {
            self.state.is_ignored = self.state.space.is_some_and(|it| self.memory.ignores(it));
            self.gap(GapReason::NoImage, Some(Address(place.address)));
        }
    }

    #[inline(never)]
    fn find_window(&mut self, place: CodeAddress) -> bool {
        if self.state.is_ignored {
            return false;
        }
        let space = match self.state.space {
            Some(space) => space,
            None => self.select(place),
        };
        let rules = self.state.options.rules;
        let window = self.graph.window(space, place.address, rules, self.memory);
        window.map(|window| self.enter_window(window)).is_some()
    }

    fn enter_window(&mut self, window: Window) {
        self.window = window;
        if self.state.region.replace(window.region) != Some(window.region) {
            self.event(Event::Region(window.region));
        }
    }

    fn select(&mut self, place: CodeAddress) -> SpaceId {
        if let Some(event) = self.state.owed.take() {
            self.event(event);
        }
        self.flush();
        let address = Address(place.address);
        let exception = self.state.exception.take();
        let space = self.memory.select(&Resume {
            context: self.state.context.unwrap_or_default(),
            address,
            return_address: exception.and_then(|(_, address)| address),
            exception: exception.map(|(number, _)| number),
            timestamp: self.state.timestamp,
            offset: self.offset,
        });
        if !self.sink.counts_on() {
            self.deliver_counts();
        }
        self.state.space = Some(space);
        self.event(Event::Resume { space, address });
        space
    }
}
