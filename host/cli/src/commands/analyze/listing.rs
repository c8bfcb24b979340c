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
use coretrail_recording::{GroupedProfile, Grouping, Input, Key, LineOrder, Metric, Profile};
use serde::Serialize;

use crate::render::{Cell, NameStyle, Table};

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum SortKey {
    #[value(aliases = ["sym", "symbol"])]
    Function,
    #[value(alias = "dso")]
    Image,
    #[value(alias = "tid")]
    Thread,
    #[value(alias = "pid")]
    Process,
    Comm,
    Cpu,
    Cluster,
    #[value(name = "self", alias = "overhead")]
    Own,
    Total,
    Calls,
}

impl SortKey {
    /// Parses `--by`, which takes only the keys that divide a profile into lines.
    pub fn parse_division(text: &str) -> Result<Self, &'static str> {
        let key = <Self as clap::ValueEnum>::from_str(text, false).ok();
        key.filter(|key| key.line_key().is_some())
            .ok_or("expected thread, process, comm, cpu or cluster")
    }

    /// Converts a list of keys. If several of them give an order, the first one applies.
    pub fn grouping(keys: &[Self]) -> Grouping {
        let order = match keys.iter().find(|key| key.line_key().is_none()) {
            Some(Self::Total) => LineOrder::Total,
            Some(Self::Calls) => LineOrder::Calls,
            _ => LineOrder::Own,
        };
        Grouping { keys: keys.iter().filter_map(|key| key.line_key()).collect(), order }
    }

    /// Returns `None` for a key that only orders the lines.
    fn line_key(self) -> Option<Key> {
        Some(match self {
            Self::Function => Key::Function,
            Self::Image => Key::Image,
            Self::Thread => Key::Thread,
            Self::Process => Key::Process,
            Self::Comm => Key::Comm,
            Self::Cpu => Key::Cpu,
            Self::Cluster => Key::Cluster,
            Self::Own | Self::Total | Self::Calls => return None,
        })
    }
}

/// One line in JSON. Keys that do not apply are left out.
#[derive(Serialize)]
pub struct Line<'a> {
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
}

pub struct Listing<'a> {
    input: &'a Input,
    has_totals: bool,
    groups: Vec<(Group<'a>, Counts)>,
}

impl<'a> Listing<'a> {
    pub fn new(input: &'a Input, profile: &'a Profile, grouping: &Grouping) -> Self {
        let GroupedProfile { lines, has_totals } = grouping.apply(input, profile);
        Self { input, has_totals, groups: lines }
    }

    pub fn lines(&self) -> Vec<Line<'a>> {
        self.groups.iter().map(|group| self.line(group)).collect()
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
        }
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
            let mut table = Table::new(["self%", "total%", "~IPC"].into_iter().chain(COLUMNS));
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
                        .chain(line.cells()),
                );
            }
            table.write_text(out)?;
            if !rest.is_empty() {
                let lines = counted(rest.len() as u64, "more line");
                let own = Count(sum(rest));
                writeln!(out, "  ... and {lines} with {own} in all; --limit 0 shows them")?;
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
            Metric::Event(_) => format!("{name}: {samples}, weighted by period"),
            _ => format!("{name}: {}, in {} ({accuracy})", unit.amount(whole), unit.name()),
        }
    }

    /// Writes one table, whose columns do not depend on the input.
    pub fn write_csv(out: &mut impl Write, listings: &[Self]) -> io::Result<()> {
        let mut table = Table::new(["event"].into_iter().chain(COLUMNS));
        for line in listings.iter().flat_map(Self::lines) {
            table.push([line.event.unwrap_or("trace").into()].into_iter().chain(line.cells()));
        }
        table.write_csv(out)
    }
}

const COLUMNS: [&str; 11] = [
    "self", "total", "calls", "samples", "cluster", "cpu", "pid", "tid", "comm", "image",
    "function",
];

impl Line<'_> {
    fn cells(&self) -> [Cell; 11] {
        let count = |count: Option<u64>| count.map(Cell::Count).into();
        let mark = if self.inlined { crate::render::calls::INLINED } else { "" };
        let id = |id: Option<u32>| id.map(Cell::Id).into();
        [
            Cell::Count(self.own),
            count(self.total),
            count(self.calls),
            count(self.samples),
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
