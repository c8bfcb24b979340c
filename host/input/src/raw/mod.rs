//! Reads trace that comes without a description, such as a probe's dump or the contents of
//! `/dev/tmc_*`.

use std::sync::Arc;

use coretrail_code::{
    bytes::Bytes,
    elf::{Binary, ElfMachine},
    images::Images,
    tasks::Mapping,
};
use coretrail_decode::{Address, Deframer, Framing, Protocol, Streams, frame_alignment};
use coretrail_format::Failure;

use crate::{
    model::{
        Buffer, Chunk, ChunkLayout, Input, InputKind, MemoryDump, SourceId, Trace, TraceSource,
    },
    options::{ElfFile, OpenOptions, RawFraming},
    trace_unit,
};

const BUFFER: &str = "dump";

pub(super) fn read(
    name: &str,
    bytes: Bytes,
    mut images: Images,
    options: &OpenOptions,
) -> Result<Input, Failure> {
    let memory: Arc<[MemoryDump]> = load_elf(&options.elf, &mut images)?.into();
    let value = |id: Option<u8>, name: &str| {
        let given =
            |id| options.registers.iter().rfind(|given| given.id == id && given.name == name);
        given(id).or_else(|| given(None)).map(|given| given.value)
    };
    let source = |id: Option<u8>| {
        let protocol = if value(id, "ETMCR").is_some() { Protocol::Etm3 } else { Protocol::Etm4 };
        let name = id.map_or("trace".into(), |id| format!("id-{id:#04x}"));
        let config = trace_unit::config(protocol, |name| value(id, name)).map_err(|why| {
            let unit = id.map_or(String::new(), |id| format!(" with ID {id:#x}"));
            let remedy = "give --reg with TRCCONFIGR, TRCIDR0 and TRCIDR2, and TRCIDR1 and TRCIDR8 if \
                          you have them; or with ETMCR, ETMIDR and ETMCCER";
            Failure::usage(format!("the trace unit{unit} {why}"), remedy)
        })?;
        let config = config.with_code_checks(true);
        let sink = Some(BUFFER.into());
        let memory = Some(memory.clone());
        Ok::<_, Failure>(TraceSource { name, cpu: None, sink, config, traces_kernel: None, memory })
    };

    let (framing, bytes) = framing(name, bytes, options.framing)?;
    let (layout, sources) = match framing {
        None => (ChunkLayout::Raw(SourceId(0)), vec![source(None)?]),
        Some(framing) => {
            let mut ids: Vec<u8> = options.registers.iter().filter_map(|given| given.id).collect();
            ids.extend(trace_unit::trace_id(|name| value(None, name)));
            // Registers that are given without a trace ID apply to every unit.
            let shared = source(None);
            if ids.is_empty()
                || shared.is_ok() && trace_unit::trace_id(|name| value(None, name)).is_none()
            {
                shared?;
                ids.extend(ids_in(&bytes, framing));
            }
            ids.sort_unstable();
            ids.dedup();
            let sources = ids.iter().map(|&id| source(Some(id))).collect::<Result<_, _>>()?;
            (
                ChunkLayout::Framed {
                    framing,
                    ids: ids.into_iter().zip((0..).map(SourceId)).collect(),
                },
                sources,
            )
        }
    };
    let chunk = Chunk { layout, parts: vec![bytes], time: None, tid: None, follows_loss: false };
    let buffers = vec![Buffer { name: BUFFER.into(), chunks: vec![chunk], ..Buffer::default() }];
    let mut input = Input::new(InputKind::RawDump, images);
    input.trace = Some(Trace { sources, buffers, ..Trace::default() });
    Ok(input)
}

/// Returns the framing, and the bytes starting at the first whole formatter frame.
fn framing(
    name: &str,
    bytes: Bytes,
    chosen: Option<RawFraming>,
) -> Result<(Option<Framing>, Bytes), Failure> {
    match chosen {
        Some(RawFraming::None) => return Ok((None, bytes)),
        Some(RawFraming::Port) => return Ok((Some(Framing::Port), bytes)),
        Some(RawFraming::Dstream) => return Ok((Some(Framing::Dstream), bytes)),
        Some(RawFraming::Memory) | None => {}
    }
    // In memory, synchronization words come only as a barrier of four. Only a trace port sends a
    // single one.
    let head = &bytes[..bytes.len().min(1 << 16)];
    let is_sync = |word: &[u8]| word == b"\xff\xff\xff\x7f";
    let lone_sync = |w: &&[u8]| is_sync(&w[4..8]) && !is_sync(&w[..4]) && !is_sync(&w[8..]);
    if chosen.is_none() && head.windows(12).filter(lone_sync).count() > 2 {
        let cause = format!("{name} has the sync words of a trace port");
        return Err(Failure::usage(
            cause,
            "pass --framing port, or --framing dstream for Arm's DSTREAM",
        ));
    }
    let start = frame_alignment(&bytes).or(chosen.map(|_| 0)).ok_or_else(|| {
        let remedy = "pass --framing none for the bytes of one trace unit, as a TRBE writes them, or \
                      name the framing: memory, port or dstream";
        Failure::usage(format!("{name} does not look like CoreSight frames"), remedy)
    })?;
    Ok((Some(Framing::Memory), bytes.slice(start..bytes.len()).unwrap_or(bytes)))
}

fn ids_in(bytes: &[u8], framing: Framing) -> Vec<u8> {
    let mut deframer = Deframer::new(framing);
    let mut streams = Streams::new();
    let mut ids = Vec::new();
    for part in bytes.chunks(1 << 20) {
        deframer.split(part, &mut streams);
        ids.extend(streams.iter().map(|(id, _)| id));
        streams.clear();
    }
    ids
}

/// Loads the text segments of the `--elf` files at their run-time addresses.
pub(super) fn load_elf(files: &[ElfFile], images: &mut Images) -> Result<Vec<MemoryDump>, Failure> {
    let mut dumps = Vec::new();
    for ElfFile { path, address } in files {
        let bytes = Bytes::map(path).map_err(|error| Failure::file("read", path, &error))?;
        let name = path.display().to_string();
        let mut place = |image, start: u64, len: u64, file_offset| {
            let (start, end) = (Address(start), Address(start.saturating_add(len)));
            dumps.push(MemoryDump {
                mapping: Mapping { start, end, image, file_offset },
                visible: |_| true,
            });
        };
        match (Binary::parse(bytes.clone(), path.clone()), address) {
            (Some(binary), _) if binary.machine.family() != ElfMachine::Arm.family() => {
                let cause = format!(
                    "{name} is for {}, but only Arm code can be traced",
                    binary.machine.family()
                );
                return Err(Failure::new(cause, "name the build that ran on the device"));
            }
            (Some(binary), _) if binary.has_code && !binary.relocatable => {
                let image = images.add(name, binary.build_id);
                images.embed(image, bytes);
                let lowest = binary.segments.iter().map(|segment| segment.address.0 & !0xfff).min();
                let bias = address.map_or(0, |address| address.wrapping_sub(lowest.unwrap_or(0)));
                for text in binary.segments.iter().filter(|segment| segment.executable) {
                    place(image, text.address.0.wrapping_add(bias), text.size, text.offset);
                }
            }
            (None, Some(address)) if !bytes.starts_with(b"\x7fELF") => {
                let len = bytes.len() as u64;
                place(images.add_memory(name, bytes), *address, len, Default::default());
            }
            _ => {
                let remedy = "name the program itself; for a bare memory image, write FILE@ADDRESS";
                return Err(Failure::new(
                    format!("{name} is not a linked ELF file with code"),
                    remedy,
                ));
            }
        }
    }
    Ok(dumps)
}
