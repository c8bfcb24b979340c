//! A race in the TMC driver.
//!
//! The last CPU to leave a shared sink stops it and copies it out. If another CPU starts before the
//! first has let go, the driver takes the sink to be running, and it stays stopped until every CPU
//! has left. Their trace is lost with no flag, and an ETR then gives its old content again.

use crate::{
    coresight::{Chunk, Driver},
    record::{MILLISECOND, sideband::Activity},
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
}

impl Race {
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
