//! `list`: the events of this device, by PMU.

use coretrail_format::{Failure, Finding, FindingCode, cpus::cpu_list};
use coretrail_protocol::{
    options::counting::ListOptions,
    reports::list::{ListReport, ListedEvent, ListedPmu},
};

use super::events::{EventCatalog, EventEncoding};
use crate::{
    device::access,
    kernel::{
        Attr, Journal, Kernel,
        abi::{flag, kind},
    },
};

pub fn list(kernel: &dyn Kernel, options: &ListOptions) -> Result<ListReport, Failure> {
    let mut journal = Journal::new(kernel);
    access::lift_perf_harden(kernel, &mut journal);
    let catalog = EventCatalog::new(kernel);
    let mut report = ListReport::default();
    add_generic(kernel, &catalog, &mut report);

    for pmu in &catalog.pmus {
        let terms = |name: &String| pmu.event_file(kernel, name).unwrap_or_default();
        let mut events = Vec::new();
        for name in &pmu.events {
            let written = if pmu.core { name.clone() } else { format!("{}/{name}/", pmu.name) };
            events.push(ListedEvent { name: written, detail: terms(name) });
        }
        if pmu.is_spe() {
            let detail =
                "samples operations with their latency and data address; for record".into();
            events.push(ListedEvent { name: format!("{}//", pmu.name), detail });
        }
        for arm in catalog.arm.iter().filter(|arm| pmu.arm && pmu.event(&arm.name).is_none()) {
            let detail = format!("event={:#06x}, not announced by the core", arm.config);
            events.push(ListedEvent { name: arm.name.clone(), detail });
        }
        let cpus = cpu_list(pmu.cpus.as_deref().unwrap_or_default());
        report.pmus.push(ListedPmu {
            name: pmu.name.clone(),
            cpus,
            terms: pmu.terms(kernel),
            events,
        });
    }

    let bare = |name| ListedEvent { name, detail: String::new() };
    let events: Vec<_> = catalog.tracepoints("*:*").into_iter().map(bare).collect();
    if events.is_empty() {
        let message = "no tracepoints are listed: tracefs is not mounted, or not readable";
        report.findings.push(Finding::new(
            FindingCode::TracepointsHidden,
            message,
            EventCatalog::MOUNT_TRACEFS,
        ));
    }
    report.pmus.push(ListedPmu { name: "tracepoint".into(), events, ..ListedPmu::default() });

    let filter = options.filter.as_deref().unwrap_or("");
    let pattern = format!("*{}*", filter.to_ascii_lowercase());
    let fits = |name: &str| {
        coretrail_protocol::options::events::matches(&pattern, &name.to_ascii_lowercase())
    };
    report.pmus.retain_mut(|pmu| {
        if !fits(&pmu.name) {
            pmu.events.retain(|event| fits(&event.name));
            pmu.terms.clear();
        }
        pmu.events.len() + pmu.terms.len() > 0
    });
    if report.pmus.is_empty() {
        let message = format!("no event or PMU of this device has `{filter}` in its name");
        report.findings.push(Finding::new(
            FindingCode::NoMatch,
            message,
            "run list without a filter",
        ));
    }
    Ok(report)
}

/// Only the kernel knows which generic events exist, so each is tried.
fn add_generic(kernel: &dyn Kernel, catalog: &EventCatalog<'_>, report: &mut ListReport) {
    let mut denial = None;
    let mut exists = |encoding: &EventEncoding| {
        let attr = Attr { flags: flag::DISABLED | flag::EXCLUDE_KERNEL, ..encoding.attr };
        let Err(error) = kernel.open_event(&attr, 0, -1, None) else { return true };
        let denied = matches!(error.raw_os_error(), Some(libc::EACCES | libc::EPERM));
        if denied || error.raw_os_error() == Some(libc::ENOSYS) {
            denial = Some(access::open_failure(kernel, "the generic events", &attr, 0, &error));
        }
        denied
    };
    for (name, kind) in
        [("hardware", kind::HARDWARE), ("cache", kind::HW_CACHE), ("software", kind::SOFTWARE)]
    {
        let mut events = Vec::new();
        for generic in catalog.generic.iter().filter(|generic| generic.kind == kind) {
            if catalog.encode_generic(generic).iter().any(&mut exists) {
                let or = if generic.alias.is_empty() { "" } else { "or " };
                let detail = format!("{or}{}", generic.alias);
                events.push(ListedEvent { name: generic.name.clone(), detail });
            }
        }
        report.pmus.push(ListedPmu { name: name.into(), events, ..ListedPmu::default() });
    }
    if let Some(Failure { cause, remedy, .. }) = denial {
        let message = format!("some of these events may not exist; {cause}");
        report.findings.push(Finding::new(FindingCode::EventsUntested, message, remedy));
    } else if report.pmus[0].events.is_empty() {
        let message = "the kernel offers no hardware events";
        let fix = "a virtual machine must pass its PMU through; software events work without one";
        report.findings.push(Finding::new(FindingCode::NoPmu, message, fix));
    }
}
