//! The trace unit: decides which elements an execution needs.

mod speculation;

use crate::packets::{self, ContextFields, SOURCE, TARGET, Writer};
use crate::{Config, Context, Kind, Location, Random, Waypoint};

/// The deepest return stack that the architecture allows.
const RETURN_STACK_DEPTH: usize = 15;

/// What the reader still has to be told about the next instruction's address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Owed {
    Nothing,
    /// An address, unless the return stack holds it.
    Return,
    Address,
}

/// One trace unit, from the moment that it is enabled.
///
/// Instructions between waypoints are not reported: a reader finds them in the program.
#[derive(Clone, Debug)]
pub struct Encoder {
    config: Config,
    writer: Writer,
    random: Random,
    /// The first instruction after the newest P0 element.
    next: Location,
    owed: Owed,
    context: Context,
    /// The context that the reader knows. Trace Info makes it forget.
    sent_context: Option<Context>,
    /// How many more atoms come between a periodic sync and its address and context.
    sync_lag: Option<u32>,
    /// The unit stopped or overflowed, and starts again with a sync.
    interrupted: bool,
    return_stack: Vec<Location>,
    uncommitted: u32,
    cycles: u32,
    in_transaction: bool,
}

impl Encoder {
    /// Enables a unit, which emits its first sync point.
    pub fn new(config: Config) -> Self {
        let mut encoder = Self {
            config,
            writer: Writer::default(),
            random: Random::new(config.seed),
            next: Location::default(),
            owed: Owed::Nothing,
            context: Context::default(),
            sent_context: None,
            sync_lag: None,
            interrupted: false,
            return_stack: Vec::with_capacity(RETURN_STACK_DEPTH),
            uncommitted: 0,
            cycles: 0,
            in_transaction: false,
        };
        encoder.sync();
        encoder
    }

    /// The finished packets. Take them out at any time.
    pub fn output(&mut self) -> &mut Vec<u8> {
        &mut self.writer.output
    }

    /// Tracing starts, or resumes after code that was not traced.
    pub fn trace_on(&mut self, at: Location, context: Context) {
        self.send_owed_address();
        if std::mem::take(&mut self.interrupted) || self.sync_is_due() {
            self.sync();
        }
        self.writer.packet(&[packets::TRACE_ON]);
        self.return_stack.clear();
        self.next = at;
        self.context = self.visible(context);
        self.send_address_and_context();
    }

    /// The core ran up to and including a waypoint.
    #[inline]
    pub fn waypoint(&mut self, waypoint: Waypoint) {
        self.before_atom();
        let mut misled = false;
        if self.config.trcidr8 == 0 {
            self.writer.atom(waypoint.taken);
        } else {
            misled = self.speculative_atom(&waypoint);
        }
        self.follow(&waypoint);
        if misled {
            self.owed = Owed::Address;
        }
    }

    /// ETE: the core ran up to and including the taken waypoint at `address`, and took none of
    /// the waypoints on the way there.
    pub fn source_address(&mut self, address: Location, waypoint: Waypoint) {
        self.before_other_p0(self.config.rare_sequences);
        self.writer.address(&SOURCE, address);
        self.count_p0();
        self.follow(&waypoint);
    }

    /// The core ran some instructions along a path that is not traced, and arrived at `next`.
    pub fn q_element(&mut self, instructions: Option<u32>, next: Location) {
        self.before_other_p0(self.config.rare_sequences);
        self.writer.q(instructions, next);
        self.count_p0();
        self.return_stack.clear();
        self.next = next;
        if !self.config.rare_sequences {
            self.flush();
        }
    }

    /// The core ran up to, but not including, `return_to`, and took an exception.
    ///
    /// Follow it with [`vector`](Self::vector) if the handler is traced, and otherwise with
    /// [`trace_on`](Self::trace_on).
    pub fn exception(&mut self, number: u16, return_to: Location) {
        let is_target = self.owed != Owed::Nothing
            && self.sync_lag.is_none()
            && self.next == return_to
            && (!self.config.return_stack() || self.config.rare_sequences);
        if is_target {
            self.owed = Owed::Nothing;
        }
        self.before_other_p0(true);
        self.writer.exception(number, return_to, is_target);
        self.count_p0();
    }

    /// The handler of the exception just taken starts at `at`.
    pub fn vector(&mut self, at: Location, context: Context) {
        self.next = at;
        self.owed = Owed::Address;
        self.context(context);
    }

    /// The instructions after the newest waypoint run in `context`.
    pub fn context(&mut self, context: Context) {
        let context = self.visible(context);
        if std::mem::replace(&mut self.context, context) == context {
            return;
        }
        let stands_alone = context.aarch64 || self.config.rare_sequences;
        if self.owed == Owed::Nothing && self.sync_lag.is_none() && stands_alone {
            let fields = self.context_fields();
            self.writer.context(fields);
        } else {
            self.send_address_and_context();
        }
    }

    /// Emits a timestamp, if they are on.
    pub fn timestamp(&mut self, time: u64) {
        if self.config.timestamps() && !self.interrupted {
            if !self.return_is_predicted() {
                self.send_owed_address();
            }
            let cycles = self.cycles.min(self.config.cycle_limit());
            self.writer.timestamp(time, self.config.cycle_counts().then_some(cycles));
        }
    }

    /// `elapsed` more cycles have passed. Once they reach the threshold, a cycle count is
    /// emitted and returned. One that overflows the counter is unknown, and is returned as 0.
    pub fn cycles(&mut self, elapsed: u32) -> Option<u32> {
        if !self.config.cycle_counts() || self.interrupted {
            return None;
        }
        self.cycles = self.cycles.saturating_add(elapsed);
        let excess = self.cycles.checked_sub(self.config.cycle_threshold())?;
        let count = std::mem::take(&mut self.cycles);
        let known = count <= self.config.cycle_limit();
        let commit = self.config.cycle_counts_commit().then(|| self.retire_some());
        self.writer.cycle_count(known.then_some(excess), commit, self.config.trcidr8);
        Some(if known { count } else { 0 })
    }

    /// Emits an Event packet for the events in the low four bits of `events`.
    pub fn event(&mut self, events: u8) {
        if events & 0xF != 0 && !self.interrupted {
            self.writer.packet(&[0x70 | events & 0xF]);
        }
    }

    /// ETE: the newest waypoint was a TSTART that began a transaction.
    pub fn transaction_start(&mut self) {
        self.before_other_p0(false);
        self.writer.packet(&[packets::TRANSACTION_START]);
        if self.config.transaction_start_is_p0() {
            self.count_p0();
        }
        self.in_transaction = true;
    }

    /// ETE: the transaction committed.
    pub fn transaction_commit(&mut self) {
        self.before_other_p0(false);
        self.writer.packet(&[packets::TRANSACTION_COMMIT]);
        self.in_transaction = false;
    }

    /// ETE: the transaction failed after the newest waypoint, and the core went back to `resume`.
    pub fn transaction_failure(&mut self, resume: Location) {
        self.before_other_p0(false);
        self.writer.transaction_failure();
        self.in_transaction = false;
        self.return_stack.clear();
        self.next = resume;
        self.owed = Owed::Address;
        self.send_owed_address();
    }

    /// Emits and commits all that has run. Tracing goes on.
    pub fn flush(&mut self) {
        self.send_owed_address();
        self.writer.flush_atoms();
        if self.uncommitted != 0 {
            self.writer.commit(std::mem::take(&mut self.uncommitted));
        }
    }

    /// The unit is disabled. All that has run is committed, and what the core was only
    /// speculating on is discarded. Only [`trace_on`](Self::trace_on) may follow.
    pub fn stop(&mut self) {
        self.flush();
        if !self.interrupted && self.run_ahead() {
            self.writer.packet(&packets::DISCARD);
        }
        self.interrupt();
    }

    /// The unit's FIFO overflows after all that has run so far. Only
    /// [`trace_on`](Self::trace_on) may follow.
    pub fn overflow(&mut self) {
        self.flush();
        if !self.interrupted {
            self.run_ahead();
            self.writer.packet(&packets::OVERFLOW);
        }
        self.interrupt();
    }

    fn interrupt(&mut self) {
        self.interrupted = true;
        self.in_transaction = false;
        self.sync_lag = None;
        self.uncommitted = 0;
        self.cycles = 0;
    }

    /// Settles the address that the coming atom starts from, and syncs when it is time.
    #[inline]
    fn before_atom(&mut self) {
        if self.sync_lag.is_none() && self.sync_is_due() && self.random.one_in(2) {
            // The other half of the time, a speculating unit may sync on a wrong path.
            self.send_owed_address();
            self.periodic_sync();
        }
        match self.sync_lag {
            Some(lag @ 1..) if self.owed == Owed::Nothing => self.sync_lag = Some(lag - 1),
            Some(_) => self.send_address_and_context(),
            None if self.owed == Owed::Nothing => {}
            None => self.pop_or_send_address(),
        }
    }

    fn before_other_p0(&mut self, may_pop: bool) {
        if self.sync_lag.is_some() {
            self.send_address_and_context();
        } else if may_pop {
            self.pop_or_send_address();
        } else {
            self.send_owed_address();
        }
    }

    #[inline]
    fn follow(&mut self, waypoint: &Waypoint) {
        self.next = waypoint.next;
        if !waypoint.taken {
            return;
        }
        self.owed = match waypoint.kind {
            Kind::Barrier => Owed::Nothing,
            _ if self.config.branch_broadcast() => Owed::Address,
            Kind::Direct => Owed::Nothing,
            Kind::Indirect if waypoint.link.is_none() => Owed::Return,
            Kind::Indirect | Kind::ExceptionReturn => Owed::Address,
        };
        if waypoint.kind == Kind::ExceptionReturn && !self.config.is_ete() {
            self.writer.packet(&[packets::EXCEPTION_RETURN]);
        }
        // A reader that started at the last sync cannot see calls until it has an address.
        if let Some(link) = waypoint.link
            && self.config.return_stack()
            && self.sync_lag.is_none()
        {
            if self.return_stack.len() == RETURN_STACK_DEPTH {
                self.return_stack.remove(0);
            }
            self.return_stack.push(link);
        }
    }

    fn return_is_predicted(&self) -> bool {
        self.owed == Owed::Return && self.return_stack.last() == Some(&self.next)
    }

    fn pop_or_send_address(&mut self) {
        if self.return_is_predicted() {
            self.return_stack.pop();
            self.owed = Owed::Nothing;
        }
        self.send_owed_address();
    }

    fn send_owed_address(&mut self) {
        if std::mem::replace(&mut self.owed, Owed::Nothing) == Owed::Nothing {
            return;
        }
        if self.sync_lag.is_some() {
            self.send_address_and_context();
        } else {
            self.writer.address(&TARGET, self.next);
        }
    }

    fn send_address_and_context(&mut self) {
        let fields = self.context_fields();
        self.writer.address_with_context(self.next, fields);
        self.owed = Owed::Nothing;
        self.sync_lag = None;
    }

    /// The fields for a packet that is about to be sent. An ID is sent only when it is news.
    fn context_fields(&mut self) -> ContextFields {
        let context = self.context;
        let sent = self.sent_context.replace(context);
        let same_vmid = sent.is_some_and(|sent| sent.vmid == context.vmid);
        let same_id = sent.is_some_and(|sent| sent.context_id == context.context_id);
        ContextFields {
            context,
            vmid_bytes: if same_vmid { 0 } else { self.config.vmid_bytes() },
            context_id_bytes: if same_id { 0 } else { self.config.context_id_bytes() },
        }
    }

    /// `context` without the bits that this unit does not trace.
    fn visible(&self, context: Context) -> Context {
        let low = |value: u32, bytes: usize| value & ((1u64 << (8 * bytes)) - 1) as u32;
        Context {
            context_id: low(context.context_id, self.config.context_id_bytes()),
            vmid: low(context.vmid, self.config.vmid_bytes()),
            ..context
        }
    }

    fn sync_is_due(&self) -> bool {
        self.config.sync_period != 0 && self.writer.bytes_since_sync >= self.config.sync_period
    }

    /// On silicon, about a third of these are followed by atoms before their address.
    fn periodic_sync(&mut self) {
        self.sync();
        self.sync_lag = Some(if self.random.one_in(3) { 1 + self.random.below(6) } else { 0 });
    }

    fn sync(&mut self) {
        let threshold = self.config.cycle_counts().then(|| self.config.cycle_threshold());
        self.writer.sync(self.uncommitted, threshold, self.in_transaction);
        self.sent_context = None;
        self.return_stack.clear();
    }
}
