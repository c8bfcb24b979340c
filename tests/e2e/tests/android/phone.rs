//! The board that plays a retail phone, with the apps in `tests/board/phone/files/data/system/packages`.

use std::{ops::Deref, path::Path};

use coretrail_e2e::{Board, Options, Run, RunExt, Running, analyze, coretrail};

pub struct Phone(Board);

impl Deref for Phone {
    type Target = Board;

    fn deref(&self) -> &Board {
        &self.0
    }
}

impl Phone {
    pub fn boot() -> Option<Self> {
        Board::boot(Options { android: true, cpus: 2, ..Options::default() }).map(Self)
    }

    pub fn start(&self, arguments: &str) -> Running {
        self.coretrail().args(arguments.split(' ')).start()
    }

    #[track_caller]
    pub fn run(&self, arguments: &str) -> Run {
        self.start(arguments).wait()
    }

    /// Returns the names of the processes that the last capture has samples of.
    pub fn sampled_processes(&self) -> Vec<String> {
        let report = self.ask("analyze capture.trail --by comm");
        let rows = report["rows"].as_array().unwrap().iter();
        let mut names: Vec<_> = rows.map(|it| it["comm"].as_str().unwrap().to_owned()).collect();
        names.sort();
        names.dedup();
        names
    }

    pub fn samples(&self) -> u64 {
        analyze(&self.path("capture.trail"))["samples"].as_u64().unwrap()
    }

    /// Lists what coretrail has changed or left on the phone, apart from the shell's own agent.
    pub fn traces_left(&self) -> String {
        let script = "grep -vx 3 /proc/sys/kernel/perf_event_paranoid; getprop debug.perf_event_mlock_kb
            /system/xbin/as-user 0 find /data/user /data/local/tmp -type f ! -path '/data/local/tmp/coretrail-agent-a*'
            pgrep -l '^coretrail-|^perf'";
        self.shell(script).stdout.trim().into()
    }
}

/// Returns the stacks of an input, each from its outermost frame, with `;` between the frames.
#[track_caller]
pub fn stacks(input: &Path, flags: &[&str]) -> Vec<String> {
    let run = coretrail()
        .arg("export")
        .arg(input)
        .args(["--to", "folded", "-o", "-"])
        .args(flags)
        .run()
        .ok();
    run.stdout.lines().map(|line| line.rsplit_once(' ').unwrap().0.into()).collect()
}
