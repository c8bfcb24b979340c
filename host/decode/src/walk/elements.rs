//! What trace says between instructions: addresses, contexts, exceptions and breaks.

use super::{Position, Walk, Walker};
use crate::packet::CodeAddress;
use crate::{Address, Context, Event, GapReason, Memory, Sink, Transaction};

impl<M: Memory, S: Sink> Walk<'_, M, S> {
    /// The next instruction is at `place`.
    #[inline]
    pub fn address(&mut self, place: CodeAddress) {
        let expected = match self.state.position {
            Position::Block(_) | Position::At(_) => self.place(),
            Position::Disputed { expected, .. } => Some(expected),
            _ => None,
        };
        self.go_to(place);
        if let (Some(expected), Position::Given(given)) = (expected, self.state.position)
            && expected != self.narrow(given)
        {
            self.state.position = Position::Disputed { expected, given };
        }
    }

    #[inline]
    pub(super) fn go_to(&mut self, place: CodeAddress) {
        let first_since_sync = std::mem::take(&mut self.state.after_sync);
        if self.state.context.is_none_or(|context| context.assumed) {
            // Units that exclude the kernel still leak one of its addresses after a sync point.
            if first_since_sync && is_kernel(place) && self.place() != Some(place) {
                return;
            }
            self.assume_context(place);
        }
        self.state.position = Position::Given(place);
    }

    /// Handles trace that goes on at `to`, although the code led to `from`.
    #[cold]
    pub(super) fn diverge(&mut self, from: CodeAddress, to: u64) {
        if self.state.options.code_checks {
            return self.mismatch();
        }
        self.event(Event::Redirect { from: Address(from.address), to: Address(to) });
        self.leave_space();
        self.state.position = Position::Unknown { reported: true };
    }

    #[cold]
    fn assume_context(&mut self, place: CodeAddress) {
        let was_aarch64 = self.state.context.map(|context| context.aarch64);
        let aarch64 = place.address >> 32 != 0
            || !place.thumb && was_aarch64.unwrap_or(self.state.options.wide_addresses);
        let el = Some(is_kernel(place).into());
        let context = Context { el, aarch64, assumed: true, ..Context::default() };
        if self.state.context != Some(context) {
            self.set_context(context);
        }
    }

    pub fn context(&self) -> Option<Context> {
        self.state.context
    }

    pub fn set_context(&mut self, context: Context) {
        if self.state.context != Some(context) {
            self.leave_space();
            self.state.context = Some(context);
            self.state.is_ignored = false;
        }
        self.event(Event::Context(context));
    }

    /// An exception was taken, after the instructions before its preferred return address.
    pub fn exception(&mut self, number: u16, return_address: Option<u64>) {
        let return_address = return_address
            .map(|address| self.narrow(CodeAddress { address, thumb: false }).address);
        match (return_address, self.state.position) {
            // This exception came straight after another one, with no instruction between them.
            (Some(_), Position::Broken(_)) | (None, _) => {}
            (Some(address), _) => self.run_before(address),
        }
        self.take_exception(number, return_address.map(Address));
    }

    /// An exception was taken where execution stands.
    pub fn exception_here(&mut self, number: u16) {
        self.origin_if_known();
        self.take_exception(number, self.stands_at());
    }

    fn take_exception(&mut self, number: u16, return_address: Option<Address>) {
        self.state.exception = Some((number, return_address));
        self.break_flow(Event::Exception { number, return_address });
    }

    fn break_flow(&mut self, event: Event) {
        self.event(event);
        self.leave_space();
        self.state.position = match self.state.position {
            Position::At(place) | Position::Given(place) | Position::Broken(place) => {
                Position::Broken(place)
            }
            _ => Position::Unknown { reported: false },
        };
    }

    /// Where execution stood when tracing stopped.
    fn stopped_at(&mut self) -> Option<Address> {
        self.state.owed.take().map_or(self.stands_at(), |event| event.stopped_at())
    }

    pub fn trace_on(&mut self) {
        let stopped_at = self.stopped_at();
        self.break_flow(Event::TraceOn { stopped_at });
        self.state.returns.clear();
    }

    /// The unit stopped tracing. It starts again with a sync point.
    pub fn trace_off(&mut self) {
        let owed = Some(Event::TraceOn { stopped_at: self.stopped_at() });
        *self.state = Walker { owed, ..self.fresh_state() };
    }

    pub fn sync_point(&mut self) {
        self.state.returns.clear();
        self.state.after_sync = true;
    }

    pub fn transaction(&mut self, step: Transaction) {
        match step {
            Transaction::Fail => self.break_flow(Event::Transaction(step)),
            _ => self.event(Event::Transaction(step)),
        }
    }

    pub fn timestamp(&mut self, value: u64, cycles: Option<u32>) {
        self.state.timestamp = Some(value);
        self.event(Event::Timestamp { value, cycles });
    }

    /// Instructions ran, but it is not known where.
    #[cold]
    pub fn cannot_follow(&mut self) {
        if self.state.position != (Position::Unknown { reported: true }) {
            self.gap(GapReason::Unsynced, None);
        }
    }

    /// The core went on in an instruction set that the walker cannot read.
    pub fn unsupported_isa(&mut self, place: CodeAddress) {
        self.gap(GapReason::UnsupportedIsa, Some(Address(place.address)));
    }

    /// Trace was lost, and with it all that is known about the core.
    #[cold]
    pub fn lose(&mut self, reason: GapReason) {
        let stopped_at = self.stopped_at();
        self.gap(reason, stopped_at);
        *self.state = Walker { position: self.state.position, ..self.fresh_state() };
    }

    /// The chunk ends.
    pub fn end(&mut self) {
        let stopped_at = self.stopped_at();
        self.event(Event::End { stopped_at });
        *self.state = Walker { timestamp: None, exception: None, ..self.fresh_state() };
    }

    /// Returns a fresh state, which keeps only what helps to select the next address space.
    fn fresh_state(&mut self) -> Walker {
        self.leave_space();
        let Walker { options, timestamp, exception, .. } = *self.state;
        Walker { timestamp, exception, ..Walker::with_options(options) }
    }
}

fn is_kernel(place: CodeAddress) -> bool {
    place.address >> 63 != 0
}
