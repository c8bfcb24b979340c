//! `coretrail list`.

use std::io::Write;

use coretrail_protocol::{Outcome, options::counting::ListOptions};

use crate::{
    remote::{DeviceArgs, Stdout},
    render,
};

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    options: ListOptions,
    #[command(flatten)]
    device: DeviceArgs,
}

const EXAMPLES: &str = "\
Examples:
  coretrail list
  coretrail list cache                  Only the events whose names contain `cache`
  coretrail list 'sched:*' --root       Tracepoints need root";

pub fn run(Args { options, device }: Args) -> anyhow::Result<Outcome> {
    let report = device.connect()?.run(&options, Stdout::Reserved, |()| Ok(()))?;
    let mut out = render::stdout();
    report.print(options.format, &mut out, &mut std::io::stderr())?;
    out.flush()?;
    Ok(Outcome::Done)
}
