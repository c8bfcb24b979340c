//! What procfs says about processes and threads.

use super::Kernel;

pub fn threads_of(kernel: &dyn Kernel, pid: u32) -> Vec<u32> {
    kernel.list(&format!("/proc/{pid}/task")).iter().filter_map(|name| name.parse().ok()).collect()
}

/// The letter that `ps` shows for a thread, such as `R` or `T`.
pub fn task_state(kernel: &dyn Kernel, tid: u32) -> Option<u8> {
    let stat = kernel.read(&format!("/proc/{tid}/task/{tid}/stat")).ok()?;
    stat.get(stat.iter().rposition(|&byte| byte == b')')? + 2).copied()
}

/// The folder in `/proc` that shows a process's memory and files. The leader's own is empty once it
/// has exited ahead of the other threads.
pub fn process_folder(kernel: &dyn Kernel, pid: u32) -> String {
    let is_zombie = |tid| task_state(kernel, tid) == Some(b'Z');
    let others = if is_zombie(pid) { threads_of(kernel, pid) } else { Vec::new() };
    format!("/proc/{}", others.into_iter().find(|&tid| !is_zombie(tid)).unwrap_or(pid))
}

/// Returns the process that thread `tid` belongs to.
pub fn process_of(kernel: &dyn Kernel, tid: u32) -> Option<u32> {
    let status = kernel.text(&format!("/proc/{tid}/status"))?;
    status.lines().find_map(|line| line.strip_prefix("Tgid:")?.trim().parse().ok())
}

/// The CPU that a thread is running on, or waiting for.
pub fn running_on(kernel: &dyn Kernel, tid: u32) -> Option<u32> {
    let stat = kernel.text(&format!("/proc/{tid}/task/{tid}/stat"))?;
    let mut fields = stat.rsplit_once(") ")?.1.split(' ');
    fields.next().filter(|&state| state == "R")?;
    fields.nth(35)?.parse().ok()
}

/// Returns the first number in a line of a process's status, such as `Uid` or `PPid`.
pub fn status_number(kernel: &dyn Kernel, pid: u32, field: &str) -> Option<u32> {
    let status = kernel.text(&format!("/proc/{pid}/status"))?;
    let line = status.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':'))?;
    line.split_ascii_whitespace().next()?.parse().ok()
}

/// Whether a process is the first of a PID namespace below the agent's.
pub fn leads_namespace(kernel: &dyn Kernel, pid: u32) -> bool {
    let status = kernel.text(&format!("/proc/{pid}/status")).unwrap_or_default();
    status.lines().any(|line| line.starts_with("NSpid:") && line.ends_with("\t1"))
}
