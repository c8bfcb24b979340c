//! `coretrail dump`.

mod packets;
mod ranges;
mod records;

use std::io::Write;

use coretrail_shared::Exit;

use crate::{input::InputArgs, render};

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    layer: Layer,
    #[command(flatten)]
    input: InputArgs,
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
}

const EXAMPLES: &str = "\
Examples:
  coretrail dump capture.trail --records
  coretrail dump snapshot/ --packets
  coretrail dump capture.trail --ranges | grep '^cpu3 '";

pub fn run(Args { layer, input: args }: Args) -> anyhow::Result<Exit> {
    let input = args.open()?;
    let mut out = render::stdout();
    let (findings, exit) = if layer.records {
        records::write(&mut out, &input)?;
        (input.findings.clone(), Exit::Done)
    } else if input.trace.is_none() {
        let finding = coretrail_analysis::report::no_trace(&input, "`coretrail dump --records`");
        ([input.findings.clone(), vec![finding]].concat(), Exit::Empty)
    } else if layer.packets {
        packets::write(&mut out, &input)?
    } else {
        ranges::write(&mut out, &input)?
    };
    out.flush()?;
    render::warn(&findings);
    Ok(exit)
}
