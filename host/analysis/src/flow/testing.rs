//! Small damaged inputs for the tests of parts, and a visitor that logs their flow.

use std::collections::BTreeMap;

use coretrail_code::{images::Images, tasks::Mapping};
use coretrail_decode::{Address, Block, Config, Edge, Etm4Registers, Event, Framing, Graph};
use coretrail_encoder::{
    self as encoder, Context, Encoder, Formatter, Location, Random, a64, exception,
};
use coretrail_input::{
    Input,
    model::{Buffer, Chunk, ChunkLayout, InputKind, MemoryDump, SourceId, Trace, TraceSource},
};

use super::{
    Attribution, Detail, Health, Visitor, Visitors, parallel::walk_in_parts, parts::Sizes, walk,
};

/// The number of blocks that run in an input without damage.
pub const BLOCKS: usize = 40_000;

const BASE: u64 = 0x1000;

/// `b.ne .+8; bl .+8; b .-8; ret`
const CODE: [u32; 4] = [0x5400_0041, 0x9400_0002, 0x17ff_fffe, 0xd65f_03c0];

fn trace(unit: encoder::Config, random: &mut Random) -> Vec<u8> {
    let mut encoder = Encoder::new(unit);
    let mut index = 0;
    let address = |index: usize| BASE + 4 * index as u64;
    encoder.trace_on(Location::a64(BASE), Context::user(1));
    for _ in 0..BLOCKS / 4 {
        if random.one_in(150) {
            encoder.exception(exception::IRQ, Location::a64(address(index)));
            // Most interrupts return to where they came from.
            index = if random.one_in(4) { 0 } else { index };
            encoder.trace_on(Location::a64(address(index)), Context::user(1));
        }
        encoder.cycles(1 + random.below(9));
        let next = [1 + random.below(2) as usize, 3, 0, 2][index];
        let branch = a64::classify(CODE[index], address(index)).unwrap();
        encoder.waypoint(branch.executed(address(index), address(next)).unwrap());
        index = next;
    }
    encoder.stop();
    encoder.output().to_vec()
}

/// Makes one chunk with four sources: a plain one, one that speculates, one with a return stack and
/// one with cycle counts. Unless the seed is a multiple of 4, the chunk is damaged.
pub fn input(seed: u64) -> Input {
    let random = &mut Random::new(seed);
    let mut images = Images::default();
    let image = images.add_memory("code".into(), CODE.map(u32::to_le_bytes).concat().into());
    let start = Address(BASE);
    let end = Address(BASE + 16);
    let mapping = Mapping { start, end, image, file_offset: Default::default() };

    let mut sources = Vec::new();
    let mut traces = Vec::new();
    let units =
        [(0, 0), (6, 0), (0, encoder::Config::RETURN_STACK), (0, encoder::Config::CYCLE_COUNTS)];
    for (trcidr8, trcconfigr) in units {
        let sync_period = [100, 100, 900][random.below(3) as usize];
        let unit = encoder::Config { trcidr8, trcconfigr, sync_period, seed, ..Default::default() };
        let encoder::Config { trcidr0, trcidr1, trcidr2, .. } = unit;
        let registers =
            Etm4Registers { trcconfigr, trcidr0, trcidr1, trcidr2, trcidr8, trcdevarch: 0 };
        traces.push(trace(unit, random));
        sources.push(TraceSource {
            name: String::new(),
            cpu: None,
            sink: None,
            config: Config::etm4(registers).unwrap().with_code_checks(true),
            traces_kernel: None,
            memory: Some([MemoryDump { mapping, visible: |_| true }].into()),
        });
    }

    let mut formatter = Formatter::new();
    while traces.iter().any(|trace| !trace.is_empty()) {
        let source = random.below(4) as usize;
        let len = traces[source].len().min(random.below(2000) as usize);
        formatter.push(0x10 + source as u8, traces[source].drain(..len).as_slice());
    }
    formatter.flush();
    let mut bytes = formatter.output().to_vec();
    for _ in 0..seed % 4 {
        let frames = bytes.as_chunks_mut::<16>().0;
        let mut any = || random.below(frames.len() as u32) as usize;
        let barrier = any();
        let flipped = any();
        frames[barrier].copy_from_slice(&[0xff, 0xff, 0xff, 0x7f].repeat(4));
        frames[flipped][6] ^= 0x41;
    }

    let ids = (0x10..0x14).zip((0..).map(SourceId)).collect();
    let layout = ChunkLayout::Framed { framing: Framing::Memory, ids };
    let parts = vec![bytes.into()];
    let lossy = seed.is_multiple_of(3);
    let chunks = vec![Chunk { layout, parts, time: None, tid: None, follows_loss: lossy }];
    let buffers = vec![Buffer { chunks, ends_in_loss: lossy, ..Buffer::default() }];
    let mut input = Input::new(InputKind::RawDump, images);
    input.trace = Some(Trace { sources, buffers, ..Trace::default() });
    input
}

/// Returns sizes that cut the inputs into many parts, and make the workers forget their paths often.
pub fn small(part: usize, in_sink_order: bool) -> Sizes {
    Sizes { part, run_up: 300, in_sink_order, path_limit: Some(30) }
}

/// Walks in parts of the given size.
pub fn walk_small<'v>(
    input: &Input,
    jobs: usize,
    part: usize,
    visitors: &(dyn Fn() -> Visitors<'v> + Sync),
) -> Health {
    walk_in_parts(input, jobs, small(part, false), &|_| {}, visitors)
}

/// Flow in terms that do not depend on a graph.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Entry {
    Edge(Block, bool),
    Event(Event),
}

impl Entry {
    /// Leaves out the ID of the address space, which depends on which worker met it first.
    pub fn event(event: Event) -> Self {
        Self::Event(match event {
            Event::Resume { address, .. } => Event::Resume { space: Default::default(), address },
            _ => event,
        })
    }
}

/// Logs the flow of each source.
#[derive(Default)]
pub struct Log(pub BTreeMap<SourceId, Vec<Entry>>);

impl Visitor for Log {
    fn detail(&self) -> Detail {
        Detail::PathsAndTime
    }

    fn edges(&mut self, by: &Attribution, graph: &Graph, edges: &[Edge]) {
        let entries =
            edges.iter().map(|edge| Entry::Edge(*graph.block(edge.block()), edge.taken()));
        self.0.entry(by.source).or_default().extend(entries);
    }

    fn event(&mut self, by: &Attribution, _: &Graph, event: Event) {
        if !matches!(event, Event::Region(_)) {
            self.0.entry(by.source).or_default().push(Entry::event(event));
        }
    }
}

/// Returns the flow and the health of a decode in which each chunk is one part.
pub fn whole(input: &Input) -> (Log, Health) {
    let mut log = Log::default();
    let health = walk(input, &|_| {}, &mut log);
    (log, health)
}
