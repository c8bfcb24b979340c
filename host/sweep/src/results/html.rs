//! Writes the results as one HTML page, which has no script and loads no other file.

use std::{
    collections::BTreeMap,
    fmt::{self, Write},
};

use coretrail_format::text::Count;

use super::{Markup, Results, Series};
use crate::{RunStatus, SweepRun};

const PLOT_WIDTH: f64 = 360.0;
/// The most dots that are drawn for a series. A longer series is shown by evenly spaced quantiles.
const MAX_DOTS: usize = 100;

pub fn page(results: &Results) -> String {
    let mut html = String::new();
    let _ = write_page(&mut html, results);
    html
}

fn write_page(html: &mut String, results: &Results) -> fmt::Result {
    writeln!(
        html,
        "<!doctype html>\n<html lang=\"en\">\n<meta charset=\"utf-8\">\n\
         <meta name=\"viewport\" content=\"width=device-width\">\n<title>coretrail sweep</title>\n\
         <style>\n{}</style>\n<h1>Sweep</h1>\n<p>{}.</p>",
        include_str!("report.css"),
        results.headline()
    )?;
    if !results.findings.is_empty() {
        html.push_str("<h2>Findings</h2>\n<ul>\n");
        for finding in &results.findings {
            let [code, message, fix] =
                [finding.code.as_str(), &finding.message, &finding.fix].map(Markup);
            writeln!(html, "<li><code>{code}</code> {message}<br><small>Fix: {fix}</small>")?;
        }
        html.push_str("</ul>\n");
    }
    write_devices(html, &results.runs)?;

    let mut workloads = BTreeMap::<_, BTreeMap<_, Vec<_>>>::new();
    for series in &results.series {
        let events = workloads.entry(&series.cell.workload).or_default();
        events.entry(&series.event).or_default().push(series);
    }
    if !workloads.is_empty() {
        html.push_str(
            "<p>In the plots a dot is a run, the line is the median and the band is its confidence \
             interval. Grey dots are the baseline's runs. Runs that failed are in no plot.</p>\n",
        );
    }
    for (workload, events) in workloads {
        writeln!(html, "<h2>{}</h2>", Markup(workload))?;
        for (event, series) in events {
            writeln!(html, "<h3>{}</h3>", Markup(event))?;
            write_plot(html, &series)?;
        }
    }
    html.write_str("</html>\n")
}

fn write_devices(html: &mut String, runs: &[SweepRun]) -> fmt::Result {
    html.push_str(
        "<h2>Devices</h2>\n<table>\n<tr><th>Device<th>Model<th>Kernel<th>Runs ok<th>Temperature\n",
    );
    for runs in runs.chunk_by(|a, b| a.key.device == b.key.device) {
        let known = runs.iter().find(|run| !run.kernel.is_empty()).unwrap_or(&runs[0]);
        let [device, model, kernel] =
            [&known.key.device, &known.model, &known.kernel].map(|t| Markup(t));
        let ok = runs.iter().filter(|run| run.status == RunStatus::Ok).count();
        write!(
            html,
            "<tr><td>{device}<td>{model}<td>{kernel}<td class=number>{ok} of {}<td>",
            runs.len()
        )?;
        let degrees =
            || runs.iter().flat_map(|run| [run.temperature_c, run.end_temperature_c]).flatten();
        if let Some((low, high)) = degrees().reduce(f64::min).zip(degrees().reduce(f64::max)) {
            write!(html, "{low} to {high} °C")?;
        } else {
            html.push_str("not known");
        }
        html.push('\n');
    }
    html.write_str("</table>\n")
}

/// Writes a table of series whose plots share one axis.
fn write_plot(html: &mut String, all: &[&Series]) -> fmt::Result {
    fn old(series: &Series) -> &[u64] {
        series.comparison.as_ref().map_or(&[], |comparison| &comparison.baseline_values)
    }
    let values = || all.iter().flat_map(|series| series.values.iter().chain(old(series))).copied();
    let (least, most) = (values().min().unwrap_or(0), values().max().unwrap_or(0));
    let x = |value: f64| match most - least {
        0 => PLOT_WIDTH / 2.0,
        span => 6.0 + (value - least as f64) / span as f64 * (PLOT_WIDTH - 12.0),
    };
    writeln!(
        html,
        "<table class=plot>\n<tr><th>Device<th>Setting<th class=number>Runs<th class=number>Median\
         <th class=number>Interval<th class=axis><span><small>{}</small><small>{}</small></span><th>",
        Count(least),
        Count(most)
    )?;
    for &series in all {
        let &Series { runs, missing, median, low, high, confidence, .. } = series;
        write!(
            html,
            "<tr><td>{}<td>{}<td class=number>{runs} of {}<td class=number>{}\
             <td class=number>{} to {} ({:.0}%)<td><svg width=\"{PLOT_WIDTH}\" height=\"24\">\
             <rect x=\"{:.1}\" y=\"3\" width=\"{:.1}\" height=\"12\"/>",
            Markup(&series.cell.device),
            Markup(&series.cell.setting()),
            runs + missing,
            Count(median.round() as u64),
            Count(low),
            Count(high),
            confidence * 100.0,
            x(low as f64),
            x(high as f64) - x(low as f64),
        )?;
        for (class, y, values) in [("old", 20, old(series)), ("new", 9, &series.values)] {
            let dots = values.len().min(MAX_DOTS);
            for dot in 0..dots {
                let at = x(values[dot * (values.len() - 1) / (dots - 1).max(1)] as f64);
                write!(html, "<circle class=\"{class}\" cx=\"{at:.1}\" cy=\"{y}\" r=\"3\"/>")?;
            }
        }
        write!(html, "<line x1=\"{0:.1}\" x2=\"{0:.1}\" y1=\"1\" y2=\"17\"/></svg>", x(median))?;
        match &series.comparison {
            Some(found) => {
                write!(html, "<td class=\"{}\">{}", found.verdict.name(), found.describe())?;
                found
                    .page
                    .iter()
                    .try_for_each(|page| write!(html, ": <a href=\"{page}\">what grew</a>"))?;
                html.push('\n');
            }
            None => html.push_str("<td>\n"),
        }
    }
    html.write_str("</table>\n")
}
