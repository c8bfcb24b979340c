//! `dump --records`: the frames of a capture, or what was read from another kind of input.

use std::io::{self, Write};

use coretrail_analysis::profile::Resolver;
use coretrail_code::unwind::FrameMark;
use coretrail_format::{
    Finding,
    capture::{CaptureItem, CaptureReader, Frame, Record},
    records::*,
    text::{Plain, hex},
};
use coretrail_input::{
    Input,
    model::{ChunkLayout, DecodedSamples, Operation},
};

pub fn write(out: &mut impl Write, input: &Input) -> io::Result<()> {
    match input.capture.as_deref().and_then(|bytes| CaptureReader::new(bytes).ok()) {
        Some(reader) => frames(out, reader)?,
        None => model(out, input)?,
    }
    let mut resolver = Resolver::new(input);
    input.sample_batches(&|_| {}).try_for_each(|batch| samples(out, input, &batch, &mut resolver))
}

fn frames(out: &mut impl Write, mut reader: CaptureReader<'_>) -> io::Result<()> {
    if let Some(preamble) = reader.preamble() {
        writeln!(
            out,
            "# capture {}, format {}.{}",
            hex(&preamble.id),
            preamble.major,
            preamble.minor
        )?;
    }
    while let (offset, Some(item)) = (reader.offset(), reader.next()) {
        match item {
            CaptureItem::Frame(frame) => {
                write!(out, "{offset:#010x} {}", Plain(&describe(&frame)))?;
                match frame.stored_data().len() {
                    0 => writeln!(out),
                    len if frame.header.is_compressed() => {
                        writeln!(out, " + {len} bytes, compressed")
                    }
                    len => writeln!(out, " + {len} bytes"),
                }
            }
            CaptureItem::Damage(range) => {
                writeln!(out, "# {offset:#010x}: {} damaged bytes", range.len())
            }
            CaptureItem::Missing(frames) => {
                writeln!(out, "# {offset:#010x}: {frames} frames are missing")
            }
            CaptureItem::Cut(_) => writeln!(out, "# {offset:#010x}: the file ends inside a frame"),
        }?;
    }
    Ok(())
}

/// Returns the record's name, followed by its fields as JSON.
fn describe(frame: &Frame<'_>) -> String {
    fn fields<R: Record>(frame: &Frame<'_>) -> Option<String> {
        serde_json::to_string(&frame.record::<R>().ok()?).ok()
    }
    macro_rules! first_of {
        ($($record:ident),*) => {
            None$(.or_else(|| Some(format!("{} {}", stringify!($record), fields::<$record>(frame)?))))*
        };
    }
    let known = first_of!(
        Device,
        Session,
        Finding,
        WorkloadEnd,
        End,
        TraceUnit,
        TraceId,
        TraceData,
        TraceLoss,
        TraceClock,
        Sideband,
        Image,
        DistinctImage,
        ImageData,
        DebugFile,
        SymbolText,
        Triggered,
        TriggerTiming,
        WaitCauses,
        BootClock,
        MapCalls,
        CrashSignal,
        TraceWidened,
        TraceRequest,
        SampledEvent,
        Samples,
        SampleLoss,
        SampledTotal,
        SpeEvent,
        SpeData
    );
    known.unwrap_or_else(|| {
        format!("Unknown kind {} version {}", frame.header.kind, frame.header.version)
    })
}

fn model(out: &mut impl Write, input: &Input) -> io::Result<()> {
    let or_dash = |value: Option<u64>| value.map_or("-".into(), |value| value.to_string());
    let mapping = |map: &coretrail_code::tasks::Mapping| {
        let image = input.images.get(map.image).describe();
        format!("{}-{} offset={} {}", map.start, map.end, map.file_offset, Plain(&image))
    };
    writeln!(out, "# {}", input.kind.name())?;
    if let Some(trace) = &input.trace {
        for source in &trace.sources {
            let name = Plain(&source.name);
            let cpu = or_dash(source.cpu.map(Into::into));
            writeln!(out, "source {name} cpu={cpu} {}", source.config)?;
            for dump in source.memory.iter().flat_map(|dumps| dumps.iter()) {
                writeln!(out, "memory {name} {}", mapping(&dump.mapping))?;
            }
        }
        for id in trace.chunks() {
            let chunk = trace.chunk(id);
            let buffer = Plain(&trace.buffers[id.buffer].name);
            let name = |source| Plain(&trace.source(source).name);
            let layout = match &chunk.layout {
                ChunkLayout::Raw(source) => format!("raw={}", name(*source)),
                ChunkLayout::Framed { ids, .. } => {
                    let ids = ids.iter().map(|&(id, source)| format!("{id:#04x}:{}", name(source)));
                    format!("ids={}", ids.collect::<Vec<_>>().join(","))
                }
            };
            let time = or_dash(chunk.time);
            let tid = or_dash(chunk.tid.map(Into::into));
            let loss = if chunk.follows_loss { " after-loss" } else { "" };
            writeln!(
                out,
                "chunk {buffer} {} bytes={} time={time} tid={tid} {layout}{loss}",
                id.index,
                chunk.bytes()
            )?;
        }
    }
    for map in input.tasks.kernel_mappings() {
        writeln!(out, "map kernel {}", mapping(&map))?;
    }
    for (_, thread) in input.tasks.threads() {
        writeln!(
            out,
            "thread {}/{} time={} {}",
            thread.pid,
            thread.tid,
            thread.since,
            Plain(&thread.name)
        )?;
        if thread.pid == thread.tid {
            for (time, map) in input.tasks.own_mappings(thread.process) {
                writeln!(out, "map {} time={time} {}", thread.pid, mapping(map))?;
            }
        }
    }
    Ok(())
}

fn samples(
    out: &mut impl Write,
    input: &Input,
    batch: &DecodedSamples,
    resolver: &mut Resolver<'_>,
) -> io::Result<()> {
    for sample in &batch.list {
        let event = Plain(&input.samples.event(sample.event).name);
        let cpu = sample.cpu.map_or("-".into(), |cpu| cpu.to_string());
        let pid = sample.pid;
        let tid = sample.tid;
        let time = sample.time;
        let period = sample.period;
        writeln!(out, "sample {event} {pid}/{tid} cpu={cpu} time={time} period={period}")?;
        if let Some(Operation { data_address, events, latency, kind }) = sample.operation {
            writeln!(
                out,
                "  operation {kind:?} address={data_address:#x} latency={latency} events={events:#x}"
            )?;
        }
        let stack = batch.stack(sample.stack);
        let (_, view) = resolver.place(sample);
        let frames = resolver.frames(view, stack).to_vec();
        // The inlined functions at an address come just before the function that contains them.
        let frames = frames.split_inclusive(|it| !resolver.functions[it.function].is_inlined());
        for (index, (address, frames)) in stack.frames.iter().zip(frames).enumerate() {
            if let Some(FrameMark::Guessed(_)) = stack.mark(index) {
                writeln!(out, "  # the next frame was found without an unwind table")?;
            }
            for function in frames.iter().map(|frame| &resolver.functions[frame.function]) {
                let place = if function.is_inlined() { "inlined" } else { &function.image_path };
                writeln!(out, "  {address:16x} {} ({})", Plain(&function.name), Plain(place))?;
            }
        }
        if stack.cut.is_some() {
            writeln!(out, "  # the stack is cut here")?;
        }
        for branch in batch.branches_of(sample) {
            writeln!(out, "  branch {} -> {}", branch.from, branch.to)?;
        }
    }
    Ok(())
}
