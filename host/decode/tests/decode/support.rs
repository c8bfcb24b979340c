//! Cases that hold code, packets and the expected flow in one place.

use coretrail_decode::{
    Address, Config, Decoder, Edge, Etm4Registers, Event, FlatMemory, Graph, Memory, PacketLister,
    Region, Sink,
};

/// Where the code of a case is mapped.
pub const BASE: u64 = 0x1000;

pub fn registers() -> Etm4Registers {
    Etm4Registers {
        trcidr0: 0x2801_8ea1,
        trcidr1: 0x4100_f420,
        trcidr2: 0x2000_1088,
        ..Default::default()
    }
}

pub fn etm4(registers: Etm4Registers) -> Config {
    Config::etm4(registers).unwrap()
}

/// Bytes in hex. White space, and comments from `#` on, are ignored.
pub fn hex(text: &str) -> Vec<u8> {
    let digits: String = text.lines().flat_map(|line| line.split('#').next()).collect();
    let digits: Vec<u8> = digits.bytes().filter(|byte| !byte.is_ascii_whitespace()).collect();
    let byte = |pair| u8::from_str_radix(str::from_utf8(pair).unwrap(), 16).unwrap();
    digits.chunks(2).map(byte).collect()
}

pub fn words(code: &[u32]) -> Vec<u8> {
    code.iter().flat_map(|word| word.to_le_bytes()).collect()
}

pub fn halves(code: &[u16]) -> Vec<u8> {
    code.iter().flat_map(|half| half.to_le_bytes()).collect()
}

pub fn memory(code: &[u8]) -> FlatMemory {
    let mut memory = FlatMemory::new();
    memory.add(Address(BASE), code);
    memory
}

/// Flow in terms that do not depend on a graph.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    Block { start: u64, end: u64, taken: Option<bool> },
    Event(Event),
}

#[derive(Clone, Default)]
pub struct Log {
    pub steps: Vec<Step>,
    region: Region,
}

impl Sink for Log {
    fn edges(&mut self, graph: &Graph, edges: &[Edge]) {
        self.steps.extend(edges.iter().map(|edge| {
            let block = graph.block(edge.block());
            assert_eq!(block.image, self.region.image);
            let (start, end) =
                (self.region.address(block.offset), self.region.address(block.end()));
            assert!(self.region.contains(start) && end <= self.region.end);
            Step::Block { start: start.0, end: end.0, taken: block.branch.map(|_| edge.taken()) }
        }));
    }

    fn event(&mut self, _: &Graph, event: Event) {
        if let Event::Region(region) = event {
            self.region = region;
        }
        self.steps.push(Step::Event(event));
    }
}

pub fn decode<'a>(
    config: &Config,
    memory: &mut impl Memory,
    pieces: impl IntoIterator<Item = &'a [u8]>,
) -> Vec<Step> {
    let (mut decoder, mut graph, mut log) = (Decoder::new(config), Graph::new(), Log::default());
    for piece in pieces {
        decoder.decode(piece, &mut graph, memory, &mut log);
    }
    decoder.finish(&mut graph, memory, &mut log);
    log.steps
}

/// The flow of a case as text, which must not depend on how the bytes arrive.
pub fn flow(config: &Config, code: &[u8], trace: &str) -> String {
    let trace = hex(trace);
    let steps = decode(config, &mut memory(code), [&trace[..]]);
    assert_eq!(steps, decode(config, &mut memory(code), trace.chunks(1)));
    steps.into_iter().filter_map(describe).collect::<Vec<_>>().join(", ")
}

fn describe(step: Step) -> Option<String> {
    let at = |address: Option<Address>| address.map_or(String::new(), |at| format!(" at {at:x}"));
    Some(match step {
        Step::Block { start, end, taken } => {
            format!(
                "{start:x}-{end:x}{}",
                taken.map_or("", |taken| if taken { " E" } else { " N" })
            )
        }
        Step::Event(event) => match event {
            Event::Context(context) if context.assumed => format!("{context}"),
            Event::Region(_) | Event::Resume { .. } | Event::Context(_) | Event::End { .. } => {
                return None;
            }
            Event::TraceOn { stopped_at } => format!("on{}", at(stopped_at)),
            Event::Exception { number, return_address } => {
                format!("exception {number}{}", at(return_address))
            }
            Event::Gap(gap) => format!("{}{}", gap.reason, at(gap.address)),
            Event::Disagreement(address) => format!("disagreement at {address:x}"),
            Event::Redirect { from, to } => format!("redirect {from:x} to {to:x}"),
            Event::UnknownPath { instructions, from } => format!("q {instructions:?}{}", at(from)),
            Event::Timestamp { value, .. } => format!("time {value:x}"),
            Event::Cycles(Some(cycles)) => format!("{cycles} cycles"),
            other => format!("{other:?}"),
        },
    })
}

pub fn listing<'a>(config: &Config, pieces: impl IntoIterator<Item = &'a [u8]>) -> Vec<String> {
    let (mut lister, mut lines) = (PacketLister::new(config), Vec::new());
    for piece in pieces {
        lister.list(piece, |offset, packet| lines.push(format!("{offset} {packet}")));
    }
    lister.finish(|offset, packet| lines.push(format!("{offset} {packet}")));
    lines
}

pub fn instructions(steps: &[Step]) -> u64 {
    let count = |step: &Step| match step {
        Step::Block { start, end, .. } => (end - start) / 4,
        Step::Event(_) => 0,
    };
    steps.iter().map(count).sum()
}
