//! A folder with its own key and cache, and the servers that a test starts in it.

mod relay;
mod sshd;

use std::{
    fs,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::Command,
};

use coretrail_e2e::{RunExt, Running, coretrail, coretrail_path, wait_until};
pub use relay::Relay;
use serde_json::Value;
use tempfile::TempDir;

/// Keeps a CPU busy for a moment, with nothing but a shell.
pub const BUSY: &str = "i=0; while [ $i -lt 15000 ]; do i=$((i+1)); done";
/// Prints its process ID, and keeps a CPU busy until it is ended.
pub const ENDLESS: &str = "echo $$; while :; do :; done";
/// An event that every machine can count and sample, whoever asks.
pub const CLOCK: &str = "cpu-clock:u";

pub struct Lab(TempDir);

impl Lab {
    pub fn new() -> Self {
        let lab = Self(TempDir::with_prefix("lab-").unwrap());
        // The test's sshd may run as another user.
        set_mode(lab.0.path(), 0o755);
        fs::create_dir(lab.path("bin")).unwrap();
        lab
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, text: &str) {
        fs::write(self.path(name), text).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap_or_default()
    }

    /// Puts a shell script of this name first in `PATH`.
    pub fn stand_in(&self, program: &str, script: &str) {
        // Write it from a child process, because another test's fork could keep a file of ours open
        // for writing.
        let write = r#"printf '#!/bin/sh\n%s\n' "$1" >"$0" && chmod 755 "$0""#;
        Command::new("sh")
            .args(["-c", write])
            .arg(self.path("bin").join(program))
            .arg(script)
            .run()
            .ok();
    }

    pub fn aim(&self, mut command: Command) -> Command {
        let path = format!("{}:{}", self.path("bin").display(), std::env::var("PATH").unwrap());
        command.current_dir(&self.0).env("PATH", path).env("CORETRAIL_LINK_TIMEOUT", "5m");
        command
            .env("CORETRAIL_KEY_FILE", self.path("key"))
            .env("CORETRAIL_CACHE_DIR", self.path("cache"));
        command
    }

    /// A `coretrail` command, with the arguments split at spaces.
    pub fn coretrail(&self, words: &str) -> Command {
        let mut command = self.aim(coretrail());
        command.args(words.split_whitespace());
        command
    }

    /// Samples `script` on `device` into `run.trail`.
    pub fn record(&self, device: &str, script: &str) -> Command {
        let mut command =
            self.coretrail(&format!("record -o run.trail -e {CLOCK} --device {device}"));
        command.args(["--", "sh", "-c", script]);
        command
    }

    /// Starts an endless recording, and waits for samples to reach the file. Returns the command's
    /// ID too.
    pub fn start_recording(&self, device: &str) -> (Running, u32) {
        self.await_samples(self.record(device, ENDLESS).start())
    }

    pub fn await_samples(&self, recording: Running) -> (Running, u32) {
        let pid = printed_pid(&recording);
        wait_until("samples in the capture", || {
            let run = self.coretrail("analyze run.trail --format json").run();
            run.code == Some(0) && run.json()["samples"].as_u64() > Some(0)
        });
        (recording, pid)
    }

    /// Starts `serve` on a free port of loopback.
    pub fn serve(&self) -> (Running, u16) {
        // Start it with nohup, as a lab would.
        let mut nohup = self.aim(Command::new("nohup"));
        let mut server =
            nohup.arg(coretrail_path()).args(["agent", "serve", "--listen", "0"]).start();
        wait_until("serve to listen", || server.stderr().contains('\n') || server.has_ended());
        let said = server.stderr();
        let port = said.split_once("Listening on 127.0.0.1:").expect(&said).1.split(' ').next();
        (server, port.unwrap().parse().unwrap())
    }

    /// The rows of a sweep's `results.jsonl`.
    pub fn rows(&self, folder: &str) -> Vec<Value> {
        let text = self.read(&format!("{folder}/results.jsonl"));
        text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// How many runs of a sweep have ended so far.
    pub fn ended_runs(&self, folder: &str) -> Vec<Value> {
        let files = fs::read_dir(self.path(folder).join("runs")).into_iter().flatten().flatten();
        let runs =
            files.map(|file| file.path()).filter(|path| path.extension() == Some("json".as_ref()));
        runs.map(|path| serde_json::from_slice(&fs::read(path).unwrap()).unwrap()).collect()
    }
}

pub fn tcp(port: u16) -> String {
    format!("tcp:127.0.0.1:{port}")
}

pub fn set_mode(path: &Path, mode: u32) {
    fs::set_permissions(path, fs::Permissions::from_mode(mode)).unwrap();
}

/// The number on the first line that the measured command prints.
pub fn printed_pid(host: &Running) -> u32 {
    wait_until("the command to start", || {
        assert!(!host.stderr().contains("fix:"), "{}", host.stderr());
        host.stdout().contains('\n')
    });
    host.stdout().lines().next().unwrap().parse().unwrap()
}

/// A line of `/proc/PID/status`, without its name and unit.
pub fn status_of(pid: u32, name: &str) -> Option<String> {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    let value = status.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'))?;
    value.split_whitespace().next().map(String::from)
}

/// The agent that runs the command `pid`.
pub fn agent_of(pid: u32) -> u32 {
    status_of(pid, "PPid").unwrap().parse().unwrap()
}

pub fn wait_for_end_of(pid: u32) {
    wait_until("a process to end", || status_of(pid, "State").is_none_or(|state| state == "Z"));
}

pub fn kill(pid: u32, signal: &str) {
    Command::new("sh").args(["-c", &format!("kill -{signal} {pid}")]).run().ok();
}

/// The given columns of each row, joined by spaces.
pub fn columns(rows: &[Value], names: &[&str]) -> Vec<String> {
    let text = |value: &Value| value.as_str().map_or(value.to_string(), String::from);
    rows.iter()
        .map(|row| names.iter().map(|&name| text(&row[name])).collect::<Vec<_>>().join(" "))
        .collect()
}

/// Checks that words full of shell syntax reach a command as they are, and its output comes back.
pub fn assert_arguments_arrive(mut host: Command) {
    let words =
        ["two words", "it's", "\"quoted\"", "$(echo ran)", "`echo ran`;*", "", "a\\b\nc", "é\r"];
    host.args(["-e", CLOCK, "--format", "json", "--", "printf", "<%s>"]).args(words);
    let run = host.run().ok().says(&[&words.map(|word| format!("<{word}>")).concat()]);
    assert_eq!(run.json()["workload"]["exit_code"], 0);
}
