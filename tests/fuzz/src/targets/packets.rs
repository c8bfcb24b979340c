//! Fuzzes the packet parser of each protocol. The parts are a [trace unit](super::trace_unit) and
//! its trace.

use coretrail_decode::{Config, Packet, PacketLister, Protocol};

use super::trace_unit;
use crate::{Target, parts};

pub const ETM4: Target = Target {
    name: "etm4",
    run: |input| run(input, &[Protocol::Etm4, Protocol::Ete]),
    seeds: || [seeds(Protocol::Etm4), seeds(Protocol::Ete)].concat(),
};
pub const ETM3: Target = Target {
    name: "etm3",
    run: |input| run(input, &[Protocol::Etm3]),
    seeds: || seeds(Protocol::Etm3),
};
pub const PTM: Target = Target {
    name: "ptm",
    run: |input| run(input, &[Protocol::Ptm]),
    seeds: || seeds(Protocol::Ptm),
};

fn run(input: &[u8], protocols: &[Protocol]) -> bool {
    let [unit, trace] = parts::first(input);
    let Some((config, size)) = trace_unit::read(unit, protocols) else { return false };
    let whole = list(&config, trace, usize::MAX);
    assert_eq!(whole, list(&config, trace, size));
    assert!(whole.is_sorted_by_key(|(offset, _)| *offset));
    whole.len() > 1
}

fn list(config: &Config, trace: &[u8], size: usize) -> Vec<(u64, String)> {
    let mut lister = PacketLister::new(config);
    let mut lines = Vec::new();
    let mut note = |offset: u64, packet: Packet<'_>| {
        assert!(trace[offset as usize..].starts_with(packet.bytes()));
        lines.push((offset, packet.to_string()));
    };
    trace.chunks(size).for_each(|piece| lister.list(piece, &mut note));
    lister.finish(&mut note);
    lines
}

fn seeds(protocol: Protocol) -> Vec<Vec<u8>> {
    trace_unit::seeds(protocol).iter().map(|seed| parts::join(&seed[..2])).collect()
}
