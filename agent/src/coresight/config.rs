//! Turns the trace flags into each unit's configuration. The driver checks options only when an
//! event is scheduled in, and silently drops some of them, so they are checked here first.

use coretrail_format::{Failure, Finding, FindingCode, cpus::named_cpus, records::TraceUnit};
use coretrail_protocol::options::record::TraceOptions;

use super::{
    CpuTraceUnit, PMU, SinkPlan, Topology, TraceFeature, TraceSink, plan::legacy_trace_id,
    rings::RingSizes,
};
use crate::{
    device::access::cannot_set,
    kernel::{Attr, Journal, Kernel, abi::flag, parse_number},
    workload::ObservedTarget,
};

/// A recent driver asks for a timestamp every 2^(n-1) cycles. An older one takes only 1, which
/// asks for them as often as the unit can give them.
const EVERY_256_CYCLES: u64 = 9;
const EVERY_4096_CYCLES: u64 = 13;

pub(super) struct UnitConfig {
    pub unit: CpuTraceUnit,
    pub sink: TraceSink,
    pub features: Vec<TraceFeature>,
    /// The value that TRCCONFIGR or ETMCR will have while the unit traces.
    pub register: u64,
    pub trace_id: u8,
}

pub(super) struct TraceSetup {
    pub units: Vec<UnitConfig>,
    pub findings: Vec<Finding>,
    /// The argument of `PERF_EVENT_IOC_SET_FILTER`, which is empty if there is no filter.
    pub filter: String,
    /// Whether new threads get copies of the events, if the target includes them.
    pub inherits: bool,
    pub rings: RingSizes,
    /// The value of the field `timestamp`, if timestamps are on.
    timestamp_interval: u64,
    /// The attributes that the events of all CPUs have in common.
    attr: Attr,
}

/// Where the PMU's file `format/NAME` puts a value: the config word, the lowest bit and the width.
fn field(kernel: &dyn Kernel, name: &str) -> Option<(String, u32, u32)> {
    let text = kernel.text(&format!("{PMU}/format/{name}"))?;
    let (word, bits) = text.split_once(':')?;
    let (low, high) = bits.split_once('-').unwrap_or((bits, bits));
    let low = low.parse::<u32>().ok()?;
    let high = high.parse::<u32>().ok()?;
    (low <= high && high < 64).then(|| (word.into(), low, high - low + 1))
}

/// Stores `value` in the field `name` of `attr`. Returns false if the kernel has no such field.
pub(super) fn set_field(kernel: &dyn Kernel, attr: &mut Attr, name: &str, value: u64) -> bool {
    let set = |(word, low, width): (String, u32, u32)| {
        *attr.config_word(&word)? |= (value & u64::MAX >> (64 - width)) << low;
        Some(())
    };
    field(kernel, name).and_then(set).is_some()
}

fn format_name(feature: TraceFeature) -> &'static str {
    match feature {
        TraceFeature::Timestamps => "timestamp",
        TraceFeature::Cycles => "cycacc",
        TraceFeature::ReturnStack => "retstack",
        TraceFeature::BranchBroadcast => "branch_broadcast",
        TraceFeature::ContextId | TraceFeature::VirtualContextId => "contextid",
    }
}

/// The context ID is the thread's ID in the initial PID namespace, whose inode number is fixed.
pub(super) fn in_initial_pid_namespace(kernel: &dyn Kernel) -> bool {
    kernel.read_link("/proc/self/ns/pid").is_none_or(|name| name == "pid:[4026531836]")
}

/// A driver without `contextid1` traces the wrong register if the kernel runs at EL2. Android's
/// kernels of that age run at EL1.
fn traces_right_register(kernel: &dyn Kernel) -> bool {
    field(kernel, "contextid1").is_some() || kernel.is_android()
}

fn too_old(flag: &str, field: &str) -> Failure {
    let cause = format!("--{flag} needs {PMU}/{field}, which this kernel lacks");
    Failure::new(cause, format!("leave out --{flag}, or use a newer kernel"))
}

impl TraceSetup {
    pub fn new(
        kernel: &dyn Kernel,
        topology: &Topology,
        plan: &SinkPlan,
        target: &ObservedTarget,
        options: &TraceOptions,
        in_sysfs: bool,
    ) -> Result<Self, Failure> {
        let mut attr =
            Attr { kind: topology.pmu.unwrap_or(0), sample_period: 1, ..Attr::default() };
        attr.set(flag::EXCLUDE_KERNEL | flag::EXCLUDE_HV, !options.traces_kernel());
        attr.set(flag::EXCLUDE_USER, options.all_kernel);
        let units = plan.cpus().filter_map(|(cpu, assignment)| {
            let unit = topology.unit(cpu)?.clone();
            // A newer driver announces the ID that it really uses.
            let trace_id = legacy_trace_id(cpu);
            Some(UnitConfig {
                unit,
                sink: assignment.sink.clone(),
                features: Vec::new(),
                register: 0,
                trace_id,
            })
        });
        let has_interval = field(kernel, "timestamp").is_some_and(|(_, _, width)| width >= 4);
        let mut config = Self {
            units: units.collect(),
            findings: Vec::new(),
            filter: String::new(),
            inherits: true,
            rings: RingSizes::new(kernel, plan, options),
            timestamp_interval: match (has_interval, options.timestamps) {
                (false, _) => 1,
                (true, true) => EVERY_256_CYCLES,
                (true, false) => EVERY_4096_CYCLES,
            },
            attr,
        };

        let context = field(kernel, "contextid");
        let at_el2 = context.is_some() && context == field(kernel, "contextid2");
        // Only timestamps can order a thread's trace across sinks, or tell threads apart if their
        // IDs are missing. Strobing needs the same counter as they do. A TRBE's chunk is of one CPU,
        // so the context switches order it, and it is not worth timestamps at the highest rate.
        let is_spread = plan.assignments.len() > 1 && (has_interval || !plan.is_all_trbe());
        let may_lack_ids = !in_initial_pid_namespace(kernel)
            || context.is_some() && !traces_right_register(kernel);
        let needs_time = is_spread || may_lack_ids;
        let ordering = needs_time && !options.no_timestamps && options.strobe.is_none();
        for (feature, asked, useful) in [
            (TraceFeature::Timestamps, options.timestamps, ordering),
            (TraceFeature::Cycles, options.cycles, false),
            (TraceFeature::ReturnStack, options.return_stack, false),
            (TraceFeature::BranchBroadcast, options.branch_broadcast, false),
            (TraceFeature::ContextId, false, !at_el2),
            // sysfs has no way to select the register that holds this ID.
            (TraceFeature::VirtualContextId, false, at_el2 && !in_sysfs),
        ] {
            let offered = in_sysfs || field(kernel, format_name(feature)).is_some();
            if asked && !offered {
                return Err(too_old(feature.name(), &format!("format/{}", format_name(feature))));
            }
            if asked || useful && offered {
                // Drivers that know context IDs also spend a counter on timestamps.
                config.enable(feature, asked, target, !in_sysfs && context.is_some())?;
            }
        }
        if let (Some(cycles), false) = (options.cycle_threshold, in_sysfs)
            && !set_field(kernel, &mut config.attr, "cc_threshold", cycles.into())
        {
            return Err(too_old("cycle-threshold", "format/cc_threshold"));
        }
        if options.cycles && !in_sysfs && field(kernel, "retstack").is_none() {
            config.findings.push(Finding::new(
                FindingCode::OptionUnsupported,
                "cs_etm drivers of this age may set the wrong bit for --cycles, and give no counts",
                "add --sysfs",
            ));
            for unit in config.units.iter_mut().filter(|unit| !unit.unit.is_etm3()) {
                unit.register &= !unit.unit.configuration_bits(TraceFeature::Cycles);
            }
        }
        Ok(config)
    }

    /// Turns `feature` on in the units that have it. If the user `asked` for it, a finding names
    /// the CPUs that lack it.
    fn enable(
        &mut self,
        feature: TraceFeature,
        asked: bool,
        target: &ObservedTarget,
        counts_time: bool,
    ) -> Result<(), Failure> {
        let needs_counter = feature == TraceFeature::Timestamps && counts_time;
        let mut lacking = Vec::new();
        for config in &mut self.units {
            if config.unit.has(feature) && !(needs_counter && config.unit.counters() == Some(0)) {
                config.features.push(feature);
                config.register |= config.unit.configuration_bits(feature);
            } else if let Err(at) = lacking.binary_search(&config.unit.cpu) {
                lacking.insert(at, config.unit.cpu);
            }
        }
        let is_everywhere = lacking.len() == self.units.len();
        let mut others = target.cpus.clone();
        others.retain(|cpu| !lacking.contains(cpu));
        let lacking = if is_everywhere { lacking } else { target.usable(&lacking) };
        if !asked || lacking.is_empty() {
            return Ok(());
        }
        let flag = feature.name();
        let cpus = named_cpus(&lacking);
        let cause = format!("--{flag} is not supported by the trace unit of {cpus}");
        if is_everywhere {
            return Err(Failure::new(cause, format!("leave out --{flag}")));
        }
        let message = format!("{cause}; it is used on the other CPUs");
        let fix = format!("{}, or leave out --{flag}", target.advise_cpus(&others));
        self.findings.push(Finding::new(FindingCode::OptionUnsupported, message, fix));
        Ok(())
    }

    pub fn set_strobing(
        &mut self,
        kernel: &dyn Kernel,
        options: &TraceOptions,
        settings: &mut Journal<'_>,
    ) -> Result<(), Failure> {
        const PRESET_PERIODS: [u32; 9] = [2, 4, 8, 16, 64, 128, 512, 1024, 4096];
        let Some((window, period)) = options.strobe else { return Ok(()) };
        let event = kernel.text(&format!("{PMU}/events/autofdo"));
        let id = event.and_then(|event| parse_number(event.strip_prefix("configid=")?));
        if !id.is_some_and(|id| set_field(kernel, &mut self.attr, "configid", id)) {
            return Err(too_old("strobe", "events/autofdo"));
        }
        if let Some(few) = self.units.iter().find(|c| c.unit.counters().is_some_and(|n| n < 2)) {
            let cause = format!("--strobe needs two counters, which CPU {} lacks", few.unit.cpu);
            return Err(Failure::new(cause, "leave out --strobe, or choose other CPUs with -C"));
        }
        let dirs = ["/sys/kernel/config", "/config"];
        let dirs = dirs.map(|root| format!("{root}/cs-syscfg/features/strobing/params"));
        let preset = PRESET_PERIODS.iter().position(|&p| (5000, p) == (window, period));
        if let Some(dir) = dirs.iter().find(|dir| kernel.exists(dir)).filter(|_| preset.is_none()) {
            for (name, value) in [("window", window), ("period", period)] {
                let path = format!("{dir}/{name}/value");
                let set = settings.set(&path, &format!("{value:#x}"));
                set.map_err(|error| cannot_set(kernel, &path, &error))?;
            }
        } else if !preset
            .is_some_and(|at| set_field(kernel, &mut self.attr, "preset", at as u64 + 1))
        {
            return Err(Failure::new(
                format!("--strobe {window}:{period} is not a preset, and configfs is not mounted"),
                "mount -t configfs none /sys/kernel/config, or use a preset such as 5000:128",
            ));
        }
        Ok(())
    }

    /// The event for one unit, without its target.
    pub fn attr(&self, kernel: &dyn Kernel, config: &UnitConfig) -> Attr {
        let mut attr = self.attr;
        for &feature in &config.features {
            let value =
                if feature == TraceFeature::Timestamps { self.timestamp_interval } else { 1 };
            set_field(kernel, &mut attr, format_name(feature), value);
        }
        set_field(kernel, &mut attr, "sinkid", config.sink.hash.unwrap_or(0));
        attr
    }

    pub fn timestamps_convert(&self) -> bool {
        self.units.iter().all(|config| {
            config.features.contains(&TraceFeature::Timestamps)
                && config.unit.timestamp_source == Some(1)
        })
    }

    pub fn names_threads(&self) -> bool {
        let names = |f: &TraceFeature| {
            matches!(f, TraceFeature::ContextId | TraceFeature::VirtualContextId)
        };
        self.units.iter().all(|config| config.features.iter().any(names))
    }

    /// Whether the thread IDs in the trace are sure to be those that the side-band uses.
    pub fn has_reliable_thread_ids(&self, kernel: &dyn Kernel) -> bool {
        self.names_threads() && traces_right_register(kernel) && in_initial_pid_namespace(kernel)
    }

    pub fn records(&self, options: &TraceOptions) -> Vec<TraceUnit> {
        let record = |config: &UnitConfig| {
            let name = if config.unit.is_etm3() { "ETMCR" } else { "TRCCONFIGR" };
            let mut registers = vec![(name.into(), config.register)];
            registers.extend_from_slice(&config.unit.registers);
            TraceUnit {
                cpu: config.unit.cpu,
                sink: config.sink.name.clone(),
                trace_id: config.trace_id,
                registers,
                traces_kernel: options.traces_kernel(),
                traces_user: !options.all_kernel,
            }
        };
        self.units.iter().map(record).collect()
    }
}
