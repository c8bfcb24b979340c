//! Writes a report as one HTML file that needs no network.
//!
//! The page gets its data as JSON and shows it only through `textContent`, so that no name from
//! a device can become markup.

use std::{
    collections::BTreeMap,
    io::{self, Write},
};

use coretrail_analysis::{
    calls::{self, CallTree, Link, NodeId},
    profile::Profile,
    report::{Report, Summary},
};
use coretrail_annotate::{Annotation, Annotator};
use coretrail_format::Finding;
use coretrail_input::Input;
use serde::Serialize;

/// The report annotates this many of the busiest functions.
const ANNOTATED_FUNCTIONS: usize = 10;
/// If a function has more instructions than this, the report lists only those that have a count.
const MAX_ANNOTATED_INSTRUCTIONS: usize = 5000;
/// The flame graph leaves out boxes that weigh less than the total divided by this. That limits the
/// size of the file.
const SMALLEST_BOX_DIVISOR: u64 = 50_000;

#[derive(Serialize)]
struct PageData<'a> {
    title: &'a str,
    /// The unit of the counts: instructions, or the name of the sampled event.
    unit: &'a str,
    /// Whether the counts come from trace, which also counts calls.
    traced: bool,
    /// Says in words how far the counts can be trusted.
    exactness: String,
    #[serde(flatten)]
    summary: Summary<'a>,
    findings: &'a [Finding],
    functions: Vec<FunctionRow<'a>>,
    frames: Vec<FlameBox<'a>>,
    annotations: Vec<Annotation>,
}

#[derive(Serialize)]
struct FunctionRow<'a> {
    name: &'a str,
    image: &'a str,
    #[serde(rename = "self")]
    own: u64,
    total: Option<u64>,
    calls: Option<u64>,
}

/// One box of the flame graph: its depth, function name, image name and total. The boxes are listed
/// depth first, and each comes before its children.
#[derive(Serialize)]
struct FlameBox<'a>(u32, String, &'a str, u64);

/// Writes the page. `tree` and `annotator` must have been made for the same metric.
pub fn write(
    out: &mut impl Write,
    title: &str,
    input: &Input,
    report: &Report,
    tree: &CallTree,
    annotator: &Annotator<'_>,
) -> io::Result<()> {
    let profile = report.profile(tree.metric);
    let hottest = profile.by_function(tree.metric).into_iter().filter(|(_, counts)| counts.own > 0);
    let named =
        hottest.map(|(id, _)| &profile.functions[id]).filter(|function| function.symbol.is_some());
    let annotations = named.take(ANNOTATED_FUNCTIONS).map(|function| annotator.annotate(function));
    let page = PageData {
        title,
        unit: tree.metric.name(input),
        traced: tree.metric.is_traced(),
        exactness: match tree.metric.is_traced() {
            true => report.exactness(input).to_string(),
            false => "sampled".into(),
        },
        summary: Summary::of(input, report),
        findings: &report.findings,
        functions: functions(profile, tree),
        frames: frames(tree),
        annotations: annotations.map(shortened).collect(),
    };
    // Inside a script element, `<` is the only character that can end the text or change its state.
    let data = serde_json::to_string(&page)?.replace('<', "\\u003c");
    let parts = [
        ("/*STYLE*/", include_str!("report.css")),
        ("/*DATA*/", &data),
        ("/*SCRIPT*/", include_str!("report.js")),
    ];
    let mut rest = include_str!("report.html");
    for (mark, part) in parts {
        let (before, after) =
            rest.split_once(mark).expect("the template has its marks in this order");
        write!(out, "{before}{part}")?;
        rest = after;
    }
    out.write_all(rest.as_bytes())
}

fn shortened(mut annotation: Annotation) -> Annotation {
    if annotation.instructions.len() > MAX_ANNOTATED_INSTRUCTIONS {
        annotation.instructions.retain(|instruction| instruction.count > 0);
    }
    annotation
}

fn functions<'a>(profile: &'a Profile, tree: &'a CallTree) -> Vec<FunctionRow<'a>> {
    let key = |function: &'a coretrail_analysis::profile::Function| {
        (&function.name, function.image, function.symbol.as_ref().map(|symbol| symbol.start))
    };
    let totals = tree
        .by_function()
        .into_iter()
        .map(|(id, sums)| (key(&tree.functions[id]), sums.total.weight));
    let totals: BTreeMap<_, _> = totals.collect();
    let rows = profile.by_function(tree.metric).into_iter().map(|(id, counts)| {
        let function = &profile.functions[id];
        FunctionRow {
            name: &function.name,
            image: function.image_name(),
            own: counts.own,
            total: totals.get(&key(function)).copied(),
            calls: tree.metric.is_traced().then_some(counts.calls),
        }
    });
    rows.collect()
}

fn frames(tree: &CallTree) -> Vec<FlameBox<'_>> {
    fn push<'a>(
        tree: &'a CallTree,
        ids: &[NodeId],
        depth: u32,
        least: u64,
        frames: &mut Vec<FlameBox<'a>>,
    ) {
        let (cut, whole): (Vec<NodeId>, Vec<NodeId>) =
            ids.iter().partition(|&&id| tree[id].link == Link::Unknown);
        let push_all = |ids: &[NodeId], depth, frames: &mut Vec<FlameBox<'a>>| {
            for node in ids.iter().map(|&id| &tree[id]).filter(|node| node.total.weight >= least) {
                let function = &tree.functions[node.function];
                frames.push(FlameBox(
                    depth,
                    calls::label(function).into(),
                    function.image_name(),
                    node.total.weight,
                ));
                push(tree, &node.children, depth + 1, least, frames);
            }
        };
        push_all(&whole, depth, frames);
        if !cut.is_empty() {
            let total =
                cut.iter().fold(0, |sum: u64, &id| sum.saturating_add(tree[id].total.weight));
            frames.push(FlameBox(depth, CallTree::UNKNOWN_CALLER.into(), "", total));
            push_all(&cut, depth + 1, frames);
        }
    }
    let total = tree.total().weight;
    let mut frames = vec![FlameBox(0, "all".into(), "", total)];
    push(tree, &tree.roots, 1, (total / SMALLEST_BOX_DIVISOR).max(1), &mut frames);
    frames
}
