//! The measured command, from fork to exit status.

mod descendants;
mod launch;
mod resumer;
mod spawn;

use std::{
    fs::File,
    io::{self, Read, Write},
    os::fd::{AsRawFd, RawFd},
    time::{Duration, Instant},
};

use coretrail_format::{Failure, cpus::named_cpus, records::WorkloadEnd};
use coretrail_protocol::{options::target::LaunchOptions, reports::stat::CpuTime};
use libc::pid_t;
use rustix::process::{
    Pid, Signal, WaitId, WaitIdOptions, WaitOptions, test_kill_process_group, waitid, waitpid,
};

pub use resumer::Resumer;
pub(super) use spawn::raise_limits;

use crate::kernel::{
    self, scheduling,
    signals::{self, send_signal},
};

/// How long a command has between SIGTERM and SIGKILL.
const GRACE: Duration = Duration::from_millis(500);
/// How long the agent waits for the command's children to exit after the command has.
const STRAGGLE: Duration = Duration::from_millis(200);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OutputStream {
    Stdout,
    Stderr,
}

/// A command in a process group of its own. Dropping it kills the group.
pub struct ChildProcess {
    pid: pid_t,
    program: String,
    gate: Option<(File, File)>,
    output: [Option<File>; 2],
    guard: Option<(pid_t, File)>,
    end: Option<WorkloadEnd>,
    stopping: bool,
    outlived: bool,
    /// A descriptor that hangs up when all descendants have exited. The owner must keep it open.
    pub family: Option<RawFd>,
}

impl ChildProcess {
    /// Forks, and holds the child before `exec` so that events can be opened on it. No shell sees
    /// `command`.
    pub fn prepare(
        command: &[String],
        options: &LaunchOptions,
        pin: Option<&[u32]>,
    ) -> Result<Self, Failure> {
        let name = command.first().map_or("", String::as_str);
        let launch = launch::Launch::new(command, options)?;
        let cannot_fork = |error: io::Error| {
            let remedy = "free some memory, or raise the limits on processes and open files";
            Failure::new(format!("cannot start {name}: {error}"), remedy)
        };
        let held = spawn::fork_held(&launch).map_err(cannot_fork)?;
        let mut workload = Self {
            pid: held.pid,
            program: launch.program.to_string_lossy().into(),
            gate: Some((held.gate, held.verdict)),
            output: held.output.map(Some),
            guard: None,
            end: None,
            stopping: false,
            outlived: false,
            family: None,
        };
        workload.guard = Some(spawn::fork_guard(held.pid).map_err(cannot_fork)?);
        if let Some(cpus) = pin {
            scheduling::pin(held.pid, cpus).map_err(|error| {
                let cause = format!("cannot pin {name} to {}: {error}", named_cpus(cpus));
                Failure::new(cause, "choose CPUs that are online and in this shell's cpuset")
            })?;
        }
        Ok(workload)
    }

    pub fn pid(&self) -> u32 {
        self.pid as u32
    }

    /// The path that is executed.
    pub fn program(&self) -> &str {
        &self.program
    }

    /// Lets the command run, and returns once `exec` has succeeded.
    pub fn release(&mut self) -> Result<(), Failure> {
        let Some((mut gate, mut verdict)) = self.gate.take() else { return Ok(()) };
        let mut errno = [0; 4];
        if gate.write_all(&[1]).is_err() || verdict.read_exact(&mut errno).is_err() {
            return Ok(());
        }
        let errno = i32::from_ne_bytes(errno);
        let remedy = match errno {
            libc::ENOEXEC => "build it for this device's CPU, or begin a script with a #! line",
            libc::ENOENT => "its interpreter or dynamic loader is missing; link it statically",
            _ => "check its permissions, and that its file system allows execution",
        };
        let error = io::Error::from_raw_os_error(errno);
        Err(Failure::new(format!("cannot run {}: {error}", self.program), remedy))
    }

    /// The output pipes that are still open, for `poll`.
    pub fn fds(&self) -> Vec<RawFd> {
        self.output.iter().flatten().map(File::as_raw_fd).collect()
    }

    /// Passes on what the command has written, up to one pipe's worth of each stream. It never
    /// blocks. A command whose output is not read stops when its pipe is full.
    pub fn read_output(&mut self, each: &mut dyn FnMut(OutputStream, &[u8])) {
        let mut block = [0; 64 << 10];
        for (slot, stream) in
            self.output.iter_mut().zip([OutputStream::Stdout, OutputStream::Stderr])
        {
            for _ in 0..4 {
                match slot.as_mut().map(|pipe| pipe.read(&mut block)) {
                    Some(Ok(0)) => *slot = None,
                    Some(Ok(len)) => each(stream, &block[..len]),
                    _ => break,
                }
            }
        }
    }

    /// Returns how the command ended, if it has. It stays a zombie until this is dropped, so that
    /// the ID of its process group cannot be reused.
    pub fn poll(&mut self) -> Option<&WorkloadEnd> {
        if self.end.is_none() {
            self.observe(WaitIdOptions::NOHANG);
        }
        self.end.as_ref()
    }

    fn observe(&mut self, flags: WaitIdOptions) {
        let flags = flags | WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
        let status =
            Pid::from_raw(self.pid).and_then(|pid| waitid(WaitId::Pid(pid), flags).ok()?);
        self.end = status.map(|status| WorkloadEnd {
            pid: self.pid(),
            exit_code: status.exit_status(),
            signal: status.terminating_signal().map(signals::name),
            core_dumped: status.dumped(),
            stopped_by_agent: self.stopping,
        });
    }

    /// Returns the CPU time of the command and of the children that it waited for, once it has
    /// ended.
    pub fn cpu_time(&self) -> Option<CpuTime> {
        self.end.as_ref().and_then(|_| spawn::cpu_time(self.pid))
    }

    /// Signals the command's whole process group.
    fn signal(&self, signal: Signal) {
        send_signal(-self.pid, signal);
    }

    /// Whether the command ended by itself while one of its descendants was still running.
    pub fn was_outlived(&self) -> bool {
        self.outlived
    }

    /// Ends the command and its descendants unless it has ended, then whatever it left running in
    /// its group.
    pub fn finish(&mut self) -> WorkloadEnd {
        if self.poll().is_none() {
            self.stopping = true;
            // Find the descendants first, because they get a new parent when the command dies.
            let mut others = descendants::groups_below(self.pid);
            for signal in [Signal::TERM, Signal::CONT] {
                self.signal(signal);
                others.iter().for_each(|group| send_signal(-group, signal));
            }
            await_within(GRACE, || {
                // The ID of a group that has ended may be reused.
                others.retain(|&group| {
                    Pid::from_raw(group).is_some_and(|group| test_kill_process_group(group).is_ok())
                });
                self.poll().is_some() && others.is_empty()
            });
            others.iter().for_each(|group| send_signal(-group, Signal::KILL));
        } else if !self.stopping {
            let mut signs = self.fds();
            signs.extend(self.family);
            let are_closed = || kernel::wait(&signs, &[], Duration::ZERO).len() == signs.len();
            self.outlived |= !await_within(STRAGGLE, are_closed);
        }
        self.signal(Signal::KILL);
        if self.end.is_none() {
            // The child may have left its group. It has not been reaped, so the ID is still its
            // own.
            send_signal(self.pid, Signal::KILL);
            self.observe(WaitIdOptions::empty());
        }
        self.end.clone().unwrap_or(WorkloadEnd { pid: self.pid(), ..WorkloadEnd::default() })
    }
}

impl Drop for ChildProcess {
    fn drop(&mut self) {
        self.signal(Signal::KILL);
        for pid in self.guard.iter().map(|guard| guard.0).chain([self.pid]) {
            // Neither child has been reaped, so both IDs are still theirs.
            send_signal(pid, Signal::KILL);
            let _ = waitpid(Pid::from_raw(pid), WaitOptions::empty());
        }
    }
}

fn await_within(limit: Duration, mut is_done: impl FnMut() -> bool) -> bool {
    let began = Instant::now();
    while !is_done() {
        if began.elapsed() >= limit {
            return false;
        }
        kernel::wait(&[], &[], Duration::from_millis(5));
    }
    true
}

/// Runs a short command, and returns its standard output if it succeeds.
pub fn output_of(command: &[&str]) -> io::Result<String> {
    let command: Vec<String> = command.iter().map(|&word| word.into()).collect();
    let failed = |failure: Failure| io::Error::other(failure.cause);
    let mut tool =
        ChildProcess::prepare(&command, &LaunchOptions::default(), None).map_err(failed)?;
    tool.release().map_err(failed)?;
    let mut output = [Vec::new(), Vec::new()];
    let started = Instant::now();
    loop {
        let over = tool.poll().is_some() || started.elapsed() > Duration::from_secs(30);
        tool.read_output(&mut |stream, bytes| output[stream as usize].extend_from_slice(bytes));
        if over {
            break;
        }
        kernel::wait(&tool.fds(), &[], Duration::from_millis(5));
    }
    let [out, err] = output.map(|bytes| String::from_utf8_lossy(&bytes).trim().to_owned());
    match tool.finish().exit_code {
        Some(0) => Ok(out),
        _ => Err(io::Error::other(format!("{} failed: {err}", command[0]))),
    }
}
