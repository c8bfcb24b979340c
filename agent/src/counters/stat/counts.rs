//! The open counters of a run, and the arithmetic of their readings.
//!
//! A counter can run for less time than it was enabled for two reasons: it took turns with others,
//! or its task was on a CPU that it does not cover. Only the first calls for scaling. To tell them
//! apart, a software clock on each CPU measures how long the task really was there.

use coretrail_format::Failure;
use coretrail_protocol::{
    options::counting::StatOptions,
    reports::stat::{CountScope, CountStatus, CounterReading},
};

use super::findings::CountCaveats;
use crate::{
    counters::events::{EventEncoding, EventOpener, Member, SelectedEvent, members},
    device::{Device, access},
    kernel::{
        Attr, PerfEvent,
        abi::{flag, kind, software},
    },
};

/// One descriptor, and its count, enabled time and running time at the last two reads.
struct OpenCounter {
    event: Box<dyn PerfEvent>,
    now: [u64; 3],
    before: [u64; 3],
}

impl OpenCounter {
    fn new(event: Box<dyn PerfEvent>) -> Self {
        Self { event, now: [0; 3], before: [0; 3] }
    }

    /// Reads the counter. A pinned event that has lost its counter returns nothing, and keeps its
    /// last values.
    fn read(&mut self) {
        self.before = self.now;
        let _ = self.event.read(&mut self.now);
    }

    fn words(&self, whole_run: bool) -> [u64; 3] {
        let since = if whole_run { [0; 3] } else { self.before };
        std::array::from_fn(|i| self.now[i].saturating_sub(since[i]))
    }
}

/// A group as it was opened on one PMU, for one thread, one CPU or both.
struct EventGroup<'a> {
    members: Vec<Member<'a>>,
    counters: Vec<OpenCounter>,
    scope: usize,
    cpu: Option<u32>,
    /// For a task's hardware events that cover only some CPUs: those CPUs.
    confined_to: Option<Vec<u32>>,
}

/// What was opened for one thread, or for no thread in particular.
#[derive(Default)]
struct ThreadCounters<'a> {
    groups: Vec<EventGroup<'a>>,
    /// For each CPU, a clock that runs while the thread is on that CPU.
    residency: Vec<(u32, OpenCounter)>,
}

pub struct OpenCounters<'a> {
    events: &'a [SelectedEvent],
    scopes: Vec<CountScope>,
    subjects: Vec<ThreadCounters<'a>>,
}

/// The parts of one reading, added up.
#[derive(Clone, Copy, Default)]
struct ReadingSum {
    value: u64,
    raw: u64,
    running: u64,
    /// The time for which the event should have had a counter.
    due: u64,
    /// One part never got a counter, so its count cannot be estimated.
    starved: bool,
    /// A part stayed at 0 on a core that does not announce the event.
    silent: bool,
}

impl<'a> OpenCounters<'a> {
    pub fn open(
        opener: &EventOpener<'_>,
        device: &Device,
        events: &'a [SelectedEvent],
        options: &StatOptions,
    ) -> Result<Self, Failure> {
        let mut counters = Self { events, scopes: Vec::new(), subjects: Vec::new() };
        let cpus = &opener.target.cpus;
        let places: Vec<_> =
            if opener.per_cpu { cpus.iter().map(|&cpu| Some(cpu)).collect() } else { vec![None] };
        for pid in opener.target.event_pids() {
            let mut subject = ThreadCounters::default();
            for &cpu in &places {
                let scope = counters.scope(match cpu.and_then(|cpu| device.cpu(cpu)) {
                    Some(cpu) if options.per_cpu => CountScope::Cpu(cpu.cpu),
                    Some(cpu) if options.per_cluster => CountScope::Cluster(cpu.cluster.clone()),
                    _ if options.per_thread => {
                        let name = opener.kernel.text(&format!("/proc/{pid}/task/{pid}/comm"));
                        CountScope::Thread(pid as u32, name.unwrap_or_default())
                    }
                    _ => CountScope::All,
                });
                for group in 0..=events.last().map_or(0, |event| event.group) {
                    for (members, covered) in copies(events, group, cpu) {
                        let opened =
                            opener.group(&members, pid, cpu.map_or(-1, |cpu| cpu as i32))?;
                        let counters: Vec<_> = opened.into_iter().map(OpenCounter::new).collect();
                        let confined_to = covered.filter(|_| pid != -1 && is_hardware(&members));
                        if !counters.is_empty() {
                            subject.groups.push(EventGroup {
                                members,
                                counters,
                                scope,
                                cpu,
                                confined_to,
                            });
                        }
                    }
                }
            }
            subject.watch_residency(opener, pid)?;
            counters.subjects.push(subject);
        }
        Ok(counters)
    }

    fn scope(&mut self, scope: CountScope) -> usize {
        self.scopes.iter().position(|known| *known == scope).unwrap_or_else(|| {
            self.scopes.push(scope);
            self.scopes.len() - 1
        })
    }

    /// The residency clocks start last and stop first, so that they never suggest a shortfall.
    fn switches(&self) -> Vec<&dyn PerfEvent> {
        let mut switches = Vec::new();
        for ThreadCounters { groups, residency } in &self.subjects {
            switches.extend(groups.iter().map(|group| &*group.counters[0].event));
            switches.extend(residency.iter().map(|(_, clock)| &*clock.event));
        }
        switches
    }

    pub fn event_on(&self, cpu: u32) -> Option<&dyn PerfEvent> {
        let mut groups = self.subjects.iter().flat_map(|subject| &subject.groups);
        groups.find(|group| group.cpu == Some(cpu)).map(|group| &*group.counters[0].event)
    }

    pub fn enable(&self) -> Result<(), Failure> {
        self.switches().iter().try_for_each(|event| event.enable()).map_err(|error| {
            Failure::new(format!("cannot start the counters: {error}"), "run coretrail doctor")
        })
    }

    pub fn disable(&self) {
        self.switches().iter().rev().for_each(|event| drop(event.disable()));
    }

    /// The counts since the last call.
    pub fn interval(&mut self) -> Vec<CounterReading> {
        self.read(false, &mut CountCaveats::default())
    }

    pub fn totals(&mut self, caveats: &mut CountCaveats) -> Vec<CounterReading> {
        self.read(true, caveats)
    }

    fn read(&mut self, whole_run: bool, caveats: &mut CountCaveats) -> Vec<CounterReading> {
        let width = self.events.len();
        let mut sums = vec![ReadingSum::default(); self.scopes.len() * width];
        for ThreadCounters { groups, residency } in &mut self.subjects {
            residency.iter_mut().for_each(|(_, clock)| clock.read());
            groups.iter_mut().flat_map(|group| &mut group.counters).for_each(OpenCounter::read);
            for group in groups {
                let (running, due) = group.times(residency, whole_run);
                for (member, counter) in group.members.iter().zip(&group.counters) {
                    let sum = group.scope * width + member.position;
                    let raw = counter.words(whole_run)[0];
                    let sum = &mut sums[sum];
                    let scaled = (u128::from(raw) * u128::from(due)).checked_div(running.into());
                    sum.value = sum.value.saturating_add(scaled.unwrap_or(0) as u64);
                    sum.raw = sum.raw.saturating_add(raw);
                    sum.running += running;
                    sum.due += due;
                    sum.starved |= running == 0 && due > 0;
                    sum.silent |= running > 0 && counter.now[0] == 0 && member.encoding.unannounced;
                }
            }
        }
        let mut readings = Vec::new();
        for (index, sum) in sums.iter().enumerate() {
            let position = index % width;
            let event = &self.events[index % width];
            let unknown = sum.running == 0 || sum.silent && sum.raw == 0 || event.is_blinded();
            caveats.note(position, sum.starved, sum.silent);
            readings.push(CounterReading {
                position: position as u32,
                event: event.name(),
                group: event.group,
                scope: self.scopes[index / width].clone(),
                unit: event.unit.clone(),
                scale: event.scale,
                status: match (event.encodings.is_empty(), unknown) {
                    (true, _) => CountStatus::NotSupported,
                    (_, true) => CountStatus::NotCounted,
                    _ => CountStatus::Counted,
                },
                absent: sum.due == 0,
                value: sum.value,
                raw: sum.raw,
                running_fraction: sum.running as f64 / sum.due.max(1) as f64,
            });
        }
        readings
    }
}

impl ThreadCounters<'_> {
    fn watch_residency(&mut self, opener: &EventOpener<'_>, pid: i32) -> Result<(), Failure> {
        let Some(group) = self.groups.iter().find(|group| group.confined_to.is_some()) else {
            return Ok(());
        };
        let Attr { flags, read_format, .. } = group.members[0].encoding.attr;
        let attr = Attr {
            kind: kind::SOFTWARE,
            config: software::TASK_CLOCK,
            read_format,
            flags: flags & (flag::DISABLED | flag::INHERIT | flag::ENABLE_ON_EXEC)
                | flag::EXCLUDE_KERNEL,
            ..Attr::default()
        };
        for &cpu in &opener.target.cpus {
            match opener.kernel.open_event(&attr, pid, cpu as i32, None) {
                Ok(clock) => self.residency.push((cpu, OpenCounter::new(clock))),
                Err(error) if matches!(error.raw_os_error(), Some(libc::ESRCH | libc::ENODEV)) => {}
                Err(error) => {
                    return Err(access::open_failure(
                        opener.kernel,
                        "task-clock",
                        &attr,
                        pid,
                        &error,
                    ));
                }
            }
        }
        Ok(())
    }
}

impl EventGroup<'_> {
    /// Returns how long the group ran, and how long it should have run. On old kernels, only the
    /// leader's times are correct.
    fn times(&self, residency: &[(u32, OpenCounter)], whole_run: bool) -> (u64, u64) {
        let [_, enabled, running] = self.counters[0].words(whole_run);
        let Some(cpus) = &self.confined_to else {
            return (
                running,
                if is_hardware(&self.members) { enabled.max(running) } else { running },
            );
        };
        let there = residency.iter().filter(|(cpu, _)| cpus.contains(cpu));
        let resident: u64 = there.map(|(_, clock)| clock.words(whole_run)[2]).sum();
        // The clocks are not switched or read at the same instant, so small differences are
        // ignored. Multiplexing would take away a whole tick.
        let slack = resident / 50 + 100_000;
        (running, if resident > running + slack { resident } else { running })
    }
}

fn is_hardware(members: &[Member<'_>]) -> bool {
    members.iter().any(|member| member.encoding.is_hardware())
}

/// The copies of `group` to open for `cpu` or, to follow a task anywhere, one for each PMU; each
/// with the CPUs on which it can run, unless that is all of them.
fn copies(
    events: &[SelectedEvent],
    group: u32,
    cpu: Option<u32>,
) -> Vec<(Vec<Member<'_>>, Option<Vec<u32>>)> {
    let mut sets: Vec<Vec<u32>> = cpu.map(|cpu| vec![cpu]).into_iter().collect();
    let encodings = || events.iter().filter(|e| e.group == group).flat_map(|e| &e.encodings);
    for EventEncoding { cpus, .. } in encodings().filter(|_| cpu.is_none()) {
        sets.extend(cpus.clone().filter(|cpus| !cpus.is_empty() && !sets.contains(cpus)));
    }
    if sets.is_empty() {
        return vec![(members(events, group, 0), None)];
    }
    let mut copies = Vec::new();
    for cpus in sets {
        let all = members(events, group, cpus[0]);
        // One name can stand for the same event of several uncore PMUs, which no group can span.
        if all.len() > 1 && all.iter().all(|member| member.position == all[0].position) {
            copies.extend(all.into_iter().map(|member| (vec![member], Some(cpus.clone()))));
        } else {
            copies.push((all, Some(cpus)));
        }
    }
    copies
}
