//! What a unit on an out-of-order core adds: elements for paths that the core abandons, and the
//! packets that commit, cancel and correct them.

use super::Encoder;
use crate::packets::TARGET;
use crate::{Kind, Location, Waypoint, exception};

/// The most P0 elements on one wrong path.
const LONGEST_WRONG_PATH: u32 = 40;

impl Encoder {
    /// Counts a P0 element. One that exceeds the maximum depth commits the oldest by itself.
    pub(super) fn count_p0(&mut self) {
        self.uncommitted = (self.uncommitted + 1).min(self.config.trcidr8);
    }

    /// Picks how many elements retire now, for a packet that is about to commit them.
    pub(super) fn retire_some(&mut self) -> u32 {
        let count = self.random.below(self.uncommitted + 2).min(self.uncommitted);
        self.uncommitted -= count;
        count
    }

    /// Emits a waypoint's atom, perhaps by way of a wrong path. Returns whether a wrong address
    /// is left standing after it, which the true one must replace.
    pub(super) fn speculative_atom(&mut self, waypoint: &Waypoint) -> bool {
        if self.uncommitted != 0 && self.random.one_in(12) {
            let count = self.retire_some();
            if count != 0 {
                self.writer.commit(count);
            }
        }
        if self.sync_lag.is_some() || !self.random.one_in(self.config.wrong_path_period) {
            self.atom(waypoint.taken);
            return false;
        }

        let depth = self.config.trcidr8;
        if waypoint.conditional && waypoint.kind != Kind::ExceptionReturn {
            // The wrong direction. The atom must still be uncommitted when it is corrected.
            self.atom(!waypoint.taken);
            let misled = !waypoint.taken
                && (waypoint.kind == Kind::Indirect || self.config.branch_broadcast());
            if misled {
                self.wrong_address();
            }
            let length = self.wrong_path_length(depth) - 1;
            self.abandoned_path(length);
            self.writer.cancel_and_mispredict(length);
            misled
        } else if waypoint.kind == Kind::Indirect && waypoint.taken && depth > 1 {
            // The wrong target.
            self.atom(true);
            self.wrong_address();
            let length = self.wrong_path_length(depth - 1);
            self.abandoned_path(length);
            self.writer.cancel(length);
            true
        } else {
            // A pipeline flush, after which the same instructions run again.
            let length = self.wrong_path_length(depth);
            self.abandoned_path(length);
            self.writer.cancel(length);
            self.before_atom_again();
            self.atom(waypoint.taken);
            false
        }
    }

    /// Emits elements that nothing will commit. Returns whether there were any.
    pub(super) fn run_ahead(&mut self) -> bool {
        let speculates = self.config.trcidr8 != 0 && self.sync_lag.is_none();
        if speculates {
            for _ in 0..self.wrong_path_length(self.config.trcidr8) {
                let taken = self.random.one_in(2);
                self.atom(taken);
            }
        }
        speculates
    }

    fn atom(&mut self, taken: bool) {
        self.writer.atom(taken);
        self.count_p0();
    }

    /// A length in `1..=limit`, mostly short.
    fn wrong_path_length(&mut self, limit: u32) -> u32 {
        let longest = self.random.pick(&[2, 6, LONGEST_WRONG_PATH]);
        1 + self.random.below(limit.min(longest))
    }

    /// Emits `length` P0 elements, which the caller must cancel at once.
    fn abandoned_path(&mut self, length: u32) {
        for _ in 0..length {
            if self.random.one_in(32) {
                self.writer.exception(exception::DATA_FAULT, self.next, false);
                self.count_p0();
                self.wrong_address();
            } else {
                let taken = !self.random.one_in(3);
                self.atom(taken);
                if taken && self.random.one_in(6) {
                    self.wrong_address();
                }
            }
        }
        // A return that the stack resolved cannot span a sync, which empties the stack.
        if self.sync_is_due() && !self.config.return_stack() {
            self.periodic_sync();
        }
        self.uncommitted -= length;
    }

    /// Sends the address that a sync on the abandoned path asked for.
    fn before_atom_again(&mut self) {
        if self.sync_lag.is_some() {
            self.send_address_and_context();
        }
    }

    fn wrong_address(&mut self) {
        let address = self.next.address ^ u64::from(self.random.below(0x400)) << 2;
        self.writer.address(&TARGET, Location { address, ..self.next });
    }
}
