//! Writes Perfetto's trace format. Each call in trace becomes a slice, and each sample becomes a
//! call stack.

mod fields;
mod packets;
mod samples;
mod waits;

use std::io::{self, Write};

use coretrail_analysis::calls::{Call, CallEvent, CallSink, Link, Moment, Pause, exception_name};
use coretrail_format::{Finding, FindingCode, text::counted};
use coretrail_input::{Input, progress::ProgressFn};

use super::{
    naming::{TrackOwner, label},
    protobuf::ProtobufMessage,
    source::{CallSource, TimeAxis},
};
use fields::{event, interned, track};
use packets::PacketWriter;
use waits::WaitWriter;

/// Deeper calls are left out, because some releases of Perfetto reject slices at a depth of 255.
const MAX_DEPTH: usize = 250;

#[derive(Default)]
struct PerfettoTrack {
    uuid: Option<u64>,
    /// If the thread is not being traced, this holds where that began, and the reason.
    pause: Option<(Pause, &'static str)>,
}

struct SliceWriter<'a, W> {
    input: &'a Input,
    axis: TimeAxis,
    packets: PacketWriter<'a, W>,
    tracks: Vec<PerfettoTrack>,
    waits: WaitWriter,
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
            CallEvent::Pause { exception, address } => {
                let why = exception.map_or("not traced", exception_name);
                *pause = Some((Pause { at: *at, exception, address }, why));
            }
            CallEvent::Resume => {
                let axis = self.axis;
                if let Some((pause, why)) = pause.take().filter(|(it, _)| axis.place(&it.at) < time)
                {
                    let name =
                        |it: &mut ProtobufMessage| _ = it.text(event::NAME, &format!("[{why}]"));
                    packets.event(axis.place(&pause.at), uuid, event::BEGIN, name);
                    let tid = at.scope.thread.map_or(0, |id| self.input.tasks.thread(id).tid);
                    for wait in pause.waits(self.input, at.time) {
                        let place = |time| axis.place_of_time(time).unwrap_or(0);
                        if axis.place_of_time(wait.times.start).is_some() {
                            self.waits.add(packets, (uuid, tid), &wait, place);
                        }
                    }
                    packets.event(time, uuid, event::END, |_| {});
                }
            }
            CallEvent::WindowEdge => {}
        }
        packets.spill(64 << 10)
    }
}

/// Writes one track for each thread, without holding the output in memory. It returns the findings
/// about the stacks, the time axis and the calls that were left out.
pub fn perfetto(
    input: &Input,
    calls: &CallSource<'_>,
    progress: ProgressFn<'_>,
    out: &mut impl Write,
) -> io::Result<Vec<Finding>> {
    let mut packets = PacketWriter::new(out);
    let to_boot_time = input.boot_clock.map(|clock| clock.boot_time.wrapping_sub(clock.time));
    let (timeline, metric) = match *calls {
        CallSource::Traced(ref timeline, metric) => (&**timeline, metric),
        CallSource::Sampled(event, filter) => {
            packets.origin = to_boot_time.unwrap_or(0);
            return samples::write(input, filter, event, progress, packets).map(|()| Vec::new());
        }
    };
    let axis = TimeAxis::of(input, timeline, metric);
    packets.origin =
        axis.start_time().zip(to_boot_time).map_or(0, |(start, shift)| start.wrapping_add(shift));
    let note = packets.track(|track| _ = track.text(track::NAME, axis.caption()));
    packets.event(0, note, event::INSTANT, |it| _ = it.text(event::NAME, axis.caption()));
    for (id, function) in timeline.functions.iter() {
        let name = |entry: &mut ProtobufMessage| _ = entry.text(interned::TEXT, &label(function));
        packets.intern(interned::EVENT_NAME, u64::from(id.0) + 1, name);
    }
    let mut slices = SliceWriter {
        input,
        axis,
        packets,
        tracks: Vec::new(),
        waits: WaitWriter::default(),
        too_deep: 0,
    };
    timeline.play(progress, &mut slices)?;
    slices.waits.finish(&mut slices.packets)?;

    let too_deep = (slices.too_deep > 0).then(|| {
        let calls = counted(slices.too_deep, "call");
        let message = format!("the timeline leaves out {calls} more than {MAX_DEPTH} frames deep");
        Finding::new(FindingCode::TimelineTooDeep, message, "`coretrail dump --calls` shows them")
    });
    Ok(timeline.findings.iter().cloned().chain(axis.finding(input)).chain(too_deep).collect())
}
