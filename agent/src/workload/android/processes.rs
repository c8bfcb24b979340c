//! Finds the processes of an app. They are children of the zygote, so no event is inherited by them.

use std::collections::BTreeSet;

use coretrail_protocol::control::App;

use super::IDS_PER_USER;
use crate::{
    kernel::{Kernel, tasks::status_number},
    link::Link,
};

/// Android gives a process at least this `oom_score_adj` once it is only cached. It may then freeze it.
const CACHED: i64 = 900;
/// What a child of the zygote is called before it takes the name of its app.
const UNNAMED: [&str; 3] = ["zygote", "usap", "<pre-initialized>"];

pub struct AppProcesses {
    package: String,
    /// The user whose copy of the app is meant, or `None` for any.
    user: Option<u32>,
    /// The processes that are known to be something else. A phone has hundreds.
    others: BTreeSet<u32>,
}

impl AppProcesses {
    pub fn of(app: &App) -> Self {
        Self { user: Some(app.user), ..Self::of_any_user(&app.package) }
    }

    pub fn of_any_user(package: &str) -> Self {
        Self { package: package.into(), user: None, others: BTreeSet::new() }
    }

    /// Lists the processes that run now, including those named `PACKAGE:service`.
    pub fn list(&mut self, kernel: &dyn Kernel) -> Vec<u32> {
        let mut found = Vec::new();
        let known = std::mem::take(&mut self.others);
        for pid in kernel.list("/proc").iter().filter_map(|name| name.parse().ok()) {
            let name = if known.contains(&pid) { "?".into() } else { name_of(kernel, pid) };
            let is_own = || self.user.is_none_or(|user| user_of(kernel, pid) == Some(user));
            if name.split(':').next() == Some(&self.package) && is_own() {
                found.push(pid);
            } else if known.contains(&pid) || is_settled(kernel, pid, &name) {
                self.others.insert(pid);
            }
        }
        found
    }

    /// Returns whether the app has no main process, or only a cached one, which `link` is then told.
    pub fn needs_launch(&mut self, kernel: &dyn Kernel, link: &Link) -> bool {
        let main = self.list(kernel).into_iter().find(|&pid| name_of(kernel, pid) == self.package);
        let is_cached = |pid| kernel.signed(&format!("/proc/{pid}/oom_score_adj")) >= Some(CACHED);
        if main.is_some_and(is_cached) {
            link.note(&format!("{} is cached in the background, where Android may freeze it; bringing it to the front", self.package));
        }
        main.is_none_or(is_cached)
    }
}

/// Returns whether a process that is not the app's can no longer become so. An app's process gets its
/// user ID before its name.
fn is_settled(kernel: &dyn Kernel, pid: u32, name: &str) -> bool {
    let is_kernel_thread = || status_number(kernel, pid, "PPid") == Some(2);
    if name.is_empty() {
        is_kernel_thread()
    } else {
        !UNNAMED.iter().any(|it| name.starts_with(it))
    }
}

fn name_of(kernel: &dyn Kernel, pid: u32) -> String {
    let words = kernel.text(&format!("/proc/{pid}/cmdline")).unwrap_or_default();
    words.split('\0').next().unwrap_or_default().into()
}

pub(super) fn user_of(kernel: &dyn Kernel, pid: u32) -> Option<u32> {
    Some(status_number(kernel, pid, "Uid")? / IDS_PER_USER)
}
