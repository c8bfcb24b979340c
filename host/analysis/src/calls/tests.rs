//! The fast paths give what the general ones give.

use std::io;

use coretrail_decode::FileOffset;
use coretrail_encoder::Random;
use coretrail_input::model::Filter;

use super::{
    legs::{Departure, Leg, OpenLegs, Reading, Role},
    moves::Move,
    stack::{MAX_FRAMES, Pending, Stack},
    steps::{BATCH, Moves, Step, Steps},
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
            Some(caller) => (caller.function().0 as usize, caller.end().0, random.one_in(50)),
            None => {
                (random.below(functions) as usize, (8 * random.below(99)).into(), !random.one_in(5))
            }
        };
        let departures = [Direct, Indirect, Loop, Call, Call, Return, Return];
        let departure = departures[random.below(7) as usize];
        legs.push(Leg::made_up(
            FunctionId(function as u32),
            ROLES[function],
            FileOffset(address),
            enters,
            departure,
        ));
    }
    legs
}

/// Returns the steps of some legs above `depth` frames, and how many legs were in shortcuts.
fn follow(legs: &[Leg], depth: usize, takes_shortcuts: bool) -> (Log, usize) {
    let mut open = OpenLegs::new(takes_shortcuts);
    legs.chunks(100).for_each(|legs| open.extend_in_one_region(legs, 0x1000));
    let all = open.take();

    let mut stack = Stack::new(Moment::default());
    let mut pending = Pending::Start(Link::Unknown);
    for _ in 0..depth {
        stack.land(pending, 0, legs[0].destination(), &mut Log::default());
        pending = Pending::Call { returns_to: 1, site: FileOffset(0) };
    }
    let mut log = Log::default();
    let run = |at: &mut Moment, moves: &[Move], log: &mut Log| {
        log.moves(Moves::untimed(at, moves));
        at.pass(moves);
    };
    for (it, shortcut) in all.list.iter().zip(all.shortcuts(0..all.list.len())) {
        stack.land(pending, it.address(), it.leg.destination(), &mut log);
        stack.at.pass(&[it.leg.run]);
        shortcut.inspect(|&shortcut| stack.take_shortcut(&it.leg, shortcut, &mut log, run));
        pending = Pending::after(shortcut.map_or(it, |it| it.last));
    }
    stack.clear(Exit::End, &mut log);
    (log, legs.len() - all.list.len())
}

#[test]
fn shortcuts_take_the_steps_of_the_general_rules() {
    let mut fast = 0;
    for seed in 0..200 {
        let legs = random_legs(&mut Random::new(seed));
        let (log, legs_taken) = follow(&legs, 0, true);
        assert!(log.0 == follow(&legs, 0, false).0.0, "seed {seed}");
        fast += legs_taken;
    }
    assert!((100_000..380_000).contains(&fast), "{fast} of 400,000 legs were in shortcuts");
}

/// Random flow ends shortcuts all the time. Flow as compilers make it must not.
#[test]
fn nested_calls_through_stubs_stay_in_one_shortcut() {
    let leg = |function, role, offset, enters, departure| {
        Leg::made_up(FunctionId(function), role, FileOffset(offset), enters, departure)
    };
    let round = [
        leg(0, Role::Plain, 8, false, Departure::Call),
        leg(1, Role::Stub, 100, true, Departure::Indirect),
        leg(2, Role::Unnamed, 200, true, Departure::Call),
        leg(3, Role::Plain, 300, true, Departure::Direct),
        leg(4, Role::Plain, 400, true, Departure::Return),
        leg(2, Role::Unnamed, 208, false, Departure::Return),
        leg(0, Role::Plain, 16, false, Departure::Direct),
    ];
    let legs = round.repeat(100);
    let (log, legs_taken) = follow(&legs, 0, true);
    assert!(log.0 == follow(&legs, 0, false).0.0);
    assert_eq!(legs_taken, legs.len() - 1);
}

#[test]
fn a_stack_is_cut_for_its_depth_at_the_same_call_inside_a_shortcut() {
    let mut cuts = 0;
    for seed in 0..40 {
        let legs = &random_legs(&mut Random::new(seed))[..200];
        let depth = MAX_FRAMES - 2 - seed as usize % 4;
        let (log, _) = follow(legs, depth, true);
        assert!(log.0 == follow(legs, depth, false).0.0, "seed {seed}");
        cuts +=
            log.0.iter().filter(|it| it.1 == Step::Event(CallEvent::Gap(Break::TooDeep))).count();
    }
    assert!(cuts >= 10, "{cuts} of 40 stacks were cut");
}

/// Returns the cycles of some calls, each of which comes after `apart` instructions. The moves come
/// `size` at a time.
fn cycles_of_calls(count: usize, apart: u16, readings: &[(u64, u64)], size: usize) -> Vec<u64> {
    let mut timing = Timing::new(&input(0), Log::default());
    let run = Move::running(FunctionId(0), apart, false);
    let moves: Vec<_> = (0..count).flat_map(|_| [run, Move::NOTHING.linked(Link::Call)]).collect();
    let mut readings =
        readings.iter().map(|&(at, cycles)| (at, Reading::Cycles(cycles))).peekable();
    let mut end = Moment::default();
    for list in moves.chunks(size) {
        let start = end;
        end.pass(list);
        let due = std::iter::from_fn(|| readings.next_if(|&(at, _)| at <= end.instructions));
        timing.moves_and_readings(Moves::untimed(&start, list), &end, due);
    }
    timing.step(&end, Step::End);
    timing.out.0.iter().map(|([.., cycles], _)| *cycles).take(count).collect()
}

#[test]
fn cycles_are_spread_evenly_however_the_moves_are_batched() {
    for size in [1, 3, BATCH] {
        // The third instruction has two readings, and the last has none after it.
        let readings = [(3, 9), (3, 1), (7, 2)];
        assert_eq!(cycles_of_calls(8, 1, &readings, size), [3, 6, 10, 10, 11, 11, 12, 12]);

        // So many steps cannot wait, so the first 65,536 of them get no cycles.
        let late = cycles_of_calls(65_600, 64, &[(65_546 * 64, 100)], size);
        assert_eq!(late[65_534..65_538], [0, 0, 10, 20], "{size} at a time");

        // Few steps wait for as long as it takes.
        let rare = cycles_of_calls(1000, 60_000, &[(1000 * 60_000, 5000)], size);
        assert!(rare.into_iter().eq((1..=1000).map(|call| 5 * call)), "{size} at a time");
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
            let ending = Some(EndingRequest::default());
            let request = StackRequest { tree, ending, timeline: true, latency: None };
            let filter = Filter::default();
            let stacks = Stacks::of(&input, &filter, request, 1, &|_| {});
            let mut events = Events(Vec::new());
            stacks.timeline.unwrap().play(&|_| {}, &mut events).unwrap();
            let (tree, _) = stacks.tree.unwrap();
            assert!(tree.total().cycles > 10_000 && events.0.len() > 1000);
            let Ending { stack, calls, .. } = stacks.ending.unwrap();
            assert!(!calls.is_empty());
            let nodes: Vec<_> = tree.nodes().map(|(_, node)| node.clone()).collect();
            (events.0, nodes, format!("{stack:?} {calls:?}"))
        };
        assert!(results(false) == results(true), "seed {seed}");
    }
}
