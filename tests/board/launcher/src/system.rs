//! Processes, folders and ports that do not outlive their owner.

#![allow(unsafe_code)]

use std::fs::{DirBuilder, File};
use std::io;
use std::net::{Ipv4Addr, TcpListener};
use std::os::fd::{AsRawFd, FromRawFd};
use std::os::unix::fs::DirBuilderExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicI32, AtomicU32, Ordering};
use std::sync::mpsc;
use std::time::{Duration, Instant};

/// A background process. It is killed when this is dropped, or when this process dies.
pub struct Daemon {
    child: Child,
    _keeper: mpsc::Sender<()>,
}

impl Daemon {
    /// Starts `command`, with its output going to the file `log`.
    pub fn spawn(mut command: Command, log: &Path) -> io::Result<Self> {
        let log = File::create(log)?;
        // Give it its own process group, so that it survives a Ctrl-C that is meant for a
        // recording.
        command.stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log).process_group(0);
        // SAFETY: prctl is safe to call between fork and exec.
        unsafe {
            command.pre_exec(|| {
                libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL);
                Ok(())
            });
        }
        // The kernel sends that signal when the spawning *thread* ends, so spawn it from a thread
        // that lives as long as this value.
        let ((keeper, dropped), (report, spawned)) = (mpsc::channel(), mpsc::channel());
        std::thread::spawn(move || {
            let _ = report.send(command.spawn().map_err(|error| cannot_run(&command, &error)));
            let _ = dropped.recv();
        });
        Ok(Self { child: spawned.recv().map_err(io::Error::other)??, _keeper: keeper })
    }

    /// Gives the process's first thread real-time priority, if this user may.
    pub fn favour_first_thread(&self) {
        let policy = libc::SCHED_FIFO | libc::SCHED_RESET_ON_FORK;
        let parameters = libc::sched_param { sched_priority: 1 };
        // SAFETY: the kernel only reads the parameters.
        unsafe { libc::sched_setscheduler(self.child.id() as libc::pid_t, policy, &parameters) };
    }

    /// Polls `ready` until it returns true. Fails if the process ends or time runs out first.
    pub fn wait_until(
        &mut self,
        limit: Duration,
        mut ready: impl FnMut() -> bool,
    ) -> io::Result<()> {
        let deadline = Instant::now() + limit;
        while !ready() {
            if RECEIVED.load(Ordering::Relaxed) != 0 {
                return Err(io::ErrorKind::Interrupted.into());
            }
            if let Some(status) = self.child.try_wait()? {
                return Err(io::Error::other(format!("it ended with {status}")));
            }
            if Instant::now() > deadline {
                return Err(io::Error::other(format!("it was not ready after {limit:?}")));
            }
            std::thread::sleep(Duration::from_millis(50));
        }
        Ok(())
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// Runs a command to its end, and returns its output.
pub fn run(command: &mut Command) -> io::Result<String> {
    let output =
        command.stdin(Stdio::null()).output().map_err(|error| cannot_run(command, &error))?;
    if !output.status.success() {
        let message = String::from_utf8_lossy(&output.stderr);
        return Err(io::Error::other(format!("{command:?} failed: {}", message.trim())));
    }
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

fn cannot_run(command: &Command, error: &io::Error) -> io::Error {
    let program = command.get_program().display();
    io::Error::new(
        error.kind(),
        format!("cannot run {program}: {error}; `scripts/board prepare` installs it"),
    )
}

/// A private temporary folder, removed when this is dropped.
pub struct Folder(pub PathBuf);

impl Folder {
    pub fn new() -> io::Result<Self> {
        static COUNT: AtomicU32 = AtomicU32::new(0);
        loop {
            let name = format!(
                "coretrail-board-{}-{}",
                std::process::id(),
                COUNT.fetch_add(1, Ordering::Relaxed)
            );
            let path = std::env::temp_dir().join(name);
            match DirBuilder::new().mode(0o700).create(&path) {
                Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
                result => return result.map(|()| Self(path)),
            }
        }
    }
}

impl Drop for Folder {
    fn drop(&mut self) {
        let _ = std::fs::remove_dir_all(&self.0);
    }
}

/// Creates a sparse file in memory. It has no name, so it needs no clean-up.
pub fn memory_file(bytes: u64) -> io::Result<File> {
    // SAFETY: the name is a C string, and a new descriptor has no other owner.
    let file = unsafe {
        match libc::memfd_create(c"board-ram".as_ptr(), libc::MFD_CLOEXEC) {
            -1 => return Err(io::Error::last_os_error()),
            descriptor => File::from_raw_fd(descriptor),
        }
    };
    file.set_len(bytes)?;
    Ok(file)
}

/// Waits for an exclusive lock on `path`, which lasts until the file is closed.
pub fn lock_file(path: &Path) -> io::Result<File> {
    let file = File::create(path)?;
    // SAFETY: the descriptor is open.
    match unsafe { libc::flock(file.as_raw_fd(), libc::LOCK_EX) } {
        0 => Ok(file),
        _ => Err(io::Error::last_os_error()),
    }
}

/// A loopback port that was free a moment ago.
pub fn free_port() -> io::Result<u16> {
    Ok(TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?.port())
}

/// Catches the signals that would end this process, so that it can clean up first.
pub struct Signals(());

static RECEIVED: AtomicI32 = AtomicI32::new(0);

impl Signals {
    /// Catches SIGINT, SIGTERM and SIGHUP from now on.
    pub fn catch() -> Self {
        extern "C" fn note(signal: libc::c_int) {
            RECEIVED.store(signal, Ordering::Relaxed);
        }
        for signal in [libc::SIGINT, libc::SIGTERM, libc::SIGHUP] {
            // SAFETY: the handler only stores to an atomic.
            unsafe {
                libc::signal(signal, note as extern "C" fn(libc::c_int) as libc::sighandler_t)
            };
        }
        Self(())
    }

    /// The signal that has arrived since the last call, if any.
    fn take(&self) -> Option<i32> {
        Some(RECEIVED.swap(0, Ordering::Relaxed)).filter(|&signal| signal != 0)
    }

    /// Passes any caught signal on to `child`, unless the terminal has already sent it there.
    pub fn forward(&self, child: &Child) {
        let Some(signal) = self.take() else { return };
        let in_foreground = || {
            // SAFETY: these calls only ask for process groups.
            File::open("/dev/tty")
                .is_ok_and(|tty| unsafe { libc::tcgetpgrp(tty.as_raw_fd()) == libc::getpgrp() })
        };
        if signal != libc::SIGINT || !in_foreground() {
            // SAFETY: the caller has not yet waited for the child, so the ID is still its own.
            unsafe { libc::kill(child.id() as libc::pid_t, signal) };
        }
    }
}
