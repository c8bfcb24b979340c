//! The loop in which most trace is decoded: atom packets, an address, atom packets, an address.
//!
//! Which packet comes next cannot be predicted, so the loop works on words and avoids branches. It
//! leaves all that is unusual to the [`Parser`] and the interpreter.

use std::hint::select_unpredictable;

use super::parse::{self, FIRST_ATOM_HEADER, Parser};
use crate::packet::Place;
use crate::walk::Walk;
use crate::{Memory, Sink};

/// Eight atom packets, then a word that holds an address packet.
const LOOKAHEAD: usize = 16;

/// How to read an address packet that is not for T32.
#[derive(Clone, Copy)]
struct Form {
    /// The packet's length; 0 for any other packet.
    len: u8,
    /// The entry of the history that it builds on.
    entry: u8,
    /// The address bits that it gives.
    mask: u32,
}

/// By the low bits of a header from 0x90 to 0x9f, and by bit 7 of the next byte.
static FORMS: [[Form; 2]; 16] = {
    let mut forms = [[Form { len: 0, entry: 0, mask: 0 }; 2]; 16];
    forms[0x0] = [Form { len: 1, entry: 0, mask: 0 }; 2];
    forms[0x1] = [Form { len: 1, entry: 1, mask: 0 }; 2];
    forms[0x2] = [Form { len: 1, entry: 2, mask: 0 }; 2];
    forms[0x5][0] = Form { len: 2, entry: 0, mask: 0x1ff };
    forms[0x5][1] = Form { len: 3, entry: 0, mask: 0x1_ffff };
    forms[0xa] = [Form { len: 5, entry: 0, mask: u32::MAX }; 2];
    forms
};

/// Decodes packets from the front of `bytes`, for a unit that does not speculate. Returns how many
/// bytes, and how many packets.
#[inline(never)]
pub(super) fn burst(
    parser: &mut Parser,
    bytes: &[u8],
    walk: &mut Walk<'_, impl Memory, impl Sink>,
) -> (usize, u64) {
    let Some((frame, mut spot)) = walk.start_runs() else { return (0, 0) };
    // Addresses are read here only if the history holds none that needs more care.
    let is_plain = |place: &Place| !place.thumb && (!parser.aarch32 || place.address >> 32 == 0);
    let reads_addresses = parser.history.iter().all(is_plain);
    let mut history = parser.history.map(|place| place.address);

    let (mut rest, mut packets, mut given) = (bytes, 0, false);
    while let Some(ahead) = rest.first_chunk::<LOOKAHEAD>() {
        let word_at = |at: usize| ahead[at..].first_chunk().map_or(0, |&w| u64::from_le_bytes(w));

        // An atom header has its two top bits set.
        let word = word_at(0);
        let other_headers = !(word & word << 1) & 0x8080_8080_8080_8080;
        let count = other_headers.trailing_zeros() as usize / 8;
        if count == 0 {
            break;
        }
        let run = word & u64::MAX >> (64 - 8 * count);
        let Some(end) = walk.run_packets(&frame, spot, run, parse::atoms) else { break };
        (spot, given) = (end, false);
        rest = &rest[count..];
        packets += count as u64;

        let word = word_at(count);
        let header = word as u8;
        if header >= FIRST_ATOM_HEADER {
            continue;
        }
        let form = FORMS[usize::from(header & 0xf)][(word >> 15 & 1) as usize];
        if header >> 4 != 0x9 || form.len == 0 || !reads_addresses {
            break;
        }
        let low = (word >> 8 & 0x7f) << 2;
        let short = low | (word >> 16 & 0xff) << 9;
        let long = short & 0xffff | word >> 8 & 0xffff_0000;
        let bits = select_unpredictable(form.mask == u32::MAX, long, short);
        let older = select_unpredictable(form.entry == 1, history[1], history[2]);
        let base = select_unpredictable(form.entry == 0, history[0], older);
        let address = base & !u64::from(form.mask) | bits & u64::from(form.mask);

        // With branch broadcast, the address confirms where a direct branch led.
        match frame.spot(address) {
            Some(target) if spot.awaits_address() || spot == target => {
                (spot, given) = (target, true)
            }
            _ => break,
        }
        history = [address, history[0], history[1]];
        rest = &rest[usize::from(form.len)..];
        packets += 1;
    }

    if packets > 0 {
        walk.end_runs(&frame, spot, given);
        if reads_addresses {
            parser.history = history.map(|address| Place { address, thumb: false });
        }
    }
    (bytes.len() - rest.len(), packets)
}
