//! The queues between a job and the thread that writes.

use std::{
    sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant},
};

use coretrail_format::{
    Failure,
    capture::{FrameHeader, Framer, Record, push_control},
};
use coretrail_protocol::control::{Backlog, CaptureSummary, HEARTBEAT, Heartbeat, ImageKey};

use super::{
    packer::Packer,
    spool::{BLOCK, Block, LEAST_MEMORY, Spool},
    sys::Wakeup,
};

/// The link is behind once this many bytes wait for it.
const BEHIND: u64 = 1 << 20;
/// A job waits once this many bytes of messages do.
const MOST_MESSAGES: usize = 4 << 20;
/// The longest that a frame waits for others, and the time between reports of a backlog.
const LINGER: Duration = Duration::from_millis(200);
/// The link counts as lost if its reader takes nothing for this long.
const STALL_LIMIT: Duration = Duration::from_secs(60);

pub(super) struct Outbox {
    state: Mutex<OutboxState>,
    filled: Condvar,
    emptied: Condvar,
    pub wakeup: Wakeup,
}

#[derive(Default)]
pub(super) struct OutboxState {
    /// The frames of the capture, and the messages that must keep their place among them.
    pub spool: Spool,
    /// The messages that overtake the spool, so that the user does not wait for them.
    messages: Vec<u8>,
    is_writing: bool,
    /// Counts every byte that was written.
    written: u64,
    urgent: bool,
    wants_room: bool,
    closed: bool,
    /// Whether the writing thread must not spend time on compression.
    pub keeps_quiet: bool,
    /// Whether the job has stopped measuring, so that the user only waits for the link.
    pub is_over: bool,
    /// Present while a capture is open.
    pub framer: Option<Framer>,
    pub tally: CaptureSummary,
    pub cached: Vec<ImageKey>,
    pub stop: bool,
    pub lost: Option<Failure>,
}

impl OutboxState {
    fn is_empty(&self) -> bool {
        self.spool.len() == 0 && self.messages.is_empty()
    }
}

impl Outbox {
    pub fn new() -> Result<Arc<Self>, Failure> {
        let (state, filled, emptied) = Default::default();
        Ok(Arc::new(Self { state, filled, emptied, wakeup: Wakeup::new()? }))
    }

    pub fn lock(&self) -> MutexGuard<'_, OutboxState> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn has_room(&self, bytes: usize) -> bool {
        let mut state = self.lock();
        let fits = state.spool.has_room(bytes as u64);
        state.wants_room |= !fits;
        fits
    }

    /// Waits until all that is queued has left, or the link is lost.
    pub fn wait_until_empty(&self) {
        drop(self.wait_while(&|state| !state.is_empty() || state.is_writing));
    }

    /// Waits while `must_wait` is true, unless the link is lost.
    fn wait_while(&self, must_wait: &dyn Fn(&OutboxState) -> bool) -> MutexGuard<'_, OutboxState> {
        let mut state = self.lock();
        while must_wait(&state) && state.lost.is_none() {
            let written = state.written;
            let waited = self.emptied.wait_timeout(state, STALL_LIMIT);
            let (next, wait) = waited.unwrap_or_else(PoisonError::into_inner);
            state = next;
            if wait.timed_out() && state.written == written {
                drop(state);
                let cause = "nothing could be written for a minute";
                self.lose(Failure::new(cause, "check whatever reads the capture"));
                state = self.lock();
            }
        }
        state
    }

    /// Queues the frame of the capture that `push` appends.
    pub fn frame(&self, kind: u16, push: &mut dyn FnMut(&mut Framer, &mut Vec<u8>)) {
        let mut state = self.wait_while(&|state| state.spool.is_overfull());
        let OutboxState { spool, framer: Some(framer), tally, lost: None, .. } = &mut *state else {
            return;
        };
        spool.append(&mut |block| {
            let payload = block.len() + FrameHeader::LEN;
            push(framer, block);
            tally.count(kind, &block[payload..]);
        });
        if spool.len() >= BLOCK as u64 {
            self.filled.notify_one();
        }
    }

    /// Queues a message that leaves at once, ahead of the spool.
    pub fn control<R: Record>(&self, message: &R, data: &[u8]) {
        self.overtake(&|messages| push_control(message, data, messages));
    }

    fn overtake(&self, push: &dyn Fn(&mut Vec<u8>)) {
        let mut state = self.wait_while(&|state| state.messages.len() > MOST_MESSAGES);
        if state.lost.is_none() {
            push(&mut state.messages);
            self.filled.notify_one();
        }
    }

    /// Queues a message that leaves as soon as everything before it has.
    pub fn in_order(&self, frame: &[u8]) {
        let mut state = self.wait_while(&|state| state.spool.is_overfull());
        if state.lost.is_none() {
            state.spool.append(&mut |block| block.extend_from_slice(frame));
            state.urgent = true;
            self.filled.notify_one();
        }
    }

    pub fn request_stop(&self) {
        self.lock().stop = true;
        self.wakeup.raise();
    }

    pub fn lose(&self, failure: Failure) {
        let mut state = self.lock();
        state.lost.get_or_insert(failure);
        state.spool.abandon();
        self.emptied.notify_all();
        self.filled.notify_one();
        self.wakeup.raise();
    }

    /// Makes [`drain`](Self::drain) return once the queues are empty.
    pub fn close(&self) {
        self.lock().closed = true;
        self.filled.notify_one();
    }

    /// The body of the writing thread. Only a host gets messages and compressed blocks.
    pub fn drain(&self, to_host: bool, write: &mut dyn FnMut(&[u8]) -> Result<(), Failure>) {
        let mut writer = Writer {
            outbox: self,
            write,
            to_host,
            packer: Packer::default(),
            last_write: Instant::now(),
            last_report: (Instant::now(), 0),
        };
        loop {
            let idle = |state: &mut OutboxState| {
                let is_due =
                    state.spool.len() >= BLOCK as u64 || state.urgent || !state.messages.is_empty();
                !is_due && !state.closed && state.lost.is_none()
            };
            let waited = self.filled.wait_timeout_while(self.lock(), LINGER, idle);
            let state = waited.unwrap_or_else(PoisonError::into_inner).0;
            if state.lost.is_some() || state.closed && state.is_empty() {
                return;
            }
            if let Err(failure) = writer.write_next(state) {
                return self.lose(failure);
            }
        }
    }
}

struct Writer<'a> {
    outbox: &'a Outbox,
    write: &'a mut dyn FnMut(&[u8]) -> Result<(), Failure>,
    to_host: bool,
    packer: Packer,
    last_write: Instant,
    /// When the host was last told of the backlog, and its size then.
    last_report: (Instant, u64),
}

impl Writer<'_> {
    /// Writes the waiting messages, and then one block.
    fn write_next(&mut self, mut state: MutexGuard<'_, OutboxState>) -> Result<(), Failure> {
        if self.to_host {
            self.add_own_messages(&mut state);
        }
        let messages = std::mem::take(&mut state.messages);
        let may_pack = self.to_host && !state.keeps_quiet && state.spool.len() > BEHIND;
        let block = state.spool.take();
        let was_in_file = matches!(block, Some(Block::InFile(_)));
        let buffer = if was_in_file { state.spool.buffer() } else { Vec::new() };
        state.urgent &= state.spool.has_blocks();
        state.is_writing = true;
        drop(state);

        let block = match block {
            None => buffer,
            Some(Block::InMemory(bytes)) => bytes,
            Some(Block::InFile(spilled)) => spilled.read(buffer).map_err(|error| {
                let cause = format!("cannot read the spool back: {error}");
                Failure::new(cause, "give --spool-dir a folder on another disk")
            })?,
        };
        let bytes = if may_pack { self.packer.pack(&block) } else { &block };
        let (start, len) = (Instant::now(), messages.len() + bytes.len());
        // Writing in pieces makes progress visible even on a very slow link.
        for piece in messages.chunks(2 * BLOCK).chain(bytes.chunks(2 * BLOCK)) {
            (self.write)(piece)?;
            self.outbox.lock().written += piece.len() as u64;
            self.last_write = Instant::now();
        }
        self.packer.note_write(len, start.elapsed());

        let mut state = self.outbox.lock();
        state.is_writing = false;
        state.spool.sent(block.len() as u64, was_in_file);
        if !block.is_empty() {
            state.spool.recycle(block);
        }
        if state.wants_room && state.spool.has_room(LEAST_MEMORY / 2) {
            state.wants_room = false;
            self.outbox.wakeup.raise();
        }
        self.outbox.emptied.notify_all();
        Ok(())
    }

    fn add_own_messages(&mut self, state: &mut OutboxState) {
        let bytes = state.spool.len();
        let (reported_at, reported) = self.last_report;
        if bytes.max(reported) > LEAST_MEMORY && reported_at.elapsed() >= LINGER {
            push_control(&Backlog { bytes, is_over: state.is_over }, &[], &mut state.messages);
            self.last_report = (Instant::now(), bytes);
        } else if state.is_empty() && self.last_write.elapsed() >= HEARTBEAT {
            push_control(&Heartbeat, &[], &mut state.messages);
        }
    }
}
