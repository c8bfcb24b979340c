//! `coretrail dump`.

mod packets;
mod ranges;
mod records;

use std::{io::Write, num::NonZeroUsize};

use coretrail_protocol::Outcome;
use coretrail_recording::{Failure, Filter, ListingEnd};

use crate::{
    filter::FilterArgs,
    input::InputArgs,
    progress,
    render::{self, calls::LogLimits},
};

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    layer: Layer,
    #[command(flatten)]
    input: InputArgs,
    #[command(flatten)]
    filter: FilterArgs,
    /// Only the calls of this function, and what they call
    #[arg(long, value_name = "NAME")]
    function: Option<String>,
    /// Only this many levels of calls
    #[arg(long, value_name = "N")]
    depth: Option<NonZeroUsize>,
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
    /// The calls of each thread, with their durations. Only this layer can be filtered
    #[arg(long)]
    calls: bool,
}

const EXAMPLES: &str = "\
Examples:
  coretrail dump capture.trail --records
  coretrail dump snapshot/ --packets
  coretrail dump capture.trail --ranges | grep '^cpu3 '
  coretrail dump capture.trail --calls --tid 1234
  coretrail dump capture.trail --calls --function handle_request --depth 2";

pub fn run(Args { layer, input: args, filter, function, depth }: Args) -> anyhow::Result<Outcome> {
    let filter = filter.filter();
    if !layer.calls && (filter != Filter::default() || function.is_some() || depth.is_some()) {
        return Err(Failure::usage("only --calls can be filtered", "remove the filters").into());
    }
    if (layer.records || layer.packets) && args.open.has_window() {
        let cause = "only --calls and --ranges can be narrowed to a window of time";
        return Err(Failure::usage(cause, "remove --from and --to-time").into());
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
        let (timeline, mut end) = progress::show(|progress| recording.calls(&filter, progress));
        let functions = function.map(|name| recording.functions_named(&timeline, &name, &mut end));
        if !end.is_empty {
            let depth = depth.map_or(usize::MAX, NonZeroUsize::get);
            let limits = LogLimits { functions: functions.as_deref(), depth };
            render::calls::log(input, &timeline, limits, &mut out)?;
        }
        end
    } else {
        ranges::write(&mut out, &recording)?
    };
    out.flush()?;
    render::warn(&end.findings);
    Ok(if end.is_empty { Outcome::Empty } else { Outcome::Done })
}
