//! Lets a scan pass over an exception on a wrong path.
//!
//! The buffer of a scan has no room for exceptions. But one that is cancelled before it is committed
//! matters only as a P0 element to count, so an atom can take its place. Without this, each such
//! exception would end the scan, and leave the general walker in the middle of a path.

use super::depth::Depth;
use super::pending::Pending;
use crate::etm4::packet::Packet;
use crate::etm4::parse::Parser;
use crate::packet::{Elements, Item, Parser as _, Reader};

/// The header of an Exception packet.
pub(super) const EXCEPTION: u8 = 0x06;

/// The cancellation must come within this many packets.
const MOST_PACKETS: usize = 16;

/// If `bytes` begin with an exception that the next few packets cancel, this acts on all of those
/// packets. It then returns the number of their bytes, and their own number.
#[inline(never)]
pub(super) fn pass_exception(
    parser: &Parser,
    pending: &mut Pending,
    elements: &mut Elements,
    bytes: &[u8],
) -> Option<(usize, usize)> {
    let mut parser = parser.clone();
    parser.history = pending.history(elements);
    let mut packets = [Packet::Ignore; MOST_PACKETS];
    let (len, count) = read_until_cancelled(parser, pending.depth(), bytes, &mut packets)?;
    for &packet in &packets[..count] {
        match packet {
            Packet::Exception { .. } => pending.add_atoms(elements, 0, 1),
            Packet::Atoms(atoms) => pending.add_atoms(elements, atoms.bits.into(), atoms.len),
            Packet::Address(place, _) => pending.add_addresses(elements, place.pack(), 1),
            // The same counters have already accepted this packet, so it cannot be refused.
            _ => _ = pending.apply(elements, packet),
        }
    }
    Some((len, count))
}

/// Reads packets until the exception in the first one has been cancelled. Returns the number of
/// bytes and of packets that it read.
fn read_until_cancelled(
    mut parser: Parser,
    mut depth: Depth,
    bytes: &[u8],
    packets: &mut [Packet],
) -> Option<(usize, usize)> {
    let exception = depth.atoms();
    let mut len = 0;
    let mut awaits_address = false;
    for (index, slot) in packets.iter_mut().enumerate() {
        let mut reader = Reader::new(&bytes[len..]);
        let Ok(Item::Packet(packet)) = parser.parse(&mut reader) else { return None };
        len += reader.consumed().len();
        *slot = packet;
        depth = depth.after(&packet).filter(|depth| depth.committed() <= exception)?;
        awaits_address = match packet {
            Packet::Address(_, None) => false,
            _ if awaits_address => return None,
            Packet::Exception { at_target: false, .. } => true,
            Packet::Atoms(_) => false,
            Packet::Correction { .. } if depth.atoms() <= exception => {
                return Some((len, index + 1));
            }
            _ => return None,
        };
    }
    None
}
