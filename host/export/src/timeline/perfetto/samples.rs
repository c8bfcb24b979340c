//! Writes samples as call stacks.

use std::io::{self, Write};

use coretrail_analysis::{calls::CallTree, profile::Resolver};
use coretrail_format::text::plain;
use coretrail_input::{
    Input,
    model::{EventId, Filter},
    progress::ProgressFn,
};
use rustc_hash::{FxHashMap, FxHashSet};

use super::{
    fields::{callstack, frame, interned, mapping, packet, perf_sample},
    packets::PacketWriter,
    waits::WaitWriter,
};
use crate::timeline::{
    naming::{TrackOwner, label},
    source::sampled_waits,
};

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

pub(super) fn write(
    input: &Input,
    filter: &Filter,
    event: EventId,
    progress: ProgressFn<'_>,
    mut packets: PacketWriter<'_, impl Write>,
) -> io::Result<()> {
    let mut resolver = Resolver::new(input);
    let mut frames = InternedFrames::default();
    let origin = packets.origin;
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
                packet.number(packet::TIMESTAMP, sample.time.wrapping_add(origin)).message(
                    packet::PERF_SAMPLE,
                    |it| {
                        it.number(perf_sample::CPU, sample.cpu.unwrap_or(0))
                            .number(perf_sample::PID, sample.pid)
                            .number(perf_sample::TID, sample.tid);
                        it.number(perf_sample::CALLSTACK_ID, callstack)
                            .number(perf_sample::CPU_MODE, cpu_mode);
                    },
                );
            });
            packets.spill(64 << 10)?;
        }
    }
    let mut waits = WaitWriter::default();
    for (tid, wait) in sampled_waits(input) {
        if let Some(&track) = packets.threads.get(&tid) {
            waits.add(&mut packets, (track, tid), &wait, |time| time);
            packets.spill(64 << 10)?;
        }
    }
    waits.finish(&mut packets)
}
