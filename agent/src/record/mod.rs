//! `record`: set everything up, begin the capture, poll until the target is done, and close it.

mod images;
mod maps;
mod off_cpu;
mod sideband;
mod time;
mod trace;
mod trigger;

use std::{
    os::fd::{AsRawFd, RawFd},
    time::Duration,
};

use coretrail_format::{
    Failure,
    records::{BootClock, End, Session},
};
use coretrail_protocol::options::record::{RecordOptions, SpoolOptions};

#[cfg(feature = "played-kernel")]
pub use images::elf::Elf;
use sideband::SidebandRecorder;
use time::{MILLISECOND, wall_time};
use trace::{BirthTrap, Tracer};
use trigger::TriggerProbe;

use crate::{
    coresight::TraceHardware,
    counters::{AddressHits, EventSampler},
    device::{Device, access},
    kernel::{self, Journal, Kernel, scheduling::Pinned, signals},
    link::Link,
    workload::{Hotplug, ObservedTarget, TargetScope, android},
};

/// How often batches are closed, and CPUs are checked.
const TICK: u64 = 250 * MILLISECOND;
/// The same for a live view of samples, which must have some for each refresh.
const LIVE_TICK: u64 = 40 * MILLISECOND;
/// How often tasks that are not our children are looked for.
const TASK_CHECK: u64 = 20 * MILLISECOND;

/// Records into `link`. The capture is begun only once nothing else in the set-up can fail.
pub fn run(kernel: &dyn Kernel, options: &RecordOptions, link: &Link) -> Result<(), Failure> {
    options.check()?;
    let mut options = options.with_implied_flags();
    let device = Device::discover(kernel);
    let mut settings = Journal::new(kernel);
    access::lift_perf_harden(kernel, &mut settings);
    let samples_waits = options.off_cpu && !options.trace.etm;
    let stackless = samples_waits.then(|| off_cpu::add_events(kernel, &mut options.sampling));
    options.target = android::start_app(kernel, &options.target, link)?;
    let options = &options;
    // A live view would rather lose data than show old data.
    let none = SpoolOptions { spool_memory: Some(0), spool_disk: Some(0), spool_dir: None };
    let spool = link.allow_spool(if options.live { &none } else { &options.spool })?;
    if options.verbose {
        link.note(&format!("while the link is behind, the device keeps {spool}"));
    }
    let (mut recording, missed) = ObservedTarget::open_whole(
        kernel,
        || Recording::open(kernel, &device, options, link, &mut settings),
        |recording| &recording.target,
    )?;
    // If some CPUs are not observed, the agent runs on those, so that it does not disturb the
    // others.
    let mut elsewhere = device.online();
    elsewhere.retain(|cpu| !recording.target.cpus.contains(cpu));
    let _aside = (!elsewhere.is_empty()).then(|| Pinned::to(&elsewhere));
    link.begin()?;
    link.send(&device.record(kernel), &[]);
    let session = Session {
        command: options.target.command.clone(),
        target: recording.target.description.clone(),
        wall_time: wall_time(),
        snapshot: options.trace.snapshot,
    };
    link.send(&session, &[]);
    link.send(
        &BootClock { time: kernel.now(), boot_time: kernel::read_clock(libc::CLOCK_BOOTTIME) },
        &[],
    );
    missed.iter().chain(&stackless.flatten()).for_each(|finding| link.send(finding, &[]));
    let outcome = recording.start().map(|()| recording.watch());
    recording.finish(outcome.is_ok());
    for setting in settings.restore() {
        link.note(&format!("{setting} could not be put back"));
    }
    link.send(&End { time: kernel.now() }, &[]);
    outcome
}

struct Recording<'a> {
    kernel: &'a dyn Kernel,
    link: &'a Link,
    target: ObservedTarget,
    tracer: Option<Tracer<'a>>,
    sampler: Option<EventSampler<'a>>,
    sideband: SidebandRecorder<'a>,
    trigger: Option<TriggerProbe>,
    hotplug: Hotplug,
    tick: u64,
}

impl<'a> Recording<'a> {
    fn open(
        kernel: &'a dyn Kernel,
        device: &Device,
        options: &'a RecordOptions,
        link: &'a Link,
        settings: &mut Journal<'_>,
    ) -> Result<Self, Failure> {
        let trace = &options.trace;
        let target = ObservedTarget::resolve(kernel, device, &options.target)?;
        if trace.traces_kernel() {
            access::show_kernel_addresses(kernel, settings);
        }
        // The side-band is opened first, because the trace rings take all locked memory that is
        // left. If both fail, the error about trace is more useful, so that one is returned.
        let sideband = SidebandRecorder::open(kernel, link, &target, options);
        // A live view needs code while it runs, and sending code would flood a trace of whole CPUs.
        let may_change_events = trace.etm && !options.live;
        let trap = may_change_events.then(|| BirthTrap::open(kernel, &target)).flatten();
        let has_threads = target.scope == TargetScope::Processes && target.tasks.len() > 1;
        let takes_remedy = trap.is_some() || may_change_events && has_threads;
        let hardware = trace
            .etm
            .then(|| TraceHardware::open(kernel, device, &target, trace, takes_remedy))
            .transpose()?;
        let mut sampler = (!trace.etm || options.sampling.requested())
            .then(|| EventSampler::open(kernel, &options.sampling, &target))
            .transpose()?;
        let in_sysfs = hardware.as_ref().is_some_and(|hardware| hardware.through_sysfs);
        let mut sideband = sideband?;
        if in_sysfs {
            sideband = SidebandRecorder::open(
                kernel,
                link,
                &ObservedTarget::on_cpus(target.cpus.clone()),
                options,
            )?;
        }
        // Trace of every CPU would show the agent compressing images, and little else.
        let is_everywhere = target.scope == TargetScope::Cpus && target.cpus == device.online();
        // While the agent compresses, it cannot notice a slow call, whose trace is then overwritten.
        let times_calls = trace.slower_than.is_some();
        // Nor can it make room in a TRBE's ring, and a full one misses what the snapshot is for.
        let makes_room =
            trace.snapshot && hardware.as_ref().is_some_and(|it| it.plan.is_all_trbe());
        sideband.images.at_the_end =
            !options.live && trace.etm && (in_sysfs || is_everywhere || times_calls || makes_room);
        // An app maps hundreds of files that the zygote loaded, and runs few of them.
        if let Some(sampler) =
            sampler.as_mut().filter(|_| options.target.app.is_some() && !trace.etm && !options.live)
        {
            sampler.hits = Some(AddressHits::new());
            sideband.images.at_the_end = true;
        }
        let trigger = TriggerProbe::open(kernel, &target, trace)?;
        if hardware.as_ref().is_some_and(TraceHardware::may_race) {
            sideband.watch_exits(&target);
        }
        sideband.watch_causes(&target, options);
        let tracer =
            hardware.map(|hardware| Tracer::new(kernel, link, hardware, &target, trace, trap));
        if options.verbose {
            let lines = tracer.iter().flat_map(Tracer::describe);
            lines
                .chain(sampler.iter().flat_map(EventSampler::describe))
                .for_each(|line| link.note(&line));
        }
        let hotplug = Hotplug::new(device, &target, in_sysfs);
        let tick = if options.live && !trace.etm { LIVE_TICK } else { TICK };
        Ok(Self { kernel, link, target, tracer, sampler, sideband, trigger, hotplug, tick })
    }

    fn start(&mut self) -> Result<(), Failure> {
        let traces_kernel = self.tracer.as_ref().is_some_and(Tracer::traces_kernel);
        if !traces_kernel && self.sampler.as_ref().is_some_and(EventSampler::samples_kernel) {
            self.sideband.add_kernel_map();
        }
        if let Some(sampler) = &mut self.sampler {
            sampler.start(self.link)?;
        }
        // Reading the maps of a running program takes a while, so the samples have begun already.
        self.sideband.start(&self.target);
        if let Some(tracer) = &mut self.tracer {
            tracer.start(&self.target, &mut self.sideband);
        }
        if let Some(trigger) = &self.trigger {
            trigger.arm();
        }
        self.target.start()
    }

    fn event_fds(&self) -> Vec<RawFd> {
        let mut fds: Vec<RawFd> = self.tracer.iter().flat_map(Tracer::fds).collect();
        fds.extend(self.sampler.iter().flat_map(EventSampler::fds));
        fds.extend(self.trigger.iter().flat_map(TriggerProbe::fds));
        fds
    }

    fn watch(&mut self) {
        let kernel = self.kernel;
        let link = self.link;
        let mut next_tick = kernel.now() + self.tick;
        let mut next_task_check = 0;
        let mut event_fds = self.event_fds();
        let mut hung_up = Vec::new();
        let watches_tasks =
            matches!(self.target.scope, TargetScope::Processes | TargetScope::Threads);
        loop {
            let mut now = kernel.now();
            if !watches_tasks
                || now >= next_task_check
                || self.target.remaining() == Some(Duration::ZERO)
            {
                next_task_check = now + TASK_CHECK;
                if self.adopt_new_processes() {
                    hung_up.clear();
                }
                if self.target.is_over(kernel) {
                    return;
                }
            }
            let triggered =
                |trigger: &mut TriggerProbe| trigger.has_fired(now, &mut self.sideband, link);
            if link.should_stop()
                || signals::stop_requested()
                || self.trigger.as_mut().is_some_and(triggered)
            {
                return;
            }
            self.sideband.drain();
            let mut next = if watches_tasks { next_tick.min(next_task_check) } else { next_tick };
            if let Some(tracer) = &mut self.tracer {
                next = next.min(tracer.serve(&self.target, &mut self.sideband));
            }
            next = next.min(self.trigger.as_ref().map_or(u64::MAX, |it| it.next_look(now)));
            next = next.min(self.embed(now, now >= next_tick));
            if let Some(sampler) = &mut self.sampler {
                sampler.drain(link);
            }
            self.pass_output();
            if now >= next_tick {
                next_tick = now + self.tick;
                self.tick();
            }
            let follow =
                |tracer: &mut Tracer<'_>| tracer.follow_threads(&self.target, &mut self.sideband);
            if self.tracer.as_mut().is_some_and(follow) {
                event_fds = self.event_fds();
                hung_up.clear();
                next = now;
            }
            self.tracer.iter_mut().for_each(Tracer::release);

            now = kernel.now();
            let mut fds = event_fds.clone();
            next = next.min(self.sideband.add_fds(now, &mut fds));
            // A ring whose first task has exited no longer wakes `poll`, although other tasks may
            // still write to it.
            fds.retain(|fd| !hung_up.contains(fd));
            let event_count = fds.len();
            fds.push(link.fd().as_raw_fd());
            fds.extend(self.target.workload.iter().flat_map(|workload| workload.fds()));
            let longest = if hung_up.is_empty() { TICK } else { 10 * MILLISECOND };
            let timeout = Duration::from_nanos(next.saturating_sub(now).min(longest));
            let timeout = self.target.remaining().map_or(timeout, |left| left.min(timeout));
            let ended = kernel::wait(&fds, &[], timeout);
            hung_up.extend(ended.into_iter().filter(|fd| fds[..event_count].contains(fd)));
        }
    }

    /// Adds the processes that an app has started since the last look, and returns whether there were any.
    fn adopt_new_processes(&mut self) -> bool {
        let pids = self.target.new_processes(self.kernel);
        for &pid in &pids {
            // A sink cannot take more events while it is in use.
            let feeds =
                self.sampler.iter_mut().flat_map(EventSampler::feeds).chain(self.sideband.feeds());
            let adopted =
                self.tracer.is_none().then(|| self.target.adopt(self.kernel, pid, feeds.collect()));
            let finding = match adopted {
                Some(Ok((process, missed))) => {
                    self.sideband.describe(&process, vec![pid]);
                    missed
                }
                Some(Err(failure)) => Some(self.target.leave_out(pid, &failure.cause)),
                None => Some(self.target.leave_out(pid, "trace cannot add a process")),
            };
            finding.inspect(|finding| self.link.send(finding, &[]));
        }
        !pids.is_empty()
    }

    /// Sends some code, and returns when there is more to do. It may leave the target held.
    fn embed(&mut self, now: u64, is_tick: bool) -> u64 {
        let sideband = &mut self.sideband;
        let Some(tracer) = &mut self.tracer else { return sideband.embed(u64::MAX) };
        let is_busy = is_tick || sideband.is_busy(now);
        let is_held = is_busy && tracer.hold(sideband);
        if !tracer.stalls(&self.target) {
            return sideband.embed(tracer.spare_time());
        }
        // Files wait for a moment when nothing fills the sinks, and leave the target most of its time.
        while is_held && self.kernel.now() < now + TICK / 4 && sideband.embed(u64::MAX) <= now {}
        sideband.embed(0)
    }

    fn tick(&mut self) {
        self.sideband.flush();
        if let Some(sampler) = &mut self.sampler {
            sampler.flush(self.link);
        }
        self.check_cpus();
    }

    fn check_cpus(&mut self) {
        match self.tracer.as_ref().filter(|tracer| tracer.is_widened()) {
            Some(tracer) => {
                self.hotplug.watch(&self.target.cpus);
                self.hotplug.check(self.kernel, &|cpu| tracer.presence_on(cpu));
            }
            None => self.hotplug.check(self.kernel, &|cpu| self.sideband.event_on(cpu)),
        }
    }

    fn pass_output(&mut self) {
        if let Some(workload) = &mut self.target.workload {
            workload.read_output(&mut |stream, bytes| self.link.output(stream, bytes));
        }
    }

    /// Stops measuring, and frees the hardware before the slow work of embedding.
    fn finish(mut self, ran: bool) {
        let link = self.link;
        if let Some(tracer) = &mut self.tracer {
            tracer.stop(&mut self.sideband.activity);
        }
        if let Some(sampler) = &mut self.sampler {
            sampler.finish(link);
        }
        link.end_measurement();
        self.check_cpus();
        self.sideband.stop();
        if let Some(trigger) = self.trigger.take() {
            trigger.finish(&mut self.sideband, link);
        }
        let end = self.target.finish();
        self.pass_output();
        if let Some(tracer) = self.tracer.take() {
            tracer.finish(&self.target, &mut self.sideband);
            self.hotplug.lost_trace(self.kernel.now()).iter().for_each(|loss| link.send(loss, &[]));
        }
        for finding in self
            .hotplug
            .findings()
            .into_iter()
            .chain(self.target.outlived())
            .chain(self.target.narrowed())
        {
            link.send(&finding, &[]);
        }
        if let Some(end) = end.filter(|_| ran) {
            link.send(&end, &[]);
        }
        // The kernel patches its text for as long as events that follow tasks, or tracepoints, are
        // open. So they stay open until that text has been copied.
        self.sideband.finish(self.sampler.as_ref().and_then(|sampler| sampler.hits.as_ref()));
        drop(self.sampler);
    }
}
