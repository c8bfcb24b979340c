//! `coretrail dump`.

mod packets;
mod ranges;
mod records;

use std::io::Write;

use coretrail_protocol::Outcome;
use coretrail_recording::{Failure, Filter, ListingEnd};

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
    /// The calls of each thread, indented by depth. Only this layer can be filtered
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
        return Err(Failure::usage("only --calls can be filtered", "remove the filters").into());
    }
    let recording = args.open("a dump")?;
    let input = recording.input();
    let complete = || ListingEnd { findings: input.findings.clone(), is_empty: false };
    let mut out = render::stdout();
    let end = if layer.records {
        records::write(&mut out, input)?;
        complete()
    } else if let Some(end) = recording.listing_without_trace() {
        end
    } else if layer.packets {
        match packets::write(&mut out, input)? {
            0 => recording.listing_without_packets(),
            _ => complete(),
        }
    } else if layer.calls {
        let (timeline, end) = progress::show(|progress| recording.calls(&filter, progress));
        if !end.is_empty {
            render::calls::log(input, &timeline, &mut out)?;
        }
        end
    } else {
        ranges::write(&mut out, &recording)?
    };
    out.flush()?;
    render::warn(&end.findings);
    Ok(if end.is_empty { Outcome::Empty } else { Outcome::Done })
}
