//! The parser's fast path: turns a few kilobytes of common packets into committed [`Elements`].
//!
//! It reads atoms and addresses, and the packets that resolve speculation or tell time. At any other
//! packet it stops, and the general [`Parser`] and interpreter take that one.
//!
//! Which packet comes next cannot be predicted, so the loop avoids branches. Each round reads up to
//! four atom packets and then one address or Commit packet, by the same steps whether those are
//! there or not.

mod depth;
mod pending;
mod tables;
mod wrong_path;

use depth::CommitOffsets;
use pending::Pending;
use tables::{Tables, Tally};

use super::parse::{FIRST_ATOM_HEADER, Parser};
use super::speculation::Speculation;
use crate::packet::{ADDRESS_SLOTS, Elements, MAX_ATOMS, Reader, Scanned};
use crate::walk::Walk;
use crate::{Memory, Sink};

/// A round reads this far ahead: four atom packets, and an address packet of nine bytes.
const LOOKAHEAD: usize = 16;

/// One scan takes at most this many bytes. Linux asks for a sync point every 4 KiB, and a scan ends
/// there anyway.
const MAX_BYTES: usize = 6 << 10;

/// The most atoms in one packet.
const MAX_PACKET_ATOMS: usize = 24;

// A byte of trace gives one address at most, so the loop need not check that there is room.
const _: () = assert!(MAX_BYTES + pending::MAX_CARRIED + 3 < ADDRESS_SLOTS);
const _: () = assert!(MAX_BYTES * MAX_PACKET_ATOMS + pending::MAX_CARRIED < MAX_ATOMS as usize);
const _: () = assert!(2 * MAX_PACKET_ATOMS <= Elements::MAX_WRITE as usize);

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
    let tables = Tables::of(parser.aarch32);
    let mut pending = Pending::take_over(elements, speculation, &parser.history, unit);
    let carried_addresses = pending.addresses();
    let mut rest = bytes;
    let mut packets = 0;
    loop {
        packets += read_rounds::<SPECULATES>(tables, &mut rest, &mut pending, elements) as usize;
        if rest.len() < LOOKAHEAD {
            break;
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
    packets += pending.addresses() - carried_addresses;
    pending.hand_back(elements, speculation, &mut parser.history);
    Scanned { bytes: bytes.len() - rest.len(), packets: packets as u64 }
}

/// Takes packets from the front of `bytes`, up to one that no round reads, or until near the end.
/// Returns how many it took, not counting addresses.
#[inline(never)]
fn read_rounds<const SPECULATES: bool>(
    tables: &Tables,
    bytes: &mut &[u8],
    state: &mut Pending,
    elements: &mut Elements,
) -> u32 {
    // As local variables, these stay in registers.
    let mut at = 0;
    let mut pending = *state;
    let mut tally = Tally::new(pending.atoms(), 0);
    let Some(last_start) = bytes.len().checked_sub(LOOKAHEAD) else { return 0 };
    while at <= last_start {
        let Some(ahead) = bytes[at..].first_chunk::<LOOKAHEAD>() else { break };
        let word = word_at(ahead, 0);
        let atom_bits = tables::leading_atom_bits(word as u32);
        let count = atom_bits as usize / 8;
        let (bits, more) = tables.atoms(word as u32, count);
        if more.atoms() > Elements::MAX_WRITE {
            // Only the long packets of a tight loop come to so many atoms. Two always fit.
            let (bits, more) = tables.atoms(word as u32, 2);
            pending.add_counted_atoms(elements, &mut tally, bits, more);
            at += 2;
            continue;
        }
        let start = (word >> atom_bits) as u16;
        let payload = word_at(ahead, count + 1);
        let length = tables.length(start, SPECULATES);
        at += count;
        pending.add_counted_atoms(elements, &mut tally, bits, more);

        let form = tables.form(start);
        if length == tables::OTHER.into()
            || SPECULATES && !pending.commit(payload as u8 & form.commit)
        {
            break;
        }
        if SPECULATES {
            tally.add(Tally::new(0, (form.commit & 1).into()));
        }
        let address = form.address(pending.earlier_address(elements, form.earlier), payload);
        pending.add_addresses(elements, address, form.addresses);
        at += length;
    }
    *bytes = &bytes[at..];
    *state = pending;
    tally.packets()
}

#[inline]
fn word_at(ahead: &[u8; LOOKAHEAD], at: usize) -> u64 {
    ahead[at..].first_chunk().map_or(0, |&bytes| u64::from_le_bytes(bytes))
}
