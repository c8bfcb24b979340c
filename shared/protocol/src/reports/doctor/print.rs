//! Formats the result of `doctor` as text, JSON or CSV.

use std::{fmt::Write as _, io};

use coretrail_format::{
    cpus::{cpu_list, named_cpus},
    text::{Plain, inert_cell},
};

use super::{CheckStatus, DoctorReport, Pmu, UnitReport, topology};
use crate::options::Format;

impl CheckStatus {
    fn word(self) -> &'static str {
        match self {
            Self::Ok => "ok",
            Self::Warning => "warning",
            Self::Failed => "failed",
        }
    }
}

impl DoctorReport {
    /// Writes the report to `out`.
    pub fn print(&self, format: Format, out: &mut dyn io::Write) -> io::Result<()> {
        match format {
            Format::Text => out.write_all(self.text().as_bytes()),
            Format::Json => {
                serde_json::to_writer_pretty(&mut *out, self)?;
                out.write_all(b"\n")
            }
            Format::Csv => {
                out.write_all(b"check,status,message,fix\n")?;
                self.checks.iter().try_for_each(|check| {
                    let fix = check.fix.as_deref().unwrap_or("");
                    let cells = [&check.name, check.status.word(), &check.message, fix];
                    let quoted = |cell| format!("\"{}\"", inert_cell(cell).replace('"', "\"\""));
                    writeln!(out, "{}", cells.map(quoted).join(","))
                })
            }
        }
    }

    fn text(&self) -> String {
        let mut lines = vec![format!("{}: Linux {} on {}", self.model, self.kernel, self.machine)];
        lines.extend(["".into(), "Clusters".into()]);
        for cluster in &self.clusters {
            let mut line =
                format!("  {:8}{:12}{}", cluster.name, named_cpus(&cluster.cpus), cluster.core);
            if let Some(khz) = cluster.max_khz {
                let _ = write!(line, ", up to {} MHz", khz / 1000);
            }
            if !cluster.offline.is_empty() {
                let _ = write!(line, " (offline: {})", cpu_list(&cluster.offline));
            }
            lines.push(line);
        }
        let pmu = |pmu: &Pmu| match pmu.cpus[..] {
            [] => pmu.name.clone(),
            _ => format!("{} ({})", pmu.name, named_cpus(&pmu.cpus)),
        };
        let pmus: Vec<_> = self.pmus.iter().map(pmu).collect();
        if !pmus.is_empty() {
            lines.extend(["".into(), "PMUs".into(), format!("  {}", pmus.join(", "))]);
        }
        if !self.trace_units.is_empty() {
            lines.extend(["".into(), "Trace units".into()]);
            self.describe_units(&mut lines);
        }
        if !self.sinks.is_empty() {
            lines.extend(["".into(), "Sinks, and what feeds them".into()]);
            topology::draw(self, &mut lines);
        }
        lines.extend(["".into(), "Checks".into()]);
        for check in &self.checks {
            lines.push(format!("  {:9}{}: {}", check.status.word(), check.name, check.message));
            lines.extend(check.fix.iter().map(|fix| format!("           fix: {fix}")));
        }
        let verdict = match (self.can_sample, self.can_trace) {
            (true, true) => "This device can count, sample and trace.",
            (true, false) => "This device can count and sample. It cannot trace.",
            (false, true) => "This device can trace. It cannot count or sample.",
            (false, false) => "This device cannot record.",
        };
        lines.extend(["".into(), verdict.into()]);
        lines.iter().fold(String::new(), |mut text, line| {
            let _ = writeln!(text, "{}", Plain(line.trim_end()));
            text
        })
    }

    /// One line for each run of CPUs whose units are alike.
    fn describe_units(&self, lines: &mut Vec<String>) {
        let describe = |unit: &UnitReport| {
            let mut traits = unit.features.clone();
            traits.extend(unit.address_ranges.map(|ranges| format!("{ranges} address ranges")));
            if unit.speculation_depth > 0 {
                traits.push(format!("speculation depth {}", unit.speculation_depth));
            }
            let fused = if unit.fused_off { " (fused off)" } else { "" };
            format!("{}{fused}: {}", unit.architecture, traits.join(", "))
        };
        for alike in self.trace_units.chunk_by(|a, b| describe(a) == describe(b)) {
            let cpus: Vec<_> = alike.iter().map(|unit| unit.cpu).collect();
            let description = describe(&alike[0]);
            lines.push(format!("  {:12}{}", named_cpus(&cpus), description.trim_end_matches(": ")));
        }
    }
}
