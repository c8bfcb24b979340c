//! The bounded queue between a job and the thread that writes.

use std::{
    collections::VecDeque,
    sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant},
};

use coretrail_format::{
    Failure,
    capture::{FrameHeader, Framer, Record, push_control},
};
use coretrail_protocol::control::{CaptureSummary, HEARTBEAT, Heartbeat, ImageKey};

use super::sys::Wakeup;

/// Trace and samples are dropped, and counted, beyond this many queued bytes.
const LIMIT: usize = 4 << 20;
/// Records that must arrive may fill the queue up to here; then the job waits.
const RESERVE: usize = 6 << 20;
/// Small frames are gathered into writes of this size.
const BLOCK: usize = 64 << 10;
/// Written blocks are used again: musl unmaps what is freed, and each unmapping flushes TLBs.
const SPARE_BLOCKS: usize = 4;
/// The longest that a frame waits for others.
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
    blocks: VecDeque<Vec<u8>>,
    spare: Vec<Vec<u8>>,
    /// The bytes of `blocks`, and those that are being written.
    queued: usize,
    /// Counts every byte that was written.
    written: u64,
    urgent: bool,
    wants_room: bool,
    closed: bool,
    /// Present while a capture is open.
    pub framer: Option<Framer>,
    pub tally: CaptureSummary,
    pub cached: Vec<ImageKey>,
    pub stop: bool,
    pub lost: Option<Failure>,
}

impl OutboxState {
    /// Lets `fill` append to the last block, or to a new one.
    fn append(&mut self, fill: impl FnOnce(&mut Self, &mut Vec<u8>)) {
        let open = self.blocks.back().is_some_and(|block| block.len() < BLOCK);
        let block = if open { self.blocks.pop_back() } else { self.spare.pop() };
        let mut block = block.unwrap_or_else(|| Vec::with_capacity(BLOCK * 3 / 2));
        let before = block.len();
        fill(self, &mut block);
        self.queued += block.len() - before;
        if block.len() >= BLOCK && block.capacity() > block.len() * 3 / 2 {
            // Unused capacity is not counted against the limit, so there must not be much of it.
            block.shrink_to_fit();
        }
        self.blocks.push_back(block);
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
        // An empty queue takes a chunk of any size: a sink may be larger than the limit.
        let fits = state.queued + bytes <= LIMIT || state.queued <= BLOCK;
        state.wants_room |= !fits;
        fits
    }

    /// Waits until at most `limit` bytes are queued, or the link is lost.
    pub fn wait_below(&self, limit: usize) -> MutexGuard<'_, OutboxState> {
        let mut state = self.lock();
        while state.queued > limit && state.lost.is_none() {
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
        let mut state = self.wait_below(RESERVE);
        if state.lost.is_some() {
            return;
        }
        state.append(|state, block| {
            if let Some(framer) = &mut state.framer {
                let payload = block.len() + FrameHeader::LEN;
                push(framer, block);
                state.tally.count(kind, &block[payload..]);
            }
        });
        if state.queued >= BLOCK {
            self.filled.notify_one();
        }
    }

    /// Queues a control message, to leave at once.
    pub fn control<R: Record>(&self, message: &R, data: &[u8]) {
        self.urgently(&|block| push_control(message, data, block));
    }

    pub fn message(&self, frame: &[u8]) {
        self.urgently(&|block| block.extend_from_slice(frame));
    }

    fn urgently(&self, push: &dyn Fn(&mut Vec<u8>)) {
        let mut state = self.wait_below(RESERVE);
        if state.lost.is_none() {
            state.append(|_, block| push(block));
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
        state.blocks.clear();
        self.emptied.notify_all();
        self.filled.notify_one();
        self.wakeup.raise();
    }

    /// Makes [`drain`](Self::drain) return once the queue is empty.
    pub fn close(&self) {
        self.lock().closed = true;
        self.filled.notify_one();
    }

    /// The body of the writing thread.
    pub fn drain(&self, heartbeats: bool, write: &mut dyn FnMut(&[u8]) -> Result<(), Failure>) {
        let mut last_write = Instant::now();
        loop {
            let idle = |state: &mut OutboxState| {
                state.queued < BLOCK && !state.urgent && !state.closed && state.lost.is_none()
            };
            let waited = self.filled.wait_timeout_while(self.lock(), LINGER, idle);
            let mut state = waited.unwrap_or_else(PoisonError::into_inner).0;
            if state.lost.is_some() || (state.closed && state.blocks.is_empty()) {
                return;
            }
            if heartbeats && state.blocks.is_empty() && last_write.elapsed() >= HEARTBEAT {
                state.append(|_, block| push_control(&Heartbeat, &[], block));
            }
            let block = state.blocks.pop_front();
            state.urgent &= !state.blocks.is_empty();
            drop(state);
            let Some(mut block) = block else { continue };
            // The block is written in pieces, so that progress is visible even on a very slow link.
            for piece in block.chunks(2 * BLOCK) {
                if let Err(failure) = write(piece) {
                    return self.lose(failure);
                }
                self.release(piece.len());
            }
            let spare = &mut self.lock().spare;
            if spare.len() < SPARE_BLOCKS {
                block.clear();
                spare.push(block);
            }
            last_write = Instant::now();
        }
    }

    fn release(&self, bytes: usize) {
        let mut state = self.lock();
        state.queued -= bytes;
        state.written += bytes as u64;
        if state.queued <= LIMIT / 2 && std::mem::take(&mut state.wants_room) {
            self.wakeup.raise();
        }
        self.emptied.notify_all();
    }
}
