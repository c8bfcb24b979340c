//! The tables by which a scan reads atom, address and Commit packets without a branch.
//!
//! Every form of address packet takes some bits from its payload and the rest from an earlier
//! address, so masks describe them all. These are the address bits that each payload byte gives:
//!
//! ```text
//!                          byte 0   byte 1   bytes 2, 3   bytes 4 to 7
//! 0x95  short              8:2      16:9
//! 0x96  short, T32         7:1      15:8
//! 0x9a  32 bits            8:2      15:9     31:16
//! 0x9b  32 bits, T32       7:1      15:8     31:16
//! 0x9d  64 bits            8:2      15:9     31:16        63:32
//! 0x9e  64 bits, T32       7:1      15:8     31:16        63:32
//! 0x90 to 0x92             no payload: an exact match of an entry of the history
//! ```
//!
//! A short address has its byte 1 only if bit 7 of byte 0 is set.

use crate::etm4::parse::{self, COMMIT, FIRST_ATOM_HEADER};

/// The header, and bit 7 of the byte after it.
const LENGTH_BITS: u16 = 0x80ff;

/// In place of a length: no round reads this packet.
pub(super) const OTHER: u8 = u8::MAX;

/// The length of the packet that follows the atom packets of a round. It is 0 for a fifth atom
/// packet, which the next round reads. `continues` is bit 7 of the byte after the header.
const fn length(header: u8, continues: bool, speculates: bool) -> u8 {
    match header {
        0x90..=0x92 => 1,
        0x95..=0x96 => 2 + continues as u8,
        0x9a..=0x9b => 5,
        0x9d..=0x9e => 9,
        COMMIT if speculates && !continues => 2,
        FIRST_ATOM_HEADER.. => 0,
        _ => OTHER,
    }
}

/// All tables are one struct, so that the scan needs one register to reach them.
pub(super) struct Tables {
    /// By the header, and below that bit 7 of the byte after it.
    forms: [Form; 512],
    /// The [`length`] of each packet, without and with speculation. The index is the packet's first
    /// two bytes under [`LENGTH_BITS`], plus 256 with speculation. Most of the table is unused, but
    /// each round must wait for this look-up, and no other index is as quick to make.
    lengths: [u8; LENGTH_BITS as usize + 257],
    /// For each atom header, its atoms and its [`Tally`]. Both are 0 for any other byte.
    atom_bits: [u64; 256],
    atom_tallies: [u64; 256],
    /// For each number of packets, a mask for their bytes.
    masks: [u32; 8],
}

/// A number of atoms in the low half, and a number of packets in the high half, so that one addition
/// counts both.
#[derive(Clone, Copy, Default)]
pub(super) struct Tally(u64);

impl Tally {
    pub const fn new(atoms: u32, packets: u32) -> Self {
        Self((packets as u64) << 32 | atoms as u64)
    }

    #[inline]
    pub fn atoms(self) -> u32 {
        self.0 as u32
    }

    pub fn packets(self) -> u32 {
        (self.0 >> 32) as u32
    }

    #[inline]
    pub fn add(&mut self, more: Self) {
        self.0 += more.0;
    }
}

/// How to read the packet that follows the atom packets of a round.
#[derive(Clone, Copy)]
#[repr(align(32))]
pub(super) struct Form {
    /// The address bits that come from the earlier address.
    kept: u64,
    /// The payload bits that stay where they are, that move up by one, and that move up by two.
    in_place: u64,
    up_one: u16,
    up_two: u16,
    /// 1 for T32, which a packed address has in bit 0.
    thumb: u32,
    /// Which of the last three addresses is the earlier one. The newest is 2.
    pub earlier: u8,
    /// 1 for an address packet.
    pub addresses: u8,
    /// A mask for the payload, which leaves the count of a Commit packet and nothing of any other.
    pub commit: u8,
}

const _: () = assert!(size_of::<Form>() == 32);

impl Form {
    /// The packed address of a packet.
    #[inline]
    pub fn address(&self, earlier: u64, payload: u64) -> u64 {
        let low = payload as u32;
        let moved =
            ((low & u32::from(self.up_two)) * 2 + (low & u32::from(self.up_one))) * 2 + self.thumb;
        earlier & self.kept | payload & self.in_place | u64::from(moved)
    }

    /// `continues` is bit 7 of the byte after the header.
    const fn new(header: u8, continues: bool, aarch32: bool) -> Self {
        const NONE: Form = Form {
            kept: !0,
            in_place: 0,
            up_one: 0,
            up_two: 0,
            thumb: 0,
            earlier: 2,
            addresses: 0,
            commit: 0,
        };
        const A64: Form = Form { up_two: 0x7f, addresses: 1, ..NONE };
        const T32: Form = Form { up_one: 0x7f, thumb: 1, addresses: 1, ..NONE };
        // In AArch32 a 32-bit address clears the upper half.
        let upper = if aarch32 { 0 } else { !0xffff_ffff };
        match header {
            0x90..=0x92 => Form { earlier: 2 - (header & 3), up_two: 0, ..A64 },
            0x95 if continues => Form { kept: !0x1_ffff, up_one: 0xff00, ..A64 },
            0x95 => Form { kept: !0x1ff, ..A64 },
            0x96 if continues => Form { kept: !0xffff, in_place: 0xff00, ..T32 },
            0x96 => Form { kept: !0xff, ..T32 },
            0x9a => Form { kept: upper, in_place: 0xffff_0000, up_one: 0x7f00, ..A64 },
            0x9b => Form { kept: upper, in_place: 0xffff_ff00, ..T32 },
            0x9d => Form { kept: 0, in_place: !0xffff, up_one: 0x7f00, ..A64 },
            0x9e => Form { kept: 0, in_place: !0xff, ..T32 },
            COMMIT => Form { commit: u8::MAX, ..NONE },
            _ => NONE,
        }
    }
}

impl Tables {
    pub fn of(aarch32: bool) -> &'static Self {
        static TABLES: [Tables; 2] = [Tables::new(false), Tables::new(true)];
        &TABLES[usize::from(aarch32)]
    }

    const fn new(aarch32: bool) -> Self {
        let mut tables = Self {
            forms: [Form::new(0, false, aarch32); 512],
            lengths: [OTHER; LENGTH_BITS as usize + 257],
            atom_bits: [0; 256],
            atom_tallies: [0; 256],
            masks: [0, 0xff, 0xffff, 0xff_ffff, 0xffff_ffff, 0, 0, 0],
        };
        let mut header = 0;
        while header < 256 {
            tables.forms[2 * header] = Form::new(header as u8, false, aarch32);
            tables.forms[2 * header + 1] = Form::new(header as u8, true, aarch32);
            tables.lengths[header] = length(header as u8, false, false);
            tables.lengths[header + 0x100] = length(header as u8, false, true);
            tables.lengths[header + 0x8000] = length(header as u8, true, false);
            tables.lengths[header + 0x8100] = length(header as u8, true, true);
            if header as u8 >= FIRST_ATOM_HEADER {
                let atoms = parse::atoms(header as u8);
                tables.atom_bits[header] = atoms.bits as u64;
                tables.atom_tallies[header] = Tally::new(atoms.len, 1).0;
            }
            header += 1;
        }
        tables
    }

    /// The form of the packet that begins with these two bytes, the first of them lowest.
    #[inline]
    pub fn form(&self, start: u16) -> &Form {
        &self.forms[usize::from(start.rotate_left(1)) % self.forms.len()]
    }

    /// The [`length`] of the packet that begins with these two bytes.
    #[inline]
    pub fn length(&self, start: u16, speculates: bool) -> usize {
        self.lengths[usize::from(start & LENGTH_BITS) + 256 * usize::from(speculates)].into()
    }

    /// The atoms of the first `count` packets of a word. They mean nothing if there are more than 64.
    #[inline]
    pub fn atoms(&self, word: u32, count: usize) -> (u64, Tally) {
        let headers = word & self.masks[count % 8];
        let mut bits = 0_u64;
        let mut tally = 0;
        for shift in [24, 16, 8, 0] {
            let header = usize::from((headers >> shift) as u8);
            bits = bits.wrapping_shl(self.atom_tallies[header] as u32) | self.atom_bits[header];
            tally += self.atom_tallies[header];
        }
        (bits, Tally(tally))
    }
}

/// How many bits of a word the atom packets at its start take: 0, 8, 16, 24 or 32.
#[inline]
pub(super) fn leading_atom_bits(word: u32) -> u32 {
    // An atom header has its two top bits set. A fifth byte stands in for the first that has not.
    let headers = word & (word << 1) & 0x8080_8080;
    ((u64::from(headers) ^ 0x80_8080_8080) >> 7).trailing_zeros()
}
