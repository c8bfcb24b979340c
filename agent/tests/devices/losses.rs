//! Every byte is in the capture or in a loss, and each loss stands where it happened.

use std::{cell::Cell, io::Read, sync::mpsc};

use coretrail_agent::{
    device::CPU_DIR,
    kernel::{
        EventControl, Kernel,
        abi::{
            aux, flag,
            misc::SWITCH_OUT,
            record::{EXIT, FORK, LOST, SWITCH},
        },
        played::{KernelCall, PlayedEvent, PlayedKernel, errno},
    },
    link::Link,
};
use coretrail_format::records::{LossReason, TraceData, TraceLoss};

use crate::{
    capture::{Capture, options, record},
    soc::*,
};

/// Calls `action` the first time that a trace event gets `control`.
fn at_first(
    kernel: &PlayedKernel,
    control: EventControl,
    action: impl Fn(&PlayedKernel, &PlayedEvent) + 'static,
) {
    let done = Cell::new(false);
    kernel.on(move |kernel, call| {
        if let KernelCall::Control(event, given) = call
            && event.attr.kind == CS_ETM
            && given == control
            && !done.replace(true)
        {
            action(kernel, event);
        }
        Ok(())
    });
}

/// Gives the event with `flag` on `cpu` a record of thread 0, later than any before it.
fn push_sideband(kernel: &PlayedKernel, flag: u64, cpu: i32, kind: u32, misc: u16) {
    std::thread::sleep(std::time::Duration::from_micros(10));
    let body = [0, 0, kernel.now(), 0, kernel.now()].map(u64::to_ne_bytes).concat();
    let events = kernel.events();
    let event = events.iter().find(|event| event.attr.has(flag) && event.cpu == cpu).unwrap();
    assert!(event.push(kind, misc, &body));
}

/// With kernel trace, the events follow the threads, so the race on a shared sink is possible.
const MAY_RACE: &str = "--etm --kernel --flush-interval 1h -- true";
const ONE_CPU: &str = "--etm --no-embed -C 0 --flush-interval 1h";

#[test]
fn a_wrap_lies_before_its_chunk_and_the_event_is_enabled_again() {
    let kernel = big_little().boot_silent();
    let enables = Cell::new(0);
    kernel.on(move |kernel, call| {
        match call {
            KernelCall::Control(event, EventControl::Enable) if event.attr.kind == CS_ETM => {
                match enables.replace(enables.get() + 1) {
                    0 => {
                        emit(kernel, event, &[1; 32], 0);
                        emit(kernel, event, &[2; 64 << 10], aux::TRUNCATED);
                    }
                    _ => emit(kernel, event, &[3; 48], 0),
                }
            }
            _ => {}
        }
        Ok(())
    });
    let capture = record(&kernel, &format!("{ONE_CPU} --sink tmc_etf0 --duration 500ms"));
    assert_eq!(capture.story(), ["32", "wrap", "65536", "flush-pause", "48"]);
    let follows: Vec<_> = capture.all::<TraceData>().iter().map(|data| data.follows_loss).collect();
    assert_eq!(follows, [false, true, true]);
}

#[test]
fn a_full_ring_and_bytes_without_a_record_are_counted() {
    let kernel = big_little().boot_silent();
    at_first(&kernel, EventControl::Disable, |kernel, event| {
        event.push_aux(&[0; 4096]);
        emit(kernel, event, &[1; 40 << 10], 0);
        emit(kernel, event, &[2; 40 << 10], 0);
    });
    let capture = record(&kernel, &format!("{ONE_CPU} --sink tmc_etf0 --buffer-size 64K -- true"));
    assert_eq!(capture.story()[..4], ["full-ring", "40960", "full-ring", "20480"]);
    assert_eq!(capture.all::<TraceLoss>()[0].bytes, Some(4096));
}

#[test]
fn a_cpu_that_joins_a_sink_as_it_is_emptied_is_a_loss_and_the_stale_buffer_is_dropped() {
    let kernel = big_little().boot_silent();
    at_first(&kernel, EventControl::Disable, |kernel, _| {
        let push = |flag, cpu, kind, misc| push_sideband(kernel, flag, cpu, kind, misc);
        push(flag::TASK, 0, FORK, 0);
        push(flag::CONTEXT_SWITCH, 0, SWITCH, SWITCH_OUT);
        push(flag::CONTEXT_SWITCH, 1, SWITCH, 0);
        let trace = trace_events(kernel, 4);
        emit(kernel, &trace[0], &[1; 64], 0);
        push(flag::CONTEXT_SWITCH, 1, SWITCH, SWITCH_OUT);
        emit(kernel, &trace[1], &[1; 64], 0);
        emit(kernel, &trace[1], &[2; 32], 0);
    });
    let capture = record(&kernel, MAY_RACE);
    assert_eq!(capture.story(), ["64", "sink-stopped", "sink-stale", "32"]);
}

#[test]
fn lost_switches_may_hide_a_race_and_later_ones_still_count() {
    let kernel = big_little().boot_silent();
    at_first(&kernel, EventControl::Disable, |kernel, _| {
        let switch = |cpu, misc| push_sideband(kernel, flag::CONTEXT_SWITCH, cpu, SWITCH, misc);
        let trace = trace_events(kernel, 4);
        let run = |cpu: usize, trace_len| {
            switch(cpu as i32, 0);
            switch(cpu as i32, SWITCH_OUT);
            emit(kernel, &trace[cpu], &vec![1; trace_len], 0);
        };
        // The agent has switched CPU 0 off by now.
        run(2, 16);
        push_sideband(kernel, flag::CONTEXT_SWITCH, 1, LOST, 0);
        run(1, 32);
        run(2, 48);
        switch(2, 0);
        switch(2, SWITCH_OUT);
        run(1, 64);
    });
    let capture = record(&kernel, MAY_RACE);
    assert_eq!(capture.story(), ["16", "sink-stopped", "32", "48", "sink-stopped", "64"]);
}

#[test]
fn a_run_without_a_sink_is_a_loss_even_if_its_exit_is_read_first() {
    let kernel = big_little().boot_silent();
    at_first(&kernel, EventControl::Disable, |kernel, _| {
        push_sideband(kernel, flag::CONTEXT_SWITCH, 3, SWITCH, 0);
        push_sideband(kernel, flag::TASK, 3, EXIT, 0);
    });
    let capture = record(&kernel, "--etm --sink tmc_etf0 --flush-interval 1h -- true");
    let loss = capture.all::<TraceLoss>().pop().unwrap();
    assert_eq!((loss.reason, loss.cpus), (LossReason::NO_SINK, vec![3]));
}

#[test]
fn trbe_loses_what_follows_a_chunk() {
    let kernel = trbe_phone().boot_silent();
    at_first(&kernel, EventControl::Disable, |kernel, event| {
        emit(kernel, event, &[], aux::FORMAT_RAW);
        emit(kernel, event, &[1; 100], aux::FORMAT_RAW | aux::COLLISION);
        event.push_aux(&[0x70; 28]);
        emit(kernel, event, &[1; 7], aux::FORMAT_RAW);
    });
    assert_eq!(record(&kernel, &format!("{ONE_CPU} -- true")).story(), ["100", "ring-end", "7"]);
}

#[test]
fn a_trbe_is_switched_off_and_on_after_a_full_ring_or_lost_records() {
    for loses_records in [false, true] {
        let kernel = trbe_phone().boot_silent();
        let enables = Cell::new(0);
        kernel.on(move |kernel, call| {
            let KernelCall::Control(event, EventControl::Enable) = call else { return Ok(()) };
            // As in Linux 6.12, an event that the driver has stopped still counts as enabled.
            if event.attr.kind == CS_ETM && !event.enabled.get() {
                match enables.replace(enables.get() + 1) {
                    0 if loses_records => {
                        assert!(event.push(
                            LOST,
                            0,
                            &[0, 3, kernel.now()].map(u64::to_ne_bytes).concat()
                        ))
                    }
                    0 => emit(kernel, event, &[1; 64 << 10], aux::FORMAT_RAW | aux::TRUNCATED),
                    _ => emit(kernel, event, &[2; 48], aux::FORMAT_RAW),
                }
            }
            Ok(())
        });
        let story =
            record(&kernel, &format!("{ONE_CPU} --buffer-size 64K --duration 300ms")).story();
        assert_eq!(story[usize::from(!loses_records)..], ["full-ring", "48"]);
    }
}

#[test]
fn the_pause_of_a_restart_follows_the_chunk_that_switching_off_gave() {
    let kernel = trbe_phone().boot_silent();
    let step = Cell::new(0);
    kernel.on(move |kernel, call| {
        let KernelCall::Control(event, control) = call else { return Ok(()) };
        let (data, flags): (&[u8], _) = match (step.get(), control) {
            _ if event.attr.kind != CS_ETM => return Ok(()),
            (0, EventControl::Enable) => (&[1; 1000], aux::TRUNCATED),
            // A flush has started the unit again in the meantime.
            (1, EventControl::Disable) => (&[2; 32], 0),
            (2, EventControl::Enable) => (&[3; 48], 0),
            _ => return Ok(()),
        };
        step.set(step.get() + 1);
        emit(kernel, event, data, aux::FORMAT_RAW | flags);
        Ok(())
    });
    let story = record(&kernel, &format!("{ONE_CPU} --buffer-size 64K --duration 300ms")).story();
    assert_eq!(story, ["1000", "full-ring", "32", "full-ring", "48"]);
}

#[test]
fn a_unit_that_never_starts_is_reported_and_retried_without_spinning() {
    let kernel = big_little().boot_silent();
    kernel.on(|kernel, call| {
        if let KernelCall::Control(event, EventControl::Enable) = call
            && event.attr.kind == CS_ETM
        {
            emit(kernel, event, &[], aux::TRUNCATED);
        }
        Ok(())
    });
    let capture = record(&kernel, &format!("{ONE_CPU} --duration 100ms"));
    assert_eq!(capture.story(), ["start-failed"]);
    assert!(capture.finding("trace-start-failed").unwrap().contains("CPU 0 into tmc_etr0"));
    assert!(capture.finding("no-trace").is_some());
}

#[test]
fn a_snapshot_keeps_the_newest_ringful() {
    let kernel = big_little().boot_silent();
    at_first(&kernel, EventControl::Disable, |kernel, event| {
        (1..=5).for_each(|byte| emit(kernel, event, &[byte; 24 << 10], 0));
    });
    let capture = record(&kernel, "--etm --no-embed -C 0 --snapshot --buffer-size 64K -- true");
    assert_eq!(capture.story(), ["snapshot", "16384", "24576", "24576"]);
    assert_eq!(capture.cpus_in("tmc_etr0"), [3, 4, 5]);
    assert_eq!(capture.all::<TraceLoss>()[0].bytes, Some(56 << 10));
}

/// Records a snapshot of 64 KiB. Each start of the TRBE gives the next chunks, whose sizes are in KiB.
/// After all but the last of those, the driver stops the TRBE.
fn snapshot_of_a_trbe(starts: &'static [&'static [usize]]) -> Vec<String> {
    let (kernel, rest) = (trbe_phone().boot_silent(), Cell::new(starts));
    kernel.on(move |kernel, call| {
        if let KernelCall::Control(event, EventControl::Enable) = call
            && event.attr.kind == CS_ETM
            && !event.enabled.get()
            && let [sizes, later @ ..] = rest.get()
        {
            rest.set(later);
            for (index, size) in sizes.iter().enumerate() {
                let stops = index + 1 == sizes.len() && !later.is_empty();
                let flags = aux::FORMAT_RAW | if stops { aux::TRUNCATED } else { 0 };
                emit(kernel, event, &vec![1; size << 10], flags);
            }
        }
        Ok(())
    });
    record(&kernel, "--etm --no-embed -C 0 --snapshot --buffer-size 64K --duration 300ms").story()
}

#[test]
fn a_snapshot_of_a_trbe_keeps_its_size_whatever_the_chunks() {
    assert_eq!(snapshot_of_a_trbe(&[&[128], &[4]]), ["snapshot", "61440", "full-ring", "4096"]);
    assert_eq!(snapshot_of_a_trbe(&[&[4, 60], &[32], &[64]]), ["snapshot", "65536"]);
}

#[test]
fn a_small_snapshot_survives_an_agent_that_is_late_by_many_times_its_size() {
    assert_eq!(snapshot_of_a_trbe(&[&[2048, 4]]), ["snapshot", "61440", "4096"]);
}

#[test]
fn a_cpu_that_comes_online_is_a_loss() {
    let kernel = big_little().boot();
    let online = format!("{CPU_DIR}/online");
    kernel.file(&online, "0-2\n");
    at_first(&kernel, EventControl::Disable, move |kernel, _| kernel.file(&online, "0-3\n"));
    let capture = record(&kernel, "--etm -- true");
    let loss = capture.all::<TraceLoss>().pop().unwrap();
    assert_eq!((loss.reason, loss.cpus), (LossReason::CPU_HOTPLUG, vec![3]));
    assert!(capture.finding("cpu-hotplug").unwrap().starts_with("CPU 3 came online"));
}

#[test]
fn a_link_that_takes_nothing_fills_the_spool_and_then_costs_counted_chunks() {
    assert!(kept_through_a_stuck_link("--spool-memory 0") <= 8);
    assert!(
        (14..=18).contains(&kept_through_a_stuck_link(
            "--spool-memory 6M --spool-disk 7M --spool-dir ."
        ))
    );
    assert_eq!(kept_through_a_stuck_link("--spool-memory 32M"), 24);
}

/// Makes 24 chunks of 1 MiB before the link takes any, and returns how many reach the capture.
fn kept_through_a_stuck_link(flags: &str) -> usize {
    const CHUNK: usize = 1 << 20;
    const CHUNKS: usize = 24;
    let dir = tempfile::tempdir().unwrap();
    let fifo = dir.path().join("link");
    assert!(std::process::Command::new("mkfifo").arg(&fifo).status().unwrap().success());
    let (resume, resumed) = mpsc::channel();
    let reader = std::thread::spawn({
        let fifo = fifo.clone();
        move || {
            let (mut file, mut bytes) = (std::fs::File::open(fifo).unwrap(), Vec::new());
            resumed.recv().unwrap();
            file.read_to_end(&mut bytes).unwrap();
            bytes
        }
    });
    let kernel = big_little().boot_silent();
    // The target is this process, which "exits" once all the trace is made.
    let (pid, made) = (std::process::id(), Cell::new(0));
    kernel.on(move |kernel, call| {
        if let KernelCall::Filter(event, _) | KernelCall::Control(event, EventControl::Disable) =
            call
            && event.attr.kind == CS_ETM
            && event.cpu == 0
            && made.replace(made.get() + 1) < CHUNKS
        {
            emit(kernel, event, &vec![7; CHUNK], 0);
            if made.get() == CHUNKS {
                kernel.file(&format!("/proc/{pid}/status"), "");
                resume.send(()).unwrap();
            }
        }
        Ok(())
    });
    kernel.on(|_, call| match call {
        // Without switch records, every interval counts as busy.
        KernelCall::Open(event) if event.attr.has(flag::CONTEXT_SWITCH) => errno(libc::EINVAL),
        _ => Ok(()),
    });
    let link = Link::to_file(&fifo).unwrap();
    let options = options(&format!("--etm --no-embed --flush-interval 1ms {flags} -t {pid}"));
    coretrail_agent::record::run(&kernel, &options, &link).unwrap();
    link.finish().unwrap();
    let capture = Capture(reader.join().unwrap());

    let kept: usize = capture.with_data::<TraceData>().iter().map(|(_, data)| data.len()).sum();
    let losses = capture.all::<TraceLoss>();
    let slow = losses.iter().filter(|loss| loss.reason == LossReason::SLOW_LINK);
    let dropped: u64 = slow.map(|loss| loss.bytes.unwrap()).sum();
    assert_eq!(kept + dropped as usize, CHUNKS * CHUNK);
    kept / CHUNK
}
