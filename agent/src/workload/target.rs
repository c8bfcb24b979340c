//! Resolves the target flags to the tasks and CPUs on which events are opened.

use std::{
    io,
    time::{Duration, Instant},
};

use coretrail_format::{
    Failure, Finding, FindingCode,
    cpus::{cpu_list, named_cpus},
    records::WorkloadEnd,
    text::counted,
};
use coretrail_protocol::{control::App, options::target::TargetOptions};

use super::{android::AppProcesses, family::FamilyWatch};
use crate::{
    device::Device,
    kernel::{
        Attr, Kernel, PerfEvent,
        abi::flag,
        process::ChildProcess,
        scheduling::allowed_cpus,
        tasks::{process_of, status_number, task_state, threads_of},
    },
};

/// The kind of thing that is observed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TargetScope {
    Command,
    Processes,
    Threads,
    /// Everything that runs on [`ObservedTarget::cpus`].
    Cpus,
}

/// A thread, and the process that it belongs to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Task {
    pub pid: u32,
    pub tid: u32,
}

/// The tasks and CPUs on which events are opened.
pub struct ObservedTarget {
    pub scope: TargetScope,
    /// The online CPUs to observe. For tasks that is all of them, as a task can move itself.
    pub cpus: Vec<u32>,
    /// The threads that exist now. None for [`TargetScope::Cpus`].
    pub tasks: Vec<Task>,
    /// Where `--pin` put the command.
    pub pinned: Option<Vec<u32>>,
    /// A description for display, such as `the command`, `process 42` or `CPUs 0-3`.
    pub description: String,
    /// The command, which waits before `exec` until [`start`](Self::start) is called.
    pub workload: Option<ChildProcess>,
    /// The pinned CPUs that the command's cpuset does not allow. The kernel drops those silently.
    forbidden: Vec<u32>,
    /// Finds the processes that an app starts later.
    app: Option<AppProcesses>,
    duration: Option<Duration>,
    started: Option<Instant>,
    _family: Option<FamilyWatch>,
}

impl ObservedTarget {
    /// Finds the tasks and CPUs that `options` name, and forks the command if there is one.
    pub fn resolve(
        kernel: &dyn Kernel,
        device: &Device,
        options: &TargetOptions,
    ) -> Result<Self, Failure> {
        options.check()?;
        let select = |flag, text: &Option<String>| {
            text.as_ref().map(|text| device.select(flag, text)).transpose()
        };
        let cpus = select("-C", &options.cpus)?.unwrap_or_else(|| device.online());
        let pinned = select("--pin", &options.pin)?;
        let named = |noun: &str, ending: &str, ids: &[u32]| {
            let ending = if ids.len() == 1 { "" } else { ending };
            let ids: Vec<_> = ids.iter().map(u32::to_string).collect();
            format!("{noun}{ending} {}", ids.join(", "))
        };
        let mut app = options
            .app
            .clone()
            .map(|package| AppProcesses::of(&App { package, user: options.user.unwrap_or(0) }));
        let (scope, ids, description) = if let Some((processes, package)) =
            app.as_mut().zip(options.app.clone())
        {
            let pids = processes.list(kernel);
            if pids.is_empty() {
                let cause = format!("{package} ended as soon as it had started");
                return Err(Failure::new(cause, "look for a crash with `adb logcat -b crash`"));
            }
            (TargetScope::Processes, pids, package)
        } else if !options.pids.is_empty() {
            (TargetScope::Processes, options.pids.clone(), named("process", "es", &options.pids))
        } else if !options.tids.is_empty() {
            (TargetScope::Threads, options.tids.clone(), named("thread", "s", &options.tids))
        } else if options.is_cpu_wide() {
            (TargetScope::Cpus, Vec::new(), named_cpus(&cpus))
        } else {
            (TargetScope::Command, Vec::new(), "the command".into())
        };
        let mut tasks = Vec::new();
        for id in ids {
            let pid = process_of(kernel, id).ok_or_else(|| {
                let cause = format!("the device has no process or thread {id}");
                Failure::new(cause, "find its ID with ps on the device")
            })?;
            for tid in
                if scope == TargetScope::Threads { vec![id] } else { threads_of(kernel, pid) }
            {
                if !tasks.contains(&Task { pid, tid }) {
                    tasks.push(Task { pid, tid });
                }
            }
        }
        let mut workload = (!options.command.is_empty())
            .then(|| ChildProcess::prepare(&options.command, &options.launch, pinned.as_deref()))
            .transpose()?;
        let mut forbidden = Vec::new();
        if let Some((pinned, workload)) = pinned.as_ref().zip(workload.as_ref()) {
            let allowed = allowed_cpus(workload.pid() as i32);
            forbidden.extend(pinned.iter().filter(|cpu| !allowed.contains(cpu)));
        }
        let mut family = None;
        if let (TargetScope::Command, Some(workload)) = (scope, &mut workload) {
            family = FamilyWatch::open(kernel, workload.pid(), cpus[0]);
            workload.family = family.as_ref().and_then(FamilyWatch::fd);
            tasks.push(Task { pid: workload.pid(), tid: workload.pid() });
        }
        let duration = options.duration;
        Ok(Self {
            scope,
            cpus,
            tasks,
            pinned,
            description,
            workload,
            forbidden,
            app,
            duration,
            started: None,
            _family: family,
        })
    }

    /// Lists the processes that the app has gained, except for those that inherit their parent's events.
    pub fn new_processes(&mut self, kernel: &dyn Kernel) -> Vec<u32> {
        let all = self.app.as_mut().map(|app| app.list(kernel)).unwrap_or_default();
        let is_new = |pid: &u32| {
            self.tasks.iter().all(|task| task.pid != *pid)
                && status_number(kernel, *pid, "PPid").is_some_and(|parent| !all.contains(&parent))
        };
        all.iter().copied().filter(is_new).collect()
    }

    /// Returns the threads that process `pid` has now, on this target's CPUs.
    pub fn only_process(&self, kernel: &dyn Kernel, pid: u32) -> Self {
        let tasks = threads_of(kernel, pid).into_iter().map(|tid| Task { pid, tid }).collect();
        Self { scope: TargetScope::Processes, tasks, ..Self::on_cpus(self.cpus.clone()) }
    }

    /// Notes that the app has a process which cannot be observed, and returns the finding for that.
    pub fn leave_out(&mut self, pid: u32, why: &str) -> Finding {
        self.tasks.push(Task { pid, tid: pid });
        let message = format!(
            "{} started process {pid} later, and that process is missing: {why}",
            self.description
        );
        Finding::new(
            FindingCode::ThreadsMissed,
            message,
            "measure again once the app has all its processes",
        )
    }

    /// The `pid` arguments for `perf_event_open`: each thread, or -1 alone. A thread may have
    /// exited since, so skip those that give ESRCH.
    pub fn event_pids(&self) -> Vec<i32> {
        match self.scope {
            TargetScope::Cpus => vec![-1],
            _ => self.tasks.iter().map(|task| task.tid as i32).collect(),
        }
    }

    /// Opens `attr` on `cpu` for each of [`event_pids`](Self::event_pids), at least one. An error
    /// comes with the `pid` that got it.
    pub fn open_events(
        &self,
        kernel: &dyn Kernel,
        attr: &Attr,
        cpu: u32,
    ) -> Result<Vec<Box<dyn PerfEvent>>, (i32, io::Error)> {
        let mut events = Vec::new();
        let pids = self.event_pids();
        for &pid in &pids {
            match kernel.open_event(attr, pid, cpu as i32, None) {
                Ok(event) => events.push(event),
                Err(error) if error.raw_os_error() == Some(libc::ESRCH) => {}
                Err(error) => return Err((pid, error)),
            }
        }
        match events.is_empty() {
            true => {
                Err((pids.first().copied().unwrap_or(0), io::Error::from_raw_os_error(libc::ESRCH)))
            }
            false => Ok(events),
        }
    }

    /// The calling thread, while it is on `cpu`.
    pub fn this_thread(cpu: u32) -> Self {
        let task =
            Task { pid: std::process::id(), tid: rustix::thread::gettid().as_raw_pid() as u32 };
        Self { scope: TargetScope::Threads, tasks: vec![task], ..Self::on_cpus(vec![cpu]) }
    }

    /// Everything on `cpus`.
    pub fn on_cpus(cpus: Vec<u32>) -> Self {
        Self {
            scope: TargetScope::Cpus,
            description: named_cpus(&cpus),
            cpus,
            tasks: Vec::new(),
            pinned: None,
            workload: None,
            forbidden: Vec::new(),
            app: None,
            duration: None,
            started: None,
            _family: None,
        }
    }

    /// Calls `open`, which resolves a target and opens events on it, until no thread was born
    /// meanwhile: such a thread inherits only some of them. After a few tries, a finding says so.
    pub fn open_whole<T>(
        kernel: &dyn Kernel,
        mut open: impl FnMut() -> Result<T, Failure>,
        target_of: impl Fn(&T) -> &Self,
    ) -> Result<(T, Option<Finding>), Failure> {
        let mut attempts = 1..=3;
        loop {
            let opened = open()?;
            let newborn = target_of(&opened).newborn_threads(kernel);
            if newborn == 0 {
                return Ok((opened, None));
            } else if attempts.next().is_none() {
                let threads = counted(newborn, "thread");
                let message = format!("{threads} began during the set-up, and may be missing");
                let fix = "start the program through coretrail, or observe its CPUs with -a";
                return Ok((opened, Some(Finding::new(FindingCode::ThreadsMissed, message, fix))));
            }
        }
    }

    /// How many threads the named processes have gained since [`resolve`](Self::resolve).
    fn newborn_threads(&self, kernel: &dyn Kernel) -> u64 {
        let leaders = self
            .tasks
            .iter()
            .filter(|task| task.pid == task.tid && self.scope == TargetScope::Processes);
        let threads = leaders.flat_map(|task| threads_of(kernel, task.pid));
        threads.filter(|&tid| self.tasks.iter().all(|task| task.tid != tid)).count() as u64
    }

    /// Returns those of `cpus` on which the target is expected to run.
    pub fn usable(&self, cpus: &[u32]) -> Vec<u32> {
        let pinned = self.pinned.as_ref().filter(|_| self.scope == TargetScope::Command);
        cpus.iter()
            .copied()
            .filter(|cpu| pinned.is_none_or(|pinned| pinned.contains(cpu)))
            .collect()
    }

    /// Returns the advice to keep the work on `cpus`, in terms of the flags that this target takes.
    pub fn advise_cpus(&self, cpus: &[u32]) -> String {
        let list = cpu_list(cpus);
        match (self.scope, &self.pinned) {
            (TargetScope::Command, None) => {
                format!("keep the command on the other CPUs with --pin {list}")
            }
            (TargetScope::Command, Some(_)) => {
                format!("run the command only on {}", named_cpus(cpus))
            }
            (TargetScope::Cpus, _) => format!("observe only the other CPUs, with -C {list}"),
            _ => format!("keep the program on the other CPUs, with taskset -acp {list} PID"),
        }
    }

    /// Whether the kernel enables events itself, at the command's `exec`.
    pub fn enables_on_exec(&self) -> bool {
        self.scope == TargetScope::Command
    }

    /// Makes `attr` start disabled, and follow new threads and children where it should.
    pub fn configure(&self, attr: &mut Attr) {
        attr.set(flag::DISABLED, true);
        attr.set(flag::ENABLE_ON_EXEC, self.enables_on_exec());
        attr.set(
            flag::INHERIT,
            matches!(self.scope, TargetScope::Command | TargetScope::Processes),
        );
    }

    /// Lets the command run, and starts the clock of `--duration`.
    pub fn start(&mut self) -> Result<(), Failure> {
        self.started = Some(Instant::now());
        self.workload.as_mut().map_or(Ok(()), ChildProcess::release)
    }

    pub fn elapsed(&self) -> Duration {
        self.started.map_or(Duration::ZERO, |started| started.elapsed())
    }

    /// What is left of `--duration`.
    pub fn remaining(&self) -> Option<Duration> {
        Some(self.duration?.saturating_sub(self.elapsed()))
    }

    /// Whether the time is up, the command has ended, or all the named tasks have.
    pub fn is_over(&mut self, kernel: &dyn Kernel) -> bool {
        let lives = |tid| task_state(kernel, tid).is_some_and(|state| !b"ZX".contains(&state));
        self.remaining() == Some(Duration::ZERO)
            || self.workload.as_mut().is_some_and(|workload| workload.poll().is_some())
            || match self.scope {
                TargetScope::Command | TargetScope::Cpus => false,
                TargetScope::Threads => !self.tasks.iter().any(|task| lives(task.tid)),
                // A process outlives its first thread.
                TargetScope::Processes => !self
                    .tasks
                    .iter()
                    .filter(|task| task.pid == task.tid)
                    .any(|task| lives(task.pid) || threads_of(kernel, task.pid).len() > 1),
            }
    }

    /// Returns a finding if a child of the command was still running at its end. Call it after
    /// [`finish`](Self::finish).
    pub fn outlived(&self) -> Option<Finding> {
        self.workload
            .as_ref()
            .filter(|it| self.scope == TargetScope::Command && it.was_outlived())?;
        Some(Finding::new(
            FindingCode::ChildrenOutlived,
            "the command ended before a process that it started, whose later work is missing",
            "make the command wait for its children, or measure a daemon with -p",
        ))
    }

    /// Returns a finding if the command could not run on all the CPUs that it was pinned to.
    pub fn narrowed(&self) -> Option<Finding> {
        (!self.forbidden.is_empty()).then(|| {
            let message = format!("a cpuset kept the command off {}", named_cpus(&self.forbidden));
            let fix = "leave those out of --pin, or start from a cpuset that has them";
            Finding::new(FindingCode::PinNarrowed, message, fix)
        })
    }

    /// Ends the command, if there is one. Read its output once more afterwards.
    pub fn finish(&mut self) -> Option<WorkloadEnd> {
        self.workload.as_mut().map(ChildProcess::finish)
    }
}
