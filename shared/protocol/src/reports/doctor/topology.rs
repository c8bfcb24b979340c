//! Draws each final sink as a tree of the devices that feed it.

use std::collections::BTreeMap;

use coretrail_format::text::Size;

use super::DoctorReport;

/// Far more links than any chip has between a trace unit and a sink.
const MOST_DEPTH: usize = 64;

#[derive(Default)]
struct TopologyNode<'a> {
    label: String,
    feeders: Vec<&'a str>,
    feeds_another: bool,
    is_drawn: bool,
}

type TopologyNodes<'a> = BTreeMap<&'a str, TopologyNode<'a>>;

pub(super) fn draw(report: &DoctorReport, lines: &mut Vec<String>) {
    let mut devices = TopologyNodes::new();
    for sink in &report.sinks {
        let size = sink.bytes.map(|bytes| format!(", {}", Size(bytes))).unwrap_or_default();
        devices.entry(&sink.name).or_default().label = format!(" ({} sink{size})", sink.kind);
    }
    for unit in &report.trace_units {
        devices.entry(&unit.name).or_default().label = format!(" (CPU {})", unit.cpu);
        for path in &unit.paths {
            let mut from = unit.name.as_str();
            for to in path {
                devices.entry(from).or_default().feeds_another = true;
                let feeders = &mut devices.entry(to).or_default().feeders;
                feeders.extend((!feeders.contains(&from)).then_some(from));
                from = to;
            }
        }
    }
    for sink in &report.sinks {
        if !devices[sink.name.as_str()].feeds_another {
            draw_device(&sink.name, ("  ", "  "), 0, &mut devices, lines);
        }
    }
}

/// A device's feeders are drawn once, though a replicator or a faulty description leads to it again.
fn draw_device<'a>(
    name: &'a str,
    (lead, indent): (&str, &str),
    depth: usize,
    devices: &mut TopologyNodes<'a>,
    lines: &mut Vec<String>,
) {
    let device = devices.entry(name).or_default();
    let rest = match device.feeders[..] {
        [] if device.is_drawn => ", as above",
        [_, ..] if depth == MOST_DEPTH => ", and more",
        _ => "",
    };
    lines.push(format!("{lead}{name}{}{rest}", device.label));
    if depth == MOST_DEPTH {
        return;
    }
    device.is_drawn |= !device.feeders.is_empty();
    let mut feeders = std::mem::take(&mut device.feeders).into_iter().peekable();
    while let Some(feeder) = feeders.next() {
        let (branch, trunk) =
            if feeders.peek().is_some() { ("├─ ", "│  ") } else { ("└─ ", "   ") };
        let (lead, indent) = (format!("{indent}{branch}"), format!("{indent}{trunk}"));
        draw_device(feeder, (&lead, &indent), depth + 1, devices, lines);
    }
}

#[cfg(test)]
mod tests {
    use super::super::{SinkReport, UnitReport};
    use super::*;

    fn drawn(paths: &[&[&str]], sinks: &[&str]) -> Vec<String> {
        let names = |path: &&[&str]| path.iter().map(|&name| name.into()).collect();
        let paths = paths.iter().map(names).collect();
        let sink = |&name: &&str| SinkReport { name: name.into(), kind: "etr".into(), bytes: None };
        let report = DoctorReport {
            trace_units: vec![UnitReport { name: "etm0".into(), paths, ..UnitReport::default() }],
            sinks: sinks.iter().map(sink).collect(),
            ..DoctorReport::default()
        };
        let mut lines = Vec::new();
        draw(&report, &mut lines);
        lines
    }

    #[test]
    fn what_feeds_a_replicator_is_drawn_once() {
        let lines = drawn(&[&["replicator0", "a"], &["replicator0", "b"]], &["a", "b"]);
        let expected = [
            "  a (etr sink)",
            "  └─ replicator0",
            "     └─ etm0 (CPU 0)",
            "  b (etr sink)",
            "  └─ replicator0, as above",
        ];
        assert_eq!(lines, expected);
    }

    #[test]
    fn a_loop_and_an_endless_chain_end() {
        assert_eq!(drawn(&[&["x", "y", "x", "x", "y", "y", "a"]], &["a"]).len(), 7);
        let chain: Vec<_> = (0..100_000).map(|link| link.to_string()).collect();
        let lines = drawn(&[&Vec::from_iter(chain.iter().map(String::as_str))], &["99999"]);
        assert!(lines.len() == MOST_DEPTH + 1 && lines[MOST_DEPTH].ends_with(", and more"));
    }
}
