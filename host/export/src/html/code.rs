//! Lists the code of the hottest functions, within a budget.

use std::{
    collections::{BTreeMap, BTreeSet},
    io,
};

use coretrail_analysis::profile::{FlowCounts, Function};
use coretrail_annotate::{
    AnnotatedInstruction, Annotation, Annotator, InstructionCount, InstructionCounts,
};
use coretrail_decode::{FileOffset, ImageId};
use coretrail_format::text::{Count, some_of};
use coretrail_input::{
    Input,
    model::{Filter, Metric},
};
use coretrail_jobs::map_beside;
use serde::Serialize;

use super::{
    document::{Block, pack},
    stacks::Stacks,
};

/// The page lists at most this many instructions in all.
const BUDGET: usize = 250_000;
/// A function with more instructions than this keeps only its hottest.
const MOST_IN_FUNCTION: usize = 20_000;
/// A block of the page holds about this many instructions, so that it unpacks at once.
const BLOCK: usize = 8_000;

/// The counts of single instructions, for groups of threads and clusters.
pub struct CodeCounts<'a> {
    /// The input that the counts are of.
    pub input: &'a Input,
    /// Lists the instructions. Its own counts are used only if there is no trace.
    pub annotator: Annotator<'a>,
    /// The groups, from [`scope_groups`](super::scope_groups).
    pub groups: Vec<Filter>,
    /// The blocks of all the groups and the metric of their weights, if there is trace.
    pub traced: Option<(FlowCounts, Metric)>,
    /// The blocks of each group. A single group needs none.
    pub traced_groups: Vec<FlowCounts>,
    /// The counts of each sampled event and group.
    pub sampled: BTreeMap<(Metric, usize), InstructionCounts>,
}

#[derive(Clone, Copy, Serialize)]
#[serde(untagged)]
enum CodeLocation {
    Block(usize),
    /// The reason why the function is not listed.
    Absent(&'static str),
}

#[derive(Serialize)]
pub(super) struct CodeIndex {
    budget: usize,
    /// This has an entry for each of the page's functions.
    places: Vec<CodeLocation>,
}

#[derive(Serialize)]
struct Line<'a> {
    file: &'a str,
    line: u32,
    text: Option<&'a str>,
}

/// A column without a measure counts the taken branches.
#[derive(Serialize)]
struct Column {
    measure: Option<usize>,
    group: usize,
    values: Vec<u64>,
}

#[derive(Serialize)]
struct Listing<'a> {
    function: usize,
    start: String,
    /// The distance of each instruction from the one before.
    step: Vec<i64>,
    text: Vec<&'a str>,
    /// For each instruction, an index into `lines`, or -1.
    line: Vec<isize>,
    lines: Vec<Line<'a>>,
    notes: BTreeMap<usize, String>,
    conditional: Vec<usize>,
    columns: &'a [Column],
    omitted: usize,
}

/// The functions of one block of the page, each with its index among the page's functions.
type Batch<'a> = Vec<(usize, &'a Function)>;

/// Returns where each function's code will be, and the functions of each block.
pub(super) fn plan<'a>(
    input: &Input,
    counts: &CodeCounts<'_>,
    stacks: &Stacks<'a>,
) -> (CodeIndex, Vec<Batch<'a>>) {
    let mut places = vec![CodeLocation::Absent("idle"); stacks.listed.len()];
    let mut hottest: Vec<_> =
        stacks.listed.iter().enumerate().filter_map(|(id, it)| Some((id, it.as_ref()?))).collect();
    hottest.sort_by(|(_, a), (_, b)| b.heat.total_cmp(&a.heat));
    let mut batches: Vec<Batch<'a>> = Vec::new();
    let mut spent = 0;
    let mut batch_end = 0;
    for (id, listed) in hottest.into_iter().filter(|(_, it)| it.heat > 0.0) {
        places[id] = match size_of_listing(input, listed.function, counts.traced.is_some()) {
            Err(reason) => CodeLocation::Absent(reason),
            Ok(size) if spent + size > BUDGET => CodeLocation::Absent("budget"),
            Ok(size) => {
                if spent + size > batch_end {
                    batch_end = spent + size.max(BLOCK);
                    batches.push(Vec::new());
                }
                spent += size;
                let last = batches.len() - 1;
                batches[last].push((id, listed.function));
                CodeLocation::Block(last)
            }
        };
    }
    (CodeIndex { budget: BUDGET, places }, batches)
}

/// Makes a block of each batch, on up to `jobs` threads. This thread first runs `beside`. `measures`
/// has the metric of each of the page's measures.
pub(super) fn list<T>(
    counts: &CodeCounts<'_>,
    measures: &[Metric],
    batches: &[Batch<'_>],
    jobs: usize,
    beside: impl FnOnce() -> T,
) -> (T, io::Result<Vec<Block>>) {
    let block = |batch: &Batch<'_>| counts.block(measures, batch);
    let (blocks, result) = map_beside(jobs, batches.iter().collect(), block, beside);
    (result, blocks.into_iter().collect())
}

/// Estimates the instructions that a function adds to the page, or says why it cannot be listed.
fn size_of_listing(
    input: &Input,
    function: &Function,
    is_traced: bool,
) -> Result<usize, &'static str> {
    if function.is_inlined() {
        return Err("inlined");
    }
    if function.image.is_none_or(|id| input.images.get(id).code().is_none()) {
        return Err("missing");
    }
    match &function.symbol {
        Some(extent) => {
            Ok(((extent.end.0 - extent.start.0) as usize).div_ceil(4).clamp(1, MOST_IN_FUNCTION))
        }
        // Trace has one function for all of an image's code that has no symbol.
        None if is_traced && function.name == "[unknown]" => Ok(MOST_IN_FUNCTION),
        None => Err("unbounded"),
    }
}

impl CodeCounts<'_> {
    fn block(&self, measures: &[Metric], functions: &[(usize, &Function)]) -> io::Result<Block> {
        let annotate = |&(id, function): &(usize, &Function)| {
            let (mut annotation, traced) = self.annotate(function);
            keep_hottest(&mut annotation);
            Some((id, self.columns(measures, function.image?, &annotation, &traced), annotation))
        };
        let annotations: Vec<_> = functions.iter().filter_map(annotate).collect();
        let listings =
            annotations.iter().map(|(id, columns, annotation)| listing(*id, annotation, columns));
        pack(&listings.collect::<Vec<_>>())
    }

    /// Annotates a function, and returns the trace's counts of its instructions for each group. Only
    /// the listed functions need such counts, so they are made here.
    fn annotate(&self, function: &Function) -> (Annotation, Vec<InstructionCounts>) {
        let Some((flow, metric)) = &self.traced else {
            return (self.annotator.annotate(function), Vec::new());
        };
        let counts = |flow| InstructionCounts::of_function(self.input, flow, *metric, function);
        let whole = counts(flow);
        let annotation = self.annotator.annotate_from(&whole, function);
        match &self.traced_groups[..] {
            [] => (annotation, vec![whole]),
            groups => (annotation, groups.iter().map(counts).collect()),
        }
    }

    /// `traced` has the counts of each group.
    fn columns(
        &self,
        measures: &[Metric],
        image: ImageId,
        annotation: &Annotation,
        traced: &[InstructionCounts],
    ) -> Vec<Column> {
        let instructions = &annotation.instructions;
        let Some((first, last)) = instructions.first().zip(instructions.last()) else {
            return Vec::new();
        };
        let mut columns = Vec::new();
        let mut add = |counts: &InstructionCounts,
                       group,
                       metric: Option<Metric>,
                       of: fn(&InstructionCount) -> u64| {
            let measure = metric.map(|metric| measures.iter().position(|&it| it == metric));
            let mut values = vec![0; instructions.len()];
            let mut at = 0;
            for (offset, count) in counts.within(image, first.offset..FileOffset(last.offset.0 + 1))
            {
                at += instructions[at..].iter().take_while(|it| it.offset < offset).count();
                if instructions[at].offset == offset {
                    values[at] = of(count);
                }
            }
            if measure != Some(None) && values.iter().any(|&value| value > 0) {
                columns.push(Column { measure: measure.flatten(), group, values });
            }
        };
        if let Some((_, metric)) = self.traced {
            for (group, counts) in traced.iter().enumerate() {
                add(counts, group, Some(Metric::Instructions), |it| it.count);
                add(counts, group, None, |it| if it.conditional { it.taken } else { 0 });
                if metric != Metric::Instructions {
                    add(counts, group, Some(metric), |it| it.weight);
                }
            }
        }
        for (&(metric, group), counts) in &self.sampled {
            add(counts, group, Some(metric), |it| it.weight);
        }
        columns
    }
}

fn keep_hottest(annotation: &mut Annotation) {
    let instructions = &mut annotation.instructions;
    if instructions.len() > MOST_IN_FUNCTION {
        annotation.omitted = instructions.len() - MOST_IN_FUNCTION;
        instructions.sort_by_key(|it| std::cmp::Reverse(it.count));
        instructions.truncate(MOST_IN_FUNCTION);
        instructions.sort_by_key(|it| it.offset);
        let origins = instructions.iter().filter_map(|it| it.source.first());
        let shown: BTreeSet<_> = origins.map(|origin| (&origin.file, origin.line)).collect();
        annotation.lines.retain(|line| shown.contains(&(&line.file, line.line)));
    }
}

fn listing<'a>(function: usize, annotation: &'a Annotation, columns: &'a [Column]) -> Listing<'a> {
    let Annotation { instructions, lines, omitted, .. } = annotation;
    let start = instructions.first().map_or(0, |first| first.address);
    let before = [start].into_iter().chain(instructions.iter().map(|it| it.address));
    let line_of = |instruction: &AnnotatedInstruction| {
        let origin = instruction.source.first()?;
        lines.binary_search_by_key(&(&origin.file, origin.line), |it| (&it.file, it.line)).ok()
    };
    let numbered = || instructions.iter().enumerate();
    Listing {
        function,
        start: format!("{start:#x}"),
        step: instructions
            .iter()
            .zip(before)
            .map(|(it, before)| it.address.wrapping_sub(before) as i64)
            .collect(),
        text: instructions.iter().map(|it| it.text.as_str()).collect(),
        line: instructions.iter().map(|it| line_of(it).map_or(-1, |at| at as isize)).collect(),
        lines: lines
            .iter()
            .map(|it| Line { file: &it.file, line: it.line, text: it.text.as_deref() })
            .collect(),
        notes: numbered().filter_map(|(at, it)| Some((at, note(it)?))).collect(),
        conditional: numbered().filter(|(_, it)| it.taken.is_some()).map(|(at, _)| at).collect(),
        columns,
        omitted: *omitted,
    }
}

/// Names the targets of an indirect branch, or the function that an instruction was inlined from.
fn note(instruction: &AnnotatedInstruction) -> Option<String> {
    if !instruction.targets.is_empty() {
        let targets =
            instruction.targets.iter().map(|it| format!("{} ×{}", it.name, Count(it.count)));
        return Some(format!("in all, to {}", some_of(targets)));
    }
    let [origin, _, ..] = &instruction.source[..] else { return None };
    Some(format!("inlined from {}", origin.function.as_ref()?))
}
