//! Chooses the size of the AUX rings, which is also that of an ETR's or a TRBE's buffer.

use coretrail_protocol::options::record::TraceOptions;

use super::{SinkKind, SinkPlan};
use crate::{
    device::access,
    kernel::{Journal, Kernel, spare_memory},
};

/// The size of each ring where a larger one would not help, or memory is short.
pub(super) const USUAL_RING: u64 = 4 << 20;
/// A busy core takes about a tenth of a second to fill this, so a short run is never interrupted.
const LARGE_RING: u64 = 32 << 20;
/// The rings of all CPUs together may take between these amounts, as memory allows.
const LEAST_TOTAL: u64 = 128 << 20;
const MOST_TOTAL: u64 = 1 << 30;

/// The limits on the size of a ring, if the user has not chosen it.
pub(super) struct RingSizes {
    wanted: u64,
    /// One CPU's share of the memory.
    share: u64,
}

impl RingSizes {
    pub fn new(kernel: &dyn Kernel, plan: &SinkPlan, options: &TraceOptions) -> Self {
        let spare = spare_memory(&|path| kernel.text(path)) / 2;
        let cpus = plan.cpus().count().next_power_of_two() as u64;
        let in_memory = plan.assignments.iter().all(|it| it.sink.kind != SinkKind::OnChip);
        let may_help = in_memory && !options.snapshot && !options.stall && !options.is_brief;
        let is_large = may_help && spare >= LEAST_TOTAL && access::lock_budget(kernel).is_none();
        let total = 1 << spare.clamp(LEAST_TOTAL, MOST_TOTAL).ilog2();
        Self { wanted: if is_large { LARGE_RING } else { USUAL_RING }, share: total / cpus }
    }

    pub fn default_size(&self) -> u64 {
        self.wanted.min(self.share)
    }

    /// Once whole CPUs are traced, a sleep no longer empties the sink, so it has to hold more.
    pub fn widen(&mut self) {
        self.wanted = self.wanted.max(4 * USUAL_RING);
    }

    /// If the driver finds no memory for an ETR as large as the ring, it tries `buffer_size`, and
    /// then half of that and so on. Without this, it would fall straight to 1 MiB.
    pub fn prepare_fallback(&self, plan: &SinkPlan, settings: &mut Journal<'_>) {
        let half = self.default_size() / 2;
        let sinks = plan.assignments.iter().map(|it| &it.sink).filter(|_| half >= USUAL_RING);
        for sink in sinks.filter(|sink| sink.kind == SinkKind::Etr && sink.size < Some(half)) {
            // Older drivers have no such file, and the size that results is read back in any case.
            let _ = settings.set(&sink.file("buffer_size"), &format!("{half:#x}"));
        }
    }
}
