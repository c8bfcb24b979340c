//! Writes Perfetto's trace format. Each call in trace becomes a slice, and each sample becomes a
//! call stack.

use std::io::{self, Write};

use coretrail_analysis::{
    calls::{Call, CallEvent, CallSink, CallTree, Link, Moment, exception_name},
    profile::Resolver,
};
use coretrail_format::{
    Finding, FindingCode,
    text::{counted, plain},
};
use coretrail_input::{
    Input,
    model::{EventId, Filter},
    progress::ProgressFn,
};
use rustc_hash::{FxHashMap, FxHashSet};

use super::{
    naming::{TrackOwner, label},
    perfetto_fields::{
        callstack, event, frame, interned, mapping, packet, perf_sample, process, thread, trace,
        track,
    },
    protobuf::ProtobufMessage,
    source::{CallSource, TimeAxis},
};

/// All packets belong to this one sequence, so they share their interned data.
const SEQUENCE_ID: u32 = 1;

/// Deeper calls are left out, because some releases of Perfetto reject slices at a depth of 255.
const MAX_DEPTH: usize = 250;

struct PacketWriter<'a, W> {
    out: &'a mut W,
    buffer: ProtobufMessage,
    tracks: u64,
    /// Maps each process ID to the UUID of its track.
    processes: FxHashMap<u32, u64>,
    tids: FxHashSet<u32>,
}

impl<'a, W: Write> PacketWriter<'a, W> {
    fn new(out: &'a mut W) -> Self {
        let mut buffer = ProtobufMessage::default();
        buffer.message(trace::PACKET, |first| {
            first.number(packet::SEQUENCE, SEQUENCE_ID).number(packet::FLAGS, packet::CLEARS_STATE);
        });
        Self { out, buffer, tracks: 0, processes: FxHashMap::default(), tids: FxHashSet::default() }
    }

    #[inline]
    fn packet(&mut self, fill: impl FnOnce(&mut ProtobufMessage)) {
        self.buffer.message(trace::PACKET, |packet| {
            fill(
                packet
                    .number(packet::SEQUENCE, SEQUENCE_ID)
                    .number(packet::FLAGS, packet::NEEDS_STATE),
            );
        });
    }

    #[inline]
    fn event(&mut self, time: u64, track: u64, kind: u32, more: impl FnOnce(&mut ProtobufMessage)) {
        self.packet(|packet| {
            packet.number(packet::TIMESTAMP, time).message(packet::TRACK_EVENT, |event| {
                more(event.number(event::TYPE, kind).number(event::TRACK, track));
            });
        });
    }

    fn intern(&mut self, table: u32, id: u64, fill: impl FnOnce(&mut ProtobufMessage)) {
        self.packet(|packet| {
            packet.message(packet::INTERNED, |data| {
                data.message(table, |entry| fill(entry.number(interned::ID, id)));
            });
        });
    }

    fn track(&mut self, fill: impl FnOnce(&mut ProtobufMessage)) -> u64 {
        self.tracks += 1;
        let uuid = self.tracks;
        self.packet(|packet| {
            packet.message(packet::TRACK_DESCRIPTOR, |track| fill(track.number(track::UUID, uuid)));
        });
        uuid
    }

    fn track_of(&mut self, TrackOwner { pid, tid, process, thread }: TrackOwner) -> u64 {
        let known = self.processes.get(&pid).copied();
        let parent = known.unwrap_or_else(|| {
            self.track(|track| match pid {
                0 => _ = track.text(track::NAME, &process),
                _ => {
                    _ = track.message(track::PROCESS, |it| {
                        _ = it.number(process::PID, pid).text(process::NAME, &process)
                    })
                }
            })
        });
        self.processes.insert(pid, parent);
        // Perfetto has one track for each thread ID. After an exec, the second program gets a named
        // track instead, so that its slices stay apart from those of the first.
        if tid != 0 && self.tids.insert(tid) {
            self.track(|track| {
                track.message(track::THREAD, |it| {
                    it.number(thread::PID, pid)
                        .number(thread::TID, tid)
                        .text(thread::NAME, &thread);
                });
            })
        } else {
            let name = if tid == 0 { thread } else { format!("{thread} {tid}") };
            self.track(|track| _ = track.number(track::PARENT, parent).text(track::NAME, &name))
        }
    }

    /// Writes the buffer to the output, if it holds at least `least` bytes.
    #[inline]
    fn spill(&mut self, least: usize) -> io::Result<()> {
        if self.buffer.0.len() >= least {
            self.out.write_all(&self.buffer.0)?;
            self.buffer.0.clear();
        }
        Ok(())
    }
}

#[derive(Default)]
struct PerfettoTrack {
    uuid: Option<u64>,
    /// If the thread is not being traced, this holds the time at which that began, and the reason.
    pause: Option<(u64, &'static str)>,
}

struct SliceWriter<'a, W> {
    input: &'a Input,
    axis: TimeAxis,
    packets: PacketWriter<'a, W>,
    tracks: Vec<PerfettoTrack>,
    too_deep: u64,
}

impl<W: Write> CallSink for SliceWriter<'_, W> {
    fn event(&mut self, at: &Moment, stack: &[Call], call_event: CallEvent) -> io::Result<()> {
        let time = self.axis.place(at);
        let packets = &mut self.packets;
        let PerfettoTrack { uuid, pause } = at.track.slot(&mut self.tracks);
        let uuid =
            *uuid.get_or_insert_with(|| packets.track_of(TrackOwner::of(self.input, at.scope)));
        let shown = stack.len() <= MAX_DEPTH;
        let mut instant = |name: &str| {
            packets.event(time, uuid, event::INSTANT, |it| _ = it.text(event::NAME, name))
        };
        match call_event {
            CallEvent::Enter(call) | CallEvent::Leave(call, _) if call.stub => {}
            CallEvent::Enter(_) if !shown => self.too_deep += 1,
            CallEvent::Enter(call) => packets.event(time, uuid, event::BEGIN, |begin| {
                begin.number(event::NAME_ID, call.function.0 + 1);
                match call.link {
                    Link::Unknown => _ = begin.text(event::CATEGORY, "caller unknown"),
                    _ if call.inferred => _ = begin.text(event::CATEGORY, "inferred"),
                    Link::Call => {}
                    link => _ = begin.text(event::CATEGORY, link.name()),
                }
            }),
            CallEvent::Leave(..) if shown => packets.event(time, uuid, event::END, |_| {}),
            CallEvent::Leave(..) => {}
            CallEvent::Inferred => instant("[landing frame inferred]"),
            CallEvent::Gap(why) => {
                instant(&format!("[gap: {}]", why.name()));
                *pause = pause.map(|(since, _)| (since, "gap"));
            }
            CallEvent::Pause(number) => {
                *pause = Some((time, number.map_or("not traced", exception_name)));
            }
            CallEvent::Resume => {
                if let Some((since, why)) = pause.take().filter(|&(since, _)| since < time) {
                    let name =
                        |it: &mut ProtobufMessage| _ = it.text(event::NAME, &format!("[{why}]"));
                    packets.event(since, uuid, event::BEGIN, name);
                    packets.event(time, uuid, event::END, |_| {});
                }
            }
        }
        packets.spill(64 << 10)
    }
}

/// Writes one track for each thread, without holding the output in memory. It returns the findings
/// about the stacks, the time axis and the calls that were left out.
pub fn perfetto(
    input: &Input,
    calls: CallSource<'_>,
    progress: ProgressFn<'_>,
    out: &mut impl Write,
) -> io::Result<Vec<Finding>> {
    let mut packets = PacketWriter::new(out);
    let timeline = match calls {
        CallSource::Traced(timeline) => *timeline,
        CallSource::Sampled(event, filter) => {
            return samples(input, filter, event, progress, packets).map(|()| Vec::new());
        }
    };
    let axis = TimeAxis::of(&timeline);
    let note = packets.track(|track| _ = track.text(track::NAME, axis.caption()));
    packets.event(0, note, event::INSTANT, |it| _ = it.text(event::NAME, axis.caption()));
    for (id, function) in timeline.functions.iter() {
        let name = |entry: &mut ProtobufMessage| _ = entry.text(interned::TEXT, &label(function));
        packets.intern(interned::EVENT_NAME, u64::from(id.0) + 1, name);
    }
    let mut slices = SliceWriter { input, axis, packets, tracks: Vec::new(), too_deep: 0 };
    timeline.play(progress, &mut slices)?;
    slices.packets.spill(0)?;

    let too_deep = (slices.too_deep > 0).then(|| {
        let calls = counted(slices.too_deep, "call");
        let message = format!("the timeline leaves out {calls} more than {MAX_DEPTH} frames deep");
        Finding::new(FindingCode::TimelineTooDeep, message, "`coretrail dump --calls` shows them")
    });
    Ok(timeline.findings.into_iter().chain(axis.finding()).chain(too_deep).collect())
}

/// The stack frames that the output already describes. Frame 1 stands for callers that are missing.
#[derive(Default)]
struct InternedFrames {
    count: u64,
    mappings: FxHashMap<String, u64>,
}

impl InternedFrames {
    fn add(&mut self, packets: &mut PacketWriter<'_, impl Write>, name: &str, path: &str) {
        let next = self.mappings.len() as u64 + 1;
        let mapping = *self.mappings.entry(path.into()).or_insert_with(|| {
            let path = plain(path.trim_start_matches('/'));
            packets.intern(interned::MAPPING_PATH, next, |entry| {
                _ = entry.text(interned::TEXT, &path)
            });
            packets
                .intern(interned::MAPPING, next, |entry| _ = entry.number(mapping::PATH_ID, next));
            next
        });
        self.count += 1;
        let id = self.count;
        packets.intern(interned::FUNCTION_NAME, id, |entry| _ = entry.text(interned::TEXT, name));
        packets.intern(interned::FRAME, id, |entry| {
            entry.number(frame::FUNCTION_NAME_ID, id).number(frame::MAPPING_ID, mapping);
        });
    }
}

fn samples(
    input: &Input,
    filter: &Filter,
    event: EventId,
    progress: ProgressFn<'_>,
    mut packets: PacketWriter<'_, impl Write>,
) -> io::Result<()> {
    let mut resolver = Resolver::new(input);
    let mut frames = InternedFrames::default();
    let mut callstacks = 0_u64;
    let mut threads = FxHashSet::default();
    frames.add(&mut packets, CallTree::UNKNOWN_CALLER, "[unknown]");
    for batch in input.sample_batches(progress) {
        let mut stacks = FxHashMap::default();
        for sample in batch.list.iter().filter(|sample| sample.event == event) {
            let (scope, view) = resolver.place(sample);
            if !filter.admits(input, scope) {
                continue;
            }
            if scope.thread.is_some() && threads.insert(sample.tid) {
                packets.track_of(TrackOwner::of(input, scope));
            }
            let stack = batch.stack(sample.stack);
            let callstack = *stacks.entry((view, sample.stack)).or_insert_with(|| {
                let inward = resolver.frames(view, stack).iter().rev();
                let inward = inward.map(|frame| u64::from(frame.function.0) + 2);
                let ids: Vec<u64> = stack.cut.map(|_| 1).into_iter().chain(inward).collect();
                for (_, function) in resolver.functions.iter().skip(frames.count as usize - 1) {
                    frames.add(&mut packets, &label(function), &function.image_path);
                }
                callstacks += 1;
                packets.intern(interned::CALLSTACK, callstacks, |entry| {
                    ids.into_iter().for_each(|id| _ = entry.number(callstack::FRAME_ID, id));
                });
                callstacks
            });
            let cpu_mode = if stack.kernel_frames > 0 {
                perf_sample::MODE_KERNEL
            } else {
                perf_sample::MODE_USER
            };
            packets.packet(|packet| {
                packet.number(packet::TIMESTAMP, sample.time).message(packet::PERF_SAMPLE, |it| {
                    it.number(perf_sample::CPU, sample.cpu.unwrap_or(0))
                        .number(perf_sample::PID, sample.pid)
                        .number(perf_sample::TID, sample.tid);
                    it.number(perf_sample::CALLSTACK_ID, callstack)
                        .number(perf_sample::CPU_MODE, cpu_mode);
                });
            });
            packets.spill(64 << 10)?;
        }
    }
    packets.spill(0)
}
