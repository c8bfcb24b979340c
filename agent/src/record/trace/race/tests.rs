//! Holds the verdicts against the driver's steps, in every order that two CPUs can take them and
//! in many that three can.

use super::*;

/// One step of `etm_event_start` or `etm_event_stop`, or of the scheduler around them.
#[derive(Clone, Copy, Debug)]
enum Step {
    Enable,
    Record(Transition),
    Trace,
    Update,
    Announce,
    Disable,
    /// Without a sign that a thread is about to exit, its record must follow the stop at once.
    DisableAndExit,
}

use Step::*;

const SLEEPS: [Step; 7] =
    [Enable, Record(Transition::In), Trace, Record(Transition::Out), Update, Announce, Disable];
const EXITS: [Step; 6] = [Enable, Record(Transition::In), Trace, Update, Announce, DisableAndExit];
const SAYS_IT_EXITS: [Step; 8] = [
    Enable,
    Record(Transition::In),
    Trace,
    Record(Transition::Exiting),
    Update,
    Announce,
    Disable,
    Record(Transition::Exit),
];
/// It hands its events to a second thread.
const SWAPS: [Step; 10] = [
    Enable,
    Record(Transition::In),
    Trace,
    Record(Transition::Out),
    Record(Transition::In),
    Trace,
    Record(Transition::Out),
    Update,
    Announce,
    Disable,
];
const KINDS: [&[Step]; 3] = [&SLEEPS, &EXITS, &SAYS_IT_EXITS];

/// A CPU, and the number of its run.
type Run = (u32, u32);

#[derive(Clone, Default)]
struct Sink {
    is_etr: bool,
    users: u32,
    is_running: bool,
    buffer: Vec<Run>,
    copies: [Vec<Run>; 3],
    runs: [u32; 3],
    transitions: Vec<(u64, u32, Transition)>,
    /// Each with the number of moves before it.
    chunks: Vec<(usize, u32, Vec<Run>)>,
    steps: Vec<(u32, Step)>,
}

impl Sink {
    fn step(&mut self, cpu: u32, step: Step) {
        self.steps.push((cpu, step));
        let index = cpu as usize;
        match step {
            Enable => {
                self.transitions.push((0, cpu, Transition::Start));
                if self.users == 0 {
                    (self.is_running, self.buffer) = (true, Vec::new());
                }
                self.users += 1;
            }
            Record(how) => self.transitions.push((0, cpu, how)),
            Trace => {
                self.buffer.extend(self.is_running.then_some((cpu, self.runs[index])));
                self.runs[index] += 1;
            }
            Update if self.users == 1 => {
                self.is_running = false;
                self.copies[index].clone_from(&self.buffer);
                // Reading an ETF empties it.
                self.buffer.retain(|_| self.is_etr);
            }
            Announce if !self.copies[index].is_empty() => {
                self.chunks.push((
                    self.transitions.len(),
                    cpu,
                    std::mem::take(&mut self.copies[index]),
                ));
            }
            Update | Announce => {}
            Disable => self.users -= 1,
            DisableAndExit => {
                self.users -= 1;
                self.transitions.push((0, cpu, Transition::Exit));
            }
        }
    }

    /// What the capture gets: runs, and `None` for a loss.
    fn story(&self) -> Vec<Option<Run>> {
        let (mut race, mut story, mut taken) = (RaceDetector::default(), Vec::new(), 0);
        let mut transitions = |until: usize| {
            let list = self.transitions[std::mem::replace(&mut taken, until)..until].to_vec();
            Transitions { list, overflowed: false }
        };
        let mut last = None;
        for (until, cpu, runs) in &self.chunks {
            let verdict = race.judge(&transitions(*until), Some(*cpu));
            let is_stale = last.replace(runs) == Some(runs) && verdict.was_shared;
            story.extend((verdict.lost_before || is_stale).then_some(None));
            story.extend(runs.iter().filter(|_| !is_stale).map(|&run| Some(run)));
            story.extend(verdict.lost_after.then_some(None));
        }
        story.extend(
            race.judge(&transitions(self.transitions.len()), None).lost_before.then_some(None),
        );
        story
    }

    /// Asserts that no run comes twice, and that a loss stands wherever one is missing.
    fn check(&self) {
        let story = self.story();
        for (cpu, &runs) in (0..).zip(&self.runs) {
            let (mut next, mut is_in_gap) = (0, false);
            for item in story.iter().chain([&Some((cpu, runs))]) {
                match *item {
                    None => is_in_gap = true,
                    Some((on, run)) if on == cpu => {
                        let is_true = run == next || is_in_gap && run > next;
                        assert!(is_true, "CPU {cpu} in {story:?}, after {:?}", self.steps);
                        (next, is_in_gap) = (run + 1, false);
                    }
                    Some(_) => {}
                }
            }
        }
    }

    /// Checks every interleaving of two CPUs' steps, and returns how many there are.
    fn explore(self, steps: [&[Step]; 2]) -> u64 {
        if steps.iter().all(|left| left.is_empty()) {
            self.check();
            return 1;
        }
        let branch = |cpu: usize| {
            let (mut sink, mut left) = (self.clone(), steps);
            sink.step(cpu as u32, *left[cpu].split_off_first()?);
            Some(sink.explore(left))
        };
        (0..2).filter_map(branch).sum()
    }
}

#[test]
fn no_order_of_two_cpus_loses_a_run_in_silence() {
    for is_etr in [false, true] {
        for (first, second) in KINDS.iter().flat_map(|a| KINDS.map(|b| (*a, b))) {
            assert!(Sink { is_etr, ..Sink::default() }.explore([first, second]) > 900);
        }
    }
}

#[test]
fn nor_do_long_runs_on_three_cpus() {
    let mut state = 0x9E37_79B9_7F4A_7C15_u64;
    let mut below = |limit: usize| {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        (state >> 33) as usize % limit
    };
    for round in 0..20_000 {
        let mut sink = Sink { is_etr: round % 2 == 0, ..Sink::default() };
        let mut plans: [Vec<Step>; 3] = std::array::from_fn(|_| {
            let runs = (0..3).map(|_| KINDS.get(below(4)).copied().unwrap_or(&SWAPS));
            runs.flatten().copied().collect()
        });
        while plans.iter().any(|plan| !plan.is_empty()) {
            let cpu = below(3);
            let burst = plans[cpu].len().min(1 + below(9));
            plans[cpu].drain(..burst).for_each(|step| sink.step(cpu as u32, step));
        }
        sink.check();
    }
}

#[test]
fn runs_that_are_apart_or_well_overlapped_are_no_loss() {
    let (start, end) = SLEEPS.split_at(3);
    let apart = [(0, &SLEEPS[..]), (1, &EXITS), (0, &EXITS), (1, &SLEEPS)];
    let nested = [(0, start), (1, &EXITS), (2, &SLEEPS), (0, end)];
    let handed_over = [(0, start), (1, start), (0, end), (1, &EXITS[3..])];
    let joined = [(0, start), (1, &SLEEPS), (2, &EXITS), (0, &SAYS_IT_EXITS[3..])];
    let swapped = [(0, &SLEEPS[..]), (0, &SLEEPS), (1, &SWAPS), (0, &SWAPS)];
    for order in [apart, nested, handed_over, joined, swapped] {
        let mut sink = Sink::default();
        for (cpu, steps) in order {
            steps.iter().for_each(|&step| sink.step(cpu, step));
        }
        assert!(!sink.story().contains(&None), "{:?}", sink.steps);
    }
}

fn judge(transitions: &[(u32, Transition)], emptier: u32) -> RaceVerdict {
    let list = transitions.iter().map(|&(cpu, how)| (0, cpu, how)).collect();
    RaceDetector::default().judge(&Transitions { list, overflowed: false }, Some(emptier))
}

#[test]
fn one_cpu_cannot_race_with_itself() {
    let swapped =
        [(0, Transition::In), (0, Transition::Out), (0, Transition::In), (0, Transition::Out)];
    assert_eq!(judge(&swapped, 0), RaceVerdict::default());
}

#[test]
fn a_flush_must_give_a_chunk_too() {
    use Transition::*;
    let flushed = [(0, In), (1, In), (1, Out), (0, Off), (1, Off), (1, On), (0, On), (0, Out)];
    assert!(judge(&flushed, 0).lost_before);
    assert_eq!(judge(&flushed[..5], 0), RaceVerdict { was_shared: true, ..RaceVerdict::default() });
}

#[test]
fn a_cpu_that_joined_and_still_runs_keeps_the_sink_stuck() {
    use Transition::*;
    let joined = [(0, In), (0, Out), (1, In), (1, Out)];
    let (running, gone) = (judge(&joined[..3], 0), judge(&joined, 0));
    assert!(running.lost_after && running.is_stuck && !running.lost_before);
    assert!(gone.lost_after && !gone.is_stuck);
}
