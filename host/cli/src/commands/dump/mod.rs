//! `coretrail dump`.

mod packets;
mod ranges;
mod records;

use std::io::{self, Write};

use coretrail_analysis::{calls::Timeline, report};
use coretrail_format::{Failure, Finding};
use coretrail_input::{Input, model::Filter};
use coretrail_protocol::Outcome;

use crate::{filter::FilterArgs, input::InputArgs, progress, render};

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    layer: Layer,
    #[command(flatten)]
    input: InputArgs,
    #[command(flatten)]
    filter: FilterArgs,
}

#[derive(clap::Args)]
#[group(required = true, multiple = false)]
struct Layer {
    /// What the file holds: records, trace units, chunks, mappings and samples
    #[arg(long)]
    records: bool,
    /// The trace packets of each source
    #[arg(long)]
    packets: bool,
    /// The executed ranges: SOURCE START END COUNT THREAD FUNCTION
    #[arg(long)]
    ranges: bool,
    /// The calls of each thread, indented by depth. The filters are for this alone
    #[arg(long)]
    calls: bool,
}

const EXAMPLES: &str = "\
Examples:
  coretrail dump capture.trail --records
  coretrail dump snapshot/ --packets
  coretrail dump capture.trail --ranges | grep '^cpu3 '
  coretrail dump capture.trail --calls --tid 1234";

pub fn run(Args { layer, input: args, filter }: Args) -> anyhow::Result<Outcome> {
    let filter = filter.filter();
    if !layer.calls && filter != Filter::default() {
        return Err(Failure::usage("only --calls can be filtered", "drop the filters").into());
    }
    let input = args.open()?;
    let mut out = render::stdout();
    let (findings, outcome) = if layer.records {
        records::write(&mut out, &input)?;
        (input.findings.clone(), Outcome::Done)
    } else if input.trace.is_none() {
        let finding = report::no_trace(&input, "`coretrail dump --records`");
        ([input.findings.clone(), vec![finding]].concat(), Outcome::Empty)
    } else if layer.packets {
        packets::write(&mut out, &input)?
    } else if layer.calls {
        calls(&mut out, &input, &filter)?
    } else {
        ranges::write(&mut out, &input)?
    };
    out.flush()?;
    render::warn(&findings);
    Ok(outcome)
}

fn calls(
    out: &mut impl Write,
    input: &Input,
    filter: &Filter,
) -> io::Result<(Vec<Finding>, Outcome)> {
    let timeline = progress::show(|progress| Timeline::survey(input, filter, progress));
    let mut findings = report::findings(input, &timeline.health);
    findings.extend(timeline.findings.iter().cloned());
    if timeline.instructions > 0 {
        render::calls::log(input, &timeline, out)?;
        return Ok((findings, Outcome::Done));
    }
    findings.push(match timeline.scopes.is_empty() {
        true => timeline.health.why_empty(input),
        false => report::no_match(&filter.alternatives(input, &timeline.scopes)),
    });
    Ok((findings, Outcome::Empty))
}
