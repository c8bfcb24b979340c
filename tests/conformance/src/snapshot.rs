//! Hands an opened snapshot to either decoder.

use coretrail_analysis::flow::{Attribution, Visitor, walk};
use coretrail_decode::{Edge, Event, Framing, Graph, Sink};
use coretrail_input::{
    Input,
    model::{Chunk, ChunkLayout, SourceId, Trace},
};

use crate::{Code, Flow, Unit, opencsd, ours::Recorder};

/// The flow of each source, through the pipeline that `coretrail` itself uses.
pub fn our_flows(input: &Input) -> Vec<Flow> {
    struct Recorders(Vec<Recorder>);

    impl Visitor for Recorders {
        fn edges(&mut self, by: &Attribution, graph: &Graph, edges: &[Edge]) {
            self.0[by.source.0].edges(graph, edges);
        }

        fn event(&mut self, by: &Attribution, graph: &Graph, event: Event) {
            self.0[by.source.0].event(graph, event);
        }
    }

    let sources = &trace(input).sources;
    let mut recorders = Recorders(sources.iter().map(|_| Recorder::default()).collect());
    walk(input, &|_| {}, &mut recorders);
    recorders.0.into_iter().map(|recorder| recorder.flow).collect()
}

/// The flow of each source, as OpenCSD deframes and decodes it.
pub fn opencsd_flows(input: &Input) -> Vec<Flow> {
    let mut flows = vec![Flow::default(); trace(input).sources.len()];
    for chunk in trace(input).buffers.iter().flat_map(|buffer| &buffer.chunks) {
        let bytes = bytes(chunk);
        for (source, unit) in units(input, chunk) {
            let flow = opencsd::decode(&unit, &code(input, source), framing(chunk), &bytes);
            flow.steps().iter().for_each(|&step| flows[source.0].push(step));
        }
    }
    flows
}

pub fn trace(input: &Input) -> &Trace {
    input.trace.as_ref().expect("a snapshot holds trace")
}

pub fn bytes(chunk: &Chunk) -> Vec<u8> {
    chunk.parts.iter().map(|part| &part[..]).collect::<Vec<_>>().concat()
}

pub fn framing(chunk: &Chunk) -> Option<Framing> {
    match chunk.layout {
        ChunkLayout::Raw(_) => None,
        ChunkLayout::Framed { framing, .. } => Some(framing),
    }
}

/// The sources that write to a chunk.
pub fn units(input: &Input, chunk: &Chunk) -> Vec<(SourceId, Unit)> {
    let unit = |id, source| (source, Unit::new(id, &trace(input).source(source).config));
    match &chunk.layout {
        ChunkLayout::Raw(source) => vec![unit(1, *source)],
        ChunkLayout::Framed { ids, .. } => {
            ids.iter().map(|&(id, source)| unit(id, source)).collect()
        }
    }
}

/// A source's memory dumps, or else the last mappings of the newest process; less those that
/// overlap an earlier one, which OpenCSD would refuse.
pub fn code(input: &Input, source: SourceId) -> Vec<Code<'_>> {
    let mappings = match &trace(input).source(source).memory {
        Some(dumps) => dumps.iter().map(|dump| dump.mapping).collect(),
        None => {
            let newest = input.tasks.threads().last().map(|(id, _)| id);
            input.tasks.mappings(input.tasks.view(newest, u64::MAX))
        }
    };
    let mut code: Vec<Code> = Vec::new();
    for mapping in mappings {
        let (address, end) = (mapping.start.0, mapping.end.0);
        let image = input.images.get(mapping.image).code().unwrap_or_default();
        let bytes = image.get(mapping.file_offset.0 as usize..).unwrap_or_default();
        let bytes = &bytes[..bytes.len().min((end - address) as usize)];
        let overlaps = |other: &Code| {
            address < other.address + other.bytes.len() as u64
                && other.address < address + bytes.len() as u64
        };
        if !bytes.is_empty() && !code.iter().any(overlaps) {
            code.push(Code { address, bytes });
        }
    }
    code
}
