//! `dump --packets`.

use std::{
    collections::BTreeMap,
    io::{self, Write},
};

use coretrail_analysis::flow::{Piece, Splitter};
use coretrail_decode::{Packet, PacketLister};
use coretrail_format::text::{Plain, Size, hex};
use coretrail_input::{
    Input,
    model::{ChunkId, Trace},
};

/// Writes a line for each packet of the trace, and returns the number of packets.
pub fn write(out: &mut impl Write, input: &Input) -> io::Result<u64> {
    let mut packets = 0;
    if let Some(trace) = &input.trace {
        for chunk in trace.chunks() {
            packets += write_chunk(out, trace, chunk)?;
        }
    }
    Ok(packets)
}

/// Returns the number of packets.
fn write_chunk(out: &mut impl Write, trace: &Trace, id: ChunkId) -> io::Result<u64> {
    let chunk = trace.chunk(id);
    let buffer = Plain(&trace.buffers[id.buffer].name);
    let loss = if chunk.follows_loss { ", after a loss" } else { "" };
    writeln!(out, "# {buffer} chunk {}: {}{loss}", id.index, Size(chunk.bytes()))?;

    let mut listers = BTreeMap::new();
    let mut splitter = Splitter::new(chunk);
    // The callbacks cannot return an error, so they write their lines to memory.
    let mut text = Vec::new();
    let mut packets = 0;
    let mut line = |text: &mut Vec<u8>, source, offset: u64, packet: Packet<'_>| {
        packets += u64::from(!packet.bytes().is_empty());
        let name = Plain(&trace.source(source).name);
        let _ = writeln!(text, "{name} {offset:6x}  {:<24}  {packet}", hex(packet.bytes()));
    };
    loop {
        let size = splitter.next_slab(|piece| match piece {
            Piece::Data(source, bytes) => {
                let lister = listers
                    .entry(source)
                    .or_insert_with(|| PacketLister::new(&trace.source(source).config));
                lister.list(bytes, |offset, packet| line(&mut text, source, offset, packet));
            }
            Piece::Loss(source) => {
                if let Some(lister) = listers.get_mut(&source) {
                    lister.finish(|offset, packet| line(&mut text, source, offset, packet));
                }
                let _ = writeln!(
                    text,
                    "# {} barrier: trace was lost",
                    Plain(&trace.source(source).name)
                );
            }
            Piece::Stray(id, len) => {
                let _ = writeln!(text, "# trace ID {id:#04x}: {}, not decoded", Size(len as u64));
            }
        });
        if size == 0 {
            for (&source, lister) in &mut listers {
                lister.finish(|offset, packet| line(&mut text, source, offset, packet));
            }
        }
        out.write_all(&text)?;
        text.clear();
        if size == 0 {
            return Ok(packets);
        }
    }
}
