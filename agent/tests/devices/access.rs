//! Devices that refuse, and Android.

use std::cell::Cell;

use coretrail_agent::{
    coresight::DEVICES,
    device::access::{PARANOID, PERF_HARDEN},
    doctor,
    kernel::{
        Kernel,
        played::{KernelCall, PlayedKernel, errno},
    },
};
use coretrail_format::records::Session;
use coretrail_protocol::{Outcome, reports::doctor::CheckStatus};

use crate::{
    capture::{record, refused},
    soc::*,
};

/// The message and the fix of the first check that fails.
fn verdict(kernel: &PlayedKernel) -> String {
    let report = doctor::run(kernel, None);
    assert_eq!(report.outcome(true), Outcome::Failed);
    let check = report.checks.iter().find(|check| check.status == CheckStatus::Failed).unwrap();
    format!("{}; {}", check.message, check.fix.as_ref().unwrap())
}

#[test]
fn fused_off_trace_is_named_and_sampling_is_offered() {
    let soc = big_little();
    (0..4).for_each(|cpu| soc.set(&etm(cpu), "mgmt/trcauthstatus", "0x88"));
    let kernel = soc.boot();
    refused(&kernel, "--etm -- true", &["fused off on CPUs 0-3", "0x88", "without --etm"]);
    assert!(verdict(&kernel).contains("fused off"));
    assert_eq!(doctor::run(&kernel, None).outcome(false), Outcome::Done);

    kernel.file(&format!("{DEVICES}/etm0/mgmt/trcauthstatus"), "0xcc\n");
    let capture = record(&kernel, "--etm -- true");
    assert_eq!(
        capture.finding("cpu-not-traced").unwrap(),
        "CPUs 1-3 will not be traced: trace is fused off"
    );
}

#[test]
fn each_missing_part_of_coresight_has_its_own_message() {
    refused(&PlayedKernel::new(2), "--etm -- true", &["no CoreSight driver", "CONFIG_CORESIGHT"]);
    let mut soc = Soc::new(1, Links::Connections);
    soc.cluster(0..1, 0x410f_d051, A55, etm, "funnel0");
    refused(&soc.boot(), "--etm -- true", &["no sink", "coresight-tmc"]);
}

fn android_shell(paranoid: &str) -> PlayedKernel {
    let mut soc = big_little();
    soc.kernel.system.uid = 2000;
    soc.kernel.set_property("ro.product.model", "Phone");
    soc.kernel.file(PARANOID, paranoid);
    soc.boot()
}

#[test]
fn a_denial_at_paranoid_minus_one_is_put_down_to_selinux() {
    let kernel = android_shell("-1\n");
    kernel.on(|_, call| match call {
        KernelCall::Open(event) if event.pid == -1 => errno(libc::EACCES),
        _ => Ok(()),
    });
    refused(&kernel, "--etm -a -- true", &["SELinux denies it", "--root"]);
    kernel.on(|_, call| match call {
        KernelCall::OpenFile(path) if path.contains("cs_etm") => errno(libc::EACCES),
        _ => Ok(()),
    });
    refused(&kernel, "--etm -- true", &["SELinux hides", "--root"]);
    assert!(verdict(&kernel).contains("SELinux hides"));
}

#[test]
fn perf_harden_is_lifted_for_the_recording_and_put_back() {
    let kernel = android_shell("3\n");
    kernel.set_property(PERF_HARDEN, "1");
    kernel.on(|kernel, call| match call {
        KernelCall::Run([_, PERF_HARDEN, value]) => {
            kernel.file(PARANOID, if *value == "0" { "1\n" } else { "3\n" });
            Ok(())
        }
        KernelCall::Open(_) if kernel.files()[PARANOID] == b"3\n" => errno(libc::EACCES),
        _ => Ok(()),
    });
    assert_eq!(record(&kernel, "--etm -- true").cpus_in("tmc_etr0").len(), 4);
    assert_eq!(kernel.files()[PARANOID], b"3\n");
}

#[test]
fn an_app_is_found_with_its_threads_and_services() {
    // No real process has such an ID.
    const APP: u32 = 5_000_000;
    let kernel = big_little().boot();
    refused(&kernel, "--etm --app com.example.game", &["does not run Android"]);
    kernel.set_property("ro.product.model", "Phone");
    for (pid, name, threads) in [(APP, "", 2), (APP + 10, ":audio", 1), (APP + 20, "s", 1)] {
        kernel.file(&format!("/proc/{pid}/cmdline"), format!("com.example.game{name}\0\0"));
        kernel.file(
            &format!("/proc/{pid}/status"),
            format!("Name:\tgame\nTgid:\t{pid}\nUid:\t10101\n"),
        );
        kernel.file(
            &format!("/proc/{pid}/maps"),
            "7000-9000 r-xp 00001000 fe:01 9 /system/lib64/libc.so\n",
        );
        for tid in pid..pid + threads {
            kernel.file(&format!("/proc/{pid}/task/{tid}/comm"), "RenderThread\n");
            kernel.file(&format!("/proc/{tid}/task/{tid}/stat"), format!("{tid} (a) b) S 1"));
        }
    }
    refused(&kernel, "--etm --app com.example.typo", &["not installed", "pm list packages"]);
    let capture = record(&kernel, "--etm --app com.example.game --duration 20ms");
    let mut followers = kernel.events();
    followers.retain(|event| {
        event.attr.has(coretrail_agent::kernel::abi::flag::CONTEXT_SWITCH) && event.cpu == 0
    });
    assert_eq!(
        Vec::from_iter(followers.iter().map(|event| event.pid as u32)),
        [APP, APP + 1, APP + 10]
    );
    // Its threads could race for the ETR, so whole CPUs are traced.
    assert!(trace_events(&kernel, 4).iter().all(|event| event.pid == -1));
    assert_eq!(capture.all::<coretrail_format::records::TraceWidened>().len(), 1);
    assert_eq!(capture.all::<Session>()[0].target, "com.example.game");
    let sideband = capture.sideband();
    assert_eq!((sideband.comms.len(), sideband.maps.len(), sideband.maps[0].start), (3, 2, 0x7000));
    assert!(capture.finding("image-not-embedded").unwrap().contains("libc.so"));
}

/// A user who may lock `budget` bytes in all.
fn short_of_memory(budget: usize) -> PlayedKernel {
    let mut soc = big_little();
    (soc.kernel.system.uid, soc.kernel.system.memlock) = (1000, Some(64 << 10));
    let kernel = soc.boot();
    let sizes = Cell::new(Vec::<(u64, usize)>::new());
    kernel.on(move |kernel, call| {
        let (KernelCall::Map(event, bytes) | KernelCall::MapAux(event, bytes)) = call else {
            return Ok(());
        };
        let mut mapped = sizes.take();
        mapped.retain(|(id, _)| !kernel.events()[*id as usize - 1].closed.get());
        let fits = mapped.iter().map(|ring| ring.1).sum::<usize>() + bytes <= budget;
        mapped.extend(fits.then_some((event.id, bytes)));
        sizes.set(mapped);
        if fits { Ok(()) } else { errno(libc::EPERM) }
    });
    kernel
}

#[test]
fn rings_shrink_to_a_low_memlock_limit_and_say_so() {
    let kernel = short_of_memory(4 * (516 << 10) + (64 << 10));
    let capture = record(&kernel, "--etm -- true");
    assert!(capture.finding("ring-shrunk").unwrap().contains("is 256.0 KiB, not 4.0 MiB"));
    assert_eq!(capture.cpus_in("tmc_etr0").len(), 4);
    refused(&kernel, "--etm --buffer-size 1M -- true", &["cannot lock", "--buffer-size 256K"]);
    refused(&short_of_memory(100 << 10), "--etm -- true", &["locked-memory budget", "ulimit -l"]);
    let report = doctor::run(&kernel as &dyn Kernel, None);
    assert!(
        report.checks.iter().any(|c| c.name == "locked-memory" && c.status == CheckStatus::Warning)
    );
}
