//! Explains the pauses in a thread's trace, with the records of its context switches.

use std::ops::Range;

use coretrail_code::tasks::{ThreadId, Wait, WaitKind};
use coretrail_decode::{Address, FileOffset};
use coretrail_input::Input;

use super::event::{Moment, is_interrupt};
use crate::flow::SYSTEM_CALL;
use crate::{flow::time_base, profile::Location};

/// The number of a system call is set at most this many instructions before its `SVC`.
const LOOK_BACK: usize = 24;

/// A time during which a thread had no CPU, with what is known about its cause.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ExplainedWait {
    /// Whether the thread blocked or was preempted.
    pub kind: WaitKind,
    /// When the wait began and ended, in nanoseconds on the side-band's clock.
    pub times: Range<u64>,
    /// The exception in which the thread was, if trace shows one.
    pub exception: Option<u16>,
    /// The name of the system call, if the thread was in one and its number is known.
    pub system_call: Option<&'static str>,
    /// When the thread was woken, and by which thread. It has no waker if an interrupt woke it.
    pub wakeup: Option<(u64, Option<u32>)>,
}

impl ExplainedWait {
    /// Explains a wait for which there is no trace. It ends at `end` at the latest.
    pub fn without_trace(input: &Input, wait: &Wait, end: u64) -> Self {
        let kind = input.tasks.wait_kind(wait).unwrap_or(WaitKind::Blocked);
        let wakeup = input.tasks.wakeup_of(wait).filter(|_| kind == WaitKind::Blocked);
        Self {
            kind,
            times: wait.start..wait.end.min(end).max(wait.start),
            exception: None,
            system_call: None,
            wakeup: wakeup.map(|it| (it.time, it.waker)),
        }
    }

    /// Returns the length of the wait in nanoseconds.
    pub fn duration(&self) -> u64 {
        self.times.end - self.times.start
    }

    /// Describes the wait in a few words, such as `blocked in futex` or `preempted`.
    pub fn label(&self) -> String {
        match (self.kind, self.system_call.or(self.exception.map(super::event::exception_name))) {
            // An interrupt waits for nothing. On its way out of one, a thread can only be stopped.
            (WaitKind::Blocked, _) if self.exception.is_some_and(is_interrupt) => "stopped".into(),
            (WaitKind::Blocked, Some(cause)) => format!("blocked in {cause}"),
            (kind, _) => kind.name().into(),
        }
    }
}

/// The point at which a thread's trace stopped.
#[derive(Clone, Copy, Debug)]
pub struct Pause {
    /// The thread and the time.
    pub at: Moment,
    /// The number of the exception, if there was one.
    pub exception: Option<u16>,
    /// The first instruction that did not run, or 0.
    pub address: u64,
}

impl Pause {
    /// Lists the waits between this pause and the time `resumed`.
    ///
    /// The trace clock may be only estimated, so a wait belongs to the pause that holds its middle.
    /// It is moved and shortened until it fits there, after the pause's earlier waits.
    pub fn waits(self, input: &Input, resumed: u64) -> impl Iterator<Item = ExplainedWait> {
        let times = self.at.time..resumed.max(self.at.time);
        let tid = self.tid(input).filter(|_| time_base(input).is_some());
        let waits = tid.map_or(&[][..], |tid| input.tasks.waits_of(tid, times.clone()));
        let mut free = times.clone();
        waits.iter().filter_map(move |wait| {
            let end = if wait.end == u64::MAX { times.end } else { wait.end };
            times.contains(&wait.start.midpoint(end)).then(|| ExplainedWait {
                times: take_from(&mut free, wait.start..end),
                ..self.explain(input, wait)
            })
        })
    }

    /// Explains a wait that is known to lie in this pause.
    pub(super) fn explain(&self, input: &Input, wait: &Wait) -> ExplainedWait {
        // Without the kernel's word, an interrupt is taken to preempt, and anything else to block.
        let by_exception = match self.exception.is_some_and(is_interrupt) {
            true => WaitKind::Preempted,
            false => WaitKind::Blocked,
        };
        let kind = input.tasks.wait_kind(wait).unwrap_or(by_exception);
        let is_in_call = self.exception == Some(SYSTEM_CALL);
        let name = || recorded_call(input, wait).or_else(|| self.call_in_code(input));
        ExplainedWait {
            kind,
            exception: self.exception,
            system_call: is_in_call.then(name).flatten(),
            ..ExplainedWait::without_trace(input, wait, u64::MAX)
        }
    }

    fn tid(&self, input: &Input) -> Option<u32> {
        Some(input.tasks.thread(self.at.scope.thread?).tid)
    }

    /// Returns when a pause without a resumption ends: with its thread, or else with the recording.
    pub(super) fn last_moment(input: &Input, thread: ThreadId, recording_end: u64) -> u64 {
        input.tasks.thread(thread).exited.unwrap_or(recording_end)
    }

    /// Returns the instruction that the thread waits in. That is the `SVC` of a system call.
    pub(super) fn location(&self, input: &Input) -> Option<Location> {
        let time = time_base(input).map_or(u64::MAX, |_| self.at.time);
        let view = input.tasks.view(self.at.scope.thread, time);
        let back = if self.exception == Some(SYSTEM_CALL) { 4 } else { 0 };
        let address = Address(self.address.checked_sub(back)?);
        let mapping = input.tasks.resolve(view, address).filter(|_| self.address != 0)?;
        Some((mapping.image, mapping.offset_of(address)))
    }

    /// Reads the number of a system call from the A64 code that leads straight to its `SVC`.
    fn call_in_code(&self, input: &Input) -> Option<&'static str> {
        const SVC: u32 = 0xd400_0001;
        let (image, FileOffset(offset)) = self.location(input)?;
        let code = input.images.get(image).code()?.get(..usize::try_from(offset).ok()? + 4)?;
        let mut words = code.as_rchunks().1.iter().rev().map(|&word| u32::from_le_bytes(word));
        words.next().filter(|&word| word == SVC)?;
        let is_jump = |word: u32| word >> 26 & 0x1f == 0b00101 || word >> 25 == 0b110_1011;
        let found = words.take(LOOK_BACK).find(|&word| word & 0x1f == 8 || is_jump(word))?;
        let is_move_to_x8 = found & 0x7fe0_001f == 0x5280_0008;
        name(found >> 5 & 0xffff, true).filter(|_| is_move_to_x8)
    }
}

/// Returns the part of `free` that is most like `wanted`, and leaves `free` with what comes after it.
fn take_from(free: &mut Range<u64>, wanted: Range<u64>) -> Range<u64> {
    let duration = wanted.end.saturating_sub(wanted.start).min(free.end - free.start);
    let start = wanted.start.clamp(free.start, free.end - duration);
    free.start = start + duration;
    start..free.start
}

/// After a signal, the kernel goes on with a sleep through `restart_syscall`. The call before that
/// one is what the program asked for.
fn recorded_call(input: &Input, wait: &Wait) -> Option<&'static str> {
    let mut names = input.tasks.system_calls_before(wait).map(|it| name(it.number, it.is_64_bit));
    names.find(|name| *name != Some("restart_syscall"))?
}

fn name(number: u32, is_64_bit: bool) -> Option<&'static str> {
    match is_64_bit {
        true => syscalls::aarch64::Sysno::new(number as usize).map(|call| call.name()),
        false => syscalls::arm::Sysno::new(number as usize).map(|call| call.name()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_thread_that_blocks_in_an_interrupt_was_stopped() {
        let label = |kind, exception| {
            let exception = Some(exception);
            ExplainedWait { kind, times: 0..1, exception, system_call: None, wakeup: None }.label()
        };
        assert_eq!(label(WaitKind::Blocked, 14), "stopped");
        assert_eq!(label(WaitKind::Preempted, 14), "preempted");
        assert_eq!(label(WaitKind::Blocked, 12), "blocked in data fault");
    }

    #[test]
    fn the_waits_of_one_pause_never_add_up_to_more_than_the_pause() {
        // By an estimated clock, these waits begin before their pause and end after it.
        let mut pause = 100..1000;
        assert_eq!(take_from(&mut pause, 80..150), 100..170);
        assert_eq!(take_from(&mut pause, 160..1050), 170..1000);
        assert_eq!(take_from(&mut pause, 990..1001), 1000..1000);
    }
}
