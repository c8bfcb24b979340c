//! Trace options, and what reaches the driver for them.

use std::{cell::RefCell, rc::Rc};

use coretrail_agent::{
    coresight::PMU,
    kernel::{abi::flag, played::KernelCall},
};

use crate::{
    capture::{record, refused},
    soc::*,
};

#[test]
fn a_core_that_lacks_an_option_is_named_and_configured_without_it() {
    let kernel = big_little().boot();
    let capture = record(&kernel, "--etm --return-stack --cycles --cycle-threshold 20 -- true");
    assert!(capture.finding("option-unsupported").unwrap().contains("unit of CPUs 2-3"));
    assert_eq!([1, 2].map(|cpu| capture.register(cpu, "TRCCONFIGR")), [0x1050, 0x50]);
    let events = trace_events(&kernel, 4);
    assert_eq!([1, 2].map(|cpu| events[cpu].attr.config), [0x2000_5000, 0x5000]);
    assert_eq!(events[0].attr.config3, 20);
    assert!(events[0].attr.has(flag::ENABLE_ON_EXEC | flag::EXCLUDE_KERNEL));
    refused(&kernel, "--etm --return-stack -C big -- true", &["not supported", "CPUs 2-3"]);
    let old = two_etf_phone(Links::OldDeviceTree).boot();
    refused(&old, "--etm --branch-broadcast -- true", &["format/branch_broadcast", "newer kernel"]);
}

#[test]
fn contradictory_flags_are_refused() {
    let kernel = big_little().boot();
    refused(&kernel, "--sink tmc_etf0 -- true", &["without --etm"]);
    refused(&kernel, "--etm -t 1 -C 0", &["-t and -C"]);
    refused(&kernel, "--etm --snapshot --stall -- true", &["--stall"]);
    refused(&kernel, "--etm -a --stall", &["whole CPUs"]);
    refused(&kernel, "--etm --buffer-size 100K -- true", &["power of two"]);
    refused(&kernel, "--etm -- no-such-program", &["no command 'no-such-program'"]);
}

#[test]
fn filters_reach_the_driver_as_file_ranges_and_kernel_addresses() {
    let kernel = big_little().boot();
    kernel.file("/system/bin/app", vec![0; 0x3000]);
    kernel.file("/proc/kallsyms", "ffff0010 T _stext\nffff0100 T schedule\nffff0180 t next\n");
    let seen = Rc::new(RefCell::new(String::new()));
    let filter = seen.clone();
    kernel.on(move |_, call| {
        if let KernelCall::Filter(_, text) = call {
            filter.replace(text.into());
        }
        Ok(())
    });
    let flags =
        "--filter /system/bin/app --filter 0x100/0x20@/system/bin/app --filter schedule@kernel";
    record(&kernel, &format!("--etm --kernel {flags} -- true"));
    let expected = "filter 0x0/0x2fff@/system/bin/app,filter 0x100/0x1f@/system/bin/app,filter 0xffff0100/0x7f";
    assert_eq!(*seen.borrow(), expected);
    refused(&kernel, &format!("--etm {flags} -- true"), &["add --kernel"]);
    refused(
        &kernel,
        &format!("--etm --kernel {flags} {flags} -- true"),
        &["can filter 4", "6 are given"],
    );
    refused(&kernel, "--etm -a --filter /system/bin/app -- true", &["whole CPU"]);
    refused(&kernel, "--etm --filter 0x401000/0x20@/system/bin/app -- true", &["not an address"]);
    refused(
        &kernel,
        "--etm --snapshot --trigger 0x100@/system/bin/app -- true",
        &["CONFIG_UPROBE_EVENTS"],
    );
}

#[test]
fn strobing_uses_a_preset_or_configfs_and_restores_it() {
    let kernel = big_little().boot();
    kernel.file(&format!("{PMU}/events/autofdo"), "configid=0xa7c3dddd\n");
    let capture = record(&kernel, "--etm --strobe 5000:64 -- true");
    let attr = trace_events(&kernel, 1)[0].attr;
    assert_eq!((attr.config & 15, attr.config2 >> 32), (5, 0xa7c3_dddd));
    assert!(capture.finding("trace-strobed").is_some());
    refused(&kernel, "--etm --strobe 100:3 -- true", &["mount -t configfs"]);

    let value =
        |name| format!("/sys/kernel/config/cs-syscfg/features/strobing/params/{name}/value");
    kernel.file(&value("window"), "0x1388\n");
    kernel.file(&value("period"), "0x2710\n");
    let before = kernel.files();
    kernel.on(move |kernel, call| {
        assert!(
            !matches!(call, KernelCall::MapAux(..))
                || kernel.files()[&value("window")] == b"0x64\n"
        );
        Ok(())
    });
    record(&kernel, "--etm --strobe 100:3 -- true");
    assert_eq!(kernel.files(), before);
}
