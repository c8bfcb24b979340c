//! Runs programs under a time limit, and keeps what they print.

use std::fmt;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use tempfile::NamedTempFile;

/// The time limit, which `CORETRAIL_PATIENCE` can give in seconds. The default is long enough that
/// only a hang reaches it, even on a busy machine.
fn limit() -> Duration {
    Duration::from_secs(std::env::var("CORETRAIL_PATIENCE").map_or(420, |it| it.parse().unwrap()))
}

/// Polls until `condition` is true. If it never is, the panic names it as `what`.
#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    let started = Instant::now();
    while !condition() {
        assert!(started.elapsed() < limit(), "gave up waiting for {what}");
        std::thread::sleep(
            (started.elapsed() / 8).clamp(Duration::from_millis(2), Duration::from_millis(250)),
        );
    }
}

/// Runs a [`Command`] with no input.
pub trait RunExt {
    /// Starts it in the background.
    fn start(&mut self) -> Running;

    /// Runs it to its end, whatever its status.
    #[track_caller]
    fn run(&mut self) -> Run {
        self.start().wait()
    }
}

impl RunExt for Command {
    #[track_caller]
    fn start(&mut self) -> Running {
        let [stdout, stderr] = [(); 2].map(|()| NamedTempFile::new().unwrap());
        self.stdin(Stdio::null()).stdout(stdout.reopen().unwrap()).stderr(stderr.reopen().unwrap());
        let words = std::iter::once(self.get_program()).chain(self.get_args());
        let command = words.map(|word| word.to_string_lossy()).collect::<Vec<_>>().join(" ");
        match self.spawn() {
            Ok(child) => Running { child, command, stdout, stderr },
            Err(error) => panic!("cannot run {command}: {error}"),
        }
    }
}

/// A program in the background. It is killed when this is dropped.
pub struct Running {
    child: Child,
    command: String,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
}

impl Running {
    /// Its process ID.
    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// Its standard output so far.
    pub fn stdout(&self) -> String {
        text(&self.stdout)
    }

    /// Its standard error so far.
    pub fn stderr(&self) -> String {
        text(&self.stderr)
    }

    /// Whether it has ended.
    pub fn has_ended(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    /// Sends it a signal, such as `libc::SIGINT`.
    #[allow(unsafe_code)]
    pub fn signal(&mut self, signal: i32) {
        if !self.has_ended() {
            // SAFETY: the child has not been reaped, so the ID is still its own.
            unsafe { libc::kill(self.id() as libc::pid_t, signal) };
        }
    }

    /// Waits for its end.
    #[track_caller]
    pub fn wait(mut self) -> Run {
        let command = self.command.clone();
        wait_until(&command, || self.has_ended());
        Run {
            code: self.child.wait().unwrap().code(),
            stdout: self.stdout(),
            stderr: self.stderr(),
            command,
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if !self.has_ended() && std::thread::panicking() {
            eprintln!("still running: {}\n{}", self.command, self.stderr());
        }
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

fn text(file: &NamedTempFile) -> String {
    let bytes = std::fs::read(file).unwrap();
    String::from_utf8(bytes)
        .unwrap_or_else(|error| String::from_utf8_lossy(error.as_bytes()).into_owned())
}

/// A program that has ended. `Display` shows all of it, for the message of an assertion.
pub struct Run {
    /// The exit code, or `None` after a signal.
    pub code: Option<i32>,
    /// Its standard output.
    pub stdout: String,
    /// Its standard error.
    pub stderr: String,
    command: String,
}

impl Run {
    /// Asserts the exit code.
    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert!(self.code == Some(code), "expected exit code {code} of {self}");
        self
    }

    /// Asserts exit code 0.
    #[track_caller]
    pub fn ok(self) -> Self {
        self.exits(0)
    }

    /// Asserts that standard error contains each of `phrases`.
    #[track_caller]
    pub fn says(self, phrases: &[&str]) -> Self {
        for phrase in phrases {
            assert!(self.stderr.contains(phrase), "expected {phrase:?} from {self}");
        }
        self
    }

    /// Standard output as JSON.
    #[track_caller]
    pub fn json(&self) -> serde_json::Value {
        match serde_json::from_str(&self.stdout) {
            Ok(value) => value,
            Err(error) => panic!("invalid JSON ({error}) from {self}"),
        }
    }
}

impl fmt::Display for Run {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { code, stdout, stderr, command } = self;
        write!(
            f,
            "{command}\n--- exit code {code:?}; stdout:\n{stdout:.6000}\n--- stderr:\n{stderr:.6000}"
        )
    }
}
