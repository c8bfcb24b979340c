//! Two races in the TMC driver, neither of which it flags.
//!
//! The last CPU to leave a shared sink stops it and copies it out. If another CPU starts before the
//! first has let go, the driver takes the sink to be running, and it stays stopped until every CPU
//! has left. Their trace is lost, and an ETR then gives its old content again.
//!
//! If the last two CPUs leave at once, each sees the other still there, and neither copies.

use crate::{
    coresight::{Chunk, Driver},
    record::{
        MILLISECOND,
        sideband::{Activity, Move},
    },
};

/// Longer than the driver takes to copy a sink out.
const COPY: u64 = 50 * MILLISECOND;
/// How much of each end of a chunk identifies it.
const SAMPLE: u64 = 512;

/// What is remembered of a sink's last chunk.
#[derive(Default)]
pub struct Race {
    cpu: u32,
    time: u64,
    content: (u64, Vec<u8>),
    /// When the agent last enabled an event, which starts a CPU with no switch.
    pub enabled: u64,
    /// When the sink was last emptied, and by which CPU.
    emptied: (u64, u32),
}

impl Race {
    /// Whether the sink fell idle without giving a chunk, before `cpu` emptied it at `time`. At the
    /// end of the recording, `time` is `u64::MAX`.
    pub fn went_uncopied(&mut self, time: u64, cpu: u32, moves: &[(u64, u32, Move)]) -> bool {
        let (since, emptier) = std::mem::replace(&mut self.emptied, (time, cpu));
        let (mut running, mut began) = (Vec::new(), (0, emptier));
        let mut left: Option<(u64, u32)> = None;
        // When the sink fell idle, and how long it must stay so for that to prove a loss. A thread
        // that starts sooner may have kept the sink going.
        let mut idle: Option<(u64, u64)> = None;
        for &(at, on, how) in moves.iter().take_while(|(at, ..)| *at < time) {
            if how == Move::In {
                if idle.take().is_some_and(|(from, proof)| at - from > proof) {
                    return true;
                }
                began = if running.is_empty() { (at, on) } else { began };
                running.push(on);
                continue;
            }
            running.retain(|&cpu| cpu != on);
            let together =
                left.replace((at, on)).filter(|&(then, other)| other != on && then > began.0);
            // An exit is recorded after the chunk that it causes.
            let is_open = if how == Move::Exit { began.0 > since } else { at > since };
            if running.is_empty() && is_open {
                let joined = (began.1 != emptier).then(|| began.0.checked_sub(since)).flatten();
                let closeness = together.map(|(then, _)| at - then).into_iter().chain(joined).min();
                idle = closeness.filter(|&apart| apart < COPY).map(|apart| (at, apart));
            }
        }
        idle.is_some() && time == u64::MAX
    }

    /// Whether `chunk` is the last one again, after another of `cpus` may have joined too late.
    pub fn is_stale(
        &mut self,
        driver: &dyn Driver,
        chunk: &Chunk,
        cpus: &[u32],
        activity: &Activity,
    ) -> bool {
        let (len, mut ends) = (chunk.len.min(SAMPLE), Vec::new());
        driver.copy(chunk, 0, len as usize, &mut ends);
        driver.copy(chunk, chunk.len - len, len as usize, &mut ends);
        let (content, near) = ((chunk.len, ends), self.time.saturating_sub(COPY)..self.time + COPY);
        let joined = |&cpu: &u32| cpu != self.cpu && activity.entered(cpu, &near);
        let stale =
            content == self.content && (near.contains(&self.enabled) || cpus.iter().any(joined));
        (self.cpu, self.time, self.content) = (chunk.cpu, chunk.time, content);
        stale
    }
}

/// Whether another of `cpus` started while `chunk` was being copied out.
pub fn was_joined(chunk: &Chunk, cpus: &[u32], activity: &Activity) -> bool {
    // A CPU that started before this one left would have kept the sink from being emptied.
    let Some(left) = activity.left(chunk.cpu, chunk.time) else { return false };
    cpus.iter().any(|&cpu| cpu != chunk.cpu && activity.entered(cpu, &(left..chunk.time)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use Move::{Exit, In, Out};

    /// Whether a loss is seen at the chunk of `time`, after one that CPU 0 gave at 1000.
    fn lost(moves: &[(u64, u32, Move)], time: u64) -> bool {
        Race { emptied: (1000, 0), ..Race::default() }.went_uncopied(time, 0, moves)
    }

    #[test]
    fn two_cpus_that_leave_at_once_must_give_a_chunk() {
        let both = [(2000, 0, In), (2100, 1, In), (3000, 0, Out), (3010, 1, Out)];
        assert!(!lost(&both, 3050));
        assert!(lost(&both, u64::MAX));
        assert!(lost(&[&both[..], &[(4000, 0, In), (5000, 0, Out)]].concat(), 5050));
    }

    #[test]
    fn a_run_that_begins_just_after_a_copy_must_give_a_chunk() {
        assert!(lost(&[(1020, 1, In), (1500, 1, Out), (4000, 0, In), (5000, 0, Out)], 5050));
    }

    #[test]
    fn a_hand_over_and_an_exit_are_no_loss() {
        let handed = [(2000, 0, In), (2100, 1, In), (2500, 1, Out), (3000, 0, Out), (3010, 0, In)];
        assert!(!lost(&[&handed[..], &[(5000, 0, Out)]].concat(), 5050));
        assert!(!lost(&[(500, 0, In), (600, 1, In), (900, 1, Out), (1010, 0, Exit)], u64::MAX));
    }
}
