//! `doctor`: what the device can do, what stands in the way, and the command that fixes it.

mod trial;

use coretrail_format::{
    Failure,
    cpus::{named_cpus, parse_cpu_list},
    text::Size,
};
use coretrail_protocol::{
    options::counting::SPE_PMU,
    reports::doctor::{self, Check, CheckStatus, Cluster, DoctorReport, Pmu},
};

use crate::{
    coresight::{self, CpuTraceUnit, SinkKind, Topology, TraceFeature},
    device::{
        CPU_DIR, Device,
        access::{self, AS_ROOT},
    },
    kernel::{Journal, Kernel},
    workload::android::{self, AppKind},
};

const PMUS: &str = "/sys/bus/event_source/devices";

#[derive(Default)]
struct Checks(Vec<Check>);

impl Checks {
    /// A check that passes, unless it comes with a `fix`.
    fn warn_if(&mut self, name: &str, message: String, fix: Option<String>) {
        let status = if fix.is_some() { CheckStatus::Warning } else { CheckStatus::Ok };
        self.0.push(Check { name: name.into(), status, message, fix });
    }

    fn outcome(
        &mut self,
        name: &str,
        severity: CheckStatus,
        outcome: Result<String, Failure>,
    ) -> bool {
        let (status, message, fix) = match outcome {
            Ok(message) => (CheckStatus::Ok, message, None),
            Err(failure) => (severity, failure.cause, Some(failure.remedy)),
        };
        self.0.push(Check { name: name.into(), status, message, fix });
        status == CheckStatus::Ok
    }
}

/// Examines the device, and makes short trial recordings.
pub fn run(kernel: &dyn Kernel, app: Option<&str>) -> DoctorReport {
    let device = Device::discover(kernel);
    let mut checks = Checks::default();
    // The trials run with the same settings as a recording would.
    let mut settings = Journal::new(kernel);
    let hardened = kernel.property(access::PERF_HARDEN);
    access::lift_perf_harden(kernel, &mut settings);
    check_access(kernel, hardened, &mut checks);
    let can_sample = checks.outcome("sampling", CheckStatus::Failed, trial::sample(kernel, -1));
    if can_sample {
        checks.outcome("hardware-counters", CheckStatus::Warning, trial::count_cycles(kernel));
        checks.outcome(
            "cpu-wide",
            CheckStatus::Warning,
            trial::sample(kernel, device.online()[0] as i32),
        );
    }
    // Few devices have SPE, so its absence is worth a line only where nothing else can trace.
    let has_spe = kernel.list(PMUS).iter().any(|name| name.starts_with(SPE_PMU));
    let may_have_spe = kernel.system().machine == "aarch64"
        && !kernel.is_android()
        && !kernel.exists(coresight::PMU);
    if can_sample && (has_spe || may_have_spe) {
        checks.outcome("spe", CheckStatus::Warning, trial::spe(kernel, &device));
    }
    if let Some(package) = app {
        checks.outcome("app", CheckStatus::Failed, check_app(kernel, package));
    }
    let mut topology = Topology::discover(kernel, &device);
    let can_trace = check_trace(kernel, &device, &mut topology, &mut checks);

    let cluster = |(name, cpus): &(String, Vec<u32>)| {
        let first = device.cpu(cpus[0]).cloned().unwrap_or_default();
        let mut offline = cpus.clone();
        offline.retain(|cpu| !device.online().contains(cpu));
        Cluster {
            name: name.clone(),
            cpus: cpus.clone(),
            offline,
            core: first.core,
            max_khz: first.max_khz,
        }
    };
    let pmu = |name: String| {
        let cpus = kernel.text(&format!("{PMUS}/{name}/cpus"));
        Pmu { name, cpus: cpus.and_then(|cpus| parse_cpu_list(&cpus)).unwrap_or_default() }
    };
    let sinks = topology.sinks.iter().map(|sink| {
        let kind = match sink.kind {
            SinkKind::Trbe => "trbe",
            SinkKind::Etr => "etr",
            SinkKind::OnChip => "on-chip",
        };
        doctor::SinkReport { name: sink.name.clone(), kind: kind.into(), bytes: sink.size }
    });
    DoctorReport {
        model: device.model.clone(),
        kernel: kernel.system().release.clone(),
        machine: kernel.system().machine.clone(),
        can_sample,
        can_trace,
        clusters: device.clusters.iter().map(cluster).collect(),
        pmus: kernel.list(PMUS).into_iter().map(pmu).collect(),
        trace_units: topology.units.iter().map(describe).collect(),
        sinks: sinks.collect(),
        checks: checks.0,
    }
}

fn describe(unit: &CpuTraceUnit) -> doctor::UnitReport {
    let features = TraceFeature::ALL.iter().filter(|&&feature| unit.has(feature));
    let paths =
        unit.routes.iter().map(|route| route.via.iter().chain([&route.sink]).cloned().collect());
    doctor::UnitReport {
        cpu: unit.cpu,
        name: unit.name.clone(),
        architecture: unit.architecture(),
        fused_off: unit.is_fused_off(),
        features: features.map(|feature| feature.name().into()).collect(),
        address_ranges: unit.address_ranges(),
        speculation_depth: unit.speculation_depth(),
        paths: paths.collect(),
    }
}

fn check_app(kernel: &dyn Kernel, package: &str) -> Result<String, Failure> {
    let app = android::find_app(kernel, package, None)?;
    let way = match (kernel.system().uid != 0)
        .then(|| android::kind_of(kernel, &app))
        .transpose()?
    {
        None => "can be observed directly, because the agent is root",
        Some(AppKind::Debuggable) => "is debuggable, so record, stat and top work through run-as",
        Some(AppKind::Profileable) => {
            "is profileable, so record works through Android's simpleperf, but stat and top do not"
        }
    };
    Ok(format!("{package} (user {}) {way}", app.user))
}

fn check_access(kernel: &dyn Kernel, hardened: Option<String>, checks: &mut Checks) {
    let uid = kernel.system().uid;
    let level = access::paranoid(kernel);
    let user = if uid == 0 { "root".into() } else { format!("user {uid}, not root") };
    checks.warn_if("user", user, None);

    let allowed = match level {
        _ if uid == 0 => "does not limit root",
        3.. => "allows nothing",
        2 => "allows only this user's own programs, without the kernel",
        1 => "allows this user's own programs, but not whole CPUs",
        _ if kernel.is_android() => "leaves it to SELinux",
        _ => "allows whole CPUs",
    };
    let fix = match kernel.is_android() {
        true => AS_ROOT.into(),
        false => "sudo sysctl kernel.perf_event_paranoid=0".into(),
    };
    checks.warn_if(
        "perf_event_paranoid",
        format!("{level}, which {allowed}"),
        (uid != 0 && level > 0).then_some(fix),
    );

    if let Some(value) = hardened {
        let lifted = kernel.property(access::PERF_HARDEN).is_some_and(|now| now != value);
        let message = value + if lifted { "; the agent sets it to 0 while it runs" } else { "" };
        let fix = format!("adb shell setprop {} 0", access::PERF_HARDEN);
        checks.warn_if("perf_harden", message, (uid != 0 && level > 2).then_some(fix));
    }
    let (message, fix) = match access::selinux_enforcing(kernel) {
        None => ("not in use", None),
        Some(false) => ("permissive", None),
        Some(true) if uid == 0 => ("enforcing", None),
        Some(true) => ("enforcing, which may deny whole CPUs and trace", Some(AS_ROOT.into())),
    };
    checks.warn_if("selinux", message.into(), fix);

    let budget = access::lock_budget(kernel);
    let cpus = crate::device::online_cpus(kernel).len() as u64;
    let message = budget
        .map_or("no limit".into(), |bytes| format!("{} for each CPU's rings", Size(bytes / cpus)));
    let fix = match kernel.is_android() {
        true => "sample less often, if samples are lost".into(),
        false => format!("ulimit -l unlimited, or echo 8192 > {} as root", access::MLOCK_KB),
    };
    checks.warn_if(
        "locked-memory",
        message,
        budget.filter(|bytes| bytes / cpus < 1 << 20).map(|_| fix),
    );
}

fn check_trace(
    kernel: &dyn Kernel,
    device: &Device,
    topology: &mut Topology,
    checks: &mut Checks,
) -> bool {
    let in_sysfs = topology.pmu.is_none();
    let found = topology.check(kernel).and_then(|()| topology.complete_by_trial(kernel, in_sysfs));
    let found = found.map(|()| {
        let driver = if in_sysfs { "no cs_etm PMU, so sysfs mode" } else { "the cs_etm PMU" };
        let units = topology.units.len();
        let sinks = topology.sinks.len();
        let routes = topology.routes_from.unwrap_or_default();
        format!("{driver}; trace units: {units}; sinks: {sinks}; routes from {routes}")
    });
    if !checks.outcome("coresight", CheckStatus::Failed, found) {
        return false;
    }
    let mut fused = device.online();
    fused.retain(|&cpu| topology.unit(cpu).is_some_and(CpuTraceUnit::is_fused_off));
    let fix = (!fused.is_empty()).then(|| "keep to the other CPUs with --pin or -C".into());
    let message = match fused[..] {
        [] => "trace is allowed on every CPU".into(),
        _ => format!("trace is fused off on {}", named_cpus(&fused)),
    };
    checks.warn_if("fuses", message, fix);

    let mut can_trace = false;
    let mut names_threads = true;
    for (cluster, cpus) in &device.clusters {
        let name = format!("trace-{cluster}");
        let Some(&cpu) = cpus.iter().find(|cpu| device.online().contains(cpu)) else {
            let fix = format!("echo 1 > {CPU_DIR}/cpu{}/online", cpus[0]);
            checks.warn_if(&name, "all its CPUs are offline".into(), Some(fix));
            continue;
        };
        let (outcome, default) = match trial::trace(kernel, device, cpu, None) {
            Ok(traced) => {
                names_threads &= traced.names_thread;
                (Ok(traced.description), traced.sink)
            }
            Err(failure) => (Err(failure), String::new()),
        };
        if !checks.outcome(&name, CheckStatus::Failed, outcome) {
            continue;
        }
        can_trace = true;
        for route in
            topology.unit(cpu).iter().flat_map(|unit| &unit.routes).filter(|r| r.sink != default)
        {
            let outcome = trial::trace(kernel, device, cpu, Some(&route.sink));
            checks.outcome(&name, CheckStatus::Warning, outcome.map(|traced| traced.description));
        }
    }
    if can_trace {
        let message = match names_threads {
            true => "the trace says which thread it is from",
            false => "the trace has no thread IDs, so only timestamps can tell threads apart",
        };
        let fix = "record with --timestamps, or outside any container on Linux 5.12 or later, \
                   built with CONFIG_PID_IN_CONTEXTIDR";
        checks.warn_if("thread-ids", message.into(), (!names_threads).then(|| fix.into()));
    }
    can_trace
}
