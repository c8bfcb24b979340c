//! How each kind of control flow changes a stack.

use coretrail_analysis::calls::{CallTree, EndingRequest, LastCall, Link, StackRequest, Stacks};
use coretrail_encoder::{Config, Random, exception};
use coretrail_input::model::Filter;

use crate::rig::*;

#[test]
fn calls_nest_and_recursion_adds_to_a_total_once() {
    let mut rig = Rig::in_main();
    rig.call("a").call("a").call("b").back_to("a").back_to("a").back_to("main");
    let input = rig.call("b").back_to("main").work().record();
    let expected = ["?main 3", "?main a 2", "?main a a 2", "?main a a b 1", "?main b 1"];
    assert_eq!(stacks(&input, &Filter::default()), expected);

    let tree = tree(&input);
    let id = |name| tree.functions.iter().find(|(_, function)| function.name == name).unwrap().0;
    let (_, a) = tree.by_function().into_iter().find(|&(it, _)| it == id("a")).unwrap();
    assert_eq!((a.own.weight, a.total.weight, a.calls), (12, 15, 2));
    let callers: Vec<_> =
        tree.callers(id("a")).iter().map(|(f, sum)| (*f, sum.total.weight)).collect();
    assert_eq!(callers, [(Some(id("main")), 15), (Some(id("a")), 9)]);
    let callees: Vec<_> = tree.callees(id("main")).iter().map(|(f, sum)| (*f, sum.calls)).collect();
    assert_eq!(callees, [(id("a"), 1), (id("b"), 1)]);
}

#[test]
fn a_tail_call_returns_with_its_parent_and_a_circle_of_them_does_not_grow() {
    let mut rig = Rig::in_main();
    rig.call("a");
    for _ in 0..1000 {
        rig.jump(entry("b")).jump(entry("c"));
    }
    let expected = ["?main 2", "?main a 1", "?main a b 1000", "?main a b c 1000"];
    assert_eq!(rig.back_to("main").work().stacks(), expected);
}

#[test]
fn a_stub_gives_way_to_its_target_and_a_cold_part_lies_in_its_parent() {
    let mut rig = Rig::in_main();
    rig.call("b@plt").jump(entry("b")).back_to("main");
    rig.call("a").jump(entry("a.cold")).jump(middle("a"));
    rig.jump(entry("b@plt")).jump(entry("b")).back_to("main").work();
    let of_a = ["?main a 2", "?main a a.cold 1", "?main a b 1", "?main a b@plt 1"];
    assert_eq!(rig.stacks(), [&["?main 3"], &of_a[..], &["?main b 1", "?main b@plt 1"]].concat());
}

#[test]
fn longjmp_lands_in_the_frame_that_called_setjmp() {
    let mut rig = Rig::in_main();
    rig.call("a").call("setjmp").back_to("a").call("a").call("longjmp");
    let input = rig.jump(after_call("a")).call("d").work().record();
    assert!(stacks(&input, &Filter::default()).contains(&"?main a d 1".into()));
    assert!(tree(&input).nodes().all(|(_, node)| !node.inferred));
}

#[test]
fn a_throw_into_recursion_is_marked_as_inferred() {
    let mut rig = Rig::in_main();
    let input =
        rig.call("a").call("a").call("b").call("c").ret(middle("a")).call("d").work().record();
    assert!(stacks(&input, &Filter::default()).contains(&"?main a a d 1".into()));
    let tree = tree(&input);
    let inferred = tree.nodes().filter(|(_, node)| node.inferred);
    assert_eq!(inferred.map(|(id, _)| tree.stack(id).count()).collect::<Vec<_>>(), [3]);
}

#[test]
fn a_throw_or_a_jump_table_may_lead_into_a_cold_part() {
    let mut rig = Rig::in_main();
    rig.call("a").call("b").call("c").ret(middle("a.cold")).jump(middle("a"));
    rig.jump(middle("a.cold")).back_to("main").work();
    let expected = ["?main 2", "?main a 2", "?main a a.cold 2", "?main a b 1", "?main a b c 1"];
    assert_eq!(rig.stacks(), expected);
}

#[test]
fn longjmp_unwinds_to_code_without_symbols() {
    let mut rig = Rig::in_main();
    rig.call(UNNAMED).call("setjmp").back_to(UNNAMED).call("a").call("longjmp");
    let stacks = rig.jump(after_call(UNNAMED)).call("d").work().stacks();
    let of_d = stacks.iter().find(|stack| stack.ends_with(" d 1")).unwrap();
    assert!(!of_d.contains("longjmp") && of_d.starts_with("?main"), "{stacks:?}");
}

#[test]
fn another_stack_gets_a_root_of_its_own() {
    let mut rig = Rig::in_main();
    rig.call("a").call("swapcontext").back_to("a").call("longjmp").jump(middle("c")).work();
    let expected =
        ["?a 1", "?a longjmp 1", "?c 1", "?main 1", "?main a 1", "?main a swapcontext 1"];
    assert_eq!(rig.stacks(), expected);
}

#[test]
fn returns_reveal_the_callers_of_trace_that_starts_mid_stack() {
    let mut rig = Rig::new(Setup::default(), middle("c"));
    rig.call("d").back_to("c").back_to("b").jump(entry("b")).back_to("main").call("b").work();
    assert_eq!(rig.stacks(), ["?main 1", "?main b 3", "?main b c 2", "?main b c d 1"]);
}

#[test]
fn a_signal_handler_lies_on_what_it_interrupted_even_between_a_call_and_its_target() {
    let mut rig = Rig::in_main();
    rig.call("a").call("b").exception(exception::IRQ).trace_on(entry("handler"));
    rig.call("c").back_to("handler").ret(entry("sigreturn")).work();
    rig.exception(exception::CALL).trace_on(entry("b")).back_to("a").work();
    let of_handler = ["?main a handler 2", "?main a handler c 1", "?main a sigreturn 1"];
    assert_eq!(rig.stacks(), [&["?main 1", "?main a 2", "?main a b 1"], &of_handler[..]].concat());
}

#[test]
fn a_switch_in_the_kernel_cuts_only_the_kernel_s_frames() {
    let mut rig = Rig::in_main();
    rig.call("a").work().enter_kernel().call("schedule").work().encoder().stop();
    rig.trace_on(middle("switch_in")).back_to("vectors").leave_kernel(middle("a"));
    let kernel = ["?main a ?vectors 1", "?main a ?vectors switch_in 1", "?main a vectors 1"];
    let expected = [&["?main 2", "?main a 2"], &kernel[..], &["?main a vectors schedule 1"]];
    assert_eq!(rig.back_to("main").work().stacks(), expected.concat());
}

#[test]
fn nothing_is_carried_across_an_overflow_even_to_the_same_address() {
    let mut rig = Rig::in_main();
    rig.call("a").work().encoder().overflow();
    rig.trace_on(middle("a")).call("b").work();
    assert_eq!(rig.stacks(), ["?a 1", "?a b 1", "?main 1", "?main a 1"]);
}

#[test]
fn a_call_into_missing_code_keeps_the_stack_only_if_it_comes_straight_back() {
    let mut rig = Rig::in_main();
    rig.call("a").call_elsewhere(0x7000_0000);
    rig.ret(after_call("a") + 12).call_elsewhere(0x7000_0000);
    rig.call("c").work();
    assert_eq!(rig.stacks(), ["?c 1", "?main 1", "?main a 2"]);
}

#[test]
fn the_depth_limits_keep_every_count() {
    let mut rig = Rig::in_main();
    for _ in 0..70_000 {
        rig.call("a");
    }
    for _ in 1..70_000 {
        rig.back_to("a");
    }
    let input = rig.back_to("main").work().record();
    let (tree, findings) = tree_and_findings(&input);
    assert_counts_equal_the_profile(&input, &Filter::default(), &tree);
    let deepest = tree.nodes().map(|(id, _)| tree.stack(id).count()).max();
    assert_eq!(deepest, Some(CallTree::MAX_DEPTH as usize));
    assert_eq!(findings.iter().map(|it| it.code.as_str()).collect::<Vec<_>>(), ["stacks-too-deep"]);
}

#[test]
fn the_ending_is_that_of_the_thread_that_faulted() {
    let mut rig = Rig::in_main();
    rig.call("a").call("b").back_to("a").call("c").work().exception(exception::DATA_FAULT);
    let input = rig.run(11, 0, Some(entry("d"))).work().record();
    let request =
        StackRequest { ending: Some(EndingRequest::default()), ..StackRequest::default() };
    let ending = Stacks::of(&input, &Filter::default(), request, 1, &|_| {}).ending.unwrap();
    let name = |id| ending.functions[id].name.as_str();
    assert_eq!(
        ending.exception.map(|(number, at)| (number, at.unwrap().0)),
        Some((12, middle("c")))
    );
    let stack = ending
        .stack
        .iter()
        .map(|frame| (name(frame.call.function), frame.site.unwrap().offset.0 & 0xff));
    assert_eq!(stack.collect::<Vec<_>>(), [("c", 0x24), ("a", 8), ("main", 8)]);
    let calls = ending.calls.iter().map(|last| match last {
        LastCall::Call { call, depth } => (name(call.function), *depth),
        LastCall::Gap(_) => panic!("a gap"),
    });
    assert_eq!(calls.collect::<Vec<_>>(), [("main", 0), ("a", 1), ("b", 2), ("c", 2)]);
    assert_eq!(ending.branches.len(), 10);
    assert_eq!(ending.stack[2].call.link, Link::Unknown);
}

/// No program behaves like this, but the tree, the timeline and the profile must still agree.
#[test]
fn random_flow_loses_no_count_and_leaves_no_frame_open() {
    let names = ["main", "a", "b", "a.cold", "b@plt", "setjmp", "handler", "swapcontext"];
    for seed in 0..60 {
        let random = &mut Random::new(seed);
        let options = [0, Config::TIMESTAMPS, Config::CYCLE_COUNTS][seed as usize % 3];
        let mut rig = Rig::new(Setup { options, ..Setup::default() }, entry("main"));
        for _ in 0..300 {
            let in_kernel = *rig.pc() >> 63 != 0;
            let names = if in_kernel { &["vectors", "schedule"][..] } else { &names };
            let name = names[random.below(names.len() as u32) as usize];
            let to = [entry, middle, after_call][random.below(3) as usize](name);
            match random.below(16) {
                0..4 => rig.call(name),
                4..7 => rig.back_to(name),
                7 => rig.ret(to),
                8 | 9 => rig.jump(to),
                10 => rig.exception(exception::IRQ).trace_on(to),
                11 => rig.enter_kernel(),
                12 | 13 if in_kernel => {
                    rig.leave_kernel([entry("handler"), middle("a")][random.below(2) as usize])
                }
                14 => rig.migrate(),
                _ => rig.work().stamp(random.below(100).into()),
            };
        }
        let input = rig.record();
        stacks(&input, &Filter::default());
        stacks(&input, &Filter { cpus: vec![1], ..Filter::default() });
    }
}
