//! Reads from `/proc` what existed before the recording, since no event reports that.

use coretrail_format::{
    Finding, FindingCode,
    records::{Comm, Switch},
    text::counted,
};

use super::SidebandRecorder;
use crate::{
    device::access,
    kernel::tasks::{running_on, threads_of},
    record::maps::mappings,
    workload::{ObservedTarget, Task},
};

impl SidebandRecorder<'_> {
    /// Records the threads and the maps that processes have now.
    pub fn describe(&mut self, target: &ObservedTarget, pids: Vec<u32>) {
        let kernel = self.kernel;
        let is_android = kernel.is_android();
        let mut hidden = 0;
        for pid in pids {
            for tid in threads_of(kernel, pid) {
                self.activity.found(Task { pid, tid });
                let name = kernel.text(&format!("/proc/{pid}/task/{tid}/comm")).unwrap_or_default();
                // The kernel keeps only the last 15 characters of an app's name.
                let whole = (is_android && tid == pid)
                    .then(|| kernel.text(&format!("/proc/{pid}/cmdline")))
                    .flatten();
                let name = whole
                    .filter(|it| it.ends_with(&name) && !it.contains(['/', '\0']))
                    .unwrap_or(name);
                self.batch.comms.push(Comm { time: 0, pid, tid, name, exec: false });
            }
            let mut add = |mapping| self.batch.maps.push(self.images.map(&mapping));
            if !mappings(kernel, pid, &mut add) && kernel.exists(&format!("/proc/{pid}")) {
                hidden += 1;
            }
            self.drain();
        }
        // No switch is recorded for a thread that is running as its events are enabled.
        for task in target.tasks.iter().filter(|_| !self.cpu_wide) {
            if let Some(cpu) = running_on(kernel, task.tid) {
                self.activity.switch(cpu, 1, true);
                self.batch.switches.push(Switch {
                    time: 0,
                    cpu,
                    pid: task.pid,
                    tid: task.tid,
                    out: false,
                });
            }
        }
        if hidden > 0 {
            let message =
                format!("the maps of {} cannot be read", counted(hidden, "running program"));
            let fix = match kernel.system().uid {
                0 => {
                    "give the agent CAP_SYS_PTRACE; a container or SELinux may withhold it from root"
                }
                _ => access::AS_ROOT,
            };
            self.link.send(&Finding::new(FindingCode::MapsUnreadable, message, fix), &[]);
        }
    }
}
