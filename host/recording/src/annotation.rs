//! Annotates the function that a user names.

use std::{collections::HashMap, path::PathBuf};

use coretrail_analysis::{
    calls::CallTree,
    profile::{FlowCounts, FlowLists, Function, Gauge, Profile},
    report::Exactness,
};
use coretrail_annotate::{Annotation, Annotator, InstructionCounts};
use coretrail_format::{Failure, Finding, FindingCode, text::some_of};
use coretrail_input::{
    Input,
    model::{Filter, Metric},
    progress::ProgressFn,
};

use crate::{
    decoding::{TraceResults, Wanted, decode},
    naming::FunctionName,
    recording::{Recording, add_findings_of_images},
    sampled,
    selection::Selection,
};

/// What to ask of [`Recording::annotate`].
#[derive(Clone, Debug, Default)]
pub struct AnnotationRequest {
    /// The CPUs, threads and event to count.
    pub selection: Selection,
    /// The name of the function, in any form that a report prints, or an alias. A part of the name
    /// is enough if only one function has that part.
    pub function: String,
    /// The path or base name of the image that must hold the function.
    pub image: Option<String>,
    /// The folders in which to look for source files that are not at their recorded paths.
    pub source_dirs: Vec<PathBuf>,
    /// Keeps only the parts of the function that have at least this percentage of its count.
    pub percent_limit: Option<f64>,
}

/// The answer to an [`AnnotationRequest`].
#[derive(Debug)]
pub struct Annotations {
    /// There is one annotation for each function of that name. If there is none, a finding says
    /// why.
    pub functions: Vec<Annotation>,
    /// How complete the trace is, if the counts come from trace.
    pub exactness: Exactness,
    /// The findings about the recording, the name and the source files.
    pub findings: Vec<Finding>,
}

impl AnnotationRequest {
    /// Checks that the source folders exist. [`Recording::annotate`] does this too, but a caller
    /// can find the mistake before it opens a large recording.
    pub fn check(&self) -> Result<(), Failure> {
        for folder in &self.source_dirs {
            folder.metadata().map_err(|error| Failure::file("read", folder, &error))?;
        }
        Ok(())
    }
}

impl Recording {
    /// Lists the source lines and instructions of a function, with their counts.
    pub fn annotate(
        &self,
        request: &AnnotationRequest,
        progress: ProgressFn<'_>,
    ) -> Result<Annotations, Failure> {
        request.check()?;
        let input = &self.input;
        let selection = &request.selection;
        self.check_filter(&selection.filter)?;
        let traced = selection.traced_metric(input)?;
        let wanted = Wanted {
            metric: traced.unwrap_or_default(),
            blocks: traced.is_some(),
            lists: FlowLists::BlocksAndTargets,
            block_gauge: Some(Gauge::of(traced.unwrap_or_default())),
            ..Wanted::default()
        };
        let TraceResults { mut report, blocks, tree, .. } =
            decode(input, &selection.filter, self.jobs, progress, wanted);
        let metric = selection.single_metric(input, &mut report, "the annotation")?;
        let profile = report.profile(metric);
        let counted = profile.by_function(metric).into_iter();
        let counted: Vec<&Function> = counted.map(|(id, _)| &profile.functions[id]).collect();

        let mut functions = Vec::new();
        let mut findings = report.findings.clone();
        match choose(input, profile, &counted, &request.function, request.image.as_deref()) {
            Ok(chosen) => {
                let tree = tree.as_ref().map(|(tree, _)| tree);
                let counts =
                    instruction_counts(input, &selection.filter, metric, blocks, tree, progress);
                let mut annotator = Annotator::new(input, metric, counts);
                annotator.source_dirs.clone_from(&request.source_dirs);
                functions.extend(chosen.iter().map(|function| annotator.annotate(function)));
                findings.extend(functions.iter().filter_map(missing_source));
                add_findings_of_images(input, &mut findings);
                if let Some(percent) = request.percent_limit {
                    functions.iter_mut().for_each(|function| function.keep_hot_parts(percent));
                }
            }
            // An empty report already has a finding that says why nothing was counted.
            Err(finding) => findings.extend((!report.is_empty()).then_some(finding)),
        }
        Ok(Annotations { functions, exactness: report.exactness(input), findings })
    }
}

/// Counts each instruction from the `blocks` of the trace, or from the samples of an event. Waiting
/// time comes from the `tree`.
pub(crate) fn instruction_counts(
    input: &Input,
    filter: &Filter,
    metric: Metric,
    blocks: Option<FlowCounts>,
    tree: Option<&CallTree>,
    progress: ProgressFn<'_>,
) -> InstructionCounts {
    match metric.event() {
        Some(event) => sampled::instructions(input, filter, event, progress),
        None => InstructionCounts::of_trace(input, blocks.unwrap_or_default(), metric, tree),
    }
}

/// Returns the functions that `name` refers to, among those that have counts.
fn choose<'a>(
    input: &Input,
    profile: &'a Profile,
    counted: &[&'a Function],
    name: &str,
    image: Option<&str>,
) -> Result<Vec<&'a Function>, Finding> {
    let is_in_image = |function: &&Function| image.is_none_or(|image| function.is_in(image));
    let in_image: Vec<&Function> = counted.iter().copied().filter(is_in_image).collect();
    let wanted = FunctionName::new(input, name);
    let mut chosen = wanted.select(&in_image, |function| function);
    let is_whole = chosen.first().is_some_and(|first| wanted.names(first));
    // An inlined function is shown within the functions that have a copy of it.
    if chosen.is_empty() || is_whole && chosen.iter().any(|function| function.is_inlined()) {
        let all = profile.functions.iter().map(|(_, function)| function).filter(is_in_image);
        chosen.retain(|function| !function.is_inlined());
        let others: Vec<&Function> = all.filter(|function| !chosen.contains(function)).collect();
        chosen.extend(with_inlined_copy(input, others, &wanted));
        if !chosen.is_empty() {
            return Ok(chosen);
        }
    }
    let names = |functions: &[&Function]| {
        some_of(functions.iter().map(|f| format!("{} in {}", f.name, f.image_name())))
    };
    let message = match chosen[..] {
        [only] if only.is_inlined() => return choose(input, profile, counted, &only.name, image),
        [_] => return Ok(chosen),
        [_, ..] if is_whole => return Ok(chosen),
        [] => format!(
            "nothing was counted in a function named {name}; the busiest are {}",
            names(counted)
        ),
        _ => format!("several functions have {name} in their names: {}", names(&chosen)),
    };
    let fix = "name one of those; `coretrail analyze` lists them all";
    Err(Finding::new(FindingCode::NoMatch, message, fix))
}

/// Returns those of `functions` into which the function called `name` was inlined.
fn with_inlined_copy<'a>(
    input: &Input,
    mut functions: Vec<&'a Function>,
    name: &FunctionName<'_>,
) -> Vec<&'a Function> {
    let mut rows = HashMap::new();
    let mut is_meant = HashMap::new();
    functions.retain(|function| {
        let (Some(image), Some(extent)) = (function.image, &function.symbol) else { return false };
        let Some(lines) = input.images.get(image).lines() else { return false };
        let rows: &Vec<_> = rows.entry(image).or_insert_with(|| lines.outline(1).ranges);
        let first = rows.partition_point(|row| row.code.start < extent.start);
        let inside = rows[first..].iter().take_while(|row| row.code.start < extent.end);
        inside.filter_map(|row| lines.inline_chain(row.code.start)).any(|chain| {
            let has_name = || chain.iter().any(|symbol| name.names_inlined(symbol));
            *is_meant.entry(chain.clone()).or_insert_with(has_name)
        })
    });
    functions
}

fn missing_source(annotation: &Annotation) -> Option<Finding> {
    let (message, fix) = match annotation.lines.first() {
        None => (
            format!("{} has no line table for {}", annotation.image, annotation.name),
            "build it with -g, or pass the folder of its unstripped copy with --symfs",
        ),
        Some(_) if annotation.lines.iter().any(|line| line.text.is_some()) => return None,
        Some(line) => (
            format!("the source file {} was not found", line.file),
            "pass its folder with --source-dir",
        ),
    };
    Some(Finding::new(FindingCode::SourceMissing, message, fix))
}
