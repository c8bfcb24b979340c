//! Threads that move between CPUs and sinks.

use coretrail_encoder::Config;
use coretrail_input::{Input, model::Filter};

use crate::rig::*;

const IN_ORDER: [&str; 6] = [
    "?main 2",
    "?main a 2",
    "?main a b 2",
    "?main a b c 4",
    "?main a b c c 2",
    "?main a b c c d 1",
];

/// Changes CPU five times; twice it leaves a CPU and comes back to it at one address.
fn bounce(setup: Setup, after_sleep: fn(&mut Rig) -> &mut Rig) -> Input {
    let mut rig = Rig::new(setup, entry("main"));
    let mut cpu = 0;
    let mut migrate = |rig: &mut Rig| {
        cpu = 1 - cpu;
        after_sleep(rig.sleep()).run(10, cpu, None);
    };
    migrate(rig.call("a").call("b").call("c").work());
    migrate(rig.call("c").call("d"));
    migrate(rig.back_to("c"));
    migrate(rig.back_to("c").work());
    migrate(rig.back_to("b").back_to("a"));
    rig.back_to("main").work().record()
}

fn codes(input: &Input) -> Vec<String> {
    let (_, findings) = tree_and_findings(input);
    findings.into_iter().map(|finding| finding.code.to_string()).collect()
}

#[track_caller]
fn assert_in_order(input: &Input) {
    assert_eq!(stacks(input, &Filter::default()), IN_ORDER);
    assert_eq!(codes(input), [""; 0]);
}

#[test]
fn timestamps_order_two_sinks() {
    let setup = Setup { options: Config::TIMESTAMPS, no_switch_records: true, ..Setup::default() };
    assert_in_order(&bounce(setup, |rig| rig));
}

#[test]
fn a_shared_sink_orders_its_sources() {
    assert_in_order(&bounce(Setup { one_sink: true, ..Setup::default() }, |rig| rig));
}

#[test]
fn the_schedule_orders_chunks_that_hold_one_visit_each() {
    assert_in_order(&bounce(Setup::default(), Rig::flush));
}

#[test]
fn an_order_that_cannot_be_known_is_reported_and_no_call_is_made_up() {
    for no_switch_records in [false, true] {
        let input = bounce(Setup { no_switch_records, ..Setup::default() }, |rig| rig);
        assert_eq!(codes(&input), ["stacks-unordered"]);
        for stack in stacks(&input, &Filter::default()) {
            let frames = stack.rsplit_once(' ').unwrap().0.trim_start_matches('?');
            assert!("main a b c c d".contains(frames), "{stack}");
        }
    }
}

#[test]
fn a_visit_to_a_sink_that_lost_it_cuts_the_stack_though_the_address_is_the_same() {
    let mut rig =
        Rig::new(Setup { options: Config::TIMESTAMPS, ..Setup::default() }, entry("main"));
    rig.call("a").work().migrate().back_to("main").call("b").call("a").work().sleep().lose();
    rig.run(10, 0, None).call("c").work();
    assert_eq!(rig.stacks(), ["?a 1", "?a c 1", "?main 1", "?main a 1"]);
}

#[test]
fn threads_that_share_a_cpu_keep_their_own_stacks_and_filters_keep_the_callers() {
    let mut rig =
        Rig::new(Setup { options: Config::TIMESTAMPS, ..Setup::default() }, entry("main"));
    rig.call("a").work().sleep().run(11, 0, Some(entry("b"))).call("a").work().sleep();
    rig.run(10, 1, None).call("c").work().sleep().run(11, 0, None).call("d").work();
    let input = rig.record();
    let of = |filter| stacks(&input, &filter);
    assert_eq!(of(Filter { tids: vec![11], ..Filter::default() }), ["?b 1", "?b a 2", "?b a d 1"]);
    assert_eq!(of(Filter { cpus: vec![1], ..Filter::default() }), ["?main a 1", "?main a c 1"]);
}
