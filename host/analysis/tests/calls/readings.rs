//! Time and cycles.

use coretrail_analysis::calls::{CallTree, Cost, TimeUnit};
use coretrail_encoder::Config;
use coretrail_format::records::TraceClock;

use crate::rig::*;

fn own(tree: &CallTree, measure: fn(Cost) -> u64) -> Vec<(&str, u64)> {
    let sums = tree.by_function().into_iter();
    sums.map(|(id, sums)| (&*tree.functions[id].name, measure(sums.own))).collect()
}

#[test]
fn time_is_spread_over_instructions_and_a_sleep_is_left_out() {
    let mut rig =
        Rig::new(Setup { options: Config::TIMESTAMPS, ..Setup::default() }, entry("main"));
    rig.call("a").work().call("b").stamp(300).work().stamp(40).sleep().time += 1_000_000;
    let mut input = rig.run(10, 1, None).work().stamp(60).record();
    let in_ticks = tree(&input);
    assert_eq!(in_ticks.time_unit, Some(TimeUnit::Ticks));
    assert_eq!(own(&in_ticks, |cost| cost.time), [("main", 100), ("a", 200), ("b", 100)]);

    let clock = TraceClock { time_mult: 3, time_mask: u64::MAX, ..TraceClock::default() };
    input.trace.as_mut().unwrap().clock = Some(clock);
    let in_nanoseconds = tree(&input);
    assert_eq!(in_nanoseconds.time_unit, Some(TimeUnit::Nanoseconds));
    assert_eq!(own(&in_nanoseconds, |cost| cost.time), [("main", 300), ("a", 600), ("b", 300)]);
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
