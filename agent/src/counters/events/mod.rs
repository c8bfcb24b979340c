//! Turns the event names that the user wrote into attributes for the kernel.

mod catalog;
pub mod names;
mod open;
pub mod pmu;

use coretrail_protocol::options::{counting::SPE_PMU, events as syntax};

pub use catalog::EventCatalog;
pub use open::{EventOpener, Member, members};
pub use pmu::parse_scale;

use crate::kernel::{
    Attr,
    abi::{flag, kind, software},
};

/// One event of the command line.
#[derive(Clone, Debug, Default)]
pub struct SelectedEvent {
    /// The event as the user wrote it, without modifiers.
    body: String,
    modifiers: String,
    /// The name that the term `name=` gave it.
    label: Option<String>,
    pub group: u32,
    pub unit: String,
    pub scale: Option<f64>,
    /// There is one encoding for each PMU that has the event, and none if the device lacks it.
    pub encodings: Vec<EventEncoding>,
    /// The error with which the kernel turned an encoding down.
    pub refusal: Option<i32>,
    /// Some of the cores' PMUs have no equivalent of this generic event.
    pub partial: bool,
    /// This user may not observe the kernel, so `:u` was added.
    pub demoted: bool,
}

/// An event as one PMU counts it.
#[derive(Clone, Debug, Default)]
pub struct EventEncoding {
    pub pmu: String,
    pub attr: Attr,
    /// The CPUs that can count it, unless that is all of them.
    pub cpus: Option<Vec<u32>>,
    /// The PMU lies outside the cores, and knows nothing of tasks.
    pub uncore: bool,
    /// This is one of Arm's codes, and the core does not announce it. A core that lacks the event
    /// counts 0.
    pub unannounced: bool,
    /// The operations that SPE's jitter adds to each period, on average.
    pub mean_jitter: u64,
}

impl SelectedEvent {
    pub fn name(&self) -> String {
        self.label.clone().unwrap_or_else(|| syntax::name(&self.body, &self.modifiers))
    }

    /// Whether the user left the choice of privilege levels open.
    fn at_any_level(&self) -> bool {
        !self.modifiers.contains(['u', 'k', 'h'])
    }

    fn apply_modifiers(&mut self) {
        let has = |letter| self.modifiers.contains(letter);
        let levels = !self.at_any_level();
        let precision = self.modifiers.matches('p').count().min(3) as u64;
        for EventEncoding { attr, .. } in &mut self.encodings {
            attr.set(flag::EXCLUDE_USER, levels && !has('u'));
            attr.set(flag::EXCLUDE_KERNEL, levels && !has('k'));
            attr.set(flag::EXCLUDE_HV, levels && !has('h'));
            attr.set(flag::EXCLUDE_HOST, has('G') && !has('H'));
            attr.set(flag::EXCLUDE_GUEST, has('H') && !has('G'));
            attr.set(flag::EXCLUDE_IDLE, has('I'));
            attr.set(flag::PINNED, has('D'));
            attr.flags |= precision << flag::PRECISE_IP_SHIFT;
        }
    }

    /// Whether `:u` had to be added to an event that only ever happens in the kernel, so that it
    /// would count 0 whatever the target does.
    pub fn is_blinded(&self) -> bool {
        const SWITCHES_AND_MIGRATIONS: [u64; 3] = [3, 4, 11];
        let in_kernel = |EventEncoding { attr, .. }: &EventEncoding| match attr.kind {
            kind::SOFTWARE => SWITCHES_AND_MIGRATIONS.contains(&attr.config),
            // System calls and uprobes fire with the user's registers.
            kind::TRACEPOINT => !self.body.starts_with("syscalls:") && !self.body.contains("probe"),
            _ => false,
        };
        self.demoted && self.encodings.iter().any(in_kernel)
    }

    pub fn is_spe(&self) -> bool {
        self.body.starts_with(SPE_PMU)
    }

    pub fn is_cycles(&self) -> bool {
        let name = self.body.split('/').next().unwrap_or_default();
        name.eq_ignore_ascii_case("cycles") || name.eq_ignore_ascii_case("cpu-cycles")
    }

    /// Returns `cpu-clock` as a replacement for this event, with the same group and privilege
    /// levels.
    pub fn as_clock(&self) -> Self {
        let mut clock = Self {
            body: "cpu-clock".into(),
            modifiers: self.modifiers.replace('p', ""),
            group: self.group,
            demoted: self.demoted,
            encodings: vec![anywhere("software", kind::SOFTWARE, software::CPU_CLOCK)],
            ..Self::default()
        };
        clock.apply_modifiers();
        clock
    }

    /// Returns the event's name, and the kernel's error if that explains why it has no encoding.
    pub fn absence(&self) -> String {
        match self.refusal {
            None | Some(libc::ENOENT) => self.name(),
            Some(code) => format!("{} ({})", self.name(), std::io::Error::from_raw_os_error(code)),
        }
    }
}

impl EventEncoding {
    pub fn covers(&self, cpu: u32) -> bool {
        self.cpus.as_ref().is_none_or(|cpus| cpus.contains(&cpu))
    }

    pub fn is_clock(&self) -> bool {
        self.attr.kind == kind::SOFTWARE && self.attr.config <= software::TASK_CLOCK
    }

    /// Whether the event needs one of the few hardware counters.
    pub fn is_hardware(&self) -> bool {
        !matches!(self.attr.kind, kind::SOFTWARE | kind::TRACEPOINT)
    }
}

/// Returns an encoding that every CPU can count.
fn anywhere(pmu: &str, kind: u32, config: u64) -> EventEncoding {
    let attr = Attr { kind, config, ..Attr::default() };
    EventEncoding { pmu: pmu.into(), attr, ..EventEncoding::default() }
}
