//! `list`, `stat`, sampling and `top`: on this machine's kernel with software events, and on the
//! board with its PMU.
#![cfg(target_os = "linux")]

mod board;
mod naming;
mod sampling;
mod stat;
mod top;

use std::{
    fs::{self, Permissions},
    os::unix::{
        fs::{MetadataExt, PermissionsExt},
        process::CommandExt,
    },
    path::{Path, PathBuf},
    process::Command,
};

use coretrail_e2e::*;
use serde_json::Value;
use tempfile::TempDir;

const NOBODY: u32 = 65534;
const FRAME_POINTERS: &[&str] = &["-O0", "-g", "-fno-omit-frame-pointer", "-pthread"];
const NO_FRAME_POINTERS: &[&str] = &["-O1", "-g", "-fomit-frame-pointer", "-pthread"];

/// A user of this machine, in a folder that holds `./busy`.
struct User {
    folder: TempDir,
    program: PathBuf,
    /// Whether children give up root.
    drops: bool,
    is_root: bool,
}

fn paranoid() -> i32 {
    fs::read_to_string("/proc/sys/kernel/perf_event_paranoid").unwrap().trim().parse().unwrap()
}

impl User {
    /// The user who runs the tests.
    fn own() -> Option<Self> {
        Self::new(false)
    }

    /// The user who runs the tests and, if that is root, `nobody` too.
    fn each() -> Vec<Self> {
        let own = Self::own();
        let other = own.as_ref().filter(|own| own.is_root).and_then(|_| Self::new(true));
        own.into_iter().chain(other).collect()
    }

    fn new(drops: bool) -> Option<Self> {
        let folder = TempDir::new().unwrap();
        let is_root = !drops && folder.path().metadata().unwrap().uid() == 0;
        if !is_root && paranoid() > 2 {
            skip("perf_event_paranoid is above 2, which leaves perf events to root");
            return None;
        }
        fs::set_permissions(&folder, Permissions::from_mode(0o777)).unwrap();
        let mut user = Self { folder, program: coretrail_path().into(), drops, is_root };
        if drops {
            // The checkout may lie in a folder that only its owner can enter.
            user.program = user.install(coretrail_path(), "coretrail");
        }
        user.install(&compile("gcc", "sampling/busy.c", FRAME_POINTERS), "busy");
        Some(user)
    }

    /// Copies with `cp`, because a file that this process wrote could still be open in another
    /// test's child.
    fn install(&self, file: &Path, name: &str) -> PathBuf {
        let path = self.folder.path().join(name);
        if name != "coretrail" || fs::hard_link(file, &path).is_err() {
            Command::new("cp").arg(file).arg(&path).run().ok();
        }
        path
    }

    fn may_observe_cpus(&self) -> bool {
        self.is_root || paranoid() <= 0
    }

    fn command(&self, program: impl AsRef<Path>) -> Command {
        let mut command = Command::new(program.as_ref());
        command.current_dir(&self.folder).env("CORETRAIL_DEVICE", "local");
        for name in ["HOME", "XDG_CACHE_HOME", "CORETRAIL_CACHE"] {
            command.env(name, self.folder.path());
        }
        if self.drops {
            command.uid(NOBODY).gid(NOBODY);
        }
        command
    }

    /// `coretrail` with the words of `line`.
    fn coretrail(&self, line: &str) -> Command {
        let mut command = self.command(&self.program);
        command.args(line.split(' '));
        command
    }

    #[track_caller]
    fn run(&self, line: &str) -> Run {
        self.coretrail(line).run()
    }

    /// Records with the words of `line`, and gives the report.
    #[track_caller]
    fn profile(&self, line: &str) -> Value {
        self.run(&format!("record {line}")).ok();
        self.run("analyze capture.trail --format json").ok().json()
    }
}

#[track_caller]
fn number(value: &Value) -> u64 {
    value.as_u64().unwrap_or_else(|| panic!("{value} is no count"))
}

fn column<'a>(report: &'a Value, list: &str, key: &str) -> Vec<&'a Value> {
    report[list].as_array().unwrap().iter().map(|entry| &entry[key]).collect()
}

fn sum(report: &Value, list: &str, key: &str) -> u64 {
    column(report, list, key).into_iter().map(number).sum()
}

/// A function's `self` or `total`, as a share of all that was sampled.
#[track_caller]
fn share(report: &Value, name: &str, key: &str) -> f64 {
    number(&function(report, name)[key]) as f64 / sum(report, "functions", "self") as f64
}

#[track_caller]
fn message<'a>(report: &'a Value, code: &str) -> &'a str {
    finding(report, code)["message"].as_str().unwrap()
}
