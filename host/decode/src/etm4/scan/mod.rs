//! The parser's fast path: turns a few kilobytes of common packets into committed [`Elements`].
//!
//! It reads atoms and addresses, and the packets that resolve speculation or tell time. At any other
//! packet it stops, and the general [`Parser`] and interpreter take that one.
//!
//! Which packet comes next cannot be predicted, so the loop avoids branches. Each round reads up to
//! four atom packets and then one address or Commit packet, by the same steps whether those are
//! there or not. Only a packet that corrects a wrong path costs a branch.

mod depth;
mod pending;
mod tables;
mod wrong_path;

use depth::CommitOffsets;
use pending::Pending;
use tables::{CORRECTION, TABLES};

use super::parse::{self, Correction, FIRST_ATOM_HEADER, Parser};
use super::speculation::Speculation;
use crate::packet::{ADDRESS_SLOTS, Elements, MAX_ATOMS, Reader, Scanned};
use crate::walk::Walk;
use crate::{Memory, Sink};

/// The length of the longest address packet.
const MAX_LENGTH: usize = 9;

/// A round reads this far ahead: four atom packets, and an address packet.
const LOOKAHEAD: usize = 16;

/// One scan takes at most this many bytes. Linux asks for a sync point every 4 KiB, and a scan ends
/// there anyway.
const MAX_BYTES: usize = 6 << 10;

/// The most atoms in one packet.
const MAX_PACKET_ATOMS: usize = 24;

// A byte of trace gives one address at most, so the loop need not check that there is room.
const _: () = assert!(MAX_BYTES + pending::MAX_CARRIED + 3 < ADDRESS_SLOTS);
const _: () = assert!(MAX_BYTES * MAX_PACKET_ATOMS + pending::MAX_CARRIED < MAX_ATOMS as usize);

/// What a scan needs to know of the trace unit.
#[derive(Clone, Copy)]
pub(super) struct Unit {
    /// The speculation depth, from TRCIDR8.
    pub max_depth: u32,
    /// Timestamps are dropped until a timestamp marker has come.
    pub awaits_marker: bool,
}

/// Whether a scan of these bytes would take anything. It is quick, since it is asked for each packet
/// that the general parser reads.
#[inline]
pub(super) fn can_start(bytes: &[u8]) -> bool {
    bytes.len() >= LOOKAHEAD && bytes[0] >= FIRST_ATOM_HEADER
}

/// Decodes packets from the front of `bytes`, which begin at `offset` in the source's bytes.
#[inline(never)]
pub(super) fn scan(
    parser: &mut Parser,
    speculation: &mut Speculation,
    unit: Unit,
    offset: u64,
    bytes: &[u8],
    walk: &mut Walk<'_, impl Memory, impl Sink>,
) -> Scanned {
    if !Pending::can_carry(speculation, unit) {
        return Scanned::default();
    }
    let bytes = &bytes[..bytes.len().min(MAX_BYTES)];
    let mut buffers = walk.take_buffers();
    let mut offsets = CommitOffsets::new(parser.clone(), bytes, speculation, unit);
    let read = if unit.max_depth == 0 { read_packets::<false> } else { read_packets::<true> };
    let scanned = read(parser, speculation, unit, bytes, &mut buffers.elements);
    walk.follow(buffers, |atom| offset.wrapping_add(offsets.of(atom) as u64));
    scanned
}

/// Reads as many packets as it can, and leaves what is not committed by then in `speculation`.
#[inline(never)]
fn read_packets<const SPECULATES: bool>(
    parser: &mut Parser,
    speculation: &mut Speculation,
    unit: Unit,
    bytes: &[u8],
    elements: &mut Elements,
) -> Scanned {
    let read_rounds = match parser.aarch32 {
        false => read_rounds::<SPECULATES, false>,
        true => read_rounds::<SPECULATES, true>,
    };
    let mut pending = Pending::take_over(elements, speculation, &parser.history, unit);
    let mut rest = bytes;
    let mut packets = 0;
    loop {
        packets += read_rounds(&mut rest, &mut pending, elements);
        if rest.len() < LOOKAHEAD {
            break;
        }
        if rest[0] >= FIRST_ATOM_HEADER {
            // The long packets of a tight loop have too many atoms for a round.
            while let &[header @ FIRST_ATOM_HEADER..=u8::MAX, ref after @ ..] = rest {
                let atoms = parse::atoms(header);
                pending.add_atoms(elements, atoms.bits.into(), atoms.len);
                rest = after;
                packets += 1;
            }
            continue;
        }
        if SPECULATES
            && rest[0] == wrong_path::EXCEPTION
            && let Some((len, count)) =
                wrong_path::pass_exception(parser, &mut pending, elements, rest)
        {
            rest = &rest[len..];
            packets += count;
            continue;
        }
        let mut reader = Reader::new(rest);
        let packet =
            reader.byte().and_then(|header| parser.resolution_or_time(header, &mut reader));
        if !packet.is_ok_and(|packet| pending.apply(elements, packet)) {
            break;
        }
        rest = &rest[reader.consumed().len()..];
        packets += 1;
    }
    pending.hand_back(elements, speculation, &mut parser.history);
    Scanned { bytes: bytes.len() - rest.len(), packets: packets as u64 }
}

/// Takes packets from the front of `bytes`, up to one that no round reads, or until near the end.
/// Returns how many it took.
#[inline(never)]
fn read_rounds<const SPECULATES: bool, const AARCH32: bool>(
    bytes: &mut &[u8],
    state: &mut Pending,
    elements: &mut Elements,
) -> usize {
    let simplify = |it: Pending| if SPECULATES { it } else { it.without_speculation() };
    // As local variables, these stay in registers.
    let mut rest = *bytes;
    let mut pending = simplify(*state);
    let mut payload_bytes = 0;
    while let Some(ahead) = rest.first_chunk::<LOOKAHEAD>() {
        let word = word_at(ahead, 0);
        let atom_bits = tables::leading_atom_bits(word as u32);
        let count = atom_bits as usize / 8;
        let start = (word >> atom_bits) as u16;
        let mut length = TABLES.length(start, SPECULATES);
        let Some((bits, len)) = TABLES.atoms(word as u32, count) else { break };
        pending.add_atoms(elements, bits, len);
        let payload = word_at(ahead, count + 1);
        rest = &rest[count..];

        if length > MAX_LENGTH {
            if !SPECULATES || length != CORRECTION {
                break;
            }
            let correction = Correction::of(start as u8);
            let payload_len = u32::from(correction.has_count);
            if !pending.apply(elements, correction.packet(u32::from(payload as u8) * payload_len)) {
                break;
            }
            payload_bytes += payload_len;
            length = 1 + payload_len as usize;
        } else {
            let form = TABLES.form(start, AARCH32);
            if SPECULATES && !pending.commit(payload as u32 & form.commit) {
                break;
            }
            payload_bytes += form.payload_len;
            let address = form.address(pending.earlier_address(elements, form.earlier), payload);
            pending.add_addresses(elements, address, form.addresses);
        }
        rest = &rest[length..];
    }
    let taken = bytes.len() - rest.len();
    *bytes = rest;
    *state = simplify(pending);
    taken - payload_bytes as usize
}

#[inline]
fn word_at(ahead: &[u8; LOOKAHEAD], at: usize) -> u64 {
    ahead[at..].first_chunk().map_or(0, |&bytes| u64::from_le_bytes(bytes))
}
