use std::rc::Rc;

use coretrail_agent::{
    counters,
    kernel::{
        abi::{flag, kind},
        played::{KernelCall, PlayedEvent, errno},
    },
    link::Link,
};
use coretrail_format::Failure;
use coretrail_protocol::reports::stat::{StatProgress, StatReport};

use super::*;

const MS: u64 = 1_000_000;
/// How long the task stays on each CPU.
const RESIDENCY: [u64; 4] = [10 * MS, 20 * MS, 70 * MS, 0];

fn stat(kernel: &PlayedKernel, flags: &str) -> Result<(StatReport, Vec<String>), Failure> {
    let (options, mut notes) = (parse(&format!("{flags} -- true")), Vec::new());
    let report = counters::stat(kernel, &options, &Link::to_terminal()?, &mut |progress| {
        notes.extend(if let StatProgress::Note(note) = progress { Some(note) } else { None });
    })?;
    Ok((report, notes))
}

fn values(report: &StatReport) -> Vec<Option<u64>> {
    report.counters().iter().map(|counter| counter.value).collect()
}

/// A task that migrates. Arm's announced events count 1 a millisecond on little and 10 on big,
/// where they hold a counter for `percent` of the time.
fn migrating(percent: u64) -> PlayedKernel {
    let kernel = big_little();
    kernel.on(move |_, call| {
        let KernelCall::Read(event) = call else { return Ok(()) };
        let (cpus, rate, percent) = match event.leader.as_ref().unwrap_or(event).attr.kind {
            LITTLE => (0..2, 1, 100),
            BIG => (2..4, 10, percent),
            _ => (0..4, 1, 100),
        };
        let cpus = cpus.filter(|&cpu| event.cpu == -1 || event.cpu == cpu);
        let running = cpus.map(|cpu| RESIDENCY[cpu as usize]).sum::<u64>() * percent / 100;
        let count = match (event.attr.kind, event.attr.config) {
            (kind::SOFTWARE, _) => running,
            (_, 0x08 | 0x11) | (BIG, 0x23) => running / MS * rate,
            _ => 0,
        };
        *event.words.borrow_mut() = vec![count, 100 * MS, running];
        Ok(())
    });
    kernel
}

#[test]
fn clusters_are_summed_and_time_elsewhere_is_not_scaled() {
    let events =
        "-e cycles,INST_RETIRED,r11,armv8_cortex_a55/cpu_cycles/,{instructions,task-clock}";
    let (report, notes) = stat(&migrating(100), &format!("-v {events}")).unwrap();
    assert_eq!(values(&report), [730, 730, 730, 30, 730, 100 * MS].map(Some));
    assert!(report.counters().iter().all(|counter| counter.running_fraction == 1.0));
    assert_eq!(report.findings, []);
    assert_eq!(
        notes[0],
        "cycles: armv8_cortex_a55 type=8 config=0x11 inherit, group 0, on CPUs 0-1"
    );
    assert_eq!(
        notes[1],
        "cycles: armv8_cortex_a76 type=9 config=0x11 inherit, group 0, on CPUs 2-3"
    );

    let split =
        |flag: &str| values(&stat(&migrating(100), &format!("-e cycles {flag}")).unwrap().0);
    assert_eq!(split("--per-cluster"), [Some(30), Some(700)]);
    assert_eq!(split("--per-cpu"), [Some(10), Some(20), Some(700), None]);
}

#[test]
fn multiplexing_is_scaled_within_its_own_cluster() {
    let report = stat(&migrating(50), "-e cycles").unwrap().0;
    let counter = &report.counters()[0];
    assert_eq!(
        (counter.value, counter.raw, counter.running_fraction),
        (Some(730), Some(380), 0.65)
    );
    assert_eq!(codes(&report.findings), ["counters-multiplexed"]);

    let report = stat(&migrating(0), "-e cycles,armv8_cortex_a76/cpu_cycles/").unwrap().0;
    assert_eq!(values(&report), [Some(30), None]);
    assert_eq!(codes(&report.findings), ["counter-unavailable"]);
}

#[test]
fn an_event_that_a_core_lacks_is_not_zero() {
    let report =
        stat(&migrating(100), "-e l3d_cache,stalled-cycles-frontend,cache-misses").unwrap().0;
    assert_eq!(values(&report), [None, Some(700), None]);
    let expected = ["event-unsupported", "event-unannounced", "event-partly-supported"];
    assert_eq!(codes(&report.findings), expected);
}

#[test]
fn pmus_of_old_kernels_are_asked_for_their_cpus() {
    let kernel = migrating(100);
    for name in ["armv8_cortex_a55", "armv8_cortex_a76"] {
        kernel.remove(&format!("{PMUS}/{name}/cpus"));
    }
    kernel.on(|_, call| match call {
        KernelCall::Open(e) if matches!((e.attr.kind, e.cpu), (LITTLE, 2..) | (BIG, 0..2)) => {
            errno(libc::ENOENT)
        }
        _ => Ok(()),
    });
    assert_eq!(values(&stat(&kernel, "-e cycles").unwrap().0), [Some(730)]);
}

#[test]
fn a_group_that_cannot_fit_names_the_event_that_was_left_over() {
    let kernel = big_little();
    kernel.on(|kernel, call| {
        let KernelCall::Open(event) = call else { return Ok(()) };
        let leader = event.leader.as_ref().map(|leader| leader.id);
        let joined = |other: &&Rc<PlayedEvent>| {
            leader.is_some() && other.leader.as_ref().map(|leader| leader.id) == leader
        };
        if kernel.events().iter().filter(joined).count() >= 2 {
            errno(libc::EINVAL)
        } else {
            Ok(())
        }
    });
    let failure = stat(&kernel, "-e {cycles,r1},{r1,r2,r3,r4,r5}").unwrap_err();
    let expected = "the group {r1,r2,r3,r4,r5} can never fit the PMU: armv8_cortex_a55 has no \
                    counter left for r4, after 3 others";
    assert_eq!(failure.cause, expected);
}

#[test]
fn terms_tracepoints_and_uncore_events_are_encoded() {
    let kernel = big_little();
    for (file, text) in [
        ("type", "12"),
        ("cpumask", "0"),
        ("format/event", "config:0-3,32-35"),
        ("events/energy", "event=0xa5"),
        ("events/energy.scale", "2.5e-1"),
        ("events/energy.unit", "Joules"),
    ] {
        kernel.file(&format!("{PMUS}/power/{file}"), text);
    }
    kernel.file("/sys/kernel/tracing/events/sched/sched_switch/id", "301");
    kernel.file("/sys/kernel/tracing/events/sched/sched_wakeup/id", "302");
    let events = "armv8_cortex_a76/event=0x4005,long,name=stalls/k,sched:*,power/energy/";
    let (report, notes) = stat(&kernel, &format!("-a -v -e {events}")).unwrap();
    assert_eq!(
        notes,
        [
            "stalls: armv8_cortex_a76 type=9 config=0x4005 config1=0x1 config2=0x0 exclude_user \
             exclude_hv, group 0, on CPUs 2-3",
            "sched:sched_switch: tracepoint type=2 config=0x12d, group 1, on CPUs 0-3",
            "sched:sched_wakeup: tracepoint type=2 config=0x12e, group 2, on CPUs 0-3",
            "power/energy/: power type=12 config=0xa00000005, group 3, on CPU 0",
        ]
    );
    let energy = &report.runs[0].readings[3];
    assert_eq!((&*energy.unit, energy.scale), ("Joules", Some(0.25)));
    assert!(
        kernel.events().iter().all(|event| !event.attr.has(flag::INHERIT) && event.closed.get())
    );

    for (events, says) in [
        ("power/energy/", "add -a"),
        ("sched:sched_swich", "did you mean `sched:sched_switch`"),
        ("armv8_cortex_a55/evnt=1/", "did you mean `event`"),
        ("armv8_cortex_a55/event=0x10000/", "at most 0xffff"),
        ("armv8_cortex_a53/event=1/", "did you mean `armv8_cortex_a55`"),
        ("inst_retierd", "did you mean `inst_retired`"),
        ("MEM_LOAD_RETIRED.L3_MISS", "armv8_cortex_a55/event=0xNNN/"),
    ] {
        let failure = stat(&kernel, &format!("-e {events}")).unwrap_err();
        assert!(failure.remedy.contains(says), "{failure}");
    }
}

#[test]
fn the_list_goes_by_pmu() {
    let report = counters::list(&big_little(), &parse("stall*frontend")).unwrap();
    let mut text = Vec::new();
    report.print(Default::default(), &mut text, &mut std::io::sink()).unwrap();
    let expected = "\
hardware
  stalled-cycles-frontend               or idle-cycles-frontend

armv8_cortex_a55 (CPUs 0-1)
  stall_frontend                        event=0x0023, not announced by the core
  stall_slot_frontend                   event=0x003e, not announced by the core

armv8_cortex_a76 (CPUs 2-3)
  stall_frontend                        event=0x0023
";
    let text = String::from_utf8(text).unwrap();
    assert!(text.starts_with(expected), "{text}");
}
