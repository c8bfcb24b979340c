//! Runs adb, ssh and the local agent.

use std::{io, process::Stdio, time::Duration};

use coretrail_format::Failure;
use tokio::{
    io::{AsyncRead, AsyncReadExt},
    process::{Child, Command},
    task::JoinHandle,
    time::timeout,
};

/// The time limit for a command that only asks for information.
pub const QUICK: Duration = Duration::from_secs(30);
/// The time limit for a command that copies the agent.
pub const SLOW: Duration = Duration::from_secs(300);

/// Shortens a program's output to one line of limited length.
pub fn one_line(text: &str) -> String {
    let lines: Vec<_> = text.lines().map(str::trim).filter(|line| !line.is_empty()).collect();
    lines[lines.len().saturating_sub(4)..].join("; ").chars().take(500).collect()
}

fn name(command: &Command) -> String {
    command.as_std().get_program().to_string_lossy().into_owned()
}

pub fn spawn(command: &mut Command) -> Result<Child, Failure> {
    // The child gets its own process group, so that Ctrl-C reaches only the host program, which
    // then stops the job cleanly.
    #[cfg(unix)]
    command.process_group(0);
    #[cfg(windows)]
    command.creation_flags(0x200); // CREATE_NEW_PROCESS_GROUP
    command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().map_err(|error| {
        let program = name(command);
        let remedy = match (error.kind(), program.as_str()) {
            (io::ErrorKind::NotFound, "adb") => {
                "install Android's platform-tools (on Debian: apt install adb) and put adb in PATH, \
                 or use --device local, ssh:HOST or tcp:HOST:PORT"
            }
            (io::ErrorKind::NotFound, "ssh") => "install an OpenSSH client, and put ssh in PATH",
            (io::ErrorKind::NotFound, "sudo") => "run coretrail itself as root",
            _ => "check that it is a program for this machine, and the limit on open files",
        };
        Failure::new(format!("cannot run {program}: {error}"), remedy)
    })
}

/// Reads `pipe` to its end, and returns the last part of what it read.
async fn tail(pipe: Option<impl AsyncRead + Unpin>) -> String {
    const KEPT: usize = 256 << 10;
    let Some(mut pipe) = pipe else { return String::new() };
    let mut kept = Vec::new();
    while let Ok(1..) = pipe.read_buf(&mut kept).await {
        if kept.len() > 2 * KEPT {
            kept.drain(..KEPT);
        }
    }
    String::from_utf8_lossy(&kept).into_owned()
}

/// The exit status and the output of a command that has ended.
pub struct CommandOutput {
    pub success: bool,
    pub stdout: String,
    pub stderr: String,
}

impl CommandOutput {
    pub fn complaint(&self) -> String {
        one_line(&format!("{}\n{}", self.stdout, self.stderr))
    }
}

/// Runs `command` to its end.
pub async fn run(
    command: &mut Command,
    input: Stdio,
    limit: Duration,
) -> Result<CommandOutput, Failure> {
    let mut child = spawn(command.stdin(input).kill_on_drop(true))?;
    let stderr = tokio::spawn(tail(child.stderr.take()));
    let finished = async { (tail(child.stdout.take()).await, child.wait().await) };
    let (stdout, status) = timeout(limit, finished).await.map_err(|_| {
        let cause = format!("{} gave no answer in {} seconds", name(command), limit.as_secs());
        Failure::new(cause, "check that the device is on, and the cable or the network")
    })?;
    let success = status.is_ok_and(|status| status.success());
    Ok(CommandOutput { success, stdout, stderr: collect(stderr, success).await })
}

/// Waits a short time for a program's error output. It cannot wait for the pipe to close, because a
/// daemon that the program started, such as ssh's master process, may keep it open forever.
async fn collect(text: JoinHandle<String>, unimportant: bool) -> String {
    let wait = Duration::from_millis(if unimportant { 20 } else { 500 });
    timeout(wait, text).await.ok().and_then(Result::ok).unwrap_or_default()
}

/// A program that carries a link, and runs for as long as that link is open.
pub struct Carrier {
    child: Child,
    complaints: JoinHandle<String>,
}

impl Carrier {
    /// Watches `child`, whose error output arrives on `pipe`.
    pub fn new(child: Child, pipe: Option<impl AsyncRead + Send + Unpin + 'static>) -> Self {
        Self { child, complaints: tokio::spawn(tail(pipe)) }
    }

    pub fn has_ended(&mut self) -> bool {
        !matches!(self.child.try_wait(), Ok(None))
    }

    /// Ends the program, and returns its error output.
    pub async fn end(mut self) -> String {
        let status = timeout(Duration::from_millis(300), self.child.wait()).await;
        let status = status.ok().and_then(Result::ok);
        if status.is_none() {
            let _ = self.child.start_kill();
        }
        let said = collect(self.complaints, status.is_some_and(|status| status.success())).await;
        match status {
            Some(status) if said.is_empty() && !status.success() => status.to_string(),
            _ => one_line(&said),
        }
    }
}

/// Quotes `word` for a POSIX shell.
pub fn quote(word: &str) -> String {
    format!("'{}'", word.replace('\'', r"'\''"))
}
