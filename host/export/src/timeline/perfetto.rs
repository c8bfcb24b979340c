//! Perfetto's trace format: a slice for each call of trace, or a call stack for each sample.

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

use super::{Axis, Calls, Owner, protobuf::Message};

/// The fields of `TracePacket`.
mod packet {
    pub const TIMESTAMP: u32 = 8;
    pub const SEQUENCE: u32 = 10;
    pub const TRACK_EVENT: u32 = 11;
    pub const INTERNED: u32 = 12;
    pub const FLAGS: u32 = 13;
    pub const TRACK_DESCRIPTOR: u32 = 60;
    pub const PERF_SAMPLE: u32 = 66;

    pub const CLEARS_STATE: u32 = 1;
    pub const NEEDS_STATE: u32 = 2;
}

/// The fields of `TrackEvent`.
mod event {
    pub const TYPE: u32 = 9;
    pub const NAME_ID: u32 = 10;
    pub const TRACK: u32 = 11;
    pub const CATEGORY: u32 = 22;
    pub const NAME: u32 = 23;

    pub const BEGIN: u32 = 1;
    pub const END: u32 = 2;
    pub const INSTANT: u32 = 3;
}

/// The fields of `TrackDescriptor`.
mod track {
    pub const UUID: u32 = 1;
    pub const NAME: u32 = 2;
    pub const PROCESS: u32 = 3;
    pub const THREAD: u32 = 4;
    pub const PARENT: u32 = 5;
}

/// The fields of `InternedData`.
mod interned {
    pub const EVENT_NAME: u32 = 2;
    pub const FUNCTION_NAME: u32 = 5;
    pub const FRAME: u32 = 6;
    pub const CALLSTACK: u32 = 7;
    pub const MAPPING_PATH: u32 = 17;
    pub const MAPPING: u32 = 19;
}

/// Some releases of Perfetto reject slices that lie 255 deep.
const MAX_DEPTH: usize = 250;

struct Packets<'a, W> {
    out: &'a mut W,
    buffer: Message,
    tracks: u64,
    /// The track of each process.
    processes: FxHashMap<u32, u64>,
    tids: FxHashSet<u32>,
}

impl<'a, W: Write> Packets<'a, W> {
    fn new(out: &'a mut W) -> Self {
        let (mut buffer, processes, tids): (Message, _, _) = Default::default();
        buffer.message(1, |first| {
            first.number(packet::SEQUENCE, 1_u32).number(packet::FLAGS, packet::CLEARS_STATE);
        });
        Self { out, buffer, tracks: 0, processes, tids }
    }

    #[inline]
    fn packet(&mut self, fill: impl FnOnce(&mut Message)) {
        self.buffer.message(1, |packet| {
            fill(packet.number(packet::SEQUENCE, 1_u32).number(packet::FLAGS, packet::NEEDS_STATE));
        });
    }

    #[inline]
    fn event(&mut self, time: u64, track: u64, kind: u32, more: impl FnOnce(&mut Message)) {
        self.packet(|packet| {
            packet.number(packet::TIMESTAMP, time).message(packet::TRACK_EVENT, |event| {
                more(event.number(event::TYPE, kind).number(event::TRACK, track));
            });
        });
    }

    fn intern(&mut self, table: u32, id: u64, fill: impl FnOnce(&mut Message)) {
        self.packet(|packet| {
            packet.message(packet::INTERNED, |data| {
                data.message(table, |entry| fill(entry.number(1, id)));
            });
        });
    }

    fn track(&mut self, fill: impl FnOnce(&mut Message)) -> u64 {
        self.tracks += 1;
        let uuid = self.tracks;
        self.packet(|packet| {
            packet.message(packet::TRACK_DESCRIPTOR, |track| fill(track.number(track::UUID, uuid)));
        });
        uuid
    }

    fn track_of(&mut self, Owner { pid, tid, process, thread }: Owner) -> u64 {
        let known = self.processes.get(&pid).copied();
        let parent = known.unwrap_or_else(|| {
            self.track(|track| match pid {
                0 => _ = track.text(track::NAME, &process),
                _ => {
                    _ = track.message(track::PROCESS, |it| _ = it.number(1, pid).text(6, &process))
                }
            })
        });
        self.processes.insert(pid, parent);
        // After an exec, two programs' slices would share the thread's one track.
        if tid != 0 && self.tids.insert(tid) {
            self.track(|track| {
                track.message(track::THREAD, |it| {
                    _ = it.number(1, pid).number(2, tid).text(5, &thread)
                });
            })
        } else {
            let name = if tid == 0 { thread } else { format!("{thread} {tid}") };
            self.track(|track| _ = track.number(track::PARENT, parent).text(track::NAME, &name))
        }
    }

    /// Writes what has gathered, if that is at least `least` bytes.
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
struct Track {
    uuid: Option<u64>,
    /// When it paused, and why.
    pause: Option<(u64, &'static str)>,
}

struct Slices<'a, W> {
    input: &'a Input,
    axis: Axis,
    packets: Packets<'a, W>,
    tracks: Vec<Track>,
    too_deep: u64,
}

impl<W: Write> CallSink for Slices<'_, W> {
    fn event(&mut self, at: &Moment, stack: &[Call], call_event: CallEvent) -> io::Result<()> {
        let (time, packets) = (self.axis.place(at), &mut self.packets);
        let Track { uuid, pause } = at.track.slot(&mut self.tracks);
        let uuid = *uuid.get_or_insert_with(|| packets.track_of(Owner::of(self.input, at.scope)));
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
                    let name = |it: &mut Message| _ = it.text(event::NAME, &format!("[{why}]"));
                    packets.event(since, uuid, event::BEGIN, name);
                    packets.event(time, uuid, event::END, |_| {});
                }
            }
        }
        packets.spill(64 << 10)
    }
}

/// A track for each thread, streamed.
pub fn perfetto(
    input: &Input,
    calls: Calls<'_>,
    progress: ProgressFn<'_>,
    out: &mut impl Write,
) -> io::Result<Vec<Finding>> {
    let mut packets = Packets::new(out);
    let timeline = match calls {
        Calls::Traced(timeline) => *timeline,
        Calls::Sampled(event, filter) => {
            return samples(input, filter, event, progress, packets).map(|()| Vec::new());
        }
    };
    let axis = Axis::of(&timeline);
    let note = packets.track(|track| _ = track.text(track::NAME, axis.caption()));
    packets.event(0, note, event::INSTANT, |it| _ = it.text(event::NAME, axis.caption()));
    for (id, function) in timeline.functions.iter() {
        let name = |entry: &mut Message| _ = entry.text(2, &super::label(function));
        packets.intern(interned::EVENT_NAME, u64::from(id.0) + 1, name);
    }
    let mut slices = Slices { input, axis, packets, tracks: Vec::new(), too_deep: 0 };
    timeline.play(progress, &mut slices)?;
    slices.packets.spill(0)?;

    let too_deep = (slices.too_deep > 0).then(|| {
        let calls = counted(slices.too_deep, "call");
        let message = format!("the timeline leaves out {calls} more than {MAX_DEPTH} frames deep");
        Finding::new(FindingCode::TimelineTooDeep, message, "`coretrail dump --calls` shows them")
    });
    Ok(timeline.findings.into_iter().chain(axis.finding()).chain(too_deep).collect())
}

/// The frames that have been written. Frame 1 stands for missing callers.
#[derive(Default)]
struct Frames {
    count: u64,
    mappings: FxHashMap<String, u64>,
}

impl Frames {
    fn add(&mut self, packets: &mut Packets<'_, impl Write>, name: &str, path: &str) {
        let next = self.mappings.len() as u64 + 1;
        let mapping = *self.mappings.entry(path.into()).or_insert_with(|| {
            let path = plain(path.trim_start_matches('/'));
            packets.intern(interned::MAPPING_PATH, next, |entry| _ = entry.text(2, &path));
            packets.intern(interned::MAPPING, next, |entry| _ = entry.number(7, next));
            next
        });
        self.count += 1;
        let id = self.count;
        packets.intern(interned::FUNCTION_NAME, id, |entry| _ = entry.text(2, name));
        packets.intern(interned::FRAME, id, |entry| _ = entry.number(2, id).number(3, mapping));
    }
}

fn samples(
    input: &Input,
    filter: &Filter,
    event: EventId,
    progress: ProgressFn<'_>,
    mut packets: Packets<'_, impl Write>,
) -> io::Result<()> {
    let (mut resolver, mut frames) = (Resolver::new(input), Frames::default());
    let (mut callstacks, mut threads) = (0_u64, FxHashSet::default());
    frames.add(&mut packets, CallTree::UNKNOWN_CALLER, "[unknown]");
    for batch in input.sample_batches(progress) {
        let mut stacks = FxHashMap::default();
        for sample in batch.list.iter().filter(|sample| sample.event == event) {
            let (scope, view) = resolver.place(sample);
            if !filter.admits(input, scope) {
                continue;
            }
            if scope.thread.is_some() && threads.insert(sample.tid) {
                packets.track_of(Owner::of(input, scope));
            }
            let stack = batch.stack(sample.stack);
            let callstack = *stacks.entry((view, sample.stack)).or_insert_with(|| {
                let inward = resolver.frames(view, stack).iter().rev();
                let inward = inward.map(|frame| u64::from(frame.function.0) + 2);
                let ids: Vec<u64> = stack.cut.then_some(1).into_iter().chain(inward).collect();
                for (_, function) in resolver.functions.iter().skip(frames.count as usize - 1) {
                    frames.add(&mut packets, &super::label(function), &function.image_path);
                }
                callstacks += 1;
                packets.intern(interned::CALLSTACK, callstacks, |entry| {
                    ids.into_iter().for_each(|id| _ = entry.number(2, id));
                });
                callstacks
            });
            let cpu_mode: u32 = if stack.kernel_frames > 0 { 1 } else { 2 };
            packets.packet(|packet| {
                packet.number(packet::TIMESTAMP, sample.time).message(packet::PERF_SAMPLE, |it| {
                    it.number(1, sample.cpu.unwrap_or(0))
                        .number(2, sample.pid)
                        .number(3, sample.tid);
                    it.number(4, callstack).number(5, cpu_mode);
                });
            });
            packets.spill(64 << 10)?;
        }
    }
    packets.spill(0)
}
