//! The PMUs that the kernel announces in sysfs.

use coretrail_format::{Failure, cpus::parse_cpu_list};
use coretrail_protocol::options::counting::SPE_PMU;

use crate::{
    device::online_cpus,
    kernel::{
        Attr, Kernel,
        abi::{flag, kind},
        parse_number,
    },
};

const ROOT: &str = "/sys/bus/event_source/devices";
const ARM_CPU_CYCLES: u64 = 0x11;

#[derive(Clone, Debug)]
pub struct Pmu {
    pub name: String,
    /// The `type` of its events.
    pub kind: u32,
    /// Whether it is part of a core, and so serves the generic hardware events.
    pub core: bool,
    /// Whether it takes the event codes of the Arm architecture.
    pub arm: bool,
    /// The CPUs on which its events are opened, unless that is all of them.
    pub cpus: Option<Vec<u32>>,
    /// The names in its `events` folder.
    pub events: Vec<String>,
}

impl Pmu {
    /// The name that stands for the cores' PMUs if their files cannot be read.
    pub const HIDDEN: &str = "arm";

    pub fn discover(kernel: &dyn Kernel) -> Vec<Self> {
        let online = online_cpus(kernel);
        let machine = &kernel.system().machine;
        let on_arm = machine.starts_with("arm") || machine.starts_with("aarch64");
        let mut pmus = Vec::new();
        for name in kernel.list(ROOT) {
            let Some(kind) = kernel.number(&format!("{ROOT}/{name}/type")) else { continue };
            let text = |file| kernel.text(&format!("{ROOT}/{name}/{file}"));
            let own = text("cpus");
            let by_name = name.get(..4).is_some_and(|start| start.eq_ignore_ascii_case("armv"));
            let core = own.is_some() || by_name || name == "cpu";
            // An empty list belongs to a cluster that is offline.
            let cpus = own.or_else(|| text("cpumask"));
            let cpus = cpus.map(|list| parse_cpu_list(&list).unwrap_or_default());
            let cpus = cpus.filter(|cpus| !core || !online.iter().all(|cpu| cpus.contains(cpu)));
            let mut events = kernel.list(&format!("{ROOT}/{name}/events"));
            events.retain(|event| !event.contains('.'));
            let arm = core && on_arm && !name.starts_with("apple");
            pmus.push(Self { name, kind: kind as u32, core, arm, cpus, events });
        }
        // Android's policy hides these files from the shell and from apps. Raw events need none of them.
        if on_arm && kernel.is_android() && !pmus.iter().any(|pmu| pmu.core) {
            let name = Self::HIDDEN.into();
            pmus.push(Self {
                name,
                kind: kind::RAW,
                core: true,
                arm: true,
                cpus: None,
                events: Vec::new(),
            });
        }
        // Before 4.9 a PMU did not list its CPUs, but it refuses an event on any other.
        if pmus.iter().filter(|pmu| pmu.arm).count() > 1 {
            for pmu in pmus.iter_mut().filter(|pmu| pmu.arm && pmu.cpus.is_none()) {
                let flags = flag::DISABLED | flag::EXCLUDE_KERNEL;
                let attr =
                    Attr { kind: pmu.kind, config: ARM_CPU_CYCLES, flags, ..Attr::default() };
                let mut cpus = online.clone();
                cpus.retain(|&cpu| {
                    let refusal = kernel.open_event(&attr, 0, cpu as i32, None).err();
                    refusal.and_then(|error| error.raw_os_error()) != Some(libc::ENOENT)
                });
                pmu.cpus = Some(cpus);
            }
        }
        pmus
    }

    /// Whether `name` is this PMU's name, with or without the number at its end.
    pub fn answers_to(&self, name: &str) -> bool {
        let number = self.name.strip_prefix(name).and_then(|rest| rest.strip_prefix('_'));
        self.name == name || number.is_some_and(|number| number.parse::<u32>().is_ok())
    }

    pub fn is_spe(&self) -> bool {
        self.answers_to(SPE_PMU)
    }

    /// Reads a number in the `caps` folder of the PMU `name`.
    pub fn capability(kernel: &dyn Kernel, name: &str, capability: &str) -> Option<u64> {
        kernel.number(&format!("{ROOT}/{name}/caps/{capability}"))
    }

    /// The PMU's own spelling of the event `name`.
    pub fn event(&self, name: &str) -> Option<&str> {
        self.events.iter().map(String::as_str).find(|event| event.eq_ignore_ascii_case(name))
    }

    /// A file of its `events` folder.
    pub fn event_file(&self, kernel: &dyn Kernel, name: &str) -> Option<String> {
        kernel.text(&format!("{ROOT}/{}/events/{name}", self.name))
    }

    pub fn terms(&self, kernel: &dyn Kernel) -> Vec<String> {
        kernel.list(&format!("{ROOT}/{}/format", self.name))
    }

    /// Stores `value` in the bits of `term`. Returns false if the PMU has no such term.
    pub fn set_term(
        &self,
        kernel: &dyn Kernel,
        attr: &mut Attr,
        term: &str,
        value: u64,
    ) -> Result<bool, Failure> {
        if let Some(word) = attr.config_word(term) {
            *word = value;
            return Ok(true);
        }
        // The file holds a text such as `config:0-7,32-35`.
        let format =
            kernel.text(&format!("{ROOT}/{}/format/{term}", self.name)).unwrap_or_default();
        let field = format.split_once(':').and_then(|(word, bits)| {
            Some((attr.config_word(word)?, parse_cpu_list(bits).filter(|b| b.last() < Some(&64))?))
        });
        let Some((word, bits)) = field else { return Ok(false) };
        let mut left = value;
        for bit in &bits {
            *word = *word & !(1 << bit) | (left & 1) << bit;
            left >>= 1;
        }
        if left != 0 {
            return Err(Failure::usage(
                format!("{value:#x} is too large for the term `{term}` of {}", self.name),
                format!("give at most {:#x}", u64::MAX >> (64 - bits.len())),
            ));
        }
        Ok(true)
    }
}

/// Splits `term=value`. A bare term means 1, and a value that is not a number gives `None`.
pub fn split_term(text: &str) -> (&str, Option<u64>) {
    match text.trim().split_once('=') {
        Some((term, value)) => (term, parse_number(value)),
        None => (text.trim(), Some(1)),
    }
}

/// Reads a `.scale` file, such as `2.3283064365386962890625e-10`, without the float parser's tables.
pub fn parse_scale(text: &str) -> Option<f64> {
    let (number, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let mut value = 0.0;
    for digit in whole.chars().chain(fraction.chars()) {
        value = value * 10.0 + f64::from(digit.to_digit(10)?);
    }
    let power = i32::from(exponent.parse::<i8>().ok()?) - fraction.len() as i32;
    Some(value * 10f64.powi(power)).filter(|scale| scale.is_finite())
}
