use std::{
    collections::BTreeMap,
    sync::atomic::{AtomicU32, Ordering},
};

use coretrail_code::{images::Images, tasks::Mapping};
use coretrail_decode::{Address, Config, Edge, Etm4Registers, Framing};
use coretrail_encoder::{self as encoder, Context, Encoder, Formatter, Location, Random, a64};
use coretrail_input::model::{
    Buffer, Chunk, ChunkLayout, InputKind, MemoryDump, SourceId, TraceSource,
};

use super::*;
use crate::flow::Place;

const BASE: u64 = 0x1000;

/// `b.ne .+8; bl .+8; b .-8; ret`
const CODE: [u32; 4] = [0x5400_0041, 0x9400_0002, 0x17ff_fffe, 0xd65f_03c0];

fn trace(unit: encoder::Config, random: &mut Random) -> Vec<u8> {
    let (mut encoder, mut index) = (Encoder::new(unit), 0);
    let address = |index: usize| BASE + 4 * index as u64;
    encoder.trace_on(Location::a64(BASE), Context::user(1));
    for _ in 0..20_000 {
        let next = [1 + random.below(2) as usize, 3, 0, 2][index];
        let branch = a64::classify(CODE[index], address(index)).unwrap();
        encoder.waypoint(branch.executed(address(index), address(next)).unwrap());
        index = next;
    }
    encoder.stop();
    encoder.output().to_vec()
}

/// One chunk with a plain source, one that speculates and one with a return stack; then damaged.
fn input(seed: u64) -> Input {
    let (random, mut images) = (&mut Random::new(seed), Images::default());
    let image = images.add_memory("code".into(), CODE.map(u32::to_le_bytes).concat().into());
    let (start, end) = (Address(BASE), Address(BASE + 16));
    let mapping = Mapping { start, end, image, file_offset: Default::default() };

    let (mut sources, mut traces) = (Vec::new(), Vec::new());
    for (trcidr8, trcconfigr) in [(0, 0), (6, 0), (0, encoder::Config::RETURN_STACK)] {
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
        let source = random.below(3) as usize;
        let len = traces[source].len().min(random.below(2000) as usize);
        formatter.push(0x10 + source as u8, traces[source].drain(..len).as_slice());
    }
    formatter.flush();
    let mut bytes = formatter.output().to_vec();
    for _ in 0..seed % 4 {
        let frames = bytes.as_chunks_mut::<16>().0;
        let mut any = || random.below(frames.len() as u32) as usize;
        let (barrier, flipped) = (any(), any());
        frames[barrier].copy_from_slice(&[0xff, 0xff, 0xff, 0x7f].repeat(4));
        frames[flipped][6] ^= 0x41;
    }

    let ids = (0x10..0x13).zip((0..).map(SourceId)).collect();
    let layout = ChunkLayout::Framed { framing: Framing::Memory, ids };
    let (parts, lossy) = (vec![bytes.into()], seed.is_multiple_of(3));
    let chunks = vec![Chunk { layout, parts, time: None, tid: None, follows_loss: lossy }];
    let buffers = vec![Buffer { chunks, ends_in_loss: lossy, ..Buffer::default() }];
    let mut input = Input::new(InputKind::RawDump, images);
    input.trace = Some(Trace { sources, buffers, ..Trace::default() });
    input
}

type Counts = BTreeMap<(SourceId, u64, bool), u64>;

struct Counter<'a> {
    open: Counts,
    kept: Counts,
    /// How often `keep` and `forget` were called.
    calls: &'a [AtomicU32; 2],
}

fn add(to: &mut Counts, more: Counts) {
    more.into_iter().for_each(|(key, count)| *to.entry(key).or_default() += count);
}

impl Visitor for Counter<'_> {
    const ONLY_COUNTS: bool = true;

    fn edges(&mut self, place: &Place, graph: &Graph, edges: &[Edge]) {
        for edge in edges {
            let key = (place.source, graph.block(edge.block()).offset.0, edge.taken());
            *self.open.entry(key).or_default() += 1;
        }
    }

    fn keep(&mut self, _: &Graph) {
        self.calls[0].fetch_add(1, Ordering::Relaxed);
        add(&mut self.kept, std::mem::take(&mut self.open));
    }

    fn forget(&mut self) {
        self.calls[1].fetch_add(1, Ordering::Relaxed);
        self.open.clear();
    }
}

#[test]
fn counts_and_health_do_not_depend_on_the_jobs() {
    let calls = &Default::default();
    for seed in 0..12 {
        let input = input(seed);
        let decode = |jobs, part| {
            let start = || Counter { open: Counts::new(), kept: Counts::new(), calls };
            let finish = |counter: Counter<'_>, _: &Graph| [counter.open, counter.kept];
            let sizes = Sizes { part, run_up: 300 };
            let (parts, health) = walk_in_parts(&input, jobs, sizes, &|_| {}, start, finish);
            let mut counts = Counts::new();
            parts.into_iter().flatten().for_each(|part| add(&mut counts, part));
            (counts, health)
        };
        let serial = decode(1, 1000);
        assert!(seed % 4 != 0 || serial.0.values().sum::<u64>() == 60_000);
        assert_eq!(decode(2, 3001), serial, "seed {seed}");
        assert_eq!(decode(5, 1024), serial, "seed {seed}");
    }
    let [guesses, wrong] = calls.each_ref().map(|calls| calls.load(Ordering::Relaxed));
    assert!(0 < wrong && 2 * wrong < guesses, "{wrong} of {guesses} parts were decoded again");
}
