//! A decoder for Arm CoreSight instruction trace: ETMv4, ETE, ETMv3 and PTM.
//!
//! The crate does no I/O and does not panic on any trace. Damage becomes a [`Gap`] in the flow, and
//! decoding resumes as soon as the trace allows.
//!
//! 1. A [`Deframer`] splits formatted trace into the bytes of each source. Raw trace skips this.
//! 2. A [`Decoder`], made from the trace unit's [`Config`], parses those bytes, resolves speculation
//!    and follows the program through a [`Graph`] of blocks. It builds each block when it first
//!    runs, from the code that your [`Memory`] supplies.
//! 3. Your [`Sink`] receives the executed blocks as batches of [`Edge`]s, with [`Event`]s between.
//!
//! ```
//! use coretrail_decode::{Address, Config, Decoder, Edge, Etm4Registers, FlatMemory, Graph, Sink};
//!
//! struct Instructions(u32);
//!
//! impl Sink for Instructions {
//!     fn edges(&mut self, graph: &Graph, edges: &[Edge]) {
//!         self.0 += edges.iter().map(|edge| graph.block(edge.block()).instructions).sum::<u32>();
//!     }
//! }
//!
//! // 0x1000: subs x0, x0, #1; b.ne 0x1000
//! let mut memory = FlatMemory::new();
//! memory.add(Address(0x1000), [0xf100_0400_u32, 0x54ff_ffe1].map(u32::to_le_bytes).concat());
//!
//! let trace = [
//!     &[0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0x80][..], // A-sync
//!     &[0x01, 0x00],                                // Trace Info
//!     &[0x82, 0x00, 0x08, 0x00, 0x00, 0x30],        // address 0x1000; EL0, AArch64, non-secure
//!     &[0xfb],                                      // atoms E, E, N
//! ]
//! .concat();
//!
//! let config = Config::etm4(Etm4Registers {
//!     trcidr0: 0x2800_0ea1,
//!     trcidr1: 0x4100_f420,
//!     trcidr2: 0x2000_1088,
//!     ..Default::default()
//! })?;
//! let (mut graph, mut count) = (Graph::new(), Instructions(0));
//! let mut decoder = Decoder::new(&config);
//! decoder.decode(&trace, &mut graph, &mut memory, &mut count);
//! decoder.finish(&mut graph, &mut memory, &mut count);
//! assert_eq!(count.0, 6);
//! # Ok::<(), coretrail_decode::ConfigError>(())
//! ```

#![deny(missing_docs)]
#![forbid(unsafe_code)]

mod config;
mod context;
mod decoder;
mod etm4;
mod event;
mod frame;
mod graph;
mod interpret;
mod isa;
mod legacy;
mod listing;
mod memory;
mod packet;
mod sink;
mod timed;
mod walk;

pub use config::{Config, ConfigError, Etm3Registers, Etm4Registers, Profile, Protocol};
pub use context::{Context, Isa, Security};
pub use decoder::Decoder;
pub use event::{Event, Gap, GapReason, Transaction};
pub use frame::{Deframed, Deframer, FrameStatistics, Framing, Stream, Streams, frame_alignment};
pub use graph::{Block, BlockId, Edge, Graph, PathCounts, PathId, Traversal};
pub use isa::{Branch, BranchKind, Target};
pub use listing::{Packet, PacketLister};
pub use memory::{Address, FileOffset, FlatMemory, ImageId, Memory, Region, Resume, SpaceId};
pub use packet::{Statistics, TimeMark};
pub use sink::Sink;
pub use timed::{PlacedTime, TimedPaths};
