//! Faults and limits of real drivers, and advice that must fit the flags that were given.

use std::{cell::Cell, rc::Rc};

use coretrail_agent::{
    coresight::{DEVICES, PMU},
    kernel::{
        EventControl, Kernel,
        abi::{aux, flag, record::AUX},
        played::{KernelCall, PlayedKernel, errno},
    },
};
use coretrail_format::{
    Finding,
    records::{TraceData, TraceUnit},
};

use crate::{capture::record, soc::*};

const BOTH_ETFS: &str = "--etm --no-embed --sink tmc_etf0 --sink tmc_etf1";

fn server(release: &str, cpus: u32) -> PlayedKernel {
    let mut soc = Soc::new(cpus, Links::Connections);
    soc.kernel.system.release = release.into();
    soc.tmc("tmc_etr0", 0);
    soc.cluster(0..cpus, 0x413f_d0c1, A55, etm, "tmc_etr0");
    soc.boot()
}

#[test]
fn a_driver_that_crashes_on_inherited_events_gets_none() {
    for (release, is_faulty) in [("5.4.61-qgki", true), ("5.10.223", false)] {
        let mut soc = big_little();
        soc.kernel.system.release = release.into();
        let kernel = soc.boot();
        let capture = record(&kernel, &format!("{BOTH_ETFS} -- true"));
        let inherits =
            kernel.events().iter().any(|it| it.attr.kind == CS_ETM && it.attr.has(flag::INHERIT));
        assert_eq!(inherits, !is_faulty, "{release}");
        assert_eq!(
            capture.finding("sysfs-mode").is_some_and(|why| why.contains("crash")),
            is_faulty
        );
        assert_eq!(capture.cpus_in("tmc_etf1"), [2, 3]);
    }
}

#[test]
fn a_qualcomm_sink_is_read_while_it_is_enabled() {
    let soc = big_little();
    soc.kernel.remove(&format!("{DEVICES}/tmc_etr0/buffer_size"));
    soc.set("tmc_etr0", "mem_size", "0x100000");
    let kernel = soc.boot();
    kernel.on(|kernel, call| {
        let KernelCall::OpenFile("/dev/tmc_etr0") = call else { return Ok(()) };
        let number = |file: &str| (kernel as &dyn Kernel).number(&format!("{DEVICES}/{file}"));
        if (0..4).all(|cpu| number(&format!("etm{cpu}/enable_source")) == Some(0)) {
            return errno(libc::EPERM);
        }
        assert_eq!(number("tmc_etr0/mem_size"), Some(8 << 20));
        kernel.file("/dev/tmc_etr0", [9; 32]);
        Ok(())
    });
    let capture = record(&kernel, "--etm --no-embed --sysfs --buffer-size 8M -- true");
    assert_eq!(capture.cpus_in("tmc_etr0"), [9]);
    assert_eq!(capture.finding("sink-unreadable"), None);
}

#[test]
fn cpus_with_a_reserved_or_repeated_legacy_id_are_left_out() {
    let kernel = server("5.15.0", 80);
    let capture = record(&kernel, "--etm --no-embed -- true");
    let mut ids: Vec<_> = capture.all::<TraceUnit>().iter().map(|unit| unit.trace_id).collect();
    ids.sort();
    assert_eq!(ids, Vec::from_iter((2..0x70).step_by(2)));
    assert!(capture.finding("cpu-not-traced").unwrap().starts_with("CPUs 48-56,64-79 will not"));
}

#[test]
fn running_out_of_trace_ids_costs_only_the_last_cpus() {
    let kernel = server("6.8.0", 128);
    kernel.on(|_, call| match call {
        KernelCall::MapAux(event, _) if event.cpu >= 111 => errno(libc::ENOMEM),
        _ => Ok(()),
    });
    let capture = record(&kernel, "--etm --no-embed -- true");
    assert_eq!(capture.cpus_in("tmc_etr0"), Vec::from_iter(0..111));
    assert!(capture.finding("cpu-not-traced").unwrap().contains("CPUs 111-127"));
}

#[test]
fn an_old_drivers_snapshot_holds_only_what_was_written() {
    let kernel = two_etf_phone(Links::OldDeviceTree).boot_silent();
    kernel.on(|kernel, call| {
        if let KernelCall::Control(event, EventControl::Disable) = call
            && event.attr.kind == CS_ETM
            && event.cpu == 0
        {
            for byte in 1..=5 {
                let (offset, len) = event.push_aux(&[byte; 16 << 10]).unwrap();
                let words = [(offset + len) % (64 << 10), 64 << 10, aux::OVERWRITE, kernel.now()];
                event.push(AUX, 0, &words.map(u64::to_ne_bytes).concat());
            }
        }
        Ok(())
    });
    let capture = record(&kernel, "--etm --no-embed --snapshot --buffer-size 64K -- true");
    let chunks = capture.with_data::<TraceData>().into_iter().map(|(_, data)| data);
    assert!(chunks.eq((2..=5).map(|byte| vec![byte; 16 << 10])));
}

#[test]
fn whole_cpus_are_kept_out_of_deep_idle_states_while_they_are_traced() {
    for (target, is_kept_awake) in [("-a", true), ("--sysfs", true), ("--timestamps", false)] {
        let kernel = big_little().boot();
        let asked = Rc::new(Cell::new(false));
        let seen = asked.clone();
        kernel.on(move |_, call| {
            seen.set(
                seen.get() || matches!(call, KernelCall::Write("/dev/cpu_dma_latency", "\0\0\0\0")),
            );
            Ok(())
        });
        record(&kernel, &format!("--etm --no-embed {target} -- true"));
        assert_eq!(asked.get(), is_kept_awake, "{target}");
        assert!(kernel.claim("/dev/cpu_dma_latency").is_ok(), "the request outlives the recording");
    }
}

#[test]
fn an_etr_that_got_a_small_buffer_is_emptied_before_it_wraps() {
    let soc = big_little();
    // It runs, holds 1 MiB where 4 MiB were asked for, and is nearly full.
    for (register, value) in
        [("sts", "0x0"), ("rrp", "0x0"), ("rwp", "0xff000"), ("rsz", "0x40000")]
    {
        soc.set("tmc_etr0", &format!("mgmt/{register}"), value);
    }
    let capture = record(&soc.boot(), "--etm --no-embed -C 0,1 --duration 200ms");
    assert!(capture.story().contains(&"flush-pause".into()), "{:?}", capture.story());
}

#[test]
fn a_sink_with_one_user_is_emptied_without_a_pause_if_the_kernel_can() {
    for (release, expected) in [("6.12.0", "32"), ("5.4.0", "flush-pause")] {
        let mut soc = big_little();
        soc.kernel.system.release = release.into();
        let kernel = soc.boot_silent();
        kernel.on(|kernel, call| {
            if let KernelCall::Filter(event, "") = call {
                emit(kernel, event, &[1; 32], 0);
            }
            Ok(())
        });
        let story =
            record(&kernel, "--etm --no-embed -C 0 --flush-interval 5ms --duration 200ms").story();
        assert!(!story.is_empty() && story.iter().all(|it| it == expected), "{release}: {story:?}");
    }
}

#[test]
fn a_trbe_is_chosen_by_its_hash() {
    let kernel = trbe_phone().boot();
    kernel.file(&format!("{PMU}/sinks/trbe7"), "0x77\n");
    record(&kernel, "--etm --no-embed -- true");
    assert_eq!(trace_events(&kernel, 1)[0].attr.config2, 0x77);
}

#[test]
fn no_finding_warns_of_cpus_that_the_command_is_pinned_away_from() {
    let kernel = big_little().boot();
    for flags in ["--sink tmc_etf0", "--return-stack"] {
        let findings = |pin: &str| {
            record(&kernel, &format!("--etm --no-embed {flags} {pin}-- true")).all::<Finding>()
        };
        assert!(findings("")[0].fix.contains("--pin 0-1"), "{flags}");
        assert_eq!(findings("--pin 0-1 "), [], "{flags}");
        assert!(!findings("--pin 0,3 ")[0].fix.contains("--pin"), "{flags}");
    }
}

#[test]
fn qualcomms_etr_is_never_switched_by_two_threads() {
    for is_qualcomm in [false, true] {
        let soc = big_little();
        if is_qualcomm {
            soc.set("tmc_etr0", "out_mode", "mem");
        }
        let kernel = soc.boot();
        record(&kernel, "--etm --no-embed --snapshot -- true");
        // Events that threads inherit start and stop the sink inside the context switch.
        assert_eq!(trace_events(&kernel, 1)[0].attr.has(flag::INHERIT), !is_qualcomm);
    }
}

#[test]
fn a_driver_that_may_trace_the_wrong_id_register_gets_timestamps() {
    for knows_el2 in [false, true] {
        let kernel = big_little().boot();
        if !knows_el2 {
            kernel.remove(&format!("{PMU}/format/contextid1"));
            kernel.remove(&format!("{PMU}/format/contextid2"));
        }
        let configuration = record(&kernel, "--etm --no-embed -- true").register(0, "TRCCONFIGR");
        assert_eq!(configuration >> 11 & 1 == 1, !knows_el2);
    }
}

#[test]
fn the_registers_of_a_sink_that_no_cpu_reaches_are_left_alone() {
    let mut soc = big_little();
    soc.tmc("tmc_etf_modem", 4096);
    let kernel = soc.boot();
    kernel.on(|_, call| {
        if let KernelCall::OpenFile(path) = call {
            assert!(!path.contains("tmc_etf_modem/mgmt"), "{path} was read");
        }
        Ok(())
    });
    assert_eq!(record(&kernel, "--etm --no-embed -- true").cpus_in("tmc_etr0"), [0, 1, 2, 3]);
}

#[test]
fn the_unused_part_of_an_etb_is_neither_trace_nor_a_wrap() {
    let mut soc = Soc::new(1, Links::Connections);
    soc.tmc("etb0", 0);
    soc.kernel.remove(&format!("{DEVICES}/etb0/mgmt/rsz"));
    soc.set("etb0", "mgmt/rdp", "0x400");
    soc.cluster(0..1, 0x410f_d051, A55, etm, "etb0");
    let kernel = soc.boot();
    kernel.on(|kernel, call| {
        if let KernelCall::OpenFile("/dev/etb0") = call {
            kernel.file("/dev/etb0", [&[7; 20][..], &[0; 4076]].concat());
        }
        Ok(())
    });
    let capture = record(&kernel, "--etm --no-embed --sysfs --flush-interval 10s -- true");
    assert_eq!(capture.story(), ["32"]);
}

#[test]
fn a_filter_that_overlayfs_would_defeat_is_named() {
    for (release, folder, is_defeated) in
        [("6.1.0", "/usr", true), ("6.1.0", "/data", false), ("6.12.0", "/usr", false)]
    {
        let mut soc = big_little();
        soc.kernel.system.release = release.into();
        let kernel = soc.boot();
        kernel.file("/proc/self/mounts", "overlay / overlay rw 0 0\n/dev/sda1 /data ext4 rw 0 0\n");
        kernel.file(&format!("{folder}/app"), [0; 64]);
        let capture = record(&kernel, &format!("--etm --no-embed --filter {folder}/app -- true"));
        let finding = capture.finding("option-unsupported");
        assert_eq!(finding.is_some_and(|it| it.contains("overlayfs")), is_defeated, "{folder}");
    }
}
