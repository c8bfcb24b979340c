//! ETMv4 and ETE: packets become elements, and committed elements drive the walker.

mod element;
mod features;
mod packet;
mod parse;
mod scan;
mod speculation;

use element::Element;
use features::Features;
pub(crate) use packet::Packet;
pub(crate) use parse::Parser;
use speculation::{Inconsistent, Speculation};

use crate::interpret::Interpret;
use crate::packet::{CodeAddress, Scanned};
use crate::walk::Walk;
use crate::{Config, Event, GapReason, Memory, Sink, Transaction};

/// How far the sequence that starts a trace has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Phase {
    AwaitSync,
    AwaitTraceInfo,
    Running,
}

/// A P0 element that the next Address packet completes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Unfinished {
    Exception { number: u16, at_target: bool },
    Q { instructions: Option<u32> },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Interpreter {
    features: Features,
    phase: Phase,
    unfinished: Option<Unfinished>,
    speculation: Speculation,
    awaits_marker: bool,
}

impl Interpret for Interpreter {
    type Parser = Parser;

    fn sync(&mut self) {
        if self.phase == Phase::AwaitSync {
            self.phase = Phase::AwaitTraceInfo;
        }
    }

    #[inline(always)]
    fn packet(&mut self, packet: Packet, walk: &mut Walk<'_, impl Memory, impl Sink>) {
        let result = match self.phase {
            Phase::Running => self.run(packet, walk),
            _ => self.start(packet, walk),
        };
        if result.is_err() {
            self.stop(walk);
            walk.lose(GapReason::BadPacket);
        }
    }

    #[inline]
    fn scan(
        &mut self,
        parser: &mut Parser,
        offset: u64,
        bytes: &[u8],
        walk: &mut Walk<'_, impl Memory, impl Sink>,
    ) -> Scanned {
        let applies = scan::can_start(bytes)
            && self.phase == Phase::Running
            && self.unfinished.is_none()
            && walk.context().is_some_and(|context| !context.assumed);
        if !applies {
            return Scanned::default();
        }
        let max_depth = self.features.speculation_depth;
        let unit = scan::Unit { max_depth, awaits_marker: self.awaits_marker };
        scan::scan(parser, &mut self.speculation, unit, offset, bytes, walk)
    }

    fn stop(&mut self, walk: &mut Walk<'_, impl Memory, impl Sink>) {
        for element in self.speculation.discard() {
            element.apply(walk);
        }
        self.phase = Phase::AwaitSync;
        self.unfinished = None;
        self.awaits_marker = self.features.timestamps_are_marked;
    }
}

impl Interpreter {
    pub fn new(config: &Config) -> Self {
        let features = Features::new(config);
        Self {
            features,
            phase: Phase::AwaitSync,
            unfinished: None,
            speculation: Speculation::default(),
            awaits_marker: features.timestamps_are_marked,
        }
    }

    /// Handles a packet from before the first Trace Info.
    #[cold]
    fn start(
        &mut self,
        packet: Packet,
        walk: &mut Walk<'_, impl Memory, impl Sink>,
    ) -> Result<(), Inconsistent> {
        match packet {
            Packet::TraceInfo { info, speculative, .. } if self.phase == Phase::AwaitTraceInfo => {
                const IN_TRANSACTION: u32 = 1 << 6;
                self.phase = Phase::Running;
                if speculative > 0 {
                    self.add(Element::Unseen(speculative), walk)?;
                }
                self.add(Element::TraceInfo, walk)?;
                if self.features.ete && info & IN_TRANSACTION != 0 {
                    self.add(Element::Transaction { step: Transaction::Start, p0: false }, walk)?;
                }
            }
            Packet::Event(events) if self.features.ete => walk.event(Event::TraceEvent(events)),
            Packet::Overflow => walk.lose(GapReason::Overflow),
            Packet::Atoms(_) | Packet::SourceAddress(_) | Packet::Q { .. } => walk.cannot_follow(),
            _ => {}
        }
        Ok(())
    }

    #[inline(always)]
    fn run(
        &mut self,
        packet: Packet,
        walk: &mut Walk<'_, impl Memory, impl Sink>,
    ) -> Result<(), Inconsistent> {
        if self.unfinished.is_some() && self.complete(packet, walk)? {
            return Ok(());
        }
        let element = match packet {
            Packet::Atoms(atoms) => return self.add(Element::Atoms(atoms), walk),
            Packet::Address(place, context) => {
                if let Some(context) = context {
                    self.add_rare(Element::Context(context), walk)?;
                }
                return self.add(Element::Address(place), walk);
            }
            Packet::Commit(count) => return self.commit(count.into(), walk),
            Packet::CycleCount { cycles, commit } => {
                self.add(Element::Cycles(cycles), walk)?;
                // Without speculation, each element was already committed when it arrived.
                let speculates = self.features.speculation_depth > 0;
                return if speculates { self.commit(commit.into(), walk) } else { Ok(()) };
            }
            Packet::Correction { atoms, cancel, mispredict } => {
                if atoms.len > 0 {
                    self.add_rare(Element::Atoms(atoms), walk)?;
                }
                self.speculation.cancel(cancel)?;
                if mispredict {
                    self.speculation.mispredict()?;
                }
                return self.commit(0, walk);
            }
            Packet::Discard | Packet::Overflow => {
                self.stop(walk);
                match packet {
                    Packet::Overflow => walk.lose(GapReason::Overflow),
                    _ => walk.trace_off(),
                }
                return Ok(());
            }
            Packet::Exception { number, at_target } => {
                self.unfinished = Some(Unfinished::Exception { number, at_target });
                return Ok(());
            }
            Packet::Q { instructions, next: None } => {
                self.unfinished = Some(Unfinished::Q { instructions });
                return Ok(());
            }
            Packet::Context(None) | Packet::Conditional | Packet::Ignore => return Ok(()),
            Packet::Timestamp { .. } if self.awaits_marker => return Ok(()),

            Packet::Q { instructions, next } => Element::Q { instructions, next },
            Packet::SourceAddress(place) => Element::SourceAddress(place),
            Packet::Context(Some(context)) => Element::Context(context),
            Packet::ExceptionWithoutAddress(parse::TRANSACTION_FAILURE) => {
                Element::Transaction { step: Transaction::Fail, p0: false }
            }
            Packet::ExceptionWithoutAddress(number) => {
                Element::Exception { number, return_address: None }
            }
            Packet::ExceptionReturn => Element::ExceptionReturn { p0: self.features.m_profile },
            Packet::FunctionReturn => Element::FunctionReturn,
            Packet::TraceInfo { .. } => Element::TraceInfo,
            Packet::TraceOn => Element::TraceOn,
            Packet::Timestamp { value, cycles } => Element::Timestamp { value, cycles },
            Packet::TimestampMarker => {
                self.awaits_marker = false;
                Element::TimestampMarker
            }
            Packet::TransactionStart => Element::Transaction {
                step: Transaction::Start,
                p0: self.features.transaction_start_is_p0,
            },
            Packet::TransactionCommit => {
                Element::Transaction { step: Transaction::Commit, p0: false }
            }
            Packet::Instrumentation { el, value } => Element::Instrumentation { el, value },
            Packet::Event(events) => Element::Event(events),
        };
        self.add_rare(element, walk)
    }

    /// Offers a packet to the element that is waiting for its address. Returns whether the element
    /// took the packet.
    #[cold]
    fn complete(
        &mut self,
        packet: Packet,
        walk: &mut Walk<'_, impl Memory, impl Sink>,
    ) -> Result<bool, Inconsistent> {
        let may_come_between = matches!(
            packet,
            Packet::Context(_)
                | Packet::TraceInfo { .. }
                | Packet::Timestamp { .. }
                | Packet::TimestampMarker
                | Packet::CycleCount { .. }
                | Packet::Commit(_)
                | Packet::Event(_)
                | Packet::Ignore
                | Packet::Discard
                | Packet::Overflow
        );
        if may_come_between {
            return Ok(false);
        }
        match (self.unfinished.take(), packet) {
            (
                Some(Unfinished::Exception { number, at_target }),
                Packet::Address(place, context),
            ) => {
                if let Some(context) = context {
                    self.add_rare(Element::Context(context), walk)?;
                }
                if at_target {
                    self.add_rare(Element::Address(place), walk)?;
                }
                let return_address = self.return_address(place);
                self.add_rare(Element::Exception { number, return_address }, walk)?;
            }
            (Some(Unfinished::Q { instructions }), Packet::Address(place, context)) => {
                self.add_rare(Element::Q { instructions, next: Some(place) }, walk)?;
                if let Some(context) = context {
                    self.add_rare(Element::Context(context), walk)?;
                }
            }
            (Some(Unfinished::Q { instructions }), _) => {
                self.add_rare(Element::Q { instructions, next: None }, walk)?;
                return Ok(false);
            }
            _ => return Err(Inconsistent),
        }
        Ok(true)
    }

    fn return_address(&self, place: CodeAddress) -> Option<u64> {
        /// An M-profile core gives this when one handler follows another without a return.
        const TAIL_CHAIN: u64 = 0xffff_fffe;
        (!self.features.m_profile || place.address != TAIL_CHAIN).then_some(place.address)
    }

    #[inline(always)]
    fn add(
        &mut self,
        element: Element,
        walk: &mut Walk<'_, impl Memory, impl Sink>,
    ) -> Result<(), Inconsistent> {
        let limit = u64::from(self.features.speculation_depth);
        if self.speculation.depth() == 0 && (limit == 0 || element.p0_count() == 0) {
            element.apply(walk);
            return Ok(());
        }
        self.speculation.push(element)?;
        // If more elements are uncommitted than the unit's depth allows, the oldest are committed,
        // although no packet says so.
        match self.speculation.depth().saturating_sub(limit) {
            0 => Ok(()),
            excess => self.commit(excess, walk),
        }
    }

    /// Calls [`Self::add`] without inlining it, so that all the rare elements share one copy of its
    /// code.
    #[inline(never)]
    fn add_rare(
        &mut self,
        element: Element,
        walk: &mut Walk<'_, impl Memory, impl Sink>,
    ) -> Result<(), Inconsistent> {
        self.add(element, walk)
    }

    fn commit(
        &mut self,
        mut count: u64,
        walk: &mut Walk<'_, impl Memory, impl Sink>,
    ) -> Result<(), Inconsistent> {
        while let Some(element) = self.speculation.release(&mut count) {
            element.apply(walk);
        }
        if count == 0 { Ok(()) } else { Err(Inconsistent) }
    }
}
