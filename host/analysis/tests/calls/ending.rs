//! How a thread's flow ended.

use coretrail_analysis::calls::{Ending, EndingRequest, Spot, StackRequest, Stacks};
use coretrail_encoder::exception;
use coretrail_input::{Input, model::Filter};

use crate::rig::{Rig, after_call, entry};

fn ending_of(input: &Input, jobs: usize) -> Ending {
    let threads = Filter::default();
    let wanted = EndingRequest { threads, every_thread: false, only_a_fault: false };
    let request = StackRequest { ending: Some(wanted), ..StackRequest::default() };
    Stacks::of(input, &Filter::default(), request, jobs, &|_| {}).ending.unwrap()
}

#[test]
fn other_exceptions_around_a_fault_do_not_hide_it() {
    use exception::{DATA_FAULT, INSTRUCTION_FAULT, IRQ};
    for case in 0..32 {
        let [before, migrates, after, pages_in, traces_kernel] =
            [0, 1, 2, 3, 4].map(|bit| case >> bit & 1 != 0);
        let mut rig = Rig::in_main();
        let store = *rig.call("a").work().pc();
        let mut take = |number, resumes_at, migrates| {
            if traces_kernel {
                rig.enter_kernel_by(number).work().leave_kernel(resumes_at);
            } else if migrates {
                rig.leave_by(number).run(10, 1, Some(resumes_at));
            } else {
                rig.exception(number).trace_on(resumes_at);
            }
        };
        before.then(|| take(IRQ, store, migrates));
        take(DATA_FAULT, entry("handler"), false);
        after.then(|| take(IRQ, entry("handler"), false));
        pages_in.then(|| take(INSTRUCTION_FAULT, entry("handler"), false));

        let ending = ending_of(&rig.work().call("b").work().record(), 1);
        let name = |function| ending.functions[function].name.as_str();
        assert_eq!(ending.exception.map(|it| it.0), Some(DATA_FAULT), "case {case}");
        assert_eq!(ending.handler.map(name), Some("handler"), "case {case}");
        let stack = ending.stack.iter().map(|frame| name(frame.call.function));
        assert_eq!(Vec::from_iter(stack), ["a", "main"], "case {case}");
    }
}

#[test]
fn a_fault_at_the_first_instruction_on_a_cpu_is_not_that_of_the_thread_before() {
    let mut rig = Rig::in_main();
    rig.call("a").work().leave_by(exception::IRQ);
    rig.run(11, 0, Some(entry("b"))).work().sleep();
    rig.run(10, 0, None).leave_by(exception::DATA_FAULT);
    let input = rig.run(11, 1, None).work().record();

    let ending = ending_of(&input, 1);
    assert_eq!(input.tasks.thread(ending.scope.thread.unwrap()).tid, 10);
    assert_eq!(ending.exception.map(|it| it.0), Some(exception::DATA_FAULT));
}

#[test]
fn the_end_of_a_long_run_has_its_call_sites_and_its_last_branches() {
    let mut rig = Rig::in_main();
    rig.call("a");
    for round in 0..20_000 {
        rig.call("b").back_to("a");
        // An interrupt does not split the loop.
        if round == 19_900 {
            let next = *rig.pc();
            rig.exception(exception::IRQ).trace_on(next);
        }
    }
    let input = rig.call("c").call("d").work().record();

    for jobs in [1, 3] {
        let ending = ending_of(&input, jobs);
        let address = |spot: Spot| {
            let function = &ending.functions[spot.function];
            entry(&function.name) + spot.offset.0 - function.symbol.as_ref().unwrap().start.0
        };
        let calls = ["c", "a", "main"].map(|name| after_call(name) - 4);
        let sites = ending.stack[1..].iter().map(|frame| address(frame.site.unwrap()));
        assert_eq!(Vec::from_iter(sites), calls);

        assert!(ending.branches.iter().all(|branch| branch.address.0 == address(branch.from)));
        let into_d = ending.branches.iter().rfind(|branch| branch.address.0 == calls[0]).unwrap();
        assert_eq!(address(into_d.to.unwrap()), entry("d"));
        // Only the last 1,024 branches are kept, and each round has four.
        let rounds = ending.branches.iter().find_map(|branch| branch.repetition).unwrap();
        assert_eq!((rounds.branches, rounds.times, rounds.is_open), (4, 254, true));
    }
}
