//! Writes the results as rows, one for each run and counter. New columns may be added only at the
//! end.

use std::borrow::Cow;

use coretrail_format::text::inert_cell;
use serde::Serialize;

use super::Results;
use crate::{RunStatus, SweepRun, run::CounterValue};

#[derive(Default, Serialize)]
struct ResultRow<'a> {
    device: Cow<'a, str>,
    workload: Cow<'a, str>,
    pin: Cow<'a, str>,
    frequency: Cow<'a, str>,
    event_set: Cow<'a, str>,
    repeat: u32,
    status: RunStatus,
    event: Cow<'a, str>,
    value: Option<u64>,
    elapsed_ns: Option<u64>,
    mode: &'a str,
    model: Cow<'a, str>,
    kernel: Cow<'a, str>,
    frequency_khz: Option<u64>,
    temperature_c: Option<f64>,
    end_temperature_c: Option<f64>,
    started_ms: Option<u64>,
    attempts: usize,
    findings: String,
    reason: Cow<'a, str>,
    capture: Option<Cow<'a, str>>,
    log: Option<Cow<'a, str>>,
}

/// Returns the rows of one run. `text` escapes text from devices and plans for the output format.
fn rows<'a>(
    run: &'a SweepRun,
    text: fn(&str) -> Cow<'_, str>,
) -> impl Iterator<Item = ResultRow<'a>> {
    static NONE: [CounterValue; 1] = [CounterValue { event: String::new(), value: None }];
    let counters = if run.counters.is_empty() { &NONE[..] } else { &run.counters };
    let codes: Vec<_> = run.findings.iter().map(|finding| finding.code.as_str()).collect();
    let was_tried = !matches!(run.status, RunStatus::NotRun | RunStatus::Unreachable);
    counters.iter().map(move |counter| ResultRow {
        device: text(&run.key.device),
        workload: text(&run.key.workload),
        pin: text(&run.key.pin),
        frequency: text(&run.key.frequency),
        event_set: text(&run.key.event_set),
        repeat: run.key.repeat,
        status: run.status,
        event: text(&counter.event),
        value: counter.value,
        elapsed_ns: run.elapsed_ns,
        mode: run.mode.name(),
        model: text(&run.model),
        kernel: text(&run.kernel),
        frequency_khz: run.frequency_khz,
        temperature_c: run.temperature_c,
        end_temperature_c: run.end_temperature_c,
        started_ms: run.started_ms,
        attempts: run.earlier_attempts.len() + usize::from(was_tried),
        findings: text(&codes.join(" ")).into_owned(),
        reason: text(&run.reason),
        capture: run.capture.as_deref().map(text),
        log: run.log.as_deref().map(text),
    })
}

const IN_MEMORY: &str = "plain rows can be written to memory";

impl Results {
    pub(super) fn results_csv(&self) -> Vec<u8> {
        let mut csv = csv::Writer::from_writer(Vec::new());
        // The CSV writer writes the header with the first row. A shard without runs therefore
        // writes a blank row, which is then removed.
        let blank = self.runs.is_empty().then(ResultRow::default);
        for row in self.runs.iter().flat_map(|run| rows(run, inert_cell)).chain(blank) {
            csv.serialize(row).expect(IN_MEMORY);
        }
        let mut bytes = csv.into_inner().expect(IN_MEMORY);
        if self.runs.is_empty() {
            bytes.truncate(bytes.iter().position(|&byte| byte == b'\n').map_or(0, |end| end + 1));
        }
        bytes
    }

    pub(super) fn results_jsonl(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        for row in self.runs.iter().flat_map(|run| rows(run, |text| text.into())) {
            serde_json::to_writer(&mut bytes, &row).expect(IN_MEMORY);
            bytes.push(b'\n');
        }
        bytes
    }

    /// Returns the contents of `summary.csv`, which has one row for each series.
    pub fn summary_csv(&self) -> Vec<u8> {
        let header = "device workload pin frequency event_set event runs missing median low high \
            confidence baseline_median change_percent p_value verdict";
        let mut csv = csv::Writer::from_writer(Vec::new());
        csv.write_record(header.split(' ')).expect(IN_MEMORY);
        for series in &self.series {
            let key = &series.cell;
            let found = series.comparison.as_ref();
            let row = (
                key.axes().map(inert_cell),
                inert_cell(&series.event),
                (
                    series.runs,
                    series.missing,
                    series.median,
                    series.low,
                    series.high,
                    series.confidence,
                ),
                found.map_or([None; 3], |found| {
                    [found.baseline_median, found.change_percent, found.p_value]
                }),
                found.map(|found| found.verdict),
            );
            csv.serialize(row).expect(IN_MEMORY);
        }
        csv.into_inner().expect(IN_MEMORY)
    }
}
