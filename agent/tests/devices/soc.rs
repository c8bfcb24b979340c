//! Played devices: their sysfs, and a CoreSight driver that follows the real one's rules.
//!
//! A CPU's "trace" is 16 bytes that each hold its number, so that tests can see where it went.

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet},
    ops::Range,
};

use coretrail_agent::{
    coresight::{DEVICES, PMU},
    device::CPU_DIR,
    kernel::{
        EventControl, Kernel,
        abi::{aux, record},
        played::{KernelCall, PlayedEvent, PlayedKernel, errno},
    },
};

pub const CS_ETM: u32 = 7;
/// TRCIDR0, 1, 2 and 8 of a Cortex-A55 and of a Samsung M-series core, from a real phone.
pub const A55: [u64; 4] = [0x2800_0ea1, 0x4100_f420, 0x2000_1088, 0];
pub const MONGOOSE: [u64; 4] = [0x0800_0ca1, 0x5300_f400, 0x1000_0488, 6];
pub const ETE: [u64; 4] = [0x2801_cea1, 0x4100_fff0, 0xd000_1088, 0];

/// How a kernel describes the links between devices.
#[derive(Clone, Copy, PartialEq)]
pub enum Links {
    Connections,
    OldDeviceTree,
    Hidden,
}

pub struct Soc {
    pub kernel: PlayedKernel,
    links: Links,
    edges: Vec<(String, String)>,
    sinks: Vec<String>,
    units: BTreeMap<u32, String>,
}

impl Soc {
    pub fn new(cpus: u32, links: Links) -> Self {
        let kernel = PlayedKernel::new(cpus);
        kernel.file(&format!("{PMU}/type"), format!("{CS_ETM}\n"));
        kernel.file(&format!("{PMU}/nr_addr_filters"), "8\n");
        let soc = Self { kernel, links, edges: vec![], sinks: vec![], units: BTreeMap::new() };
        soc.formats(&[("cycacc", "config:12"), ("timestamp", "config:28")]);
        if links == Links::Connections {
            soc.formats(&[
                ("preset", "config:0-3"),
                ("branch_broadcast", "config:8"),
                ("contextid", "config:14"),
                ("contextid1", "config:14"),
                ("contextid2", "config:15"),
                ("retstack", "config:29"),
                ("sinkid", "config2:0-31"),
                ("configid", "config2:32-63"),
                ("cc_threshold", "config3:0-11"),
            ]);
        }
        soc
    }

    pub fn formats(&self, fields: &[(&str, &str)]) {
        for (name, bits) in fields {
            self.kernel.file(&format!("{PMU}/format/{name}"), format!("{bits}\n"));
        }
    }

    pub fn set(&self, device: &str, file: &str, value: &str) {
        let link = format!("{DEVICES}/{device}");
        if self.kernel.read_link(&link).is_none() {
            self.kernel.link(&link, &format!("/sys/devices/platform/{device}/{device}"));
        }
        self.kernel.file(&format!("{link}/{file}"), format!("{value}\n"));
    }

    pub fn connect(&mut self, from: &str, to: &str) {
        self.set(from, "uevent", "");
        self.set(to, "uevent", "");
        let port = self.edges.len() as u32;
        match self.links {
            Links::Connections => {
                let link = format!("{DEVICES}/{from}/connections/out:{port}");
                self.kernel.link(&link, &format!("{DEVICES}/{to}"));
            }
            Links::OldDeviceTree => {
                let (output, input) = (100 + 2 * port, 101 + 2 * port);
                for (device, own, remote) in [(from, output, input), (to, input, output)] {
                    let end = format!("{DEVICES}/{device}/../of_node/ports/port@{port}/endpoint");
                    self.kernel.file(&format!("{end}/phandle"), own.to_be_bytes());
                    self.kernel.file(&format!("{end}/remote-endpoint"), remote.to_be_bytes());
                    if own == input {
                        self.kernel.file(&format!("{end}/slave-mode"), "");
                    }
                }
            }
            Links::Hidden => {}
        }
        self.edges.push((from.into(), to.into()));
    }

    /// Adds CPUs with their trace units, which feed `output` if there is one.
    pub fn cluster(
        &mut self,
        cpus: Range<u32>,
        midr: u64,
        ids: [u64; 4],
        name: fn(u32) -> String,
        output: &str,
    ) {
        for cpu in cpus {
            let (unit, midr_file) = (name(cpu), "regs/identification/midr_el1");
            self.kernel.file(&format!("{CPU_DIR}/cpu{cpu}/{midr_file}"), format!("{midr:#018x}\n"));
            for (number, value) in [0, 1, 2, 8].into_iter().zip(ids) {
                self.set(&unit, &format!("trcidr/trcidr{number}"), &format!("{value:#x}"));
            }
            for (file, value) in [
                ("trcidr/trcidr4", "0x11170004"),
                ("trcidr/trcidr5", "0x28c7081e"),
                ("mgmt/trcauthstatus", "0xcc"),
                ("cpu", &cpu.to_string()),
                ("enable_source", "0"),
                ("mode", "0x8000000"),
                ("ns_exlevel_vinst", "0x0"),
                ("cyc_threshold", "0x4"),
            ] {
                self.set(&unit, file, value);
            }
            self.kernel.link(&format!("{PMU}/cpu{cpu}"), &format!("{DEVICES}/{unit}"));
            if !output.is_empty() {
                self.connect(&unit, output);
            }
            self.units.insert(cpu, unit);
        }
    }

    pub fn tmc(&mut self, name: &str, bytes: u64) {
        self.set(name, "enable_sink", "0");
        self.set(name, "mgmt/rsz", &format!("{:#x}", bytes / 4));
        self.kernel.file(&format!("/dev/{name}"), "");
        self.sinks.push(name.into());
        if self.links == Links::Connections {
            self.kernel.file(&format!("{PMU}/sinks/{name}"), format!("{:#x}\n", self.sinks.len()));
        }
    }

    fn reaches(&self, from: &str, sink: &str) -> bool {
        from == sink || self.edges.iter().any(|edge| edge.0 == from && self.reaches(&edge.1, sink))
    }

    fn enabled_sink(&self, kernel: &dyn Kernel) -> Option<&String> {
        self.sinks
            .iter()
            .find(|sink| kernel.number(&format!("{DEVICES}/{sink}/enable_sink")) == Some(1))
    }

    /// Starts a driver that gives no trace by itself.
    pub fn boot_silent(self) -> PlayedKernel {
        self.boot_with(false)
    }

    /// Starts a driver that gives each event's trace the first time that it is disabled.
    pub fn boot(self) -> PlayedKernel {
        self.boot_with(true)
    }

    fn boot_with(self, traces: bool) -> PlayedKernel {
        let kernel = self.kernel.clone();
        let soc = Self { kernel: PlayedKernel::new(1), ..self };
        let done = RefCell::new(BTreeSet::new());
        let running = RefCell::new(BTreeMap::new());
        kernel.on(move |kernel, call| match call {
            KernelCall::MapAux(event, _)
                if !kernel.exists(&format!("{DEVICES}/trbe{}", event.cpu)) =>
            {
                let sink = match event.attr.config2 as u32 {
                    0 => soc.enabled_sink(kernel),
                    hash => soc.sinks.get(hash as usize - 1),
                };
                let Some(sink) = sink else { return errno(libc::ENOMEM) };
                // An old driver takes the flag away as it maps.
                kernel.file(&format!("{DEVICES}/{sink}/enable_sink"), "0\n");
                if soc.reaches(&soc.units[&(event.cpu as u32)], sink) {
                    Ok(())
                } else {
                    errno(libc::ENOMEM)
                }
            }
            KernelCall::Control(event, EventControl::Disable)
                if traces && event.attr.kind == CS_ETM =>
            {
                if done.borrow_mut().insert(event.id) {
                    let is_raw = kernel.exists(&format!("{DEVICES}/trbe{}", event.cpu));
                    if soc.links == Links::Connections && !is_raw {
                        // From 6.12, IDs are counted for each sink.
                        let word = 1 << 56
                            | (event.attr.config2 & 0xffff_ffff) << 8
                            | (event.cpu as u64 % 64 + 1);
                        event.push(record::AUX_OUTPUT_HW_ID, 0, &word.to_ne_bytes());
                    }
                    emit(
                        kernel,
                        event,
                        &[event.cpu as u8; 16],
                        if is_raw { aux::FORMAT_RAW } else { 0 },
                    );
                }
                Ok(())
            }
            KernelCall::Write(path, value) if path.ends_with("/enable_source") => {
                let (&cpu, unit) =
                    soc.units.iter().find(|unit| path.contains(&format!("/{}/", unit.1))).unwrap();
                if value == "1" {
                    let sink = soc.enabled_sink(kernel).filter(|sink| soc.reaches(unit, sink));
                    let Some(sink) = sink else { return errno(libc::EINVAL) };
                    // The first source to start empties the sink.
                    if running.borrow().values().all(|other| other != sink) {
                        kernel.file(&format!("/dev/{sink}"), "");
                    }
                    running.borrow_mut().insert(cpu, sink.clone());
                } else if let Some(sink) = running.borrow_mut().remove(&cpu) {
                    let node = format!("/dev/{sink}");
                    let data = (kernel as &dyn Kernel).read(&node)?;
                    kernel.file(&node, [&data[..], &[cpu as u8; 16]].concat());
                }
                Ok(())
            }
            _ => Ok(()),
        });
        kernel
    }
}

/// Copies `data` to the event's AUX ring and announces it, as a sink's driver does.
pub fn emit(kernel: &PlayedKernel, event: &PlayedEvent, data: &[u8], mut flags: u64) {
    let (mut offset, len) = event.push_aux(data).unwrap();
    if event.overwrites_aux() {
        (offset, flags) = (offset + len, flags | aux::OVERWRITE);
    } else if len < data.len() as u64 {
        flags |= aux::TRUNCATED;
    }
    assert!(event.push(
        record::AUX,
        0,
        &[offset, len, flags, kernel.now()].map(u64::to_ne_bytes).concat()
    ));
}

pub fn etm(cpu: u32) -> String {
    format!("etm{cpu}")
}

/// The phone of a public report, on Linux 4.9: `etf1` serves CPUs 0-3, and `etf0` CPUs 4-7.
pub fn two_etf_phone(links: Links) -> Soc {
    let mut soc = Soc::new(8, links);
    soc.kernel.system.release = "4.9.39".into();
    let name = |cpu| format!("1e{:x}40000.etm", 4 + cpu);
    soc.cluster(0..4, 0x410f_d051, A55, name, "1e007000.funnel0");
    soc.cluster(4..8, 0x531f_0020, MONGOOSE, name, "1e008000.funnel1");
    for (funnel, etf) in
        [("1e008000.funnel1", "1e004000.etf0"), ("1e007000.funnel0", "1e005000.etf1")]
    {
        soc.tmc(etf, 16 << 10);
        soc.connect(funnel, etf);
    }
    soc
}

/// Two clusters with an ETF each, and one ETR behind both, on a current kernel.
pub fn big_little() -> Soc {
    let mut soc = Soc::new(4, Links::Connections);
    soc.cluster(0..2, 0x410f_d051, A55, etm, "funnel0");
    soc.cluster(2..4, 0x531f_0020, MONGOOSE, etm, "funnel1");
    for (funnel, etf) in [("funnel0", "tmc_etf0"), ("funnel1", "tmc_etf1")] {
        soc.tmc(etf, 64 << 10);
        soc.connect(funnel, etf);
        soc.connect(etf, "funnel2");
    }
    soc.tmc("tmc_etr0", 0);
    soc.set("tmc_etr0", "buffer_size", "0x100000");
    soc.connect("funnel2", "tmc_etr0");
    soc
}

/// Four little, three middle and one big core, each with ETE and TRBE, and the kernel at EL2.
pub fn trbe_phone() -> Soc {
    let mut soc = Soc::new(8, Links::Connections);
    soc.formats(&[("contextid", "config:15")]);
    for (cpus, midr, capacity) in
        [(0..4, 0x411f_d461, 280), (4..7, 0x411f_d4d0, 850), (7..8, 0x411f_d4e0, 1024)]
    {
        soc.cluster(cpus.clone(), midr, ETE, |cpu| format!("ete{cpu}"), "");
        for cpu in cpus {
            soc.kernel.file(&format!("{CPU_DIR}/cpu{cpu}/cpu_capacity"), format!("{capacity}\n"));
            soc.set(&format!("ete{cpu}"), "mgmt/trcdevarch", "0x47715a13");
            soc.set(&format!("ete{cpu}"), "ts_source", "1");
            soc.set(&format!("trbe{cpu}"), "align", "0x40");
        }
    }
    soc
}

/// The `cs_etm` events that were opened last, one for each of `cpus` CPUs.
pub fn trace_events(kernel: &PlayedKernel, cpus: usize) -> Vec<std::rc::Rc<PlayedEvent>> {
    let mut events = kernel.events();
    events.retain(|event| event.attr.kind == CS_ETM);
    events.split_off(events.len() - cpus)
}
