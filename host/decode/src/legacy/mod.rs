//! ETMv3 and PTM, the protocols of Armv7 cores.

mod packet;
mod parse;

pub(crate) use packet::Packet;
use packet::{Destination, InstructionSet, Mode, Reason};
pub(crate) use parse::Parser;

use crate::interpret::Interpret;
use crate::packet::Atoms;
use crate::walk::Walk;
use crate::{Config, Context, Event, GapReason, Memory, Protocol, Security, Sink};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Interpreter {
    ptm: bool,
    /// An I-sync has come.
    running: bool,
    /// ETMv3's last atom, which an exception in the next packet can cancel.
    held_atom: Option<bool>,
    /// An exception return, which is cancelled if that atom is.
    held_return: bool,
    /// Cycles of instructions that are not yet part of an edge.
    cycles: u32,
}

impl Interpret for Interpreter {
    type Parser = Parser;

    fn sync(&mut self) {}

    fn packet(&mut self, packet: Packet, walk: &mut Walk<'_, impl Memory, impl Sink>) {
        match packet {
            Packet::Branch { cancels: true, .. } => {
                self.held_atom = None;
                self.held_return = false;
            }
            Packet::ExceptionReturn if !self.held_return => {}
            _ => self.release(walk),
        }
        match packet {
            Packet::Timestamp(value, cycles) => {
                self.report_cycles(walk);
                walk.timestamp(value, cycles);
            }
            Packet::Trigger => walk.event(Event::TraceEvent(1)),
            Packet::ISync { at, reason, mode, context_id, cycles } => {
                self.end_block(walk);
                if reason == Reason::Overflow {
                    walk.lose(GapReason::Overflow);
                }
                if reason != Reason::Periodic || !self.running {
                    walk.trace_on();
                }
                self.running = true;
                self.count(cycles, walk);
                update_context(walk, |context| {
                    set_mode(context, mode);
                    context.context_id = context_id;
                });
                walk.sync_point();
                go_to(at, walk);
            }
            Packet::Atoms(atoms, _) if !self.running && atoms.len > 0 => walk.cannot_follow(),
            _ if !self.running => {}

            Packet::Atoms(atoms, cycles) if self.ptm => {
                walk.atoms(atoms);
                self.count(cycles, walk);
            }
            Packet::Atoms(atoms, cycles) => {
                for passed in atoms.iter() {
                    self.release(walk);
                    self.held_atom = Some(passed);
                }
                self.count(cycles, walk);
            }
            Packet::Branch { to, exception, mode, cycles, .. } => {
                self.end_block(walk);
                match exception {
                    Some(number) => walk.exception_here(number),
                    // A PTM leaves out the atom of a branch whose target it gives.
                    None if self.ptm => walk.atoms(Atoms::E),
                    None => {}
                }
                self.count(cycles, walk);
                if let Some(mode) = mode {
                    update_context(walk, |context| set_mode(context, mode));
                }
                go_to(to, walk);
            }
            Packet::WaypointUpdate(last) => walk.waypoint_update(last.place()),
            Packet::ContextId(id) => {
                self.end_block(walk);
                update_context(walk, |context| context.context_id = Some(id));
            }
            Packet::Vmid(id) => {
                self.end_block(walk);
                update_context(walk, |context| context.vmid = Some(id.into()));
            }
            Packet::CycleCount(cycles) => self.count(Some(cycles), walk),
            Packet::ExceptionReturn if self.ptm => walk.event(Event::ExceptionReturn),
            Packet::ExceptionReturn => self.held_return = true,
            Packet::ExceptionEntry | Packet::Ignore => {}
        }
    }

    fn stop(&mut self, walk: &mut Walk<'_, impl Memory, impl Sink>) {
        self.release(walk);
        self.end_block(walk);
        self.running = false;
    }
}

impl Interpreter {
    pub fn new(config: &Config) -> Self {
        Self { ptm: config.protocol() == Protocol::Ptm, ..Self::default() }
    }

    /// Acts on the held atom and exception return, because they can no longer be cancelled.
    fn release(&mut self, walk: &mut Walk<'_, impl Memory, impl Sink>) {
        if let Some(passed) = self.held_atom.take() {
            walk.instruction(passed);
            self.count(None, walk);
        }
        if std::mem::take(&mut self.held_return) {
            walk.event(Event::ExceptionReturn);
        }
    }

    fn end_block(&mut self, walk: &mut Walk<'_, impl Memory, impl Sink>) {
        walk.end_block();
        self.count(None, walk);
    }

    /// Adds cycles, and reports them once the instructions that took them have been delivered.
    fn count(&mut self, cycles: Option<u32>, walk: &mut Walk<'_, impl Memory, impl Sink>) {
        self.cycles = self.cycles.saturating_add(cycles.unwrap_or(0));
        if self.held_atom.is_none() && !walk.is_inside_block() {
            self.report_cycles(walk);
        }
    }

    fn report_cycles(&mut self, walk: &mut Walk<'_, impl Memory, impl Sink>) {
        if self.cycles > 0 {
            walk.event(Event::Cycles(Some(std::mem::take(&mut self.cycles))));
        }
    }
}

fn go_to(destination: Destination, walk: &mut Walk<'_, impl Memory, impl Sink>) {
    match destination.isa {
        InstructionSet::A32 | InstructionSet::T32 => walk.address(destination.place()),
        _ => walk.unsupported_isa(destination.place()),
    }
}

fn update_context(walk: &mut Walk<'_, impl Memory, impl Sink>, update: impl FnOnce(&mut Context)) {
    let mut context = walk.context().unwrap_or_default();
    update(&mut context);
    if walk.context() != Some(context) {
        walk.set_context(context);
    }
}

fn set_mode(context: &mut Context, mode: Mode) {
    context.security = if mode.non_secure { Security::NonSecure } else { Security::Secure };
    context.el = mode.hyp.then_some(2);
}
