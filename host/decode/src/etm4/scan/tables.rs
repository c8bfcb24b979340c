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

use crate::etm4::parse::{self, COMMIT, FIRST_ATOM_HEADER, FIRST_CORRECTION, LAST_CORRECTION};
use crate::packet::Elements;

/// The header, and bit 7 of the byte after it.
const LENGTH_BITS: u16 = 0x80ff;

/// In place of a length: no round reads this packet.
const OTHER: u8 = u8::MAX;
/// In place of a length: a Cancel or Mispredict packet of one or two bytes. No length is as great.
pub(super) const CORRECTION: usize = OTHER as usize - 1;

/// The length of the packet that follows the atom packets of a round. It is 0 for a fifth atom
/// packet, which the next round reads. `continues` is bit 7 of the byte after the header.
const fn length(header: u8, continues: bool, speculates: bool) -> u8 {
    match header {
        0x90..=0x92 => 1,
        0x95..=0x96 => 2 + continues as u8,
        0x9a..=0x9b => 5,
        0x9d..=0x9e => 9,
        COMMIT if speculates && !continues => 2,
        0x2e..=0x2f if continues => OTHER,
        FIRST_CORRECTION..=LAST_CORRECTION if speculates => CORRECTION as u8,
        FIRST_ATOM_HEADER.. => 0,
        _ => OTHER,
    }
}

/// All tables are one struct, so that the scan needs one register to reach them.
pub(super) struct Tables {
    /// Outside AArch32, and in it. The index is the header, and below that bit 7 of the next byte.
    forms: [[Form; 512]; 2],
    /// The [`length`] of each packet, without and with speculation. The index is the packet's first
    /// two bytes under [`LENGTH_BITS`], plus 256 with speculation. Most of the table is unused, but
    /// each round must wait for this look-up, and no other index is as quick to make.
    lengths: [u8; LENGTH_BITS as usize + 257],
    /// The atoms of two packets, by their headers, the first of them lowest. A header of 0 stands
    /// for no packet. The other entries are never read, so they take no room in the cache.
    pairs: [Pair; 1 << 16],
    /// For each number of packets, a mask for their bytes.
    masks: [u32; 8],
}

pub(super) static TABLES: Tables = Tables::new();

/// The atoms of two packets.
///
/// ```text
///  31 .. 8                7 .. 0
/// +----------------------+--------------+
/// | atoms, oldest lowest | their number |
/// +----------------------+--------------+
/// ```
#[derive(Clone, Copy)]
struct Pair(u32);

impl Pair {
    /// In place of more atoms than fit.
    const TOO_LONG: Self = Self(Elements::AT_ONCE + 1);
    const MAX_ATOMS: u32 = u32::BITS - u8::BITS;

    const fn new(first: u8, second: u8) -> Self {
        let (first, second) = (parse::atoms(first), parse::atoms(second));
        match first.len + second.len {
            len @ ..=Self::MAX_ATOMS => Self(first.then(second).bits << u8::BITS | len),
            _ => Self::TOO_LONG,
        }
    }

    const fn single(header: u8) -> Self {
        let atoms = parse::atoms(header);
        Self(atoms.bits << u8::BITS | atoms.len)
    }
}

// Two pairs can be written at once, and the sum of their numbers stays within its byte.
const _: () = assert!(2 * Pair::MAX_ATOMS <= Elements::AT_ONCE && 2 * Pair::TOO_LONG.0 < 256);

/// How to read the packet that follows the atom packets of a round.
#[derive(Clone, Copy)]
#[repr(align(64))]
pub(super) struct Form {
    /// The address bits that come from the earlier address.
    kept: u64,
    /// The payload bits that stay where they are, that move up by one, and that move up by two.
    in_place: u64,
    up_one: u32,
    up_two: u32,
    /// 1 for T32, which a packed address has in bit 0.
    thumb: u32,
    /// Which of the last three addresses is the earlier one. The newest is 2.
    pub earlier: u8,
    /// 1 for an address packet.
    pub addresses: u32,
    /// A mask for the payload, which leaves the count of a Commit packet and nothing of any other.
    pub commit: u32,
    /// How many bytes follow the header.
    pub payload_len: u32,
}

const _: () = assert!(size_of::<Form>() == 64);

impl Form {
    /// The packed address of a packet.
    #[inline]
    pub fn address(&self, earlier: u64, payload: u64) -> u64 {
        let low = payload as u32;
        let moved = ((low & self.up_two) * 2 + (low & self.up_one)) * 2 + self.thumb;
        earlier & self.kept | payload & self.in_place | u64::from(moved)
    }

    const fn all(aarch32: bool) -> [Self; 512] {
        let mut forms = [Self::new(0, false, aarch32); 512];
        let mut index = 0;
        while index < forms.len() {
            let (header, continues) = ((index / 2) as u8, index % 2 == 1);
            let payload_len = length(header, continues, true).saturating_sub(1) as u32;
            forms[index] = Self { payload_len, ..Self::new(header, continues, aarch32) };
            index += 1;
        }
        forms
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
            payload_len: 0,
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
            COMMIT => Form { commit: 0xff, ..NONE },
            _ => NONE,
        }
    }
}

impl Tables {
    const fn new() -> Self {
        let mut tables = Self {
            forms: [Form::all(false), Form::all(true)],
            lengths: [OTHER; LENGTH_BITS as usize + 257],
            pairs: [Pair(0); 1 << 16],
            masks: [0, 0xff, 0xffff, 0xff_ffff, 0xffff_ffff, 0, 0, 0],
        };
        let mut header = 0;
        while header < 256 {
            tables.lengths[header] = length(header as u8, false, false);
            tables.lengths[header + 0x100] = length(header as u8, false, true);
            tables.lengths[header + 0x8000] = length(header as u8, true, false);
            tables.lengths[header + 0x8100] = length(header as u8, true, true);
            if header >= FIRST_ATOM_HEADER as usize {
                tables.pairs[header] = Pair::single(header as u8);
                let mut second = FIRST_ATOM_HEADER as usize;
                while second < 256 {
                    tables.pairs[second << 8 | header] = Pair::new(header as u8, second as u8);
                    second += 1;
                }
            }
            header += 1;
        }
        tables
    }

    /// The form of the packet that begins with these two bytes, the first of them lowest.
    #[inline]
    pub fn form(&self, start: u16, aarch32: bool) -> &Form {
        &self.forms[usize::from(aarch32)][usize::from(start.rotate_left(1)) % 512]
    }

    /// The [`length`] of the packet that begins with these two bytes.
    #[inline]
    pub fn length(&self, start: u16, speculates: bool) -> usize {
        self.lengths[usize::from(start & LENGTH_BITS) + 256 * usize::from(speculates)].into()
    }

    /// The atoms of the first `count` packets of a word, and their number. `None` if there are too
    /// many.
    #[inline]
    pub fn atoms(&self, word: u32, count: usize) -> Option<(u64, u32)> {
        let headers = word & self.masks[count % 8];
        let Pair(first) = self.pairs[usize::from(headers as u16)];
        let Pair(second) = self.pairs[(headers >> 16) as usize];
        let len = u32::from(first.wrapping_add(second) as u8);
        let bits = u64::from(first >> u8::BITS) | u64::from(second >> u8::BITS).wrapping_shl(first);
        (len <= Elements::AT_ONCE).then_some((bits, len))
    }
}

/// How many bits of a word the atom packets at its start take: 0, 8, 16, 24 or 32.
#[inline]
pub(super) fn leading_atom_bits(word: u32) -> u32 {
    // An atom header has its two top bits set, so the carry runs up to the first byte that is none.
    (u64::from(word | 0x3f3f_3f3f) + 1).trailing_zeros() & !7
}
