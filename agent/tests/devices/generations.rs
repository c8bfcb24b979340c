//! Each generation of the driver, and each shape of hardware.

use coretrail_agent::{
    coresight::{DEVICES, PMU},
    device::{CPU_DIR, Device},
    doctor,
    kernel::played::{KernelCall, PlayedKernel, errno},
};
use coretrail_format::records::{self, TraceClock, TraceData, TraceId, TraceUnit};
use coretrail_protocol::options::Format;

use crate::{
    capture::{record, refused},
    soc::*,
};

fn report(kernel: &PlayedKernel) -> String {
    let mut text = Vec::new();
    doctor::run(kernel, None).print(Format::Text, &mut text).unwrap();
    String::from_utf8(text).unwrap()
}

#[test]
fn the_two_etf_phone_on_4_9_traces_both_clusters_at_once() {
    for links in [Links::OldDeviceTree, Links::Hidden] {
        let kernel = two_etf_phone(links).boot();
        let before = kernel.files();
        let capture = record(&kernel, "--etm --cycles -- true");
        assert_eq!(capture.cpus_in("1e005000.etf1"), [0, 1, 2, 3]);
        assert_eq!(capture.cpus_in("1e004000.etf0"), [4, 5, 6, 7]);
        let ids: Vec<_> = capture.all::<TraceUnit>().iter().map(|unit| unit.trace_id).collect();
        assert_eq!(ids, [16, 18, 20, 22, 24, 26, 28, 30]);
        // The report's own request, and what the hardware made of it.
        assert_eq!(trace_events(&kernel, 1)[0].attr.config, 0x1000_1000);
        assert_eq!(capture.register(4, "TRCCONFIGR"), 0x800);
        assert_eq!(capture.register(4, "TRCIDR8"), 6);
        assert!(capture.finding("option-unsupported").unwrap().contains("--cycles"));
        let cpus = &capture.all::<records::Device>()[0].cpus;
        assert_eq!((&*cpus[0].cluster, &*cpus[0].core), ("little", "Cortex-A55"));
        assert_eq!((&*cpus[7].cluster, &*cpus[7].core), ("big", "Exynos-M3"));
        assert_eq!(kernel.files(), before);
        refused(
            &kernel,
            "--etm --sink 1e004000.etf0 -C 0-3 -- true",
            &["cannot reach", "1e005000.etf1 (CPUs 0-3)"],
        );
    }
}

#[test]
fn whole_cpus_on_4_9_go_through_sysfs_as_a_sink_takes_one_writer() {
    let kernel = two_etf_phone(Links::OldDeviceTree).boot();
    let capture = record(&kernel, "--etm -a --no-embed -- true");
    assert!(capture.finding("sysfs-mode").unwrap().contains("one CPU at a time"));
    assert_eq!(capture.cpus_in("1e005000.etf1"), [0, 1, 2, 3]);
    assert_eq!(capture.cpus_in("1e004000.etf0"), [4, 5, 6, 7]);
}

#[test]
fn an_absent_or_broken_pmu_falls_back_to_sysfs() {
    let absent = two_etf_phone(Links::Hidden).boot();
    absent.remove(PMU);
    let broken = two_etf_phone(Links::OldDeviceTree).boot();
    broken
        .on(|_, call| if let KernelCall::MapAux(..) = call { errno(libc::ENOMEM) } else { Ok(()) });
    for (kernel, why) in [(absent, "no cs_etm PMU"), (broken, "cs_etm refuses")] {
        let settings = || {
            kernel.files().into_iter().filter(|file| file.0.starts_with("/sys")).collect::<Vec<_>>()
        };
        let before = settings();
        let capture = record(&kernel, "--etm --no-embed -- true");
        assert!(capture.finding("sysfs-mode").unwrap().contains(why));
        assert_eq!(capture.cpus_in("1e004000.etf0"), [4, 5, 6, 7]);
        assert_eq!(settings(), before);
        assert!(report(&kernel).contains("CPU 4 traced 16 B into 1e004000.etf0, in sysfs mode"));
    }
}

#[test]
fn sinks_are_planned_so_that_no_etf_is_both_sink_and_link() {
    let kernel = big_little().boot();
    let capture = record(&kernel, "--etm -- true");
    assert_eq!(capture.sinks(), ["tmc_etr0"; 4]);
    assert_eq!(capture.register(0, "TRCCONFIGR"), 0x40, "one sink needs no timestamps");
    let capture = record(&kernel, "--etm --sink tmc_etr0 --sink tmc_etf0 -- true");
    assert_eq!(capture.sinks(), ["tmc_etf0", "tmc_etf0", "tmc_etr0", "tmc_etr0"]);
    assert_eq!(capture.register(0, "TRCCONFIGR"), 0x840);
    refused(
        &kernel,
        "--etm --sink tmc_etr0 --sink tmc_etf0 --sink tmc_etf1 -- true",
        &["nearer sink"],
    );
    refused(
        &kernel,
        "--etm --sink tmc_etf9 -- true",
        &["no sink named tmc_etf9", "tmc_etf1 (CPUs 2-3)"],
    );
    refused(&kernel, "--etm --sink tmc_etf1 --pin little -- true", &["CPUs 0-1 cannot be traced"]);
    let capture = record(&kernel, "--etm --sink tmc_etf0 -- true");
    assert!(capture.finding("cpu-not-traced").unwrap().starts_with("CPUs 2-3"));
}

#[test]
fn an_etr_that_perf_cannot_use_gives_way_to_the_etfs() {
    let kernel = big_little().boot();
    kernel.on(|_, call| match call {
        KernelCall::MapAux(event, _) if event.attr.config2 == 3 => errno(libc::ENOMEM),
        _ => Ok(()),
    });
    assert_eq!(
        record(&kernel, "--etm -- true").sinks(),
        ["tmc_etf0", "tmc_etf0", "tmc_etf1", "tmc_etf1"]
    );
}

#[test]
fn qualcomm_names_and_strangers_on_the_bus_are_understood() {
    let mut soc = Soc::new(2, Links::Connections);
    soc.cluster(
        0..2,
        0x51df_805e,
        A55,
        |cpu| format!("coresight-etm{cpu}"),
        "coresight-funnel-apss",
    );
    soc.set("coresight-modem-etm0", "enable_source", "1");
    soc.set("coresight-eud", "enable_sink", "0");
    soc.tmc("coresight-tmc-etf", 64 << 10);
    soc.tmc("coresight-tmc-etr", 0);
    soc.set("coresight-tmc-etr", "out_mode", "usb");
    let path = ["funnel-apss", "tmc-etf", "replicator-swao", "replicator-qdss", "tmc-etr"];
    for pair in path.windows(2).chain([&["replicator-swao", "eud"][..]]) {
        soc.connect(&format!("coresight-{}", pair[0]), &format!("coresight-{}", pair[1]));
    }
    let kernel = soc.boot();
    let out_mode = |kernel: &PlayedKernel| {
        kernel.files().into_iter().find(|file| file.0.ends_with("out_mode")).unwrap().1
    };
    kernel.on(move |kernel, call| {
        assert!(!matches!(call, KernelCall::MapAux(..)) || out_mode(kernel) == b"mem\n");
        Ok(())
    });
    assert_eq!(record(&kernel, "--etm -- true").cpus_in("coresight-tmc-etr"), [0, 1]);
    assert_eq!(out_mode(&kernel), b"usb\n");
}

#[test]
fn a_three_cluster_trbe_phone_gives_raw_trace_with_convertible_time() {
    let kernel = trbe_phone().boot();
    let clock = TraceClock {
        time_zero: 5,
        time_mult: 873_813_333,
        time_shift: 24,
        time_cycles: 9,
        time_mask: (1 << 56) - 1,
    };
    kernel.on(move |_, call| {
        if let KernelCall::MapAux(event, _) = call {
            event.set_clock(clock);
        }
        Ok(())
    });
    let capture = record(&kernel, "--etm --timestamps -- true");
    for (chunk, data) in capture.with_data::<TraceData>() {
        assert_eq!((chunk.sink, chunk.raw_cpu), (format!("trbe{}", data[0]), Some(data[0].into())));
    }
    assert_eq!(capture.all::<TraceData>().len(), 8);
    // Timestamps, and thread IDs in the VMID.
    assert_eq!(capture.register(7, "TRCCONFIGR"), 1 << 15 | 1 << 11 | 1 << 7);
    assert_eq!(trace_events(&kernel, 1)[0].attr.config, 1 << 28 | 1 << 15);
    assert_eq!(capture.all::<TraceClock>(), [clock]);
    let clusters = Device::discover(&kernel).clusters;
    let names = ["little", "mid", "big"].map(String::from);
    assert_eq!(
        clusters,
        names.into_iter().zip([vec![0, 1, 2, 3], vec![4, 5, 6], vec![7]]).collect::<Vec<_>>()
    );
    assert!(report(&kernel).contains("CPUs 0-7    ETE 1.1: timestamps"));

    kernel.file(&format!("{DEVICES}/ete3/ts_source"), "-1\n");
    assert_eq!(record(&kernel, "--etm --timestamps -- true").all::<TraceClock>(), []);
    assert_eq!(record(&kernel, "--etm -- true").register(7, "TRCCONFIGR"), 1 << 15 | 1 << 7);
}

#[test]
fn bit_positions_come_from_the_format_files_as_7_0_moved_one() {
    let soc = big_little();
    soc.formats(&[("timestamp", "config:4-7")]);
    let kernel = soc.boot();
    let capture = record(&kernel, "--etm --timestamps -- true");
    assert_eq!(trace_events(&kernel, 1)[0].attr.config, 1 << 14 | 9 << 4);
    assert_eq!(capture.register(3, "TRCCONFIGR"), 0x840);
}

#[test]
fn a_server_with_128_cpus_gets_ids_for_each_sink_and_bounded_rings() {
    let mut soc = Soc::new(128, Links::Connections);
    for (cpus, etr) in [(0..64, "tmc_etr0"), (64..128, "tmc_etr1")] {
        soc.tmc(etr, 0);
        soc.cluster(cpus, 0x413f_d0c1, A55, etm, etr);
    }
    let kernel = soc.boot();
    kernel.on(|_, call| {
        assert!(!matches!(call, KernelCall::MapAux(_, bytes) if bytes > 1 << 20));
        Ok(())
    });
    let capture = record(&kernel, "--etm -- true");
    assert_eq!(capture.cpus_in("tmc_etr1"), (64..128).collect::<Vec<_>>());
    let ids = capture.all::<TraceId>();
    assert!(ids.len() == 128 && ids.iter().all(|id| u32::from(id.trace_id) == id.cpu % 64 + 1));
    assert_eq!(capture.all::<TraceUnit>()[48].trace_id, 0, "the legacy rule has run out");
    assert_eq!(Device::discover(&kernel).clusters[0].0, "all");
}

#[test]
fn etmv3_and_ptm_units_are_recorded_with_their_own_registers() {
    let mut soc = Soc::new(2, Links::Connections);
    soc.kernel.system.machine = "armv7l".into();
    soc.cluster(0..1, 0x410f_c075, [0; 4], etm, "etb0");
    soc.cluster(1..2, 0x412f_c0f1, [0; 4], etm, "etb0");
    soc.tmc("etb0", 8 << 10);
    // A Cortex-A7 and a Cortex-A15.
    for (unit, idr, ccer) in
        [("etm0", "0x410cf250", "0x344008f2"), ("etm1", "0x411cf312", "0x34c01ac2")]
    {
        soc.kernel.remove(&format!("{DEVICES}/{unit}/trcidr"));
        soc.kernel.remove(&format!("{DEVICES}/{unit}/mgmt"));
        soc.set(unit, "mgmt/etmidr", idr);
        soc.set(unit, "mgmt/etmccer", ccer);
    }
    let kernel = soc.boot();
    let capture = record(&kernel, "--etm --timestamps --cycles --return-stack -- true");
    assert_eq!(capture.register(0, "ETMCR"), 0x1000_1000);
    assert_eq!(capture.register(1, "ETMCR"), 0x3000_1000);
    assert_eq!(capture.register(1, "ETMIDR"), 0x411c_f312);
    assert_eq!(capture.cpus_in("etb0"), [0, 1]);
    let report = report(&kernel);
    assert!(report.contains("ETMv3.5") && report.contains("PTM 1.1"), "{report}");
}

#[test]
fn an_offline_cpu_keeps_its_cluster_through_the_cpu_map() {
    let kernel = big_little().boot();
    let tree = "/sys/firmware/devicetree/base/cpus";
    for cpu in 0..4u32 {
        kernel.link(&format!("{CPU_DIR}/cpu{cpu}/of_node"), &format!("{tree}/cpu@{cpu}"));
        kernel.file(&format!("{tree}/cpu@{cpu}/phandle"), (cpu + 1).to_be_bytes());
        kernel.file(
            &format!("{tree}/cpu-map/cluster{}/core{}/cpu", cpu / 2, cpu % 2),
            (cpu + 1).to_be_bytes(),
        );
    }
    kernel.file(&format!("{CPU_DIR}/online"), "0-2\n");
    kernel.remove(&format!("{CPU_DIR}/cpu3/regs"));
    assert_eq!(Device::discover(&kernel).cpus[3].cluster, "big");
    assert_eq!(record(&kernel, "--etm -C big --no-embed -- true").cpus_in("tmc_etr0"), [2]);
    refused(&kernel, "--etm -C 3 -- true", &["CPU 3 is offline", "cpu3/online"]);
    refused(&kernel, "--etm -C mid -- true", &["little (0-1), big (2-3)"]);
}

#[test]
fn doctor_draws_the_topology_and_tries_every_sink() {
    let report = report(&big_little().boot());
    let tree = "  tmc_etr0 (etr sink, 1.0 MiB)
  └─ funnel2
     ├─ tmc_etf0 (on-chip sink, 64.0 KiB)
     │  └─ funnel0
     │     ├─ etm0 (CPU 0)
     │     └─ etm1 (CPU 1)
     └─ tmc_etf1 (on-chip sink, 64.0 KiB)
";
    for part in [
        tree,
        "speculation depth 6",
        "trace-big: CPU 2 traced 16 B into tmc_etf1",
        "can count, sample and trace",
    ] {
        assert!(report.contains(part), "{part} is not in\n{report}");
    }
    assert!(self::report(&big_little().boot_silent()).contains("the sink stayed empty"));
}
