//! The names that no device needs to announce: the kernel's generic events and Arm's own.
//!
//! The tables are strings of words, since a table of `&str` costs the agent 40 bytes a name.

use crate::kernel::abi::kind::{HARDWARE, HW_CACHE, RAW, SOFTWARE};

// Each word is a name with its alias. Its code is one more than that of the word before it, unless
// a word `@HEX` sets the code.
const HARDWARE_EVENTS: &str = "cycles|cpu-cycles instructions cache-references cache-misses \
    branches|branch-instructions branch-misses bus-cycles \
    stalled-cycles-frontend|idle-cycles-frontend stalled-cycles-backend|idle-cycles-backend \
    ref-cycles";

const SOFTWARE_EVENTS: &str = "cpu-clock task-clock page-faults|faults context-switches|cs \
    cpu-migrations|migrations minor-faults major-faults alignment-faults emulation-faults dummy \
    @b cgroup-switches";

/// The common events of the Arm architecture, and those that it recommends.
const ARM_EVENTS: &str = "sw_incr l1i_cache_refill l1i_tlb_refill l1d_cache_refill l1d_cache \
    l1d_tlb_refill ld_retired st_retired inst_retired exc_taken exc_return cid_write_retired \
    pc_write_retired br_immed_retired br_return_retired unaligned_ldst_retired \
    @10 br_mis_pred cpu_cycles br_pred mem_access l1i_cache l1d_cache_wb l2d_cache \
    l2d_cache_refill l2d_cache_wb bus_access memory_error inst_spec ttbr_write_retired bus_cycles \
    @1f l1d_cache_allocate l2d_cache_allocate br_retired br_mis_pred_retired stall_frontend \
    stall_backend l1d_tlb l1i_tlb l2i_cache l2i_cache_refill l3d_cache_allocate l3d_cache_refill \
    l3d_cache l3d_cache_wb l2d_tlb_refill l2i_tlb_refill l2d_tlb \
    @30 l2i_tlb remote_access ll_cache ll_cache_miss dtlb_walk itlb_walk ll_cache_rd \
    ll_cache_miss_rd remote_access_rd l1d_cache_lmiss_rd op_retired op_spec stall \
    stall_slot_backend stall_slot_frontend stall_slot \
    @40 l1d_cache_rd l1d_cache_wr l1d_cache_refill_rd l1d_cache_refill_wr l1d_cache_refill_inner \
    l1d_cache_refill_outer l1d_cache_wb_victim l1d_cache_wb_clean l1d_cache_inval \
    @4c l1d_tlb_refill_rd l1d_tlb_refill_wr l1d_tlb_rd l1d_tlb_wr l2d_cache_rd l2d_cache_wr \
    l2d_cache_refill_rd l2d_cache_refill_wr \
    @56 l2d_cache_wb_victim l2d_cache_wb_clean l2d_cache_inval \
    @5c l2d_tlb_refill_rd l2d_tlb_refill_wr l2d_tlb_rd l2d_tlb_wr bus_access_rd bus_access_wr \
    bus_access_shared bus_access_not_shared bus_access_normal bus_access_periph mem_access_rd \
    mem_access_wr unaligned_ld_spec unaligned_st_spec unaligned_ldst_spec \
    @6c ldrex_spec strex_pass_spec strex_fail_spec strex_spec ld_spec st_spec ldst_spec dp_spec \
    ase_spec vfp_spec pc_write_spec crypto_spec br_immed_spec br_return_spec br_indirect_spec \
    @7c isb_spec dsb_spec dmb_spec @81 exc_undef exc_svc exc_pabort exc_dabort @86 exc_irq exc_fiq \
    @90 rc_ld_spec rc_st_spec @a0 l3d_cache_rd l3d_cache_wr l3d_cache_refill_rd \
    l3d_cache_refill_wr \
    @4000 sample_pop sample_feed sample_filtrate sample_collision cnt_cycles stall_backend_mem \
    l1i_cache_lmiss @4009 l2d_cache_lmiss_rd l2i_cache_lmiss l3d_cache_lmiss_rd";

/// What Arm's PMU driver counts for each generic event. If two events are listed, it uses the first
/// that the core has.
const ARM_EQUIVALENTS: &str = "cycles=cpu_cycles instructions=inst_retired \
    cache-references=l1d_cache cache-misses=l1d_cache_refill branches=br_retired|pc_write_retired \
    branch-misses=br_mis_pred bus-cycles=bus_cycles stalled-cycles-frontend=stall_frontend \
    stalled-cycles-backend=stall_backend L1-dcache-loads=l1d_cache \
    L1-dcache-load-misses=l1d_cache_refill L1-icache-loads=l1i_cache \
    L1-icache-load-misses=l1i_cache_refill dTLB-loads=l1d_tlb dTLB-load-misses=l1d_tlb_refill \
    iTLB-loads=l1i_tlb iTLB-load-misses=l1i_tlb_refill LLC-loads=ll_cache_rd \
    LLC-load-misses=ll_cache_miss_rd branch-loads=br_pred branch-load-misses=br_mis_pred";

/// A name and what it stands for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NamedEvent {
    pub name: String,
    /// A second name for the event. It is empty if there is none.
    pub alias: &'static str,
    pub kind: u32,
    pub config: u64,
}

impl NamedEvent {
    pub fn answers_to(&self, name: &str) -> bool {
        self.name.eq_ignore_ascii_case(name) || self.alias.eq_ignore_ascii_case(name)
    }
}

fn unpack(table: &'static str, kind: u32, into: &mut Vec<NamedEvent>) {
    let mut config = 0;
    for word in table.split(' ') {
        if let Some(code) = word.strip_prefix('@') {
            config = u64::from_str_radix(code, 16).unwrap_or(config);
            continue;
        }
        let (name, alias) = word.split_once('|').unwrap_or((word, ""));
        into.push(NamedEvent { name: name.into(), alias, kind, config });
        config += 1;
    }
}

/// The hardware, cache and software events.
pub fn generic() -> Vec<NamedEvent> {
    let mut events = Vec::new();
    unpack(HARDWARE_EVENTS, HARDWARE, &mut events);
    for (cache, id) in "L1-dcache L1-icache LLC dTLB iTLB branch node".split(' ').zip(0..) {
        let accesses = "loads stores prefetches load-misses store-misses prefetch-misses";
        for (access, n) in accesses.split(' ').zip(0..) {
            let name = format!("{cache}-{access}");
            let config = id | (n % 3) << 8 | (n / 3) << 16;
            events.push(NamedEvent { name, alias: "", kind: HW_CACHE, config });
        }
    }
    unpack(SOFTWARE_EVENTS, SOFTWARE, &mut events);
    events
}

pub fn arm() -> Vec<NamedEvent> {
    let mut events = Vec::new();
    unpack(ARM_EVENTS, RAW, &mut events);
    events
}

/// Arm's names for a generic event, best first.
pub fn arm_equivalents(generic: &str) -> impl Iterator<Item = &'static str> {
    let entry = ARM_EQUIVALENTS.split(' ').find_map(|e| e.strip_prefix(generic)?.strip_prefix('='));
    entry.into_iter().flat_map(|names| names.split('|'))
}

/// The candidate that `typo` most likely meant.
pub fn closest<'a>(typo: &str, candidates: &'a [String]) -> Option<&'a str> {
    let mut best = (1 + (typo.len() / 4).clamp(1, 3), None);
    let reach = best.0;
    for candidate in candidates.iter().filter(|name| name.len().abs_diff(typo.len()) < reach) {
        let distance = edits(typo.as_bytes(), candidate.as_bytes());
        if distance < best.0 {
            best = (distance, Some(candidate.as_str()));
        }
    }
    best.1
}

/// Counts the insertions, deletions, changes and swaps that turn `a` into `b`. It ignores case, and
/// treats `_` as `-`.
fn edits(a: &[u8], b: &[u8]) -> usize {
    let fold = |byte: u8| if byte == b'_' { b'-' } else { byte.to_ascii_lowercase() };
    let same = |i: usize, j: usize| fold(a[i - 1]) == fold(b[j - 1]);
    let mut before = Vec::new();
    let mut above = (0..=b.len()).collect::<Vec<_>>();
    for i in 1..=a.len() {
        let mut row = vec![i];
        for j in 1..=b.len() {
            let mut cost =
                (above[j - 1] + usize::from(!same(i, j))).min(above[j].min(row[j - 1]) + 1);
            if i > 1 && j > 1 && same(i, j - 1) && same(i - 1, j) {
                cost = cost.min(before[j - 2] + 1);
            }
            row.push(cost);
        }
        before = std::mem::replace(&mut above, row);
    }
    above[b.len()]
}

#[cfg(test)]
mod tests {
    use super::*;

    fn code(table: &[NamedEvent], name: &str) -> (u32, u64) {
        table.iter().find(|event| event.answers_to(name)).map(|e| (e.kind, e.config)).unwrap()
    }

    #[test]
    fn codes_are_those_of_the_kernel_and_of_arm() {
        assert_eq!(code(&generic(), "ref-cycles"), (HARDWARE, 9));
        assert_eq!(code(&generic(), "cs"), (SOFTWARE, 3));
        assert_eq!(code(&generic(), "dummy"), (SOFTWARE, 9));
        assert_eq!(code(&generic(), "dtlb-store-misses"), (HW_CACHE, 0x10103));
        // These are the last events of each run of codes, so any mistake before them would change
        // their code.
        for (name, expected) in [
            ("unaligned_ldst_retired", 0x0f),
            ("BUS_CYCLES", 0x1d),
            ("l2d_tlb", 0x2f),
            ("stall_slot", 0x3f),
            ("l1d_cache_inval", 0x48),
            ("l2d_cache_refill_wr", 0x53),
            ("unaligned_ldst_spec", 0x6a),
            ("br_indirect_spec", 0x7a),
            ("l1i_cache_lmiss", 0x4006),
            ("l3d_cache_lmiss_rd", 0x400b),
        ] {
            assert_eq!(code(&arm(), name), (RAW, expected), "{name}");
        }
    }

    #[test]
    fn every_equivalent_names_real_events() {
        for (generic_name, _) in ARM_EQUIVALENTS.split(' ').map(|e| e.split_once('=').unwrap()) {
            assert!(generic().iter().any(|event| event.name == generic_name));
            let codes: Vec<_> =
                arm_equivalents(generic_name).map(|name| code(&arm(), name)).collect();
            assert!(!codes.is_empty());
        }
    }

    #[test]
    fn typos_find_their_event() {
        let names: Vec<_> = generic().into_iter().map(|event| event.name).collect();
        assert_eq!(closest("cylces", &names), Some("cycles"));
        assert_eq!(closest("task_clock", &names), Some("task-clock"));
        assert_eq!(closest("instrctons", &names), Some("instructions"));
        assert_eq!(closest("UOPS_RETIRED", &names), None);
    }
}
