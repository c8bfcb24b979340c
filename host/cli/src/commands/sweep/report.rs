//! What a sweep prints on standard output.

use std::io::{self, Write};

use coretrail_format::text::{Count, counted};
use coretrail_protocol::options::Format;
use coretrail_sweep::{Matrix, Results, RunKey};

use crate::render::{self, Cell, Table};

fn axes(key: &RunKey) -> impl Iterator<Item = Cell> {
    key.axes().into_iter().map(|axis| Some(axis).filter(|axis| !axis.is_empty()).into())
}

/// Prints the planned runs, for `--dry-run`.
pub fn matrix(matrix: &Matrix<'_>, format: Format) -> io::Result<()> {
    #[derive(serde::Serialize)]
    struct Planned<'a> {
        #[serde(flatten)]
        key: RunKey,
        mode: &'a str,
        command: &'a [String],
    }

    let mut out = render::stdout();
    let runs: Vec<_> =
        matrix.runs().map(|(key, mode, command)| Planned { key, mode, command }).collect();
    let mut table = Table::new(RunKey::AXES.into_iter().chain(["repeat", "mode", "command"]));
    for Planned { key, mode, command } in &runs {
        table.push(axes(key).chain([
            Cell::Id(key.repeat),
            (*mode).into(),
            Cell::Text(command.join(" ")),
        ]));
    }
    match format {
        Format::Json => render::json(&mut out, &serde_json::json!({ "runs": runs }))?,
        Format::Csv => table.write_csv(&mut out)?,
        Format::Text => {
            table.write_text(&mut out)?;
            writeln!(out, "\n{}", counted(runs.len() as u64, "run"))?;
        }
    }
    out.flush()?;
    matrix
        .absences()
        .try_for_each(|(device, why)| writeln!(io::stderr(), "coretrail: {device}: {why}"))
}

pub fn summary(results: &Results, format: Format) -> io::Result<()> {
    let mut out = render::stdout();
    match format {
        Format::Json => out.write_all(results.summary_json().as_bytes())?,
        Format::Csv => {
            out.write_all(&results.summary_csv())?;
            render::warn(&results.findings);
        }
        Format::Text => {
            let headings = ["event", "runs", "median", "interval", "against the baseline"];
            let mut table = Table::new(RunKey::AXES.into_iter().chain(headings));
            for series in &results.series {
                let low = Count(series.low);
                let high = Count(series.high);
                let sure = series.confidence * 100.0;
                let interval = (series.runs > 1).then(|| format!("{low} to {high} ({sure:.0}%)"));
                table.push(axes(&series.cell).chain([
                    series.event.as_str().into(),
                    Cell::Text(format!("{}/{}", series.runs, series.runs + series.missing)),
                    Cell::Count(series.median.round() as u64),
                    interval.as_deref().into(),
                    series.comparison.as_ref().map(|found| found.describe()).as_deref().into(),
                ]));
            }
            writeln!(out, "{}", results.headline())?;
            if !results.series.is_empty() {
                writeln!(out)?;
                table.write_text(&mut out)?;
            }
            render::findings(&mut out, &results.findings)?;
        }
    }
    out.flush()
}
