//! Time and cycles.

use coretrail_analysis::{
    calls::{CallTree, Cost, TimeUnit},
    flow::time_base,
};
use coretrail_encoder::Config;
use coretrail_format::records::TraceClock;

use crate::rig::*;

fn own(tree: &CallTree, measure: fn(Cost) -> u64) -> Vec<(&str, u64)> {
    let sums = tree.by_function().into_iter();
    sums.map(|(id, sums)| (&*tree.functions[id].name, measure(sums.own))).collect()
}

#[test]
fn time_is_spread_over_instructions_and_a_sleep_is_left_out() {
    let record = || {
        let setup =
            Setup { options: Config::TIMESTAMPS, no_switch_records: true, ..Setup::default() };
        let mut rig = Rig::new(setup, entry("main"));
        rig.call("a").work().call("b").stamp(300).work().stamp(40).sleep().time += 1_000_000;
        rig.run(10, 0, None).work().stamp(60).record()
    };
    let in_ticks = tree(&record());
    assert_eq!(in_ticks.time_unit, Some(TimeUnit::Ticks));
    assert_eq!(own(&in_ticks, |cost| cost.time), [("main", 100), ("a", 200), ("b", 100)]);

    let clock = TraceClock { time_mult: 3, time_mask: u64::MAX, ..TraceClock::default() };
    let mut input = record();
    input.trace.as_mut().unwrap().clock = Some(clock);
    let in_nanoseconds = tree(&input);
    assert_eq!(in_nanoseconds.time_unit, Some(TimeUnit::Nanoseconds));
    assert_eq!(own(&in_nanoseconds, |cost| cost.time), [("main", 300), ("a", 600), ("b", 300)]);
}

#[test]
fn the_rate_of_the_trace_clock_is_fitted_to_the_context_switches() {
    // A tick of 52 ns is that of a clock at 19.2 MHz.
    for tick in [1, 52, 1000] {
        let setup = Setup {
            options: Config::TIMESTAMPS,
            tick: Some(tick),
            uptime: 30_000_000_000,
            ..Setup::default()
        };
        let mut rig = Rig::new(setup, entry("main"));
        rig.call("a");
        for sleep in 1..=20 {
            rig.work().stamp(500_000).sleep().time += sleep * 1_000_000;
            rig.run(10, sleep as usize % 2, None);
        }
        let input = rig.work().stamp(500_000).record();
        assert!(time_base(&input).is_some_and(|base| base.is_estimated));
        let whole = tree(&input).total();
        for (measured, truth) in [(whole.time, 21 * 500_000), (whole.off_cpu, 210_000_000)] {
            assert!(measured.abs_diff(truth) < truth / 200, "{measured} for {truth} with {tick}");
        }
    }
}

#[test]
fn cycles_are_spread_over_instructions_and_add_up() {
    let mut rig =
        Rig::new(Setup { options: Config::CYCLE_COUNTS, ..Setup::default() }, entry("main"));
    // The first count after Trace On is unknown.
    rig.work().encoder().cycles(5);
    rig.call("a").work().call("b").encoder().cycles(90);
    rig.work().encoder().cycles(7);
    let tree = tree(&rig.record());
    assert!(tree.has_cycles && tree.time_unit.is_none());
    assert_eq!(own(&tree, |cost| cost.cycles)[1..], [("a", 60), ("b", 7)]);
}
