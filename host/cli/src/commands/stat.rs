//! `coretrail stat`.

use std::{io, ops::ControlFlow};

use coretrail_protocol::{
    Outcome,
    options::{Format, counting::StatOptions},
    reports::stat::StatPrinter,
};

use crate::{
    output::unless_closed,
    remote::{DeviceArgs, JobEvent, Stdout},
};

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    options: StatOptions,
    #[command(flatten)]
    device: DeviceArgs,
}

const EXAMPLES: &str = "\
Examples:
  coretrail stat -- uname -a
  coretrail stat -e '{cycles,instructions}:u' -r 10 --pin big -- ./bench
  coretrail stat -a --per-cluster -I 1000 --duration 10s";

pub fn run(Args { options, device }: Args) -> anyhow::Result<Outcome> {
    options.check()?;
    crate::usage::warn_of_late_flag(&options.target.command);
    let stdout = if options.format == Format::Text { Stdout::Shared } else { Stdout::Reserved };
    let mut printer = StatPrinter::new(options.format);
    let report = device.connect_own(&options.target, "stat")?.stream(&options, |event| {
        stdout.relay(&event);
        let JobEvent::Progress(progress) = event else { return Ok(ControlFlow::Continue(())) };
        let printed = printer.progress(&progress, &mut io::stdout(), &mut io::stderr());
        // If no one reads the intervals any more, the run ends as it would with Ctrl-C.
        Ok(unless_closed(printed)?.map_or(ControlFlow::Break(()), ControlFlow::Continue))
    })?;
    unless_closed(printer.finish(&report, &mut io::stdout(), &mut io::stderr()))?;
    Ok(report.outcome())
}
