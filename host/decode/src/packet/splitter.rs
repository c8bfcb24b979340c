//! Finds sync points and cuts a source's bytes into packets, however the bytes arrive.

use super::{Reader, Stop};
use crate::Statistics;

/// The packet formats of one protocol, and the state that decompresses them.
pub(crate) trait Parser {
    type Packet;

    /// An A-sync packet is this many zeros, then 0x80.
    const SYNC_ZEROS: usize;

    /// Reads one packet, which has a bounded length. Changes no state unless it succeeds.
    fn parse(&mut self, reader: &mut Reader<'_>) -> Result<Item<Self::Packet>, Stop>;

    /// Forgets all that earlier packets said.
    fn reset(&mut self);
}

/// One stretch of a source's bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Item<P> {
    Packet(P),
    Sync,
    /// Bytes passed over in search of a sync point.
    Skipped {
        len: u64,
        only_padding: bool,
    },
    Malformed,
    /// A packet that the end of the chunk cut short.
    Truncated,
}

pub(crate) trait Visitor<P: Parser> {
    fn visit(&mut self, offset: u64, bytes: &[u8], item: Item<P::Packet>);

    /// Takes many whole packets at once from the front of `bytes`, which begin at `offset`, if the
    /// visitor has a fast path for them. The next packet goes to [`Self::visit`].
    #[inline]
    fn scan(&mut self, _parser: &mut P, _offset: u64, _bytes: &[u8]) -> Scanned {
        Scanned::default()
    }
}

/// How much [`Visitor::scan`] took.
#[derive(Clone, Copy, Default)]
pub(crate) struct Scanned {
    pub bytes: usize,
    pub packets: u64,
}

/// A search for the next A-sync.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Search {
    start: u64,
    zeros: usize,
    only_padding: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Splitter<P> {
    parser: P,
    /// The offset of the next byte to arrive.
    offset: u64,
    search: Option<Search>,
    /// The start of a packet whose end has not arrived.
    partial: Vec<u8>,
}

impl<P: Parser> Splitter<P> {
    pub fn new(parser: P) -> Self {
        let mut splitter = Self { parser, offset: 0, search: None, partial: Vec::new() };
        splitter.restart(0);
        splitter
    }

    pub fn start_at(&mut self, offset: u64) {
        self.offset = offset;
        self.restart(0);
    }

    pub fn offset(&self) -> u64 {
        self.offset
    }

    pub fn feed(&mut self, mut bytes: &[u8], totals: &mut Statistics, to: &mut impl Visitor<P>) {
        totals.bytes += bytes.len() as u64;
        while !bytes.is_empty() {
            let used = if self.search.is_some() {
                self.seek(bytes, totals, to)
            } else if self.partial.is_empty() {
                self.packets(bytes, totals, to)
            } else {
                // The bytes are added one at a time, so the packet cannot end before the latest of
                // them.
                let mut joined = std::mem::take(&mut self.partial);
                self.offset = self.offset.wrapping_sub(joined.len() as u64);
                joined.push(bytes[0]);
                self.packets(&joined, totals, to);
                1
            };
            bytes = &bytes[used..];
        }
    }

    /// Reports what is left over, and starts to search for a sync point.
    pub fn finish(&mut self, totals: &mut Statistics, to: &mut impl Visitor<P>) {
        if let Some(search) = self.search {
            Self::skipped(search, self.offset.wrapping_sub(search.start), totals, to);
        } else if !self.partial.is_empty() {
            let start = self.offset.wrapping_sub(self.partial.len() as u64);
            totals.truncated += 1;
            to.visit(start, &self.partial, Item::Truncated);
        }
        self.restart(0);
    }

    fn restart(&mut self, zeros: usize) {
        self.parser.reset();
        self.partial.clear();
        self.search = Some(Search { start: self.offset, zeros, only_padding: true });
    }

    /// Parses until the bytes end or sync is lost. Returns how many it used.
    fn packets(
        &mut self,
        bytes: &[u8],
        totals: &mut Statistics,
        to: &mut impl Visitor<P>,
    ) -> usize {
        let mut at = 0;
        loop {
            let scanned =
                to.scan(&mut self.parser, self.offset.wrapping_add(at as u64), &bytes[at..]);
            at += scanned.bytes;
            totals.packets += scanned.packets;

            let offset = self.offset.wrapping_add(at as u64);
            let mut reader = Reader::new(&bytes[at..]);
            let parsed = self.parser.parse(&mut reader);
            let packet = reader.consumed();
            match parsed {
                Ok(item) => {
                    totals.packets += 1;
                    totals.syncs += u64::from(matches!(item, Item::Sync));
                    at += packet.len();
                    to.visit(offset, packet, item);
                }
                Err(Stop::Incomplete) => {
                    self.partial.extend_from_slice(&bytes[at..]);
                    self.offset = self.offset.wrapping_add(bytes.len() as u64);
                    return bytes.len();
                }
                Err(Stop::Malformed) => {
                    to.visit(offset, packet, Item::Malformed);
                    self.offset = offset.wrapping_add(packet.len() as u64);
                    // Its last bytes may be the start of an A-sync.
                    self.restart(packet.iter().rev().take_while(|&&byte| byte == 0).count());
                    return at + packet.len();
                }
            }
        }
    }

    /// Passes over bytes up to the end of the next A-sync. Returns how many it used.
    fn seek(&mut self, bytes: &[u8], totals: &mut Statistics, to: &mut impl Visitor<P>) -> usize {
        /// The Ignore packet, with which drivers fill TRBE buffers.
        const PADDING: u8 = 0x70;
        const SYNC: [u8; 12] = [0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0x80];

        let Some(mut search) = self.search.take() else { return 0 };
        for (index, &byte) in bytes.iter().enumerate() {
            if byte == 0x80 && search.zeros >= P::SYNC_ZEROS {
                let sync = &SYNC[SYNC.len() - 1 - P::SYNC_ZEROS..];
                self.offset = self.offset.wrapping_add(index as u64 + 1);
                let len = self.offset.wrapping_sub(search.start).saturating_sub(sync.len() as u64);
                Self::skipped(search, len, totals, to);
                totals.packets += 1;
                totals.syncs += 1;
                to.visit(self.offset.wrapping_sub(sync.len() as u64), sync, Item::Sync);
                return index + 1;
            }
            search.zeros = if byte == 0 { P::SYNC_ZEROS.min(search.zeros + 1) } else { 0 };
            search.only_padding &= byte == 0 || byte == PADDING;
        }
        self.search = Some(search);
        self.offset = self.offset.wrapping_add(bytes.len() as u64);
        bytes.len()
    }

    fn skipped(search: Search, len: u64, totals: &mut Statistics, to: &mut impl Visitor<P>) {
        if len > 0 {
            totals.skipped_bytes += len;
            to.visit(search.start, &[], Item::Skipped { len, only_padding: search.only_padding });
        }
    }
}
