//! Fuzzes the parsers of what users write: events, the values of flags, and sweep plans. The first
//! byte chooses the parser.

use coretrail_agent::{counters::EventCatalog, kernel::played::PlayedKernel};
use coretrail_format::{
    cpus::{cpu_list, parse_cpu_list},
    records::CodeRange,
};
use coretrail_input::{ElfFile, Register, trace_id};
use coretrail_protocol::options::{counting, target};
use coretrail_sweep::SweepPlan;

use crate::{Target, analysis::explained, parts::take};

pub const TARGET: Target = Target { name: "syntax", run, seeds };

fn run(mut input: &[u8]) -> bool {
    let [kind] = take(&mut input);
    let text = String::from_utf8_lossy(input);
    match kind {
        b'p' => explained(SweepPlan::parse(input, "/nonexistent/plan.toml".as_ref())).is_some(),
        b'f' => flag(&text),
        _ => events(&text),
    }
}

fn events(text: &str) -> bool {
    thread_local! {
        static CATALOG: EventCatalog<'static> = EventCatalog::new(Box::leak(Box::new(device())));
    }
    let lists: Vec<String> = text.lines().map(String::from).collect();
    let events = CATALOG.with(|catalog| explained(catalog.resolve(&lists)));
    events.is_some_and(|events| events.iter().any(|event| !event.name().is_empty()))
}

fn flag(text: &str) -> bool {
    let cpus = parse_cpu_list(text);
    if let Some(cpus) = &cpus {
        assert_eq!(parse_cpu_list(&cpu_list(cpus)).as_ref(), Some(cpus));
    }
    let taken = [
        cpus.is_some(),
        target::parse_duration(text).is_ok(),
        target::parse_size(text).is_ok(),
        counting::parse_frequency(text).is_ok(),
        counting::parse_period(text).is_ok(),
        CodeRange::parse(text).is_some(),
        text.parse::<Register>().is_ok(),
        text.parse::<ElfFile>().is_ok(),
        trace_id(text).is_ok(),
    ];
    taken.contains(&true)
}

/// Returns a simulated device with two clusters, a PMU outside the cores, and a tracepoint.
pub fn device() -> PlayedKernel {
    let device = PlayedKernel::new(4);
    let file = |pmu: &str, name: &str, text: &str| {
        device.file(&format!("/sys/bus/event_source/devices/{pmu}/{name}"), text);
    };
    for (pmu, kind, list, cpus) in [
        ("armv8_cortex_a53", "8", "cpus", "0-1"),
        ("armv8_cortex_a72", "9", "cpus", "2-3"),
        ("dsu", "10", "cpumask", "0"),
    ] {
        file(pmu, "type", kind);
        file(pmu, list, cpus);
        file(pmu, "format/event", "config:0-15");
        file(pmu, "format/long", "config1:0,4-63");
        file(pmu, "events/cpu_cycles", "event=0x11");
        file(pmu, "events/cpu_cycles.scale", "2.5e-1");
    }
    device.file("/sys/kernel/tracing/events/sched/sched_switch/id", "7");
    device
}

fn seeds() -> Vec<Vec<u8>> {
    const PLAN: &str = r#"pdevices = ["adb:*", "ssh:pi", "tcp:rack7:7411"]
repeats = 10
events = ["cycles"]
pins = ["little", "2-3"]
frequencies = ["min", "1.8GHz"]

[[workload]]
name = "parse"
command = ["bench", "parse"]
mode = "trace"
flags = ["--stall"]
timeout = "5s"
"#;
    let texts = [
        "e{cycles,armv8_cortex_a53/event=0x11,long,name='x'/k}:u,r1a:pp",
        "esched:sched_*:k\ndsu/cpu_cycles,period=9/,L1-dcache-load-misses",
        "f0-3,6",
        "f1.5s",
        "f64M",
        "fTRCIDR0=0x28000ea1",
        PLAN,
    ];
    texts.map(Vec::from).into()
}
