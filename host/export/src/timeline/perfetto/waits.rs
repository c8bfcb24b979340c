//! Shows when threads were blocked or preempted, and draws an arrow for each wake-up.

use std::io::{self, Write};

use coretrail_analysis::calls::ExplainedWait;

use super::{fields::event, packets::PacketWriter};

#[derive(Default)]
pub(super) struct WaitWriter {
    /// The time and the waker of each wake-up so far, and the thread that it woke. They are written
    /// last, because a waker may not have its track yet.
    wakeups: Vec<(u64, u32, u32)>,
}

impl WaitWriter {
    /// Writes a slice for a wait of thread `tid`. `place` turns times into positions on the axis.
    pub fn add(
        &mut self,
        packets: &mut PacketWriter<'_, impl Write>,
        (track, tid): (u64, u32),
        wait: &ExplainedWait,
        place: impl Fn(u64) -> u64,
    ) {
        let name = format!("[{}]", wait.label());
        packets.event(place(wait.times.start), track, event::BEGIN, |begin| {
            begin.text(event::NAME, &name).text(event::CATEGORY, wait.kind.name());
        });
        if let Some((time, waker)) = wait.wakeup {
            let time = place(time.clamp(wait.times.start, wait.times.end));
            self.wakeups.extend(waker.map(|waker| (time, waker, tid)));
            let flow = self.wakeups.len() as u64;
            packets.event(place(wait.times.end), track, event::INSTANT, |it| match waker {
                Some(waker) => {
                    it.text(event::NAME, &format!("[woken by thread {waker}]"));
                    it.fixed(event::TERMINATING_FLOW, flow);
                }
                None => _ = it.text(event::NAME, "[woken by an interrupt]"),
            });
        }
        packets.event(place(wait.times.end), track, event::END, |_| {});
    }

    /// Marks the start of each arrow, if the waker has a track.
    pub fn finish(self, packets: &mut PacketWriter<'_, impl Write>) -> io::Result<()> {
        for (flow, (time, waker, woken)) in (1..).zip(self.wakeups) {
            let Some(&track) = packets.threads.get(&waker) else { continue };
            packets.event(time, track, event::INSTANT, |it| {
                it.text(event::NAME, &format!("[wakes thread {woken}]")).fixed(event::FLOW, flow);
            });
            packets.spill(64 << 10)?;
        }
        packets.spill(0)
    }
}
