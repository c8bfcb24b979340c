//! `coretrail-decode`, with its output as a [`Flow`].

use coretrail_decode::{
    Address, Config, Decoder, Deframer, Edge, Event, FlatMemory, Framing, Gap, Graph, Region, Sink,
    Streams,
};

use crate::{Code, Flow, State, Step};

/// Records what a decoder delivers. Instructions under an assumed context are left out.
#[derive(Debug, Default)]
pub struct Recorder {
    pub flow: Flow,
    pub gaps: Vec<Gap>,
    region: Region,
    assumed: bool,
}

impl Sink for Recorder {
    fn edges(&mut self, graph: &Graph, edges: &[Edge]) {
        for block in edges.iter().filter(|_| !self.assumed).map(|edge| graph.block(edge.block())) {
            assert_eq!(block.image, self.region.image, "an edge lies outside its region");
            self.flow.push(Step::Range {
                start: self.region.address(block.offset).0,
                end: self.region.address(block.end()).0,
                instructions: block.instructions.into(),
            });
        }
    }

    fn event(&mut self, _: &Graph, event: Event) {
        let step = match event {
            Event::Region(region) => return self.region = region,
            Event::Context(context) => {
                self.assumed = context.assumed;
                if context.assumed {
                    return;
                }
                Step::Context(State {
                    el: context.el,
                    security: context.security,
                    aarch64: context.aarch64,
                    context_id: context.context_id,
                    vmid: context.vmid,
                })
            }
            Event::TraceOn { .. } => Step::TraceOn,
            Event::Exception { number, return_address } => {
                Step::Exception { number, return_address: return_address.map(|address| address.0) }
            }
            Event::ExceptionReturn => Step::ExceptionReturn,
            Event::Timestamp { value, cycles } => {
                Step::Timestamp { value, cycles: cycles.unwrap_or(0) }
            }
            Event::Cycles(cycles) => Step::Cycles(cycles.unwrap_or(0)),
            Event::UnknownPath { instructions, .. } => {
                Step::UnknownPath { instructions: instructions.unwrap_or(0) }
            }
            Event::Transaction(transaction) => Step::Transaction(transaction),
            Event::Instrumentation { el, value } => Step::Instrumentation { el, value },
            Event::TraceEvent(events) => Step::Event(events),
            Event::Gap(gap) => {
                self.gaps.push(gap);
                Step::Gap(gap.reason)
            }
            _ => return,
        };
        self.flow.push(step);
    }
}

/// One address space and its block graph, which all the sources decoded in it share.
#[derive(Debug)]
pub struct Target {
    memory: FlatMemory,
    graph: Graph,
}

impl Target {
    pub fn new(code: &[Code]) -> Self {
        let mut memory = FlatMemory::new();
        for Code { address, bytes } in code {
            memory.add(Address(*address), *bytes);
        }
        Self { memory, graph: Graph::new() }
    }

    /// Decodes raw trace that arrives in `pieces`.
    pub fn decode(&mut self, config: &Config, pieces: &[&[u8]]) -> Recorder {
        let (mut decoder, mut recorder) = (Decoder::new(config), Recorder::default());
        for piece in pieces {
            decoder.decode(piece, &mut self.graph, &mut self.memory, &mut recorder);
        }
        decoder.finish(&mut self.graph, &mut self.memory, &mut recorder);
        recorder
    }

    /// Decodes one source of formatted trace that arrives in `pieces`.
    pub fn decode_frames(
        &mut self,
        config: &Config,
        trace_id: u8,
        framing: Framing,
        pieces: &[&[u8]],
    ) -> Recorder {
        let (mut decoder, mut recorder) = (Decoder::new(config), Recorder::default());
        let (mut deframer, mut streams) = (Deframer::new(framing), Streams::new());
        for piece in pieces {
            deframer.split(piece, &mut streams);
            let stream = streams.take(trace_id);
            decoder.decode_stream(&stream, &mut self.graph, &mut self.memory, &mut recorder);
        }
        decoder.finish(&mut self.graph, &mut self.memory, &mut recorder);
        recorder
    }
}
