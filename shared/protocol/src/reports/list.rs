//! The result of `list`.

use std::io::{self, Write};

use coretrail_format::{Finding, text::Plain};
use serde::{Deserialize, Serialize};

use super::csv_row;
use crate::options::Format;

/// The events of a device.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ListReport {
    pub pmus: Vec<ListedPmu>,
    pub findings: Vec<Finding>,
}

/// A PMU and its events.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ListedPmu {
    /// As in sysfs, or `hardware` and `cache` for the kernel's generic events.
    pub name: String,
    /// A CPU list such as `0-3`; empty if the PMU serves every CPU.
    pub cpus: String,
    /// The terms of `name/term=value/`.
    pub terms: Vec<String>,
    pub events: Vec<ListedEvent>,
}

/// An event that the device has.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ListedEvent {
    /// What `-e` takes.
    pub name: String,
    /// Its other name, or its terms; may be empty.
    pub detail: String,
}

impl ListReport {
    /// Writes the report to `out`. CSV has no place for findings, so there they go to `notes`.
    pub fn print(
        &self,
        format: Format,
        out: &mut dyn Write,
        notes: &mut dyn Write,
    ) -> io::Result<()> {
        match format {
            Format::Text => self.text(out),
            Format::Json => {
                serde_json::to_writer_pretty(&mut *out, self)?;
                writeln!(out)
            }
            Format::Csv => {
                self.findings.iter().for_each(|finding| drop(writeln!(notes, "{finding}")));
                csv_row(out, &["pmu", "cpus", "event", "detail"])?;
                for pmu in &self.pmus {
                    for event in &pmu.events {
                        csv_row(out, &[&pmu.name, &pmu.cpus, &event.name, &event.detail])?;
                    }
                }
                Ok(())
            }
        }
    }

    fn text(&self, out: &mut dyn Write) -> io::Result<()> {
        for pmu in &self.pmus {
            write!(out, "{}", Plain(&pmu.name))?;
            if !pmu.cpus.is_empty() {
                write!(out, " (CPUs {})", Plain(&pmu.cpus))?;
            }
            writeln!(out)?;
            for ListedEvent { name, detail } in &pmu.events {
                let width = if detail.is_empty() { 0 } else { 36 };
                let gap = if detail.is_empty() { "" } else { "  " };
                writeln!(out, "  {:width$}{gap}{}", Plain(name), Plain(detail))?;
            }
            if !pmu.terms.is_empty() {
                writeln!(out, "  {}/{}=N/", Plain(&pmu.name), Plain(&pmu.terms.join("=N,")))?;
            }
            writeln!(out)?;
        }
        self.findings.iter().try_for_each(|finding| writeln!(out, "{finding}"))
    }
}
