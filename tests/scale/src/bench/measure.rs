//! Runs a program, and measures its heap and its CPU time.

use std::{
    ffi::OsStr,
    fs::{self, File},
    mem::MaybeUninit,
    path::Path,
    process::Command,
    thread,
    time::Duration,
};

use anyhow::{Result, ensure};

pub struct Cost {
    /// User and system time.
    pub seconds: f64,
    /// The most anonymous memory that was seen resident. Mapped files are no part of it.
    pub heap: u64,
}

/// `limit` is its `RLIMIT_DATA`, which also catches a peak that falls between two looks.
pub fn run(program: &Path, args: &[&OsStr], limit: u64, output: &Path) -> Result<Cost> {
    let before = children_seconds();
    let script = format!("ulimit -d {} && exec \"$0\" \"$@\"", limit >> 10);
    let mut shell = Command::new("sh");
    let mut child = shell
        .args(["-c", &script])
        .arg(program)
        .args(args)
        .stdout(File::create(output)?)
        .spawn()?;
    let mut heap = 0;
    let status = loop {
        if let Some(status) = child.try_wait()? {
            break status;
        }
        heap = heap.max(anonymous(child.id()).unwrap_or(0));
        thread::sleep(Duration::from_millis(3));
    };
    ensure!(status.success(), "{status}, with {} MiB of heap seen", heap >> 20);
    Ok(Cost { seconds: children_seconds() - before, heap })
}

fn anonymous(pid: u32) -> Option<u64> {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    let kib = status.split_once("RssAnon:")?.1.split_whitespace().next()?;
    Some(kib.parse::<u64>().ok()? << 10)
}

#[allow(unsafe_code)]
fn children_seconds() -> f64 {
    let mut usage = MaybeUninit::<libc::rusage>::zeroed();
    // SAFETY: the call writes only `usage`, which is plain integers and valid as zeros.
    let usage = unsafe {
        libc::getrusage(libc::RUSAGE_CHILDREN, usage.as_mut_ptr());
        usage.assume_init()
    };
    [usage.ru_utime, usage.ru_stime]
        .iter()
        .map(|it| it.tv_sec as f64 + it.tv_usec as f64 / 1e6)
        .sum()
}
