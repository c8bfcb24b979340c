//! What counts as an instruction of a function, and as a call.

use coretrail_analysis::{
    calls::CallTree,
    diff::{Diff, Gate, Side},
    profile::FlowCounts,
    report::{Report, Wanted},
};
use coretrail_encoder::Config;
use coretrail_format::{
    Finding,
    records::{NewSample, SampleEncoder, SampledEvent, Samples, TakenBranch},
};
use coretrail_input::model::{Filter, Metric};

use crate::recording::*;

/// `spin` loops from its first instruction, `prelude` runs on into it, and `tail` jumps to it.
pub const LOOPS: Program = Program {
    path: "/loops",
    entry: 5,
    functions: &[
        ("prelude", &[NOP]),
        ("spin", &[NOP, b_ne(-1), RET]),
        ("tail", &[b(-3)]),
        ("start", &[bl(-5), bl(-2), SVC, NOP]),
    ],
};

pub fn loops() -> Recording {
    let mut recording = Recording::new(Config::CONTEXT_ID);
    recording.exec(1, &LOOPS);
    // The thread moves to the other CPU between a jump to the top of `spin` and its arrival.
    recording.run(0, 1, &LOOPS, &[5, 0, 1, 2, 1, 2], 1);
    recording.run(1, 1, &LOOPS, &[1], 2);
    recording.run(1, 1, &LOOPS, &[2, 3, 6, 4, 1, 2, 3, 7], 8);
    recording
}

#[test]
fn falling_in_and_tail_calls_are_entries_but_loops_and_interrupts_are_not() {
    let counts = [
        ("1 loops prelude", 1, 1),
        ("1 loops spin", 10, 2),
        ("1 loops tail", 1, 1),
        ("1 loops start", 3, 1),
    ];
    Analysis::of(loops().finish()).assert(&counts, &[]);
}

#[test]
fn interrupts_neither_cut_a_run_nor_lose_a_branch() {
    let input = &Analysis::of(loops().finish()).input;
    let wanted = Wanted { blocks: true, ..Wanted::default() };
    let flow = Report::with(input, &Filter::default(), 1, &|_| {}, wanted).1.blocks.unwrap();
    let index = |offset: u64| (BASE + offset - at(0)) / 4;
    let ranges =
        flow.ranges.iter().map(|(&((_, first), last), &n)| (index(first.0), index(last.0), n));
    let expected = [(0, 2, 1), (1, 2, 1), (1, 3, 2), (4, 4, 1), (5, 5, 1), (6, 6, 1), (7, 7, 1)];
    assert_eq!(ranges.collect::<Vec<_>>(), expected);
    let branches =
        flow.branches.iter().map(|(&(from, to), &(n, _))| (index(from.1.0), index(to.1.0), n));
    let expected = [(2, 1, 2), (3, 6, 1), (3, 7, 1), (4, 1, 1), (5, 0, 1), (6, 4, 1)];
    assert_eq!(branches.collect::<Vec<_>>(), expected);
}

#[test]
fn trace_of_another_build_is_reported() {
    const REBUILT: Program = Program {
        functions: &[
            ("prelude", &[NOP]),
            ("spin", &[NOP, b(-1), RET]),
            ("tail", &[b(-3)]),
            ("start", &[bl(-5), bl(-2), SVC, NOP]),
        ],
        ..LOOPS
    };
    let mut recording = Recording::new(Config::CONTEXT_ID);
    recording.exec(1, &REBUILT);
    recording.run(0, 1, &LOOPS, &[5, 0, 1, 2, 3, 6, 4, 1, 2, 3, 7], 8);
    assert_eq!(Analysis::of(recording.finish()).codes(), ["code-mismatch"]);
}

#[test]
fn a_diff_puts_the_biggest_change_first_and_measures_it_against_the_total() {
    let tree = &CallTree::default();
    let mut longer = loops();
    longer.run(0, 1, &LOOPS, &[4, 1, 2, 1, 2, 3], 7);
    let [before, after] = [loops(), longer].map(|recording| Analysis::of(recording.finish()));
    let [before, after] = [&before, &after].map(|side| Side {
        metric: Metric::Instructions,
        profile: &side.report.traced,
        tree,
    });
    let diff = Diff::of("instructions", [before, after], None);
    let gate = |percent| Gate { threshold: Some(percent), ..Gate::default() };
    let changes = diff.functions.iter().map(|change| (change.name.as_str(), change.delta));
    assert_eq!(
        changes.collect::<Vec<_>>(),
        [("spin", 5), ("tail", 1), ("prelude", 0), ("start", 0)]
    );
    assert!(gate(40.0).judge(&diff).is_empty());
    let message = gate(30.0).judge(&diff).remove(0).message;
    assert!(message.ends_with("in the total (+40.00%), spin (+33.33%)"), "{message}");
    assert!(gate(0.0).judge(&Diff::of("instructions", [after, before], None)).is_empty());
}

#[test]
fn branch_stacks_give_the_code_between_branches_unless_they_are_filtered() {
    let counts = |finding: Option<Finding>| {
        let mut recording = Recording::new(Config::CONTEXT_ID);
        recording.exec(1, &LOOPS);
        finding.iter().for_each(|finding| recording.push(finding, &[]));
        let event = SampledEvent { name: "cycles".into(), period: 1, ..SampledEvent::default() };
        recording.push(&event, &[]);
        let branches = [(3, 6), (2, 1), (5, 0)].map(|(from, to)| TakenBranch {
            from: at(from),
            to: at(to),
            mispredicted: from == 2,
        });
        let mut encoder = SampleEncoder::default();
        for time in [100, 200] {
            let (user, branches) = (&[at(6)][..], &branches[..]);
            let sample = NewSample { pid: 1, tid: 1, period: 1, ..NewSample::default() };
            encoder.push(&NewSample { time, user, branches, ..sample });
        }
        recording.push(&Samples { count: encoder.count() }, encoder.data());

        let input = &Analysis::of(recording.finish()).input;
        let flow = FlowCounts::of_samples(input, &Filter::default(), &|_| {});
        let index = |offset: u64| (BASE + offset - at(0)) / 4;
        let ranges =
            flow.ranges.iter().map(|(&((_, first), last), &n)| (index(first.0), index(last.0), n));
        let branches =
            flow.branches.iter().map(|(&(from, to), &n)| (index(from.1.0), index(to.1.0), n));
        (Vec::from_iter(ranges), Vec::from_iter(branches))
    };
    let branches = vec![(2, 1, (2, 2)), (3, 6, (2, 0)), (5, 0, (2, 0))];
    assert_eq!(counts(None), (vec![(0, 2, 2), (1, 3, 2)], branches.clone()));
    assert_eq!(counts(Some(Finding::branches_filtered())), (vec![], branches));
}
