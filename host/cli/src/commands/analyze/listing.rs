//! The second part of the report: a profile, grouped and ordered as the user asked.

use std::{
    collections::BTreeSet,
    io::{self, Write},
};

use coretrail_analysis::{
    profile::{Counts, Function, Group},
    report::{Unit, accuracy},
};
use coretrail_format::text::{Count, Plain, counted};
use coretrail_recording::{GroupedProfile, Grouping, Input, Metric, OperationCounts, Profile};
use serde::Serialize;

use crate::render::{Cell, NameStyle, Table, operations};

/// One line in JSON. Keys that do not apply are left out.
#[derive(Serialize)]
struct Line<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    name: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    image: Option<&'a str>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    inlined: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    build: Option<&'a str>,
    #[serde(rename = "self")]
    own: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    total: Option<u64>,
    /// The instructions of a line that is measured in something else.
    #[serde(skip_serializing_if = "Option::is_none")]
    instructions: Option<u64>,
    /// The instructions per cycle of a line that is measured in cycles. It is interpolated.
    #[serde(skip_serializing_if = "Option::is_none")]
    ipc: Option<f64>,
    /// This is null for samples, which cannot count calls.
    calls: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    event: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    samples: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    cluster: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    cpu: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pid: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    tid: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    comm: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    instruction: Option<Hex>,
    #[serde(skip_serializing_if = "Option::is_none")]
    data_address: Option<Hex>,
    #[serde(skip_serializing_if = "Option::is_none")]
    cache_line: Option<Hex>,
    #[serde(skip_serializing_if = "Option::is_none")]
    data_symbol: Option<&'a str>,
    #[serde(flatten)]
    operations: Option<OperationCounts>,
}

/// An address. It is written as a string, because a JSON number cannot hold a kernel address exactly.
#[derive(Clone, Copy)]
struct Hex(u64);

impl Serialize for Hex {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&format_args!("{:#x}", self.0))
    }
}

pub struct Listing<'a> {
    input: &'a Input,
    has_totals: bool,
    groups: Vec<(Group<'a>, Counts)>,
}

/// The lines of some listings, as one JSON array. Each line exists only while it is written.
pub struct Lines<'a>(pub Vec<Listing<'a>>);

impl Lines<'_> {
    pub fn is_empty(&self) -> bool {
        self.0.iter().all(|listing| listing.groups.is_empty())
    }
}

impl Serialize for Lines<'_> {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.0.iter().flat_map(Listing::lines))
    }
}

impl<'a> Listing<'a> {
    pub fn new(input: &'a Input, profile: &'a Profile, grouping: &Grouping) -> Self {
        let GroupedProfile { lines, has_totals } = grouping.apply(input, profile);
        Self { input, has_totals, groups: lines }
    }

    fn lines(&self) -> impl Iterator<Item = Line<'a>> {
        self.groups.iter().map(|group| self.line(group))
    }

    fn line(&self, &(group, counts): &(Group<'a>, Counts)) -> Line<'a> {
        let Group { name, image, build, inlined, cluster, cpu, pid, tid, comm, metric, .. } = group;
        let is_reweighed = metric.is_traced() && metric != Metric::Instructions;
        Line {
            name,
            image,
            inlined,
            build,
            own: counts.own,
            total: self.has_totals.then_some(counts.total),
            instructions: is_reweighed.then_some(counts.instructions),
            ipc: (metric == Metric::Cycles && counts.own > 0)
                .then(|| counts.instructions as f64 / counts.own as f64),
            calls: (metric.is_traced() && !inlined).then_some(counts.calls),
            event: (metric != Metric::Instructions).then(|| metric.name(self.input)),
            samples: metric.event().map(|_| counts.samples),
            cluster,
            cpu,
            pid,
            tid,
            comm,
            instruction: group.instruction.map(Hex),
            data_address: group.data_address.map(Hex),
            cache_line: group.cache_line.map(Hex),
            data_symbol: group.data_symbol,
            operations: self.has_operations(metric).then_some(counts.operations),
        }
    }

    fn has_operations(&self, metric: Metric) -> bool {
        metric.event().is_some_and(|id| self.input.samples.event(id).has_operations)
    }

    /// Writes one table for the trace, or one table for each sampled event.
    pub fn write_text(
        &self,
        out: &mut impl Write,
        limit: Option<usize>,
        exactness: &str,
        names: NameStyle,
    ) -> io::Result<()> {
        let metrics: BTreeSet<Metric> = self.groups.iter().map(|(group, _)| group.metric).collect();
        // The switches of `--off-cpu` are sampled only for their stacks, which `off-cpu` shows.
        let is_means = |metric: &Metric| {
            metrics.len() > 1
                && metric.event().is_some_and(|id| self.input.samples.only_marks_waits(id))
        };
        for &metric in metrics.iter().filter(|metric| !is_means(metric)) {
            let lines = self.groups.iter().filter(|(group, _)| group.metric == metric);
            let lines: Vec<Line<'_>> = lines.map(|group| self.line(group)).collect();
            let sum = |lines: &[Line<'_>]| {
                lines.iter().fold(0, |sum: u64, line| sum.saturating_add(line.own))
            };
            let whole = sum(&lines);
            writeln!(
                out,
                "\nProfile of {}",
                Plain(&self.heading(metric, &lines, whole, exactness))
            )?;
            let (shown, rest) = lines.split_at(limit.unwrap_or(usize::MAX).min(lines.len()));
            let counts = ["self%", "total%", "~IPC"].into_iter().chain(COUNT_COLUMNS);
            let keys = DETAIL_COLUMNS.into_iter().chain(KEY_COLUMNS);
            let mut table = Table::new(counts.chain(operations::TEXT_COLUMNS).chain(keys));
            let latency = lines.iter().filter_map(|line| Some(line.operations?.latency)).sum();
            // A filter can leave out callees. A total can then exceed the sum of the lines, so it
            // is shown as a count and not as a share.
            let are_shares = lines.iter().all(|line| line.total <= Some(whole));
            for line in shown {
                let shares = [Some(line.own), line.total.filter(|_| are_shares)]
                    .map(|part| part.map(|part| Cell::Share(part, whole)).into());
                let image = line
                    .image
                    .map(|path| if line.name.is_some() { Function::base_name(path) } else { path });
                let total = line.total.filter(|_| !are_shares);
                let name = line.name.map(|name| names.show(name));
                let line = Line { name: name.as_deref(), image, total, ..*line };
                table.push(
                    shares
                        .into_iter()
                        .chain([line.ipc.map(Cell::Ratio).into()])
                        .chain(line.count_cells())
                        .chain(operations::text_cells(line.samples.zip(line.operations), latency))
                        .chain(line.detail_cells())
                        .chain(line.key_cells()),
                );
            }
            table.write_text(out)?;
            if !rest.is_empty() {
                let lines = counted(rest.len() as u64, "more line");
                let own = Count(sum(rest));
                writeln!(out, "  ... and {lines} with {own} in all; --limit 0 shows them")?;
            }
            if self.has_operations(metric) {
                writeln!(out, "  ({})", operations::LEGEND)?;
            }
        }
        Ok(())
    }

    fn heading(&self, metric: Metric, lines: &[Line<'_>], whole: u64, exactness: &str) -> String {
        let input = self.input;
        let (name, unit) = (metric.name(input), Unit::of(input, metric));
        let accuracy = accuracy(input, metric, exactness);
        let samples = counted(lines.iter().filter_map(|line| line.samples).sum(), "sample");
        match metric {
            Metric::Instructions => format!("{} ({accuracy})", counted(whole, "instruction")),
            Metric::Branches => format!("{} taken branches ({accuracy})", Count(whole)),
            Metric::Cycles => format!("{} ({accuracy})", counted(whole, "cycle")),
            Metric::Event(event) if input.samples.is_derived(event) => {
                format!("{name}: {} in {samples}, weighted by time in ns", unit.amount(whole))
            }
            Metric::Event(_) if lines.iter().any(Line::is_about_data) => {
                format!("{name}: {samples} of loads and stores, weighted by period")
            }
            Metric::Event(_) => format!("{name}: {samples}, weighted by period"),
            _ => format!("{name}: {}, in {} ({accuracy})", unit.amount(whole), unit.name()),
        }
    }

    /// Writes one table. Its columns do not depend on the input, except that SPE and lines by
    /// instruction add theirs at the end.
    pub fn write_csv(out: &mut impl Write, listings: &[Self]) -> io::Result<()> {
        let lines = Vec::from_iter(listings.iter().flat_map(Self::lines));
        let is_wide = lines.iter().any(|it| it.operations.is_some() || it.instruction.is_some());
        let columns = ["event"].into_iter().chain(COUNT_COLUMNS).chain(KEY_COLUMNS);
        let more = DETAIL_COLUMNS.into_iter().chain(operations::CSV_COLUMNS);
        let mut table = Table::new(columns.chain(more.filter(|_| is_wide)));
        for line in lines {
            let cells =
                [line.event.unwrap_or("trace").into()].into_iter().chain(line.count_cells());
            let more =
                line.detail_cells().into_iter().chain(operations::csv_cells(line.operations));
            table.push(cells.chain(line.key_cells()).chain(more.filter(|_| is_wide)));
        }
        table.write_csv(out)
    }
}

const COUNT_COLUMNS: [&str; 4] = ["self", "total", "calls", "samples"];
const KEY_COLUMNS: [&str; 7] = ["cluster", "cpu", "pid", "tid", "comm", "image", "function"];
const DETAIL_COLUMNS: [&str; 4] = ["data_symbol", "cache_line", "data_address", "instruction"];

impl Line<'_> {
    fn is_about_data(&self) -> bool {
        self.data_symbol.is_some() || self.cache_line.or(self.data_address).is_some()
    }

    fn count_cells(&self) -> [Cell; 4] {
        [Some(self.own), self.total, self.calls, self.samples]
            .map(|count| count.map(Cell::Count).into())
    }

    fn detail_cells(&self) -> [Cell; 4] {
        let hex =
            |address: Option<Hex>| address.map(|Hex(it)| Cell::Figure(format!("{it:#x}"))).into();
        [
            self.data_symbol.into(),
            hex(self.cache_line),
            hex(self.data_address),
            hex(self.instruction),
        ]
    }

    fn key_cells(&self) -> [Cell; 7] {
        let mark = if self.inlined { crate::render::calls::INLINED } else { "" };
        let id = |id: Option<u32>| id.map(Cell::Id).into();
        [
            self.cluster.into(),
            id(self.cpu),
            id(self.pid),
            id(self.tid),
            self.comm.into(),
            match self.image.zip(self.build) {
                Some((image, build)) => Cell::Text(format!("{image} ({build})")),
                None => self.image.into(),
            },
            self.name.map(|name| Cell::Text(format!("{name}{mark}"))).into(),
        ]
    }
}
