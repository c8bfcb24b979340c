//! `stat`: counts events while a target runs.

mod counts;
mod detach;
mod findings;

use std::{
    os::fd::AsRawFd,
    time::{Duration, Instant},
};

use coretrail_format::Failure;
use coretrail_protocol::{
    options::counting::StatOptions,
    reports::stat::{StatProgress, StatReport, StatRun},
};

use counts::OpenCounters;
use detach::DetachDetector;

use super::{
    Compat,
    events::{EventCatalog, EventOpener, SelectedEvent},
};
use crate::{
    device::{Device, access},
    kernel::{
        self, Journal, Kernel,
        abi::{flag, read_format},
        signals,
    },
    link::Link,
    workload::{Hotplug, ObservedTarget, TargetScope, android},
};

const DEFAULT_EVENTS: &str =
    "context-switches,cpu-migrations,page-faults,cycles,instructions,branches,branch-misses";
/// How often the agent checks whether a process that is not its child has ended.
const WATCH: Duration = Duration::from_millis(50);

/// Counts, and hands each interval and each line of `-v` to `progress`.
pub fn stat(
    kernel: &dyn Kernel,
    options: &StatOptions,
    link: &Link,
    progress: &mut dyn FnMut(StatProgress),
) -> Result<StatReport, Failure> {
    options.check()?;
    let mut journal = Journal::new(kernel);
    access::lift_perf_harden(kernel, &mut journal);
    let device = Device::discover(kernel);
    let clock = if options.target.is_cpu_wide() { "cpu-clock" } else { "task-clock" };
    let defaults = [clock.into(), DEFAULT_EVENTS.into()];
    let lists = if options.events.is_empty() { &defaults[..] } else { &options.events };
    let catalog = EventCatalog::new(kernel);
    let mut events = catalog.resolve(lists)?;
    if events.iter().any(|event| event.is_spe()) {
        return Err(Failure::usage("SPE gives samples, not counts", "use it with record"));
    }
    let options = &StatOptions {
        target: android::start_app(kernel, &options.target, link)?,
        ..options.clone()
    };

    let mut report = StatReport::default();
    let mut compat = Compat::default();
    let mut caveats = findings::CountCaveats::default();
    let repeats = options.repeat.unwrap_or(1);
    for number in 0..repeats {
        let resolve = || ObservedTarget::resolve(kernel, &device, &options.target);
        let mut resolved = match resolve() {
            Ok(target) => Some(target),
            // The process has gone, which must not cost the runs that were made.
            Err(_) if number > 0 && options.target.command.is_empty() => {
                caveats.interrupted = true;
                break;
            }
            Err(failure) => return Err(failure),
        };
        let per_cpu = options.target.is_cpu_wide()
            || options.per_cpu
            || options.per_cluster
            || catalog.hides_pmus();
        if let (0, Some(target)) = (number, &resolved) {
            let opener = EventOpener { kernel, target, per_cpu };
            prepare(&opener, &mut events, options, &mut compat, progress)?;
            report.target = match target.scope {
                TargetScope::Command => format!("`{}`", options.target.command.join(" ")),
                _ => target.description.clone(),
            };
        }
        let open = || {
            let target = resolved.take().map_or_else(resolve, Ok)?;
            let opener = EventOpener { kernel, target: &target, per_cpu };
            let counters = OpenCounters::open(&opener, &device, &events, options)?;
            Ok((target, counters))
        };
        let ((mut target, mut counters), missed) =
            ObservedTarget::open_whole(kernel, open, |it| &it.0)?;
        let mut hotplug = per_cpu.then(|| Hotplug::new(&device, &target, false));
        let detach = DetachDetector::open(kernel, &target);
        let job = CountingRun { kernel, link, options };
        let (mut run, stopped) = job.run(&mut target, &mut counters, &mut hotplug, progress)?;
        run.readings = counters.totals(&mut caveats);
        caveats.add(
            target
                .new_processes(kernel)
                .into_iter()
                .map(|pid| target.leave_out(pid, "stat cannot add a process")),
        );
        caveats.add(missed.into_iter().chain(target.outlived()).chain(target.narrowed()));
        caveats.add(detach.and_then(|detach| detach.finding(&run)));
        caveats.add(hotplug.iter().flat_map(Hotplug::findings));
        let has_gone = repeats > 1
            && target.workload.is_none()
            && options
                .target
                .duration
                .is_none_or(|wanted| run.elapsed_ns < wanted.as_nanos() as u64);
        // A run that was cut short would pull the mean down.
        if !(stopped || has_gone) || number == 0 {
            report.runs.push(run);
        }
        if stopped || has_gone {
            caveats.interrupted = target.workload.is_some() || repeats > 1;
            break;
        }
    }
    report.findings = findings::of(kernel, &report.runs, &events, &caveats);
    report.findings.extend(compat.finding());
    Ok(report)
}

/// Makes the events ready to be opened on the target, and finds those that the device lacks.
fn prepare(
    opener: &EventOpener<'_>,
    events: &mut [SelectedEvent],
    options: &StatOptions,
    compat: &mut Compat,
    progress: &mut dyn FnMut(StatProgress),
) -> Result<(), Failure> {
    let mut lines = Vec::new();
    for event in events {
        for attr in event.encodings.iter_mut().map(|encoding| &mut encoding.attr) {
            opener.target.configure(attr);
            // Each event is read by itself, which every kernel allows, even with inheritance.
            attr.read_format = read_format::TIME_ENABLED | read_format::TIME_RUNNING;
            attr.sample_period = 0;
            attr.set(flag::FREQ | 3 << flag::PRECISE_IP_SHIFT, false);
            if options.no_inherit {
                attr.set(flag::INHERIT, false);
            }
        }
        opener.probe(event, compat)?;
        if options.verbose {
            opener.describe(event, &mut lines);
        }
    }
    lines.into_iter().for_each(|line| progress(StatProgress::Note(line)));
    Ok(())
}

struct CountingRun<'a> {
    kernel: &'a dyn Kernel,
    link: &'a Link,
    options: &'a StatOptions,
}

impl CountingRun<'_> {
    /// Measures one run. Returns it without its readings, and whether the user cut it short.
    fn run(
        &self,
        target: &mut ObservedTarget,
        counters: &mut OpenCounters<'_>,
        hotplug: &mut Option<Hotplug>,
        progress: &mut dyn FnMut(StatProgress),
    ) -> Result<(StatRun, bool), Failure> {
        let start = Instant::now();
        if !target.enables_on_exec() {
            counters.enable()?;
        }
        target.start()?;
        let interval = self.options.interval;
        let mut reported = Duration::ZERO;
        let mut due = interval;
        let (elapsed, interrupted) = loop {
            let ended = target.is_over(self.kernel);
            let over = ended || self.link.should_stop() || signals::stop_requested();
            if let Some(hotplug) = hotplug {
                // Reading a counter disturbs its CPU. A counter that has stopped stays stopped, so
                // one check at the end is enough.
                hotplug.check(self.kernel, &|cpu| counters.event_on(cpu).filter(|_| over));
            }
            if over {
                counters.disable();
            }
            let now = start.elapsed();
            if let Some(interval) = interval.filter(|_| over || Some(now) >= due) {
                let elapsed_ns = (now - reported).as_nanos() as u64;
                let run =
                    StatRun { elapsed_ns, readings: counters.interval(), ..StatRun::default() };
                progress(StatProgress::Interval(now.as_nanos() as u64, run));
                reported = now;
                // Stay on the original schedule, unless a whole interval was missed.
                due = due.map(|due| if due + interval > now { due } else { now } + interval);
            }
            if over {
                break (now, !ended);
            }
            self.pass_output(target);
            let mut fds = target.workload.as_ref().map(|w| w.fds()).unwrap_or_default();
            fds.push(self.link.fd().as_raw_fd());
            let watched = matches!(target.scope, TargetScope::Processes | TargetScope::Threads);
            let limits = [target.remaining(), due.map(|due| due - now), watched.then_some(WATCH)];
            kernel::wait(&fds, &[], limits.into_iter().flatten().fold(WATCH * 20, Duration::min));
        };
        let workload = target.finish();
        self.pass_output(target);
        let command = target.workload.as_ref().filter(|_| target.scope == TargetScope::Command);
        let cpu_time = command.and_then(|command| command.cpu_time());
        Ok((
            StatRun {
                elapsed_ns: elapsed.as_nanos() as u64,
                cpu_time,
                workload,
                readings: Vec::new(),
            },
            interrupted,
        ))
    }

    fn pass_output(&self, target: &mut ObservedTarget) {
        let Some(workload) = &mut target.workload else { return };
        workload.read_output(&mut |stream, bytes| {
            if !self.options.no_cmd_output {
                self.link.output(stream, bytes);
            }
        });
    }
}
