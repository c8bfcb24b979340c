//! The device is left as it was, and the command is never left running.

use std::time::{Duration, Instant};

use coretrail_agent::{
    coresight::DEVICES,
    kernel::{
        Journal, Kernel, Linux, played::PlayedKernel, process::ChildProcess, tasks::task_state,
    },
};
use coretrail_format::records::WorkloadEnd;

use crate::{
    capture::{record, refused},
    soc::*,
};

#[test]
fn a_dead_agents_journal_is_replayed_and_a_live_ones_is_not() {
    let kernel = PlayedKernel::new(1);
    kernel.file("/sys/knob", "old\n");
    kernel.set_property("debug.knob", "1");
    let mut journal = Journal::new(&kernel);
    for (setting, value) in [("/sys/knob", "new"), ("/sys/knob", "newer"), ("debug.knob", "0")] {
        journal.set(setting, value).unwrap();
    }
    assert!(Journal::recover(&kernel).is_empty());

    // A copy is what SIGKILL leaves: the same lines, and no lock.
    let dir = kernel.state_dir().unwrap();
    let live = std::fs::read_dir(&dir).unwrap().next().unwrap().unwrap().path();
    let (left, text) = (format!("{dir}/journal-left"), std::fs::read_to_string(live).unwrap());
    std::fs::write(&left, format!("another boot{text}")).unwrap();
    assert!(Journal::recover(&kernel).is_empty());
    std::fs::write(&left, text + "/sys/knob\tcut sho").unwrap();
    assert_eq!(Journal::recover(&kernel).len(), 3);
    assert_eq!(kernel.files()["/sys/knob"], b"old\n");
    assert_eq!((&kernel as &dyn Kernel).property("debug.knob").unwrap(), "1");
    drop(journal);
    assert_eq!(std::fs::read_dir(dir).unwrap().count(), 0);
}

#[test]
fn a_sink_that_is_taken_names_its_holder() {
    let kernel = big_little().boot();
    let claim = kernel.claim(&format!("{DEVICES}/tmc_etf0")).unwrap();
    let holder = format!("tmc_etf0 is in use by process {}", std::process::id());
    refused(&kernel, "--etm --sink tmc_etf0 -- true", &[&holder]);
    // The way to the ETR leads through it.
    refused(&kernel, "--etm -- true", &[&holder]);
    assert_eq!(record(&kernel, "--etm --sink tmc_etf1 -- true").cpus_in("tmc_etf1"), [2, 3]);
    drop(claim);
    kernel.file(&format!("{DEVICES}/etm1/enable_source"), "1\n");
    refused(&kernel, "--etm -- true", &["etm1 is tracing already", "echo 0"]);
}

#[test]
fn a_real_lock_names_its_holder() {
    let (kernel, dir) = (Linux::new(), tempfile::tempdir().unwrap());
    let path = dir.path().to_str().unwrap();
    let _claim = kernel.claim(path).unwrap();
    // Some sandboxes have no /proc/locks.
    let listed = !std::fs::read("/proc/locks").unwrap_or_default().is_empty();
    assert_eq!(kernel.claim(path).err(), Some(if listed { std::process::id() } else { 0 }));
}

#[test]
fn the_commands_end_is_told_apart_from_the_agents_doing() {
    let kernel = big_little().boot();
    let end = |line| record(&kernel, line).all::<WorkloadEnd>().remove(0);
    assert_eq!(end("--etm -- false").exit_code, Some(1));
    let stopped = end("--etm --duration 10ms -- sleep 1000");
    assert!(stopped.stopped_by_agent && !stopped.failed());
}

#[test]
fn children_that_ignore_sigterm_end_with_the_command() {
    let script = "trap '' TERM; sleep 1000 & echo $! \"$0\"; wait";
    let mut workload = ChildProcess::prepare(
        &["sh", "-c", script, "$(a b)"].map(String::from),
        &Default::default(),
        None,
    )
    .unwrap();
    workload.release().unwrap();
    let (mut output, deadline) = (Vec::new(), Instant::now() + Duration::from_secs(60));
    let wait = || {
        assert!(Instant::now() < deadline);
        std::thread::sleep(Duration::from_millis(10));
    };
    while !output.ends_with(b"\n") {
        workload.read_output(&mut |_, bytes| output.extend_from_slice(bytes));
        wait();
    }
    let (child, argument) = str::from_utf8(&output).unwrap().split_once(' ').unwrap();
    assert_eq!(argument, "$(a b)\n");
    assert_eq!(workload.finish().signal.as_deref(), Some("SIGKILL"));
    while task_state(&Linux::new(), child.parse().unwrap()).is_some_and(|state| state != b'Z') {
        wait();
    }
}
