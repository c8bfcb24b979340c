//! `coretrail merge`.

use std::path::PathBuf;

use coretrail_format::text::counted;
use coretrail_protocol::Outcome;
use coretrail_recording::{AnalysisRequest, MergeRequest, NO_PROGRESS};

use crate::{filter::FilterArgs, inputs::InputsArgs, output, remote::tell, render};

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The counts file to write; `-` is standard output
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    /// Leave the code out. Profiles still have names, but annotate and export then need --symfs
    #[arg(long)]
    no_embed: bool,
    #[command(flatten)]
    inputs: InputsArgs,
    #[command(flatten)]
    filter: FilterArgs,
}

const EXAMPLES: &str = "\
Examples:
  coretrail merge monday/ tuesday/ -o week.counts        The captures of two sweeps
  coretrail merge week.counts new.trail -o week.counts   Add one more run
  coretrail export week.counts --to llvm-profgen -o app.txt";

pub fn run(args: Args) -> anyhow::Result<Outcome> {
    // Counts may replace earlier counts, which they include. They must not replace a recording.
    if output::replaces_any(&args.output, &args.inputs.paths) {
        let recording = args.inputs.open.open(&args.output)?;
        if recording.input().counts.is_none() {
            return Err(output::would_replace_input().into());
        }
    }
    let mut request = AnalysisRequest::default();
    request.selection.filter = args.filter.filter();
    let filter = request.selection.filter.clone();
    let mut sum = args.inputs.sum(MergeRequest { filter, stacks: true, keep_failed: false })?;
    if args.no_embed {
        sum.drop_code();
    }
    // Empty counts are written too, so that a merge of merges still learns which runs failed.
    output::write(&args.output, |out| sum.write(out))?;
    let inputs = counted(sum.inputs(), "recording");
    let recording = sum.into_recording(&args.inputs.open.options())?;
    let report = recording.analyze(&request, NO_PROGRESS)?.report;
    render::warn(&report.findings);
    tell(&format!("Wrote the counts of {inputs} to {}", args.output.display()));
    Ok(if report.is_empty() { Outcome::Empty } else { Outcome::Done })
}
