//! The process groups that a command's descendants have made for themselves, as `timeout` does.

use std::fs;

use libc::pid_t;

struct ProcessIds {
    pid: pid_t,
    parent: pid_t,
    group: pid_t,
}

fn read(pid: pid_t) -> Option<ProcessIds> {
    let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
    let after_name = &stat[stat.iter().rposition(|&byte| byte == b')')? + 1..];
    let mut fields = std::str::from_utf8(after_name).ok()?.split_whitespace().skip(1);
    Some(ProcessIds {
        pid,
        parent: fields.next()?.parse().ok()?,
        group: fields.next()?.parse().ok()?,
    })
}

/// The groups that are led by a process below `root`.
pub(super) fn groups_below(root: pid_t) -> Vec<pid_t> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    let all: Vec<_> =
        entries.filter_map(|entry| read(entry.file_name().to_str()?.parse().ok()?)).collect();
    let mut waiting = vec![root];
    let mut groups = Vec::new();
    while let Some(parent) = waiting.pop() {
        for child in all.iter().filter(|it| it.parent == parent && it.pid != root) {
            waiting.push(child.pid);
            groups.extend((child.group == child.pid).then_some(child.group));
        }
    }
    groups
}
