//! Counts as text, JSON and CSV.

use std::io::{self, Write};

use coretrail_format::{
    Finding,
    text::{Count, Plain},
};
use serde::Serialize;

use super::{
    CountScope, CountStatus, CounterRow, DerivedMetric, StatProgress, StatReport, StatRun,
    rows::{counters, deviation, elapsed, mean},
};
use crate::{Outcome, options::Format, reports::csv_row};

/// Prints intervals as they end, and then the report.
#[derive(Debug)]
pub struct StatPrinter {
    format: Format,
    began: bool,
    /// Kept for JSON, which is one document.
    intervals: Vec<(u64, StatRun)>,
}

impl StatPrinter {
    /// Creates a printer for `format`.
    pub fn new(format: Format) -> Self {
        Self { format, began: false, intervals: Vec::new() }
    }

    /// Prints an interval to `out`, or a note to `notes`.
    pub fn progress(
        &mut self,
        progress: &StatProgress,
        out: &mut dyn Write,
        notes: &mut dyn Write,
    ) -> io::Result<()> {
        match (progress, self.format) {
            (StatProgress::Note(note), _) => writeln!(notes, "{}", Plain(note))?,
            (StatProgress::Interval(end, run), Format::Json) => {
                self.intervals.push((*end, run.clone()))
            }
            (StatProgress::Interval(end, run), Format::Csv) => {
                self.csv(&seconds(*end), &counters(&[run]), false, out)?
            }
            (StatProgress::Interval(end, run), Format::Text) => {
                table(&format!("{:>11} s", seconds(*end)), &counters(&[run]), false, out)?;
                writeln!(out)?;
            }
        }
        out.flush()
    }

    /// Prints the totals, and returns the report's outcome.
    pub fn finish(
        &mut self,
        report: &StatReport,
        out: &mut dyn Write,
        notes: &mut dyn Write,
    ) -> io::Result<Outcome> {
        match self.format {
            Format::Text => text(report, out)?,
            Format::Json => self.json(report, out)?,
            Format::Csv => {
                self.csv("", &report.counters(), report.partial(), out)?;
                for finding in &report.findings {
                    writeln!(notes, "{finding}")?;
                }
            }
        }
        out.flush().map(|()| report.outcome())
    }

    fn csv(
        &mut self,
        time: &str,
        rows: &[CounterRow<'_>],
        partial: bool,
        out: &mut dyn Write,
    ) -> io::Result<()> {
        if !std::mem::replace(&mut self.began, true) {
            let header = "event,group,value,unit,running_fraction,status,scope,time,stddev";
            writeln!(out, "{header},metric,metric_unit")?;
        }
        for row in rows {
            let reading = row.reading;
            let decimal = |value: Option<f64>| value.map(|v| fixed(v, 6)).unwrap_or_default();
            let value = match reading.scale {
                Some(scale) => decimal(row.value.map(|value| value as f64 * scale)),
                None => row.value.map(|value| value.to_string()).unwrap_or_default(),
            };
            let cells: [&str; 11] = [
                &reading.event,
                &*reading.group.to_string(),
                &value,
                &reading.unit,
                &fixed(row.running_fraction, 4),
                status(row, partial),
                &label(&reading.scope),
                time,
                &decimal(deviation(&row.values).map(|d| d * reading.scale.unwrap_or(1.0))),
                &decimal(row.metric.map(|metric| metric.value)),
                row.metric.map_or("", |metric| metric.unit),
            ];
            csv_row(out, &cells)?;
        }
        Ok(())
    }

    fn json(&self, report: &StatReport, out: &mut dyn Write) -> io::Result<()> {
        let shown = report.shown_runs();
        let partial = report.partial();
        let rows = |runs: &[&StatRun], partial| -> Vec<_> {
            counters(runs).into_iter().map(|row| JsonCounter::new(row, partial)).collect()
        };
        let interval = |(end_ns, run): &(u64, StatRun)| JsonInterval {
            end_ns: *end_ns,
            elapsed_ns: run.elapsed_ns,
            counters: rows(&[run], false),
        };
        let end = report.workload();
        let [user, system] = cpu_times(&shown);
        let document = JsonReport {
            target: &report.target,
            workload: JsonWorkload {
                exit_code: end.and_then(|end| end.exit_code),
                signal: end.and_then(|end| end.signal.as_deref()),
                core_dumped: end.is_some_and(|end| end.core_dumped),
            },
            partial,
            runs: report.runs.len() as u64,
            failed_runs: report.runs.iter().filter(|run| run.failed()).count() as u64,
            elapsed_ns: mean(&elapsed(&shown)).unwrap_or(0),
            user_ns: mean(&user),
            system_ns: mean(&system),
            counters: rows(&shown, partial),
            intervals: self.intervals.iter().map(interval).collect(),
            findings: &report.findings,
        };
        serde_json::to_writer_pretty(&mut *out, &document)?;
        writeln!(out)
    }
}

#[derive(Serialize)]
struct JsonReport<'a> {
    target: &'a str,
    workload: JsonWorkload<'a>,
    partial: bool,
    runs: u64,
    failed_runs: u64,
    elapsed_ns: u64,
    user_ns: Option<u64>,
    system_ns: Option<u64>,
    counters: Vec<JsonCounter>,
    intervals: Vec<JsonInterval>,
    findings: &'a Vec<Finding>,
}

#[derive(Serialize)]
struct JsonWorkload<'a> {
    exit_code: Option<i32>,
    signal: Option<&'a str>,
    core_dumped: bool,
}

#[derive(Serialize)]
struct JsonInterval {
    end_ns: u64,
    elapsed_ns: u64,
    counters: Vec<JsonCounter>,
}

#[derive(Default, Serialize)]
struct JsonCounter {
    event: String,
    group: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    cpu: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    cluster: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    tid: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    thread: Option<String>,
    value: Option<u64>,
    raw_value: Option<u64>,
    unit: String,
    scale: f64,
    running_fraction: f64,
    status: &'static str,
    stddev: Option<f64>,
    values: Vec<u64>,
    metric: Option<DerivedMetric>,
}

impl JsonCounter {
    fn new(row: CounterRow<'_>, partial: bool) -> Self {
        let mut json = Self {
            event: row.reading.event.clone(),
            group: row.reading.group,
            value: row.value,
            raw_value: row.raw,
            unit: row.reading.unit.clone(),
            scale: row.reading.scale.unwrap_or(1.0),
            running_fraction: row.running_fraction,
            status: status(&row, partial),
            stddev: deviation(&row.values),
            metric: row.metric,
            values: row.values,
            ..Self::default()
        };
        match row.reading.scope.clone() {
            CountScope::All => {}
            CountScope::Cpu(cpu) => json.cpu = Some(cpu),
            CountScope::Cluster(name) => json.cluster = Some(name),
            CountScope::Thread(tid, name) => (json.tid, json.thread) = (Some(tid), Some(name)),
        }
        json
    }
}

fn status(row: &CounterRow<'_>, partial: bool) -> &'static str {
    match (row.value, row.reading.status) {
        (Some(_), _) if partial => "partial",
        (Some(_), _) => "counted",
        (None, CountStatus::NotSupported) => "not supported",
        (None, _) => "not counted",
    }
}

fn label(scope: &CountScope) -> String {
    match scope {
        CountScope::All => String::new(),
        CountScope::Cpu(cpu) => format!("CPU{cpu}"),
        CountScope::Cluster(name) => name.clone(),
        CountScope::Thread(tid, name) => format!("{name}-{tid}"),
    }
}

fn text(report: &StatReport, out: &mut dyn Write) -> io::Result<()> {
    let shown = report.shown_runs();
    let all = report.runs.len();
    write!(out, "Counts for {}", Plain(&report.target))?;
    if report.partial() {
        write!(out, " (partial: the command did not succeed)")?;
    } else if shown.len() < all {
        write!(out, " (mean of the {} of {all} runs that succeeded)", shown.len())?;
    } else if all > 1 {
        write!(out, " (mean of {all} runs)")?;
    }
    writeln!(out, "\n")?;
    table("", &counters(&shown), report.partial(), out)?;
    writeln!(out)?;
    let [user, system] = cpu_times(&shown);
    for (name, times) in [("elapsed", elapsed(&shown)), ("user", user), ("system", system)] {
        let Some(time) = mean(&times) else { continue };
        let line = format!("{:>20} s   {name:7}  {}", seconds(time), spread(&times));
        writeln!(out, "{}", line.trim_end())?;
    }
    report.findings.iter().try_for_each(|finding| writeln!(out, "\n{finding}"))
}

/// Returns the user times and the system times of those runs that have them.
fn cpu_times(runs: &[&StatRun]) -> [Vec<u64>; 2] {
    let times = || runs.iter().filter_map(|run| run.cpu_time);
    [times().map(|time| time.user_ns).collect(), times().map(|time| time.system_ns).collect()]
}

fn table(
    prefix: &str,
    rows: &[CounterRow<'_>],
    partial: bool,
    out: &mut dyn Write,
) -> io::Result<()> {
    let (mut scope_width, mut unit_width, mut name_width) = (0, 3, 0);
    for CounterRow { reading, .. } in rows {
        scope_width = scope_width.max(label(&reading.scope).len());
        unit_width = unit_width.max(reading.unit.len());
        name_width = name_width.max(reading.event.len());
    }
    // One long text must not pad every row.
    let [scope_width, unit_width, name_width] =
        [scope_width, unit_width, name_width].map(|width| width.min(60));
    let together = |a: &CounterRow<'_>, b: &CounterRow<'_>| {
        (a.reading.group, &a.reading.scope) == (b.reading.group, &b.reading.scope)
    };
    let headed = rows.chunk_by(together).any(|group| group.len() > 1);
    for group in rows.chunk_by(together) {
        if headed {
            writeln!(out, "{prefix} group {}", group[0].reading.group)?;
        }
        for row in group {
            let reading = row.reading;
            let (value, unit) = match (row.value, reading.scale) {
                (None, _) => (format!("<{}>", status(row, partial)), ""),
                (Some(value), Some(scale)) => (fixed(value as f64 * scale, 2), &*reading.unit),
                (Some(ns), None) if reading.unit == "ns" => (fixed(ns as f64 / 1e6, 3), "ms"),
                (Some(value), None) => (Count(value).to_string(), &*reading.unit),
            };
            let mut line = format!(
                "{prefix}{}{:scope_width$}{value:>20} {:unit_width$} {:name_width$}",
                if prefix.is_empty() { "" } else { "  " },
                Plain(&label(&reading.scope)),
                Plain(unit),
                Plain(&reading.event),
            );
            let mut note = |text: &str| line.extend(["  ", text]);
            if row.values.len() > 1 {
                note(&spread(&row.values));
            }
            if let Some(DerivedMetric { value, unit }) = row.metric {
                note(&format!("# {} {unit}", fixed(value, 2)));
            }
            if row.value.is_some() && row.running_fraction < 1.0 {
                let percent = fixed((row.running_fraction * 100.0).min(99.9), 1);
                note(&format!("(counted {percent}% of the time)"));
            }
            if row.value.is_some() && partial {
                note("(partial)");
            }
            writeln!(out, "{}", line.trim_end())?;
        }
    }
    Ok(())
}

/// The standard deviation as a share of the mean; nothing for a single run.
fn spread(values: &[u64]) -> String {
    let sum = values.iter().map(|&value| value as f64).sum::<f64>().max(1.0);
    let share = |deviation| deviation * 100.0 * values.len() as f64 / sum;
    deviation(values).map(|d| format!("+- {:>5}%", fixed(share(d), 2))).unwrap_or_default()
}

fn seconds(nanoseconds: u64) -> String {
    fixed(nanoseconds as f64 / 1e9, 6)
}

/// `value`, which is not negative, to so many `places`. This keeps float formatting out of the
/// agent.
fn fixed(value: f64, places: usize) -> String {
    let one = 10u64.pow(places as u32);
    let fraction = ((value - (value as u64) as f64) * one as f64 + 0.5) as u64;
    let whole = (value as u64).saturating_add(fraction / one);
    format!("{whole}.{:0places$}", fraction % one)
}
