//! Packets as text.

use std::fmt;

use crate::packet::{Item, Parser, Splitter, Visitor};
use crate::{Config, Protocol, Statistics, etm4, legacy};

/// A packet, to be shown with [`Display`](fmt::Display). Addresses and timestamps are shown in full.
#[derive(Clone, Copy)]
pub struct Packet<'a> {
    bytes: &'a [u8],
    text: &'a dyn fmt::Display,
}

impl<'a> Packet<'a> {
    /// The packet's bytes. They are empty for an entry that stands for bytes which were skipped
    /// while waiting for a sync point.
    pub fn bytes(&self) -> &'a [u8] {
        self.bytes
    }
}

impl fmt::Display for Packet<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.text.fmt(f)
    }
}

impl fmt::Debug for Packet<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Packet({:02x?}: {self})", self.bytes)
    }
}

impl<P: fmt::Display> fmt::Display for Item<P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Packet(packet) => packet.fmt(f),
            Self::Sync => f.write_str("a-sync"),
            Self::Skipped { len, .. } => write!(f, "skipped {len} bytes without sync"),
            Self::Malformed => f.write_str("bad-packet"),
            Self::Truncated => f.write_str("truncated"),
        }
    }
}

/// Lists the packets of one source, through the parser that [`Decoder`](crate::Decoder) uses.
#[derive(Clone, Debug)]
pub struct PacketLister(Source);

#[derive(Clone, Debug)]
enum Source {
    Etm4(Splitter<etm4::Parser>),
    Legacy(Splitter<legacy::Parser>),
}

impl PacketLister {
    /// A lister that waits for the first sync point.
    pub fn new(config: &Config) -> Self {
        Self(match config.protocol() {
            Protocol::Etm4 | Protocol::Ete => {
                Source::Etm4(Splitter::new(etm4::Parser::new(config)))
            }
            Protocol::Etm3 | Protocol::Ptm => {
                Source::Legacy(Splitter::new(legacy::Parser::new(config)))
            }
        })
    }

    /// Calls `visit` with the offset of each packet that these bytes complete, and the packet.
    pub fn list(&mut self, bytes: &[u8], visit: impl FnMut(u64, Packet<'_>)) {
        let totals = &mut Statistics::default();
        let to = &mut Listing(visit);
        match &mut self.0 {
            Source::Etm4(splitter) => splitter.feed(bytes, totals, to),
            Source::Legacy(splitter) => splitter.feed(bytes, totals, to),
        }
    }

    /// Ends a chunk, or notes a loss: lists what is left over, and waits for a sync point.
    pub fn finish(&mut self, visit: impl FnMut(u64, Packet<'_>)) {
        let totals = &mut Statistics::default();
        let to = &mut Listing(visit);
        match &mut self.0 {
            Source::Etm4(splitter) => splitter.finish(totals, to),
            Source::Legacy(splitter) => splitter.finish(totals, to),
        }
    }
}

struct Listing<F>(F);

impl<P: Parser<Packet: fmt::Display>, F: FnMut(u64, Packet<'_>)> Visitor<P> for Listing<F> {
    fn visit(&mut self, offset: u64, bytes: &[u8], item: Item<P::Packet>) {
        self.0(offset, Packet { bytes, text: &item });
    }
}
