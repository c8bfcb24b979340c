//! Runs adb, ssh and the local agent.

use std::{io, process::Stdio, time::Duration};

use coretrail_format::Failure;
use tokio::{
    io::{AsyncRead, AsyncReadExt},
    process::{Child, Command},
    task::JoinHandle,
    time::timeout,
};

/// For a command that only asks something.
pub const QUICK: Duration = Duration::from_secs(30);
/// For one that copies the agent.
pub const SLOW: Duration = Duration::from_secs(300);

/// What a program said, as one line of bounded length.
pub fn one_line(text: &str) -> String {
    let lines: Vec<_> = text.lines().map(str::trim).filter(|line| !line.is_empty()).collect();
    lines[lines.len().saturating_sub(4)..].join("; ").chars().take(500).collect()
}

fn name(command: &Command) -> String {
    command.as_std().get_program().to_string_lossy().into_owned()
}

pub fn spawn(command: &mut Command) -> Result<Child, Failure> {
    // Ctrl-C is for the host, which then stops the job in good order.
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

/// Reads `pipe` to its end, and keeps the last of it.
async fn tail(pipe: Option<impl AsyncRead + Unpin>) -> String {
    const KEPT: usize = 256 << 10;
    let (mut kept, Some(mut pipe)) = (Vec::new(), pipe) else { return String::new() };
    while let Ok(1..) = pipe.read_buf(&mut kept).await {
        if kept.len() > 2 * KEPT {
            kept.drain(..KEPT);
        }
    }
    String::from_utf8_lossy(&kept).into_owned()
}

pub struct Said {
    pub success: bool,
    pub stdout: String,
    pub stderr: String,
}

impl Said {
    pub fn complaint(&self) -> String {
        one_line(&format!("{}\n{}", self.stdout, self.stderr))
    }
}

/// Runs `command` to its end.
pub async fn run(command: &mut Command, input: Stdio, limit: Duration) -> Result<Said, Failure> {
    let mut child = spawn(command.stdin(input).kill_on_drop(true))?;
    let stderr = tokio::spawn(tail(child.stderr.take()));
    let finished = async { (tail(child.stdout.take()).await, child.wait().await) };
    let (stdout, status) = timeout(limit, finished).await.map_err(|_| {
        let cause = format!("{} gave no answer in {} seconds", name(command), limit.as_secs());
        Failure::new(cause, "check that the device is on, and the cable or the network")
    })?;
    let success = status.is_ok_and(|status| status.success());
    Ok(Said { success, stdout, stderr: collect(stderr, success).await })
}

/// A daemon that the program started, such as ssh's master, may hold the pipe open for good.
async fn collect(text: JoinHandle<String>, unimportant: bool) -> String {
    let wait = Duration::from_millis(if unimportant { 20 } else { 500 });
    timeout(wait, text).await.ok().and_then(Result::ok).unwrap_or_default()
}

/// A program that lives as long as a link does.
pub struct Carrier {
    child: Child,
    complaints: JoinHandle<String>,
}

impl Carrier {
    /// Watches `child`, whose complaints come on `pipe`.
    pub fn new(child: Child, pipe: Option<impl AsyncRead + Send + Unpin + 'static>) -> Self {
        Self { child, complaints: tokio::spawn(tail(pipe)) }
    }

    pub fn has_ended(&mut self) -> bool {
        !matches!(self.child.try_wait(), Ok(None))
    }

    /// Ends the program, and returns what it complained of.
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

/// `word` for a POSIX shell.
pub fn quote(word: &str) -> String {
    format!("'{}'", word.replace('\'', r"'\''"))
}
