//! What the decoder needs of a protocol, beyond parsing its packets.

use crate::packet::{Parser, Scanned};
use crate::walk::Walk;
use crate::{Memory, Sink};

/// Gives one protocol's packets their meaning.
pub(crate) trait Interpret {
    type Parser: Parser;

    /// Notes that an A-sync packet came.
    fn sync(&mut self);

    fn packet(
        &mut self,
        packet: <Self::Parser as Parser>::Packet,
        walk: &mut Walk<'_, impl Memory, impl Sink>,
    );

    /// See [`Visitor::scan`](crate::packet::Visitor::scan).
    #[inline]
    fn scan(
        &mut self,
        _parser: &mut Self::Parser,
        _offset: u64,
        _bytes: &[u8],
        _walk: &mut Walk<'_, impl Memory, impl Sink>,
    ) -> Scanned {
        Scanned::default()
    }

    /// The trace breaks off: delivers what is certain, and forgets the rest.
    fn stop(&mut self, walk: &mut Walk<'_, impl Memory, impl Sink>);
}
