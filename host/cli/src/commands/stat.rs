//! `coretrail stat`.

use std::io;

use coretrail_protocol::{
    Outcome,
    options::{Format, counting::StatOptions},
    reports::stat::StatPrinter,
};

use crate::remote::{DeviceArgs, Stdout};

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
    let report = device.connect()?.run(&options, stdout, |progress| {
        Ok(printer.progress(&progress, &mut io::stdout(), &mut io::stderr())?)
    })?;
    Ok(printer.finish(&report, &mut io::stdout(), &mut io::stderr())?)
}
