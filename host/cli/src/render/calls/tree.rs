//! The call tree, and the callers and callees of a function.

use std::io::{self, Write};

use coretrail_analysis::{
    calls::{self, CallTree, Cost, Link, NodeId, Sums, TimeUnit},
    flow::time_base,
    profile::FunctionId,
    report::Unit,
};
use coretrail_format::text::{Nanoseconds, Plain, counted};
use coretrail_input::{Input, model::Metric};
use serde::Serialize;

use super::{Indent, marks};
use crate::render::{Cell, NameStyle, Table};

/// The units of the numbers in a tree.
#[derive(Serialize)]
struct Units<'a> {
    /// This is `instructions`, or the name of the sampled event.
    weight: &'a str,
    time: Option<&'static str>,
    /// The measures that are spread over the instructions between two readings.
    interpolated: Vec<&'static str>,
    /// Whether the rate of the trace clock was estimated.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    time_is_estimated: bool,
    /// The unit of a weight that is a time.
    #[serde(skip)]
    time_weight: Option<&'a str>,
}

impl<'a> Units<'a> {
    fn of(input: &'a Input, tree: &CallTree) -> Self {
        let time = tree.time_unit.map(|unit| if unit == TimeUnit::Ticks { "ticks" } else { "ns" });
        let interpolated = [tree.has_cycles.then_some("cycles"), time.map(|_| "time")];
        Self {
            weight: tree.metric.name(input),
            time,
            interpolated: interpolated.into_iter().flatten().collect(),
            time_is_estimated: time.is_some() && time_base(input).is_some_and(|it| it.is_estimated),
            time_weight: tree.metric.is_time(input).then(|| Unit::of(input, tree.metric).name()),
        }
    }

    fn table(&self) -> Table {
        let time = if self.time == Some("ns") { "~ns" } else { "~ticks" };
        Table::new([
            "share", "total", "self", "calls", "~cycles", "~IPC", time, "off-cpu", "function",
        ])
    }

    fn write_heading(&self, out: &mut impl Write, title: &str) -> io::Result<()> {
        write!(out, "\n{}, in ", Plain(title))?;
        self.time_weight.iter().try_for_each(|unit| write!(out, "{unit} of "))?;
        write!(out, "{}", Plain(self.weight))?;
        if !self.interpolated.is_empty() {
            let clock = if self.time_is_estimated { ", on an estimated clock" } else { "" };
            write!(out, " (~ total {}, interpolated{clock})", self.interpolated.join(" and "))?;
        }
        writeln!(out)
    }
}

/// The counts of a function in one stack, or under one caller.
#[derive(Serialize)]
struct Line<'a> {
    name: &'a str,
    image: Option<&'a str>,
    #[serde(rename = "self")]
    own: u64,
    total: u64,
    calls: Option<u64>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    inlined: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    self_cycles: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    total_cycles: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    self_time: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    total_time: Option<u64>,
    /// The instructions per cycle of the function with its callees.
    #[serde(skip_serializing_if = "Option::is_none")]
    ipc: Option<f64>,
    /// The nanoseconds for which the thread had no CPU, if it waited here.
    #[serde(skip_serializing_if = "Option::is_none")]
    self_off_cpu: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    total_off_cpu: Option<u64>,
    #[serde(skip)]
    label: String,
}

impl<'a> Line<'a> {
    fn new(tree: &'a CallTree, function: Option<FunctionId>, sums: Sums, names: NameStyle) -> Self {
        let function = function.map(|id| &tree.functions[id]);
        let label = function.map_or(CallTree::UNKNOWN_CALLER.into(), calls::label);
        let inlined = function.is_some_and(|function| function.is_inlined());
        let cycles = |cost: Cost| tree.has_cycles.then_some(cost.cycles);
        let time = |cost: Cost| tree.time_unit.map(|_| cost.time);
        let off_cpu = |cost: Cost| (sums.total.off_cpu > 0).then_some(cost.off_cpu);
        Self {
            name: function.map_or(CallTree::UNKNOWN_CALLER, |function| &function.name),
            image: function.map(|function| function.image_path.as_str()),
            own: sums.own.weight,
            total: sums.total.weight,
            calls: (tree.metric.is_traced() && !inlined).then_some(sums.calls),
            inlined,
            self_cycles: cycles(sums.own),
            total_cycles: cycles(sums.total),
            self_time: time(sums.own),
            total_time: time(sums.total),
            ipc: cycles(sums.total)
                .filter(|&it| it > 0)
                .map(|it| sums.total.count as f64 / it as f64),
            self_off_cpu: off_cpu(sums.own),
            total_off_cpu: off_cpu(sums.total),
            label: names.show(&label).into(),
        }
    }

    fn cells(&self, whole: u64, text: String) -> [Cell; 9] {
        let count = |count: Option<u64>| count.map_or(Cell::Empty, Cell::Count);
        [
            Cell::Share(self.total, whole),
            Cell::Count(self.total),
            Cell::Count(self.own),
            count(self.calls),
            count(self.total_cycles),
            self.ipc.map(Cell::Ratio).into(),
            count(self.total_time),
            self.total_off_cpu.map(|it| Cell::Figure(Nanoseconds(it).to_string())).into(),
            Cell::Text(text),
        ]
    }
}

#[derive(Serialize)]
struct Node<'a> {
    /// The index of the parent in the list of nodes.
    parent: Option<usize>,
    depth: usize,
    #[serde(flatten)]
    line: Line<'a>,
    #[serde(serialize_with = "link_name")]
    link: Link,
    inferred: bool,
}

fn link_name<S: serde::Serializer>(link: &Link, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(link.name())
}

/// A call tree, depth first and heaviest first. It is a flat list because JSON parsers limit
/// nesting.
#[derive(Serialize)]
pub struct Tree<'a> {
    units: Units<'a>,
    total: u64,
    /// The number of nodes that were too small to list.
    omitted: usize,
    nodes: Vec<Node<'a>>,
    #[serde(skip)]
    min_percent: f64,
}

impl<'a> Tree<'a> {
    /// Lists the nodes that have at least `min_percent` of the total, or of all time while they
    /// waited.
    pub fn new(input: &'a Input, tree: &'a CallTree, min_percent: f64, names: NameStyle) -> Self {
        let whole = tree.total();
        let total = whole.weight;
        let [least, least_wait] = [total, whole.of(Metric::Wall)]
            .map(|it| (it as f64 * min_percent / 100.0).ceil() as u64);
        let mut nodes = Vec::new();
        let mut ahead: Vec<(NodeId, Option<usize>, usize)> =
            tree.roots.iter().rev().map(|&id| (id, None, 0)).collect();
        while let Some((id, parent, depth)) = ahead.pop() {
            let calls::Node { function, link, inferred, own, total, calls, .. } = tree[id];
            if total.weight >= least || total.off_cpu >= least_wait.max(1) {
                let children = tree[id].children.iter().rev();
                ahead.extend(children.map(|&child| (child, Some(nodes.len()), depth + 1)));
                let line = Line::new(tree, Some(function), Sums { own, total, calls }, names);
                nodes.push(Node { parent, depth, line, link, inferred });
            }
        }
        let omitted = tree.nodes().len() - nodes.len();
        Self { units: Units::of(input, tree), total, omitted, nodes, min_percent }
    }

    pub fn write_text(&self, out: &mut impl Write) -> io::Result<()> {
        self.units.write_heading(out, "Call tree")?;
        let mut table = self.units.table();
        for Node { depth, line, link, inferred, .. } in &self.nodes {
            let text = format!("{}{}{}", Indent(*depth), line.label, marks(*link, *inferred));
            table.push(line.cells(self.total, text));
        }
        table.write_text(out)?;
        if self.omitted > 0 {
            let stacks = counted(self.omitted as u64, "stack");
            writeln!(out, "  and {stacks} under {}% each", self.min_percent)?;
        }
        Ok(())
    }
}

/// Who called a function, and what it called.
#[derive(Serialize)]
pub struct Relatives<'a> {
    units: Units<'a>,
    function: Line<'a>,
    /// The function's own counts, by caller.
    callers: Vec<Line<'a>>,
    callees: Vec<Line<'a>>,
}

impl<'a> Relatives<'a> {
    /// Lists the callers and callees of each of `functions`.
    pub fn of(
        input: &'a Input,
        tree: &'a CallTree,
        functions: &[(FunctionId, Sums)],
        names: NameStyle,
    ) -> Vec<Self> {
        let line = |function, sums| Line::new(tree, function, sums, names);
        let relatives = |&(id, sums)| {
            let callers = tree.callers(id).into_iter();
            let callees = tree.callees(id).into_iter();
            let function = line(Some(id), sums);
            // The line of a caller has the function's own counts, and so its lack of calls too.
            let from = |(caller, sums): (_, Sums)| Line {
                calls: function.calls.and(Some(sums.calls)),
                ..line(caller, sums)
            };
            Self {
                units: Units::of(input, tree),
                callers: callers.map(from).collect(),
                function,
                callees: callees.map(|(id, sums)| line(Some(id), sums)).collect(),
            }
        };
        functions.iter().map(relatives).collect()
    }

    /// Writes the table. Its percentages are relative to the function's total.
    pub fn write_text(&self, out: &mut impl Write) -> io::Result<()> {
        let Line { label, image, total, .. } = &self.function;
        let title = format!("Callers and callees of {label} ({})", image.unwrap_or_default());
        self.units.write_heading(out, &title)?;
        let mut table = self.units.table();
        let own = std::slice::from_ref(&self.function);
        for (lines, prefix) in [(&*self.callers, "  from "), (own, ""), (&*self.callees, "  to ")] {
            for line in lines {
                let mark = if line.inlined { super::INLINED } else { "" };
                table.push(line.cells(*total, format!("{prefix}{}{mark}", line.label)));
            }
        }
        table.write_text(out)
    }
}
