//! The fast paths give what the general ones give.

use std::io;

use coretrail_encoder::Random;
use coretrail_input::model::Filter;

use super::{
    legs::{Departure, Leg, Reading, Role},
    stack::{Pending, Stack},
    steps::{BATCH, Move, Moves, Step, Steps},
    timing::Timing,
    *,
};
use crate::{flow::testing::input, profile::FunctionId};

/// Logs each step with its instructions, branches and cycles.
#[derive(Default)]
struct Log(Vec<([u64; 3], Step)>);

impl Steps for Log {
    fn step(&mut self, at: &Moment, step: Step) {
        self.0.push(([at.instructions, at.branches, at.cycles], step));
    }
}

fn batch<'a>(at: &Moment, list: &'a [Move]) -> Moves<'a> {
    Moves { track: at.track, scope: at.scope, list, cycles: &[], times: &[] }
}

/// Makes flow among few functions of every role, in which most returns go where they should.
fn random_legs(random: &mut Random) -> Vec<Leg> {
    use {Departure::*, Role::*};
    const ROLES: [Role; 14] = [
        Plain, Plain, Plain, Plain, Unnamed, Stub, Stub, BinderStub, Binder, SetJump, LongJump,
        Resumer, Switcher, Unwinder,
    ];
    let functions = 7 + random.below(8);
    let mut callers: Vec<Leg> = Vec::new();
    let mut legs: Vec<Leg> = Vec::new();
    for _ in 0..2000 {
        let last = legs.last().copied();
        callers.extend(last.filter(|it| it.departs_by(Call)));
        let caller = last.filter(|it| it.departs_by(Return)).and_then(|_| callers.pop());
        let (function, address, enters) = match caller.filter(|_| !random.one_in(30)) {
            Some(caller) => (caller.function.0 as usize, caller.end(), random.one_in(50)),
            None => {
                (random.below(functions) as usize, (8 * random.below(99)).into(), !random.one_in(5))
            }
        };
        let departures = [Direct, Indirect, Loop, Call, Call, Return, Return];
        let departure = departures[random.below(7) as usize];
        legs.push(Leg::made_up(
            FunctionId(function as u32),
            ROLES[function],
            address,
            enters,
            departure,
        ));
    }
    legs
}

/// Returns the steps of some legs, and how many of the legs took the fast path.
fn follow(legs: &[Leg], is_fast: bool) -> (Log, usize) {
    let (mut stack, mut log) = (Stack::new(Moment::default()), Log::default());
    let mut room = [Move::default(); BATCH];
    let (mut index, mut fast) = (0, 0);
    let mut pending = Pending::Start(Link::Unknown);
    while let Some(leg) = legs.get(index) {
        stack.land(pending, leg.address, leg.destination(), &mut log);
        if is_fast {
            let (landed, moves) = stack.follow_ordinary(&legs[index..], &mut room);
            log.moves(batch(&stack.at, moves));
            (index, fast) = (index + landed, fast + landed);
        }
        stack.at.instructions += u64::from(legs[index].instructions);
        stack.at.branches += u64::from(legs[index].branches);
        pending = Pending::after(&legs[index], 0);
        index += 1;
    }
    stack.clear(Exit::End, &mut log);
    (log, fast)
}

#[test]
fn the_fast_path_of_a_stack_takes_the_steps_of_the_general_rules() {
    let mut fast = 0;
    for seed in 0..100 {
        let legs = random_legs(&mut Random::new(seed));
        let (log, legs_taken) = follow(&legs, true);
        assert!(log.0 == follow(&legs, false).0.0, "seed {seed}");
        fast += legs_taken;
    }
    assert!((100_000..190_000).contains(&fast), "{fast} of 200,000 legs were ordinary");
}

/// Returns the cycles of a return after each instruction. The moves come `size` at a time.
fn cycles_of_returns(instructions: u64, readings: &[(u64, u64)], size: usize) -> Vec<u64> {
    let mut timing = Timing::new(&input(0), Log::default());
    let at = |instructions| Moment { instructions, ..Moment::default() };
    let moves = (1..=instructions).map(|it| Move::of(&at(it), Step::Leave(Exit::Return)).unwrap());
    let mut readings =
        readings.iter().map(|&(at, cycles)| (at, Reading::Cycles(cycles))).peekable();
    for list in moves.collect::<Vec<_>>().chunks(size) {
        let end = list[list.len() - 1].instructions;
        let due = std::iter::from_fn(|| readings.next_if(|&(at, _)| at <= end));
        timing.moves_and_readings(batch(&at(0), list), due);
    }
    timing.step(&at(instructions), Step::End);
    timing.out.0.iter().map(|([.., cycles], _)| *cycles).take(instructions as usize).collect()
}

#[test]
fn cycles_are_spread_evenly_however_the_moves_are_batched() {
    for size in [1, 3, BATCH] {
        // The third instruction has two readings, and the last has none after it.
        let readings = [(3, 9), (3, 1), (7, 2)];
        assert_eq!(cycles_of_returns(8, &readings, size), [3, 6, 10, 10, 11, 11, 12, 12]);

        // So many steps cannot wait, so the first 65,536 of them get no cycles.
        let late = cycles_of_returns(65_600, &[(65_546, 100)], size);
        assert_eq!(late[65_534..65_538], [0, 0, 10, 20], "{size} at a time");
    }
}

struct Events(Vec<(Moment, usize, CallEvent)>);

impl CallSink for Events {
    fn event(&mut self, at: &Moment, stack: &[Call], event: CallEvent) -> io::Result<()> {
        self.0.push((*at, stack.len(), event));
        Ok(())
    }
}

/// To show inlined functions, paths are cut at each reading, and every leg takes the general rules.
/// The input has no inlined functions, so the results must be the same.
#[test]
fn readings_beside_whole_paths_give_the_same_calls_as_readings_in_their_places() {
    for seed in 0..4 {
        let results = |shows_inlined| {
            let mut input = input(seed);
            input.shows_inlined = shows_inlined;
            let tree = Some(TreeRequest::default());
            let request = StackRequest { tree, timeline: true, ..StackRequest::default() };
            let filter = Filter::default();
            let stacks = Stacks::of(&input, &filter, request, 1, &|_| {});
            let mut events = Events(Vec::new());
            stacks.timeline.unwrap().play(&|_| {}, &mut events).unwrap();
            let (tree, _) = stacks.tree.unwrap();
            assert!(tree.total().cycles > 10_000 && events.0.len() > 1000);
            (events.0, tree.nodes().map(|(_, node)| node.clone()).collect::<Vec<_>>())
        };
        assert!(results(false) == results(true), "seed {seed}");
    }
}
