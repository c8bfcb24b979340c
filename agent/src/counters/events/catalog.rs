//! Looks up the names of events.

use coretrail_format::Failure;
use coretrail_protocol::options::{
    counting::SPE_PMU,
    events::{self as syntax, EventSpec},
};

use super::{
    EventEncoding, SelectedEvent, anywhere,
    names::{self, NamedEvent},
    pmu::{Pmu, parse_scale, split_term},
};
use crate::{
    device::tracefs,
    kernel::{
        Kernel,
        abi::{flag, kind},
    },
};

/// Every event that a device can be asked for.
pub struct EventCatalog<'k> {
    kernel: &'k dyn Kernel,
    pub pmus: Vec<Pmu>,
    pub generic: Vec<NamedEvent>,
    pub arm: Vec<NamedEvent>,
}

impl<'k> EventCatalog<'k> {
    pub const MOUNT_TRACEFS: &'static str =
        "run as root, after mount -t tracefs none /sys/kernel/tracing if that folder is empty";

    pub fn new(kernel: &'k dyn Kernel) -> Self {
        Self { kernel, pmus: Pmu::discover(kernel), generic: names::generic(), arm: names::arm() }
    }

    /// Returns whether it is unknown which PMU serves which CPU. An event that follows a task must then
    /// be opened on each CPU, because the kernel would bind it to the first cluster's PMU.
    pub fn hides_pmus(&self) -> bool {
        self.pmus.iter().any(|pmu| pmu.name == Pmu::HIDDEN)
    }

    /// Resolves the values of every `-e`.
    pub fn resolve(&self, lists: &[String]) -> Result<Vec<SelectedEvent>, Failure> {
        let all = syntax::parse(lists)?;
        let mut events = Vec::new();
        let mut extra_groups = 0;
        for written in &all {
            let alone = all.iter().filter(|other| other.group == written.group).count() == 1;
            let mut bodies = vec![written.body.to_owned()];
            if written.terms.is_none() && written.head.contains(':') {
                bodies = self.tracepoints_for(written.head)?;
            }
            for (nth, body) in bodies.into_iter().enumerate() {
                extra_groups += u32::from(alone && nth > 0);
                let group = written.group + extra_groups;
                let modifiers = written.modifiers.clone();
                let mut event =
                    SelectedEvent { body, modifiers, group, ..SelectedEvent::default() };
                self.encode(written, &mut event)?;
                event.apply_modifiers();
                if event.encodings.iter().any(EventEncoding::is_clock) {
                    event.unit = "ns".into();
                }
                events.push(event);
            }
        }
        Ok(events)
    }

    fn encode(&self, written: &EventSpec<'_>, event: &mut SelectedEvent) -> Result<(), Failure> {
        let is_spe = written.head.starts_with(SPE_PMU);
        let is_exact = self.pmus.iter().any(|pmu| pmu.name == written.head);
        let is_named =
            |pmu: &&Pmu| pmu.name == written.head || !is_exact && pmu.answers_to(written.head);
        let pmus: Vec<_> = self
            .pmus
            .iter()
            .filter(is_named)
            .filter(|_| written.terms.is_some() || is_spe)
            .collect();
        if written.head == "cs_etm" {
            return Err(Failure::usage("cs_etm gives trace, not counts", "use record --etm"));
        } else if is_spe && !self.pmus.iter().any(Pmu::is_spe) {
            return Err(Self::no_spe());
        } else if !pmus.is_empty() {
            for pmu in &pmus {
                let mut encoding = on(pmu, pmu.kind, 0);
                if is_spe {
                    // Timestamps put each record in the right thread and the right mappings.
                    pmu.set_term(self.kernel, &mut encoding.attr, "ts_enable", 1)?;
                    // A fixed interval can fall in step with a loop, and never meet its slow load.
                    pmu.set_term(self.kernel, &mut encoding.attr, "jitter", 1)?;
                }
                event.encodings.push(encoding);
            }
        } else if let (None, Some((system, name))) = (written.terms, event.body.split_once(':')) {
            let id = tracefs::tracepoint(self.kernel, system, name);
            let id = id.ok_or_else(|| no_tracefs(&event.body))?;
            event.encodings.push(anywhere("tracepoint", kind::TRACEPOINT, id));
        } else if !self.by_name(written.head, event)? {
            return Err(self.unknown(written));
        }
        for text in written.terms.unwrap_or("").split(',').filter(|text| !text.is_empty()) {
            if pmus.is_empty() {
                self.apply_term(None, text, event)?;
            }
            pmus.iter().try_for_each(|&pmu| self.apply_term(Some(pmu), text, event))?;
        }
        Ok(())
    }

    /// The failure for a device that has no PMU for SPE.
    pub fn no_spe() -> Failure {
        Failure::new(
            "this device has no Arm SPE, or its driver is not loaded",
            "if the cores have SPE, modprobe arm_spe_pmu, boot with kpti=off, and run outside a virtual machine; otherwise sample cycles",
        )
    }

    /// Encodes the event `name`, and returns false if the name is unknown. A known event that the
    /// device lacks gets no encoding.
    fn by_name(&self, name: &str, event: &mut SelectedEvent) -> Result<bool, Failure> {
        let cores = || self.pmus.iter().filter(|pmu| pmu.core);
        if let Some(generic) = self.generic.iter().find(|generic| generic.answers_to(name)) {
            event.encodings = self.encode_generic(generic);
            event.partial = generic.kind != kind::SOFTWARE
                && (1..cores().count()).contains(&event.encodings.len());
            return Ok(true);
        }
        let architectural = self.arm.iter().find(|arm| arm.answers_to(name));
        // An uncore PMU's event of the same name is another thing, and must not be added to it.
        let of_cores = architectural.is_some() || cores().any(|pmu| pmu.event(name).is_some());
        for pmu in self.pmus.iter().filter(|pmu| pmu.core == of_cores) {
            let mut encoding = on(pmu, pmu.kind, 0);
            if self.apply_name(pmu, name, &mut encoding, event)? {
                event.encodings.push(encoding);
            }
        }
        if let Some(code) = syntax::raw_code(name).filter(|_| event.encodings.is_empty()) {
            event.encodings.extend(cores().map(|pmu| on(pmu, pmu.kind, code)));
            if event.encodings.is_empty() {
                event.encodings.push(anywhere("cpu", kind::RAW, code));
            }
        }
        Ok(of_cores || !event.encodings.is_empty())
    }

    pub fn encode_generic(&self, generic: &NamedEvent) -> Vec<EventEncoding> {
        let cores: Vec<_> = self.pmus.iter().filter(|pmu| pmu.core).collect();
        match cores[..] {
            _ if generic.kind == kind::SOFTWARE => {
                vec![anywhere("software", generic.kind, generic.config)]
            }
            [] => vec![anywhere("cpu", generic.kind, generic.config)],
            [pmu] => vec![on(pmu, generic.kind, generic.config)],
            // The kernel would bind a generic event to the first PMU only, so each PMU gets its own
            // encoding.
            _ => cores.iter().filter_map(|pmu| self.generic_on(pmu, generic)).collect(),
        }
    }

    fn generic_on(&self, pmu: &Pmu, generic: &NamedEvent) -> Option<EventEncoding> {
        if !pmu.arm {
            return Some(on(pmu, generic.kind, u64::from(pmu.kind) << 32 | generic.config));
        }
        // Arm's driver takes a PMU in the upper half of `config` only since 6.6.
        let name = names::arm_equivalents(&generic.name)
            .find(|name| pmu.events.is_empty() || pmu.event(name).is_some())?;
        let code = self.arm.iter().find(|arm| arm.name == name)?.config;
        Some(EventEncoding { unannounced: pmu.events.is_empty(), ..on(pmu, pmu.kind, code) })
    }

    /// Encodes the PMU's own event `name`, or else Arm's event of that name. Returns false if there
    /// is neither.
    fn apply_name(
        &self,
        pmu: &Pmu,
        name: &str,
        encoding: &mut EventEncoding,
        event: &mut SelectedEvent,
    ) -> Result<bool, Failure> {
        let Some(name) = pmu.event(name) else {
            let architectural = self.arm.iter().find(|arm| pmu.arm && arm.answers_to(name));
            let Some(architectural) = architectural else { return Ok(false) };
            encoding.attr.config = architectural.config;
            encoding.unannounced = true;
            return Ok(true);
        };
        let file = |suffix| pmu.event_file(self.kernel, &format!("{name}{suffix}"));
        for (term, value) in file("").unwrap_or_default().split(',').map(split_term) {
            // A term that is listed as `term=?` is one that the user must give.
            pmu.set_term(self.kernel, &mut encoding.attr, term, value.unwrap_or(0))?;
        }
        event.unit = file(".unit").unwrap_or_default();
        event.scale = file(".scale").and_then(|text| parse_scale(&text));
        Ok(true)
    }

    /// Applies a term to the first encoding, which must be that of `pmu`, and moves it to the end.
    fn apply_term(
        &self,
        pmu: Option<&Pmu>,
        text: &str,
        event: &mut SelectedEvent,
    ) -> Result<(), Failure> {
        if let Some(label) = text.strip_prefix("name=") {
            event.label = Some(label.trim_matches('\'').into());
            return Ok(());
        }
        let (term, Some(value)) = split_term(text) else {
            let cause = format!("the value in `{text}` of `{}` is not a number", event.body);
            return Err(Failure::usage(cause, "write it in decimal, or in hexadecimal after 0x"));
        };
        if matches!(term, "period" | "freq") {
            for EventEncoding { attr, .. } in &mut event.encodings {
                attr.sample_period = value;
                attr.set(flag::FREQ, term == "freq");
            }
            return Ok(());
        }
        let mut known = vec!["name".to_owned(), "period".into(), "freq".into()];
        if let Some(pmu) = pmu {
            let mut encoding = event.encodings.remove(0);
            let generic = self.generic.iter().find(|generic| {
                pmu.core && generic.kind != kind::SOFTWARE && generic.answers_to(text)
            });
            let mut taken = pmu.set_term(self.kernel, &mut encoding.attr, term, value)?
                || self.apply_name(pmu, text, &mut encoding, event)?;
            if let (false, Some(code)) = (taken, syntax::raw_code(text)) {
                encoding.attr.config = code;
                taken = true;
            }
            if let Some(own) = generic.filter(|_| !taken).and_then(|g| self.generic_on(pmu, g)) {
                encoding.attr.kind = own.attr.kind;
                encoding.attr.config = own.attr.config;
                encoding.unannounced = own.unannounced;
                taken = true;
            }
            event.encodings.push(encoding);
            if taken {
                return Ok(());
            }
            known.extend(pmu.terms(self.kernel));
        }
        let listed = format!("use one of {}", known.join(", "));
        known.extend(pmu.map(|pmu| pmu.events.clone()).unwrap_or_default());
        let cause = format!("`{}` has no term or event `{term}`", event.body);
        Err(Failure::usage(cause, suggest(term, &known, &listed)))
    }

    /// The tracepoints that fit `pattern`, which is `SUBSYSTEM:NAME`.
    pub fn tracepoints(&self, pattern: &str) -> Vec<String> {
        let systems = pattern.split_once(':').map_or(pattern, |(systems, _)| systems);
        let is_folder = |name: &String| {
            !matches!(&**name, "enable" | "filter" | "header_event" | "header_page")
        };
        let mut found = Vec::new();
        for root in tracefs::EVENTS {
            for system in self.kernel.list(root).into_iter().filter(is_folder) {
                if syntax::matches(systems, &system) {
                    let names = self.kernel.list(&format!("{root}/{system}")).into_iter();
                    found.extend(names.filter(is_folder).map(|name| format!("{system}:{name}")));
                }
            }
            if !found.is_empty() {
                break;
            }
        }
        found.retain(|name| syntax::matches(pattern, name));
        found
    }

    fn tracepoints_for(&self, pattern: &str) -> Result<Vec<String>, Failure> {
        let found = self.tracepoints(pattern);
        if !found.is_empty() {
            return Ok(found);
        }
        if let Some((name, letters)) = pattern.split_once(':')
            && self.by_name(name, &mut SelectedEvent::default())?
        {
            return Err(syntax::bad_modifiers(pattern, letters));
        }
        let all = self.tracepoints("*:*");
        if all.is_empty() {
            return Err(no_tracefs(pattern));
        }
        let remedy = suggest(pattern, &all, "run coretrail list tracepoint to see them all");
        Err(Failure::usage(format!("this device has no tracepoint `{pattern}`"), remedy))
    }

    fn unknown(&self, written: &EventSpec<'_>) -> Failure {
        let name = written.head;
        if written.terms.is_some() {
            let pmus: Vec<_> = self.pmus.iter().map(|pmu| pmu.name.clone()).collect();
            let remedy = suggest(name, &pmus, &format!("use one of {}", pmus.join(", ")));
            return Failure::usage(format!("this device has no PMU `{name}`"), remedy);
        }
        let mut known: Vec<_> = self.generic.iter().map(|event| event.name.clone()).collect();
        known.extend(self.generic.iter().filter(|e| e.alias.len() > 2).map(|e| e.alias.into()));
        known.extend(self.pmus.iter().flat_map(|pmu| pmu.events.clone()));
        known.extend(self.arm.iter().map(|event| event.name.clone()));
        let pmu = self.pmus.iter().find(|pmu| pmu.core).map_or("PMU", |pmu| &pmu.name);
        let raw = format!(
            "for a vendor's own event, give its code from the core's manual in the raw syntax, \
             as rNNN or {pmu}/event=0xNNN/; coretrail list shows the events that have names here"
        );
        Failure::usage(format!("this device has no event `{name}`"), suggest(name, &known, &raw))
    }
}

/// The failure for a tracepoint without tracefs. It also covers libpfm's `EVENT:UMASK`, which looks
/// like a tracepoint.
fn no_tracefs(name: &str) -> Failure {
    Failure::new(
        format!("cannot look up the tracepoint `{name}`: tracefs is not mounted, or not readable"),
        format!(
            "{}; give a vendor's own event in the raw syntax, as rNNN",
            EventCatalog::MOUNT_TRACEFS
        ),
    )
}

fn suggest(typo: &str, known: &[String], otherwise: &str) -> String {
    match names::closest(typo, known) {
        Some(meant) => format!("did you mean `{meant}`? If not, {otherwise}"),
        None => otherwise.into(),
    }
}

fn on(pmu: &Pmu, kind: u32, config: u64) -> EventEncoding {
    let uncore = !pmu.core && !pmu.is_spe() && pmu.cpus.is_some();
    EventEncoding { cpus: pmu.cpus.clone(), uncore, ..anywhere(&pmu.name, kind, config) }
}
