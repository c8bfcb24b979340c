//! The parts of the report that need call stacks.

use std::{
    collections::HashMap,
    io::{self, Write},
};

use coretrail_analysis::{
    calls::{CallTree, Ending},
    flow::Collector,
    profile::{Function, Profile},
    report::{self, Report},
};
use coretrail_format::{Failure, Finding, FindingCode, text::some_of};
use coretrail_input::{
    Input,
    model::{Filter, Metric},
};
use coretrail_protocol::options::Format;
use serde::Serialize;

use super::listing::SortKey;
use crate::{
    event::EventArg,
    progress,
    render::calls::{Crash, Relatives, Tree},
};

/// The signals by which a program's own fault ends it.
const CRASHES: [&str; 7] =
    ["SIGSEGV", "SIGBUS", "SIGILL", "SIGFPE", "SIGABRT", "SIGTRAP", "SIGSYS"];

#[derive(clap::Args)]
#[command(next_help_heading = "Call stacks")]
pub struct StackArgs {
    /// Show the call tree
    #[arg(long)]
    tree: bool,
    /// Leave out the stacks below this share of the total [default: 0.5 in text, 0 in JSON]
    #[arg(long, value_name = "PERCENT", requires = "tree", value_parser = percent)]
    percent_limit: Option<f64>,
    /// Show who called this function, and what it called
    #[arg(long, visible_alias = "callees", value_name = "FUNCTION")]
    callers: Option<String>,
    /// Show the stack, calls and branches at the end of the trace, as after a crash or a trigger
    #[arg(long)]
    ending: bool,
}

fn percent(text: &str) -> Result<f64, &'static str> {
    let number = text.parse().ok().filter(|number| (0.0..=100.0).contains(number));
    number.ok_or("expected a number from 0 to 100")
}

/// What the flags and the input call for.
pub struct Stacks {
    tree: Option<CallTree>,
    ending: Option<Ending>,
    /// `--callers` names no function.
    pub unmatched: bool,
}

/// What a decode of the trace found, of a tree and an ending, where they were wanted.
type Traced = (Option<(CallTree, Vec<Finding>)>, Option<Option<Ending>>);

#[derive(Serialize)]
pub struct Sections<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    call_tree: Option<Tree<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    call_graph: Option<Vec<Relatives<'a>>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    ending: Option<Crash<'a>>,
}

impl StackArgs {
    pub fn check(&self, format: Format) -> Result<(), Failure> {
        if format == Format::Csv && (self.wants_tree() || self.ending) {
            let remedy = "use --format json, or `coretrail export --to folded`";
            return Err(Failure::usage("call stacks do not fit a CSV table", remedy));
        }
        Ok(())
    }

    /// Whether the user asked for something in place of the flat profile.
    pub fn wants_tree(&self) -> bool {
        self.tree || self.callers.is_some()
    }

    /// What must follow the stacks of the trace while it is decoded, if anything.
    pub fn collector<'a>(
        &self,
        input: &'a Input,
        filter: &'a Filter,
        event: &EventArg,
        keys: &[SortKey],
    ) -> Result<Option<impl Collector<Output = Traced> + use<'a>>, Failure> {
        let of_trace = input.trace.is_some() && event.event.is_none();
        let by_total = of_trace && keys.contains(&SortKey::Total);
        if by_total && !by_function(keys) {
            let cause = "the totals of trace are kept by function only";
            return Err(Failure::usage(cause, "choose a thread or a CPU with a filter instead"));
        }
        let tree =
            (of_trace && self.wants_tree() || by_total).then(|| CallTree::collector(input, filter));
        let ending =
            self.ending_filter(input, filter).map(|filter| Ending::collector(input, filter));
        Ok((tree.is_some() || ending.is_some()).then_some((tree, ending)))
    }

    /// Completes the stacks, and gives the report's trace its totals.
    pub fn follow(
        &self,
        input: &Input,
        filter: &Filter,
        event: &EventArg,
        keys: &[SortKey],
        traced: Option<Traced>,
        report: &mut Report,
    ) -> Result<Stacks, Failure> {
        let mut stacks = Stacks { tree: None, ending: None, unmatched: false };
        if report.is_empty() {
            return Ok(stacks);
        }
        let metric = match self.wants_tree() {
            true => event.choose_one(input, report, "the call tree")?,
            false => event.choose(input, report)?,
        };
        let (tree, ending) = traced.unwrap_or_default();
        let tree = match metric {
            Metric::Instructions => tree,
            Metric::Event(event) => self.wants_tree().then(|| {
                (
                    progress::show(|progress| CallTree::of_samples(input, filter, event, progress)),
                    Vec::new(),
                )
            }),
        };
        if let Some((tree, findings)) = tree {
            report.findings.extend(findings);
            if metric.is_traced() && by_function(keys) {
                add_totals(&mut report.traced, &tree);
            } else if !metric.is_traced() && !input.samples.has_stacks() {
                let message = "the samples have no call stacks, so no function has a caller";
                report.findings.push(Finding::new(
                    FindingCode::NoStacks,
                    message,
                    "record with -g",
                ));
            }
            if let Some(name) = &self.callers
                && Relatives::matching(&tree, name).is_empty()
            {
                let names = tree.by_function().into_iter().map(|(id, _)| &tree.functions[id].name);
                let names = format!("functions: {}", some_of(names.cloned()));
                report.findings.push(report::no_match(&[names]));
                stacks.unmatched = true;
            }
            stacks.tree = Some(tree);
        }
        if self.ending && input.trace.is_none() {
            report.findings.push(report::no_trace(input, "--tree"));
        }
        Ok(Stacks { ending: ending.flatten(), ..stacks })
    }

    /// The threads among which to look for the ending, if one is to be shown.
    fn ending_filter(&self, input: &Input, filter: &Filter) -> Option<Filter> {
        let trigger = input.trace.as_ref().and_then(|trace| trace.trigger.as_ref());
        let crashed = input.workload.as_ref().filter(|end| {
            end.failed() && end.signal.as_deref().is_some_and(|signal| CRASHES.contains(&signal))
        });
        match (trigger, crashed) {
            _ if self.ending && *filter != Filter::default() => Some(filter.clone()),
            (_, Some(end)) => Some(Filter { pids: vec![end.pid], ..Filter::default() }),
            (Some(trigger), _) => Some(Filter { tids: vec![trigger.tid], ..Filter::default() }),
            (None, None) => self.ending.then(Filter::default),
        }
    }

    pub fn sections<'a>(
        &self,
        input: &'a Input,
        stacks: &'a Stacks,
        format: Format,
    ) -> Sections<'a> {
        let limit = self.percent_limit.unwrap_or(if format == Format::Text { 0.5 } else { 0.0 });
        let tree = stacks.tree.as_ref();
        Sections {
            call_tree: tree.filter(|_| self.tree).map(|tree| Tree::new(input, tree, limit)),
            call_graph: tree
                .zip(self.callers.as_ref())
                .map(|(tree, name)| Relatives::of(input, tree, name)),
            ending: stacks.ending.as_ref().map(|ending| Crash::new(input, ending)),
        }
    }
}

impl Sections<'_> {
    pub fn write_text(&self, out: &mut impl Write) -> io::Result<()> {
        self.ending.iter().try_for_each(|ending| ending.write_text(out))?;
        self.call_tree.iter().try_for_each(|tree| tree.write_text(out))?;
        self.call_graph.iter().flatten().try_for_each(|relatives| relatives.write_text(out))
    }
}

/// Whether the keys keep each function on one line.
fn by_function(keys: &[SortKey]) -> bool {
    use SortKey::{Calls, Function, Image, Own, Total};
    keys.iter().all(|key| matches!(key, Function | Image | Own | Total | Calls))
}

/// Gives each function's total to one of its rows, so that their sum is right.
fn add_totals(profile: &mut Profile, tree: &CallTree) {
    let identity = |function: &Function| (function.image, function.symbol.clone());
    let totals = tree.by_function().into_iter();
    let mut totals: HashMap<_, _> =
        totals.map(|(id, sums)| (identity(&tree.functions[id]), sums.total.weight)).collect();
    for row in &mut profile.rows {
        row.counts.total = totals.remove(&identity(&profile.functions[row.function])).unwrap_or(0);
    }
    profile.has_totals = true;
}
