//! The columns that show what Arm SPE has sampled.

use coretrail_format::text::{Count, counted};
use coretrail_recording::OperationCounts;

use super::Cell;

/// The headings for [`text_cells`].
pub const TEXT_COLUMNS: [&str; 6] =
    ["latency%", "mean", "L1D-miss", "LLC-miss", "TLB-miss", "mispred"];
/// The headings for [`csv_cells`], which are also the keys in JSON.
pub const CSV_COLUMNS: [&str; 7] =
    ["latency", "loads", "stores", "l1d_misses", "llc_misses", "tlb_misses", "mispredictions"];
/// Explains the columns of [`text_cells`].
pub const LEGEND: &str = "latency% is the share of all sampled cycles, and mean the cycles of one operation; \
    misses count samples";

fn misses(counts: &OperationCounts) -> [u32; 4] {
    [counts.l1d_misses, counts.llc_misses, counts.tlb_misses, counts.mispredictions]
}

/// `sampled` has the number of samples and their sums. `all_latency` is that of the whole table.
pub fn text_cells(sampled: Option<(u64, OperationCounts)>, all_latency: u64) -> [Cell; 6] {
    let Some((samples, counts)) = sampled.filter(|(samples, _)| *samples > 0) else {
        return [const { Cell::Empty }; 6];
    };
    let [l1d, llc, tlb, mispredicted] = misses(&counts).map(|count| Cell::Count(count.into()));
    let mean = Cell::Figure(format!("{:.1}", counts.latency as f64 / samples as f64));
    [Cell::Share(counts.latency, all_latency), mean, l1d, llc, tlb, mispredicted]
}

pub fn csv_cells(counts: Option<OperationCounts>) -> [Cell; 7] {
    let Some(counts) = counts else { return [const { Cell::Empty }; 7] };
    let [l1d, llc, tlb, mispredicted] = misses(&counts).map(u64::from);
    [counts.latency, counts.loads.into(), counts.stores.into(), l1d, llc, tlb, mispredicted]
        .map(Cell::Count)
}

/// Describes the samples of one instruction, as in `12 samples of 85.0 cycles, 3 missed L1D`.
pub fn describe(samples: u64, counts: &OperationCounts) -> String {
    let mean = counts.latency as f64 / samples.max(1) as f64;
    let kinds = ["missed L1D", "missed LLC", "missed TLB", "mispredicted"];
    let seen = misses(counts).into_iter().zip(kinds).filter(|(count, _)| *count > 0);
    let seen: String =
        seen.map(|(count, kind)| format!(", {} {kind}", Count(count.into()))).collect();
    format!("{} of {mean:.1} cycles{seen}", counted(samples, "sample"))
}
