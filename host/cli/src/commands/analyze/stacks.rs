//! The parts of the report that need call stacks.

use std::io::{self, Write};

use coretrail_protocol::options::Format;
use coretrail_recording::{Analysis, AnalysisRequest, Failure, Input};
use serde::Serialize;

use crate::render::{
    NameStyle,
    calls::{Crash, Relatives, Tree},
};

#[derive(clap::Args)]
#[command(next_help_heading = "Call stacks")]
pub struct StackArgs {
    /// Show the call tree
    #[arg(long)]
    tree: bool,
    /// Leave out the stacks below this share of the total [default: 0.5 in text, 0 in JSON]
    #[arg(long, value_name = "PERCENT", requires = "tree", value_parser = crate::commands::percent_limit)]
    percent_limit: Option<f64>,
    /// Show who called this function, and what it called
    #[arg(long, visible_alias = "callees", value_name = "FUNCTION")]
    callers: Option<String>,
    /// Show the stack, calls and branches at the end of the trace, as after a crash or a trigger
    #[arg(long)]
    ending: bool,
}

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

    /// Returns a request for what these flags ask for, and for nothing else.
    pub fn request(&self) -> AnalysisRequest {
        AnalysisRequest {
            tree: self.tree,
            focus: self.callers.clone(),
            ending: self.ending,
            ..AnalysisRequest::default()
        }
    }

    pub fn sections<'a>(
        &self,
        input: &'a Input,
        analysis: &'a Analysis<'_>,
        format: Format,
        names: NameStyle,
    ) -> Sections<'a> {
        let limit = self.percent_limit.unwrap_or(if format == Format::Text { 0.5 } else { 0.0 });
        let tree = analysis.tree.as_ref();
        Sections {
            call_tree: tree.filter(|_| self.tree).map(|tree| Tree::new(input, tree, limit, names)),
            call_graph: tree
                .filter(|_| self.callers.is_some())
                .map(|tree| Relatives::of(input, tree, &analysis.focus, names)),
            ending: analysis.ending.as_ref().map(|ending| Crash::new(input, ending, names)),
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
