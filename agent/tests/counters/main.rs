//! Counting and sampling on played kernels: two PMUs, and kernels too old to boot.
#![cfg(target_os = "linux")]

mod counting;
mod sampling;

use coretrail_agent::kernel::played::PlayedKernel;
use coretrail_format::Finding;

const PMUS: &str = "/sys/bus/event_source/devices";
/// The `type` of each cluster's PMU.
const LITTLE: u32 = 8;
const BIG: u32 = 9;

/// CPUs 0-1 are little and 2-3 are big. Only the big cores announce `stall_frontend`.
fn big_little() -> PlayedKernel {
    let kernel = PlayedKernel::new(4);
    for (name, kind, cpus) in
        [("armv8_cortex_a55", LITTLE, "0-1"), ("armv8_cortex_a76", BIG, "2-3")]
    {
        let file = |file: &str, text: &str| kernel.file(&format!("{PMUS}/{name}/{file}"), text);
        file("type", &kind.to_string());
        file("cpus", cpus);
        file("format/event", "config:0-15");
        file("format/long", "config1:0");
        file("events/cpu_cycles", "event=0x0011");
        file("events/inst_retired", "event=0x0008");
        if kind == BIG {
            file("events/stall_frontend", "event=0x0023");
        }
    }
    for cpu in 0..4 {
        let capacity = if cpu < 2 { "400" } else { "1024" };
        kernel.file(&format!("/sys/devices/system/cpu/cpu{cpu}/cpu_capacity"), capacity);
    }
    kernel
}

fn parse<T: clap::Args + clap::FromArgMatches>(line: &str) -> T {
    let command = T::augment_args(clap::Command::new("test").no_binary_name(true));
    T::from_arg_matches(&command.try_get_matches_from(line.split(' ')).unwrap()).unwrap()
}

fn codes(findings: &[Finding]) -> Vec<&str> {
    findings.iter().map(|finding| finding.code.as_str()).collect()
}
