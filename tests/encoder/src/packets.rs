//! The bytes of each packet, and the history that compresses them.

use crate::{Context, Location};

pub const TRACE_ON: u8 = 0x04;
pub const EXCEPTION_RETURN: u8 = 0x07;
pub const TRANSACTION_START: u8 = 0x0A;
pub const TRANSACTION_COMMIT: u8 = 0x0B;
pub const DISCARD: [u8; 2] = [0x00, 0x03];
pub const OVERFLOW: [u8; 2] = [0x00, 0x05];

/// The headers of one family of address packets. Each pair is for IS0 and IS1.
pub struct AddressHeaders {
    exact: u8,
    short: u8,
    long32: u8,
    long64: Option<u8>,
}

pub const TARGET: AddressHeaders =
    AddressHeaders { exact: 0x90, short: 0x95, long32: 0x9A, long64: Some(0x9D) };
pub const SOURCE: AddressHeaders =
    AddressHeaders { exact: 0xB0, short: 0xB4, long32: 0xB6, long64: Some(0xB8) };
const Q: AddressHeaders = AddressHeaders { exact: 0xA0, short: 0xA5, long32: 0xAA, long64: None };

/// The most atoms that one packet holds.
const LONGEST_RUN: u32 = 24;

/// A context, and how many bytes of each ID to send with it.
#[derive(Clone, Copy)]
pub struct ContextFields {
    pub context: Context,
    pub vmid_bytes: usize,
    pub context_id_bytes: usize,
}

/// Writes packets. Atoms wait until a packet is full or another packet follows.
#[derive(Clone, Debug, Default)]
pub struct Writer {
    pub output: Vec<u8>,
    pub bytes_since_sync: usize,
    /// Waiting atoms, the oldest in bit 0; 1 is E.
    atoms: u32,
    atom_count: u32,
    addresses: [Location; 3],
    timestamp: u64,
}

impl Writer {
    #[inline]
    pub fn atom(&mut self, taken: bool) {
        self.atoms |= u32::from(taken) << self.atom_count;
        self.atom_count += 1;
        if self.atom_count == LONGEST_RUN {
            self.atom_packet();
        }
    }

    pub fn flush_atoms(&mut self) {
        while self.atom_count != 0 {
            self.atom_packet();
        }
    }

    /// Writes the packet that holds the most of the oldest atoms.
    fn atom_packet(&mut self) {
        let (atoms, count) = (self.atoms, self.atom_count);
        let run = atoms.trailing_ones();
        let (header, used) = match (count, atoms & 0x1F, atoms & 0xF) {
            (4.., ..) if run == count => (0xC0 + (run - 4), run),
            (5.., 0b11110, _) => (0xF5, 5),
            (5.., 0b00000, _) => (0xD5, 5),
            (5.., 0b01010, _) => (0xD6, 5),
            (5.., 0b10101, _) => (0xD7, 5),
            (4.., ..) if run >= 3 => (0xE0 + (run - 3), run + 1),
            (4.., _, 0b1110) => (0xDC, 4),
            (4.., _, 0b0000) => (0xDD, 4),
            (4.., _, 0b1010) => (0xDE, 4),
            (4.., _, 0b0101) => (0xDF, 4),
            (3.., ..) => (0xF8 | atoms & 7, 3),
            (2, ..) => (0xD8 | atoms, 2),
            _ => (0xF6 | atoms, 1),
        };
        self.atoms >>= used;
        self.atom_count -= used;
        self.byte(header as u8);
    }

    /// Takes back the newest waiting atoms if they are `pattern`, `count` long.
    fn reclaim_atoms(&mut self, pattern: u32, count: u32) -> bool {
        let found = self.atom_count >= count && self.atoms >> (self.atom_count - count) == pattern;
        if found {
            self.atom_count -= count;
            self.atoms &= (1 << self.atom_count) - 1;
        }
        found
    }

    /// Writes a whole packet, or the start of one.
    pub fn packet(&mut self, bytes: &[u8]) {
        self.flush_atoms();
        self.bytes(bytes);
    }

    fn byte(&mut self, byte: u8) {
        self.output.push(byte);
        self.bytes_since_sync += 1;
    }

    fn bytes(&mut self, bytes: &[u8]) {
        self.output.extend_from_slice(bytes);
        self.bytes_since_sync += bytes.len();
    }

    fn continued(&mut self, mut value: u32) {
        while value > 0x7F {
            self.byte(value as u8 | 0x80);
            value >>= 7;
        }
        self.byte(value as u8);
    }

    /// A-sync and Trace Info.
    pub fn sync(&mut self, uncommitted: u32, cycle_threshold: Option<u32>, in_transaction: bool) {
        self.packet(&[0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0x80]);
        let counting = u8::from(cycle_threshold.is_some());
        let sections = 1 | u8::from(uncommitted != 0) << 2 | counting << 3;
        self.bytes(&[0x01, sections, counting | u8::from(in_transaction) << 6]);
        if uncommitted != 0 {
            self.continued(uncommitted);
        }
        if let Some(threshold) = cycle_threshold {
            self.continued(threshold);
        }
        self.addresses = Default::default();
        self.timestamp = 0;
        self.bytes_since_sync = 0;
    }

    /// Writes the shortest packet of a family, unless none of them can hold the address.
    pub fn address(&mut self, headers: &AddressHeaders, to: Location) -> bool {
        let set = u8::from(to.thumb);
        let alignment = 2 - set;
        let units = to.address >> alignment;
        let changed = (to.address ^ self.addresses[0].address) >> alignment;
        if let Some(index) = self.addresses.iter().position(|&known| known == to) {
            self.packet(&[headers.exact + index as u8]);
        } else if changed >> 7 == 0 {
            self.packet(&[headers.short + set, units as u8 & 0x7F]);
        } else if changed >> 15 == 0 {
            self.packet(&[headers.short + set, units as u8 | 0x80, (units >> 7) as u8]);
        } else if self.shares_upper_half(to) {
            self.long_address(headers.long32, to, 4);
        } else if let Some(header) = headers.long64 {
            self.long_address(header, to, 8);
        } else {
            return false;
        }
        self.remember(to);
        true
    }

    pub fn address_with_context(&mut self, to: Location, fields: ContextFields) {
        let (header, size) = if self.shares_upper_half(to) { (0x82, 4) } else { (0x85, 8) };
        self.long_address(header, to, size);
        self.remember(to);
        self.context_payload(fields);
    }

    fn shares_upper_half(&self, to: Location) -> bool {
        (to.address ^ self.addresses[0].address) >> 32 == 0
    }

    fn long_address(&mut self, header: u8, to: Location, size: usize) {
        let mut bytes = to.address.to_le_bytes();
        if to.thumb {
            bytes[0] >>= 1;
        } else {
            bytes[0] = (to.address >> 2) as u8 & 0x7F;
            bytes[1] >>= 1;
        }
        self.packet(&[header + u8::from(to.thumb)]);
        self.bytes(&bytes[..size]);
    }

    fn remember(&mut self, location: Location) {
        self.addresses = [location, self.addresses[0], self.addresses[1]];
    }

    pub fn context(&mut self, fields: ContextFields) {
        self.packet(&[0x81]);
        self.context_payload(fields);
    }

    fn context_payload(&mut self, fields: ContextFields) {
        let ContextFields { context, vmid_bytes, context_id_bytes } = fields;
        self.byte(
            context.exception_level & 3
                | u8::from(context.aarch64) << 4
                | u8::from(context.non_secure) << 5
                | u8::from(vmid_bytes != 0) << 6
                | u8::from(context_id_bytes != 0) << 7,
        );
        self.bytes(&context.vmid.to_le_bytes()[..vmid_bytes]);
        self.bytes(&context.context_id.to_le_bytes()[..context_id_bytes]);
    }

    /// `is_target` says that the return address is also the last branch's target.
    pub fn exception(&mut self, number: u16, return_to: Location, is_target: bool) {
        let info = (number as u8 & 0x1F) << 1 | if is_target { 0x40 } else { 0x01 };
        match (number >> 5) as u8 & 0x1F {
            0 => self.packet(&[0x06, info]),
            upper => self.packet(&[0x06, info | 0x80, upper]),
        }
        self.address(&TARGET, return_to);
    }

    /// An Exception packet of type 0x18, whose address is unknown and enters the history as 0.
    pub fn transaction_failure(&mut self) {
        self.packet(&[0x06, 0x18 << 1 | 1, 0x70]);
        self.remember(Location::default());
    }

    pub fn q(&mut self, instructions: Option<u32>, next: Location) {
        match instructions {
            Some(count) if self.address(&Q, next) => return self.continued(count),
            Some(count) => {
                self.packet(&[0xAC]);
                self.continued(count);
            }
            None => self.packet(&[0xAF]),
        }
        self.address(&TARGET, next);
    }

    pub fn timestamp(&mut self, time: u64, cycles: Option<u32>) {
        self.packet(&[0x02 | u8::from(cycles.is_some())]);
        let changed = time ^ std::mem::replace(&mut self.timestamp, time);
        for shift in (0..=56).step_by(7) {
            let bits = (time >> shift) as u8;
            if shift == 56 {
                self.byte(bits);
            } else if changed >> (shift + 7) != 0 {
                self.byte(bits | 0x80);
            } else {
                self.byte(bits & 0x7F);
                break;
            }
        }
        if let Some(cycles) = cycles {
            self.continued(cycles);
        }
    }

    /// `excess` is the count less the threshold, if it is known. `commit` is absent on units
    /// whose cycle counts carry none.
    pub fn cycle_count(&mut self, excess: Option<u32>, commit: Option<u32>, max_depth: u32) {
        match (excess, commit) {
            (Some(excess @ 0..4), None) => self.packet(&[0x10 | excess as u8]),
            (Some(excess @ 0..4), Some(commit @ 1..=4)) => {
                self.packet(&[(0x10 | (commit - 1) << 2 | excess) as u8]);
            }
            (Some(excess @ 0..16), None) => self.packet(&[0x0C, excess as u8]),
            (Some(excess @ 0..16), Some(commit @ 1..=16)) => {
                self.packet(&[0x0C, ((commit - 1) << 4 | excess) as u8]);
            }
            (Some(excess @ 0..16), Some(commit)) if max_depth - commit < 16 => {
                self.packet(&[0x0D, ((15 - (max_depth - commit)) << 4 | excess) as u8]);
            }
            _ => {
                self.packet(&[0x0E | u8::from(excess.is_none())]);
                commit.into_iter().chain(excess).for_each(|field| self.continued(field));
            }
        }
    }

    pub fn commit(&mut self, count: u32) {
        self.packet(&[0x2D]);
        self.continued(count);
    }

    pub fn cancel(&mut self, count: u32) {
        self.packet(&[0x2E]);
        self.continued(count);
    }

    /// Cancels `count` elements and flips the atom before them. The short formats have room
    /// for the newest atoms, which take effect before the cancellation.
    pub fn cancel_and_mispredict(&mut self, count: u32) {
        match count {
            0 | 1 => {
                let atoms = [(0b11, 2, 2), (0b1, 1, 1), (0b0, 1, 3)]
                    .into_iter()
                    .find(|&(pattern, length, _)| self.reclaim_atoms(pattern, length))
                    .map_or(0, |(.., code)| code);
                self.packet(&[0x30 | (count as u8) << 2 | atoms]);
            }
            2..=5 => {
                let atom = u8::from(self.reclaim_atoms(1, 1));
                self.packet(&[0x38 | (count as u8 - 2) << 1 | atom]);
            }
            _ => {
                self.packet(&[0x2F]);
                self.continued(count);
            }
        }
    }
}
