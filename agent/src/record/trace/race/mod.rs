//! Two races in the TMC driver, neither of which it flags.
//!
//! The last CPU to leave a shared sink stops it and copies it out. If another CPU starts before the
//! first has let go, the driver takes the sink to be running, and it stays stopped until every CPU
//! has left. Their trace is lost, and an ETR then gives its old content again.
//!
//! If the last two CPUs leave at once, each sees the other still there, and neither copies.
//!
//! A `Remedy` avoids both races where it can. Elsewhere, a chunk counts as whole only if the
//! order of the switches rules both out. The time between the switches proves nothing, because
//! firmware or a hypervisor can delay a CPU anywhere.

mod swaps;
#[cfg(test)]
mod tests;

use crate::{
    coresight::{SinkChunk, TraceDriver},
    record::sideband::{Transition, Transitions},
};
use swaps::Swaps;

/// How much of each end of a chunk identifies it.
const SAMPLE: u64 = 512;

/// Where trace may be missing around a chunk.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct RaceVerdict {
    /// The sink fell idle before, and gave no chunk then.
    pub lost_before: bool,
    /// Another CPU may have started while it was being copied out.
    pub lost_after: bool,
    /// Such a CPU is still running, and keeps the sink stopped.
    pub is_stuck: bool,
    /// More than one CPU has used the sink, from the last chunk's on.
    pub was_shared: bool,
}

#[derive(Clone, Copy, Default)]
struct SinkUser {
    /// A thread of the target is on the CPU. Unknown until its first switch.
    runs: Option<bool>,
    is_off: bool,
    /// Its use of the sink is certain.
    holds: bool,
}

/// Who uses a sink, and what it gave last.
#[derive(Default)]
pub struct RaceDetector {
    swaps: Swaps,
    users: Vec<SinkUser>,
    emptier: Option<u32>,
    /// A CPU that joined the last chunk's may have outstayed it.
    was_joined: bool,
    content: (u64, Vec<u8>),
}

impl RaceDetector {
    /// Judges the chunk that `emptier` gave after `moves`; or, with none, the end of the recording.
    pub fn judge(&mut self, transitions: &Transitions, emptier: Option<u32>) -> RaceVerdict {
        let mut verdict = RaceVerdict {
            lost_before: transitions.overflowed,
            was_shared: self.was_joined,
            ..RaceVerdict::default()
        };
        let mut first_user = std::mem::replace(&mut self.emptier, emptier);
        let mut has_idled = false;
        // Who started since the last sign that the emptier was still there. Without tracefs, a
        // thread that exits gives none after its switch in.
        let (mut joiners, mut has_idled_before_join) = (Vec::new(), false);
        for (cpu, how) in self.swaps.remove(&transitions.list) {
            let user = self.user(cpu);
            let before = *user;
            match how {
                Transition::Start => continue,
                Transition::On | Transition::Off => user.is_off = how == Transition::Off,
                _ => user.runs = Some(how == Transition::In),
            }
            let ran = before.runs == Some(true);
            user.holds = user.runs == Some(true) && !user.is_off;
            let holds = user.holds;
            let starts = how == Transition::In || holds && !before.holds;
            let leaves = match how {
                Transition::Out | Transition::Exiting => !before.is_off,
                // An exit is recorded after the chunk that it causes.
                Transition::Exit => before.holds || before.runs.is_none(),
                _ => before.holds && !holds,
            };
            if ran || starts || leaves {
                verdict.was_shared |= *first_user.get_or_insert(cpu) != cpu;
            }
            has_idled_before_join |= starts && has_idled;
            if Some(cpu) == emptier && (starts || leaves) {
                verdict.lost_before |= has_idled_before_join;
                joiners.clear();
            } else if starts && holds {
                joiners.push(cpu);
            }
            has_idled |= leaves && self.users.iter().all(|user| !user.holds);
        }
        match emptier {
            Some(cpu) => {
                verdict.was_shared |= first_user.is_some_and(|first| first != cpu);
                verdict.lost_after = !joiners.is_empty();
                self.was_joined = verdict.lost_after;
                verdict.is_stuck = joiners.iter().any(|&cpu| self.users[cpu as usize].holds);
                self.user(cpu).runs.get_or_insert(true);
                self.users.iter_mut().for_each(|user| user.holds = false);
            }
            None => verdict.lost_before |= has_idled,
        }
        verdict.lost_before &= verdict.was_shared;
        verdict
    }

    fn user(&mut self, cpu: u32) -> &mut SinkUser {
        let cpu = cpu as usize;
        self.users.resize(self.users.len().max(cpu + 1), SinkUser::default());
        &mut self.users[cpu]
    }

    /// Whether `chunk` looks like the last one.
    pub fn repeats(&mut self, driver: &dyn TraceDriver, chunk: &SinkChunk) -> bool {
        let (len, mut ends) = (chunk.len.min(SAMPLE), Vec::new());
        driver.copy(chunk, 0, len as usize, &mut ends);
        driver.copy(chunk, chunk.len - len, len as usize, &mut ends);
        let last = std::mem::replace(&mut self.content, (chunk.len, ends));
        last == self.content
    }
}
