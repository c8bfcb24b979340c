//! The end of a flow that is long enough to come as paths.

use coretrail_analysis::calls::{EndingRequest, Spot, StackRequest, Stacks};
use coretrail_encoder::exception;
use coretrail_input::model::Filter;

use crate::rig::{Rig, after_call, entry};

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
        let threads = Filter::default();
        let wanted = EndingRequest { threads, every_thread: false, only_a_fault: false };
        let request = StackRequest { ending: Some(wanted), ..StackRequest::default() };
        let ending = Stacks::of(&input, &Filter::default(), request, jobs, &|_| {}).ending.unwrap();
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
