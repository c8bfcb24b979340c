//! Settings that the agent changes, and puts back.
//!
//! Each old value reaches a file before the change is made. The file is locked while its agent
//! lives, so one that is unlocked was left by an agent that was killed, and the next run replays it.

use std::{
    fs::{self, File, OpenOptions},
    io::{self, Write},
    sync::atomic::{AtomicU32, Ordering},
    thread::sleep,
    time::Duration,
};

use rustix::process::Signal;

use super::{Kernel, linux, signals::send_signal, tasks::task_state};

const BOOT_ID: &str = "/proc/sys/kernel/random/boot_id";
const CONTINUE: &str = "a stopped process";
const LEFT_FILE: &str = "a temporary file";

/// Restores what it changed, newest first, when it is dropped.
pub struct Journal<'k> {
    kernel: &'k dyn Kernel,
    /// A path, or the name of an Android property; and the value to put back.
    undo: Vec<(String, String)>,
    file: Option<(String, File)>,
}

impl<'k> Journal<'k> {
    pub fn new(kernel: &'k dyn Kernel) -> Self {
        Self { kernel, undo: Vec::new(), file: None }
    }

    /// Undoes what killed agents left changed, and returns the names of those settings.
    pub fn recover(kernel: &dyn Kernel) -> Vec<String> {
        let mut restored = Vec::new();
        let Ok(dir) = kernel.state_dir() else { return restored };
        for name in linux::list(&dir).iter().rev().filter(|name| name.starts_with("journal-")) {
            let path = format!("{dir}/{name}");
            let Ok(file) = File::open(&path) else { continue };
            if linux::try_lock(&file).is_err() {
                continue;
            }
            let text = fs::read_to_string(&path).unwrap_or_default();
            let Some((boot, entries)) = text.split_once('\n') else { continue };
            // A reboot has reset everything already.
            if boot == kernel.text(BOOT_ID).unwrap_or_default() {
                let whole = entries.split_inclusive('\n').filter_map(|l| l.strip_suffix('\n'));
                for (setting, value) in whole.rev().filter_map(|line| line.split_once('\t')) {
                    if apply(kernel, setting, value).is_ok() {
                        restored.push(setting.into());
                    }
                }
            }
            let _ = fs::remove_file(path);
        }
        restored
    }

    /// Sets a sysfs or sysctl file, or an Android property if `setting` is not an absolute path.
    pub fn set(&mut self, setting: &str, value: &str) -> io::Result<()> {
        let old = match setting.starts_with('/') {
            true => String::from_utf8_lossy(&self.kernel.read(setting)?).trim().into(),
            false => self.kernel.property(setting).unwrap_or_default(),
        };
        if old == value { Ok(()) } else { self.set_with_undo(setting, value, &old) }
    }

    /// Sets a file that does not read back as it was written. Writing `undo` restores it.
    pub fn set_with_undo(&mut self, setting: &str, value: &str, undo: &str) -> io::Result<()> {
        self.remember(setting, undo)?;
        apply(self.kernel, setting, value)
    }

    /// Arranges for `undo` to be written to `setting` at the end, without changing it now.
    pub fn remember(&mut self, setting: &str, undo: &str) -> io::Result<()> {
        let file = match &mut self.file {
            Some((_, file)) => file,
            None => &mut self.file.insert(create(self.kernel)?).1,
        };
        file.write_all(format!("{setting}\t{undo}\n").as_bytes())?;
        self.undo.push((setting.into(), undo.into()));
        Ok(())
    }

    /// Has the next run wake process `pid`, should this one be killed while holding it still.
    pub fn remember_to_continue(&mut self, pid: u32) -> io::Result<()> {
        self.remember(CONTINUE, &pid.to_string())?;
        self.undo.pop();
        Ok(())
    }

    /// Has one of Android's tools remove a file at the end. No word of `command` may hold a space.
    pub fn remember_to_run(&mut self, command: &[&str]) -> io::Result<()> {
        self.remember(LEFT_FILE, &command.join(" "))
    }

    /// Restores all settings now, and returns those that could not be restored.
    pub fn restore(&mut self) -> Vec<String> {
        let mut refused = Vec::new();
        while let Some((setting, value)) = self.undo.pop() {
            let failed = apply(self.kernel, &setting, &value).is_err();
            if failed && self.kernel.text(&setting).is_none_or(|now| now != value) {
                refused.push(setting);
            }
        }
        if let Some((path, _locked)) = self.file.take() {
            let _ = fs::remove_file(path);
        }
        refused
    }
}

impl Drop for Journal<'_> {
    fn drop(&mut self) {
        self.restore();
    }
}

fn create(kernel: &dyn Kernel) -> io::Result<(String, File)> {
    static COUNT: AtomicU32 = AtomicU32::new(0);
    let dir = kernel.state_dir()?;
    let count = COUNT.fetch_add(1, Ordering::Relaxed);
    // Names sort by age, so that several journals are undone in the right order.
    let path = format!("{dir}/journal-{:020}-{}-{count}", kernel.now(), std::process::id());
    let mut file = OpenOptions::new().write(true).create_new(true).open(&path)?;
    // Another agent's recovery may hold the empty file for a moment.
    while linux::try_lock(&file).is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock) {
        std::thread::yield_now();
    }
    file.write_all(format!("{}\n", kernel.text(BOOT_ID).unwrap_or_default()).as_bytes())?;
    Ok((path, file))
}

fn apply(kernel: &dyn Kernel, setting: &str, value: &str) -> io::Result<()> {
    if setting == CONTINUE {
        let pid = value.parse().ok().filter(|&pid| task_state(kernel, pid) == Some(b'T'));
        return pid
            .map(|pid| send_signal(pid as i32, Signal::CONT))
            .ok_or(io::ErrorKind::NotFound.into());
    }
    if setting == LEFT_FILE {
        return kernel.run(&Vec::from_iter(value.split(' '))).map(drop);
    }
    if !setting.starts_with('/') {
        return kernel.run(&["/system/bin/setprop", setting, value]).map(drop);
    }
    // For a moment after an event is closed, its driver still reports the settings as busy.
    for _ in 0..50 {
        match kernel.write(setting, value) {
            Err(error) if error.raw_os_error() == Some(libc::EBUSY) => {
                sleep(Duration::from_millis(10))
            }
            result => return result,
        }
    }
    kernel.write(setting, value)
}
