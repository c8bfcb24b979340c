//! `coretrail doctor`.

use coretrail_protocol::{Outcome, options::doctor::DoctorOptions};

use crate::remote::{DeviceArgs, Stdout};

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    options: DoctorOptions,
    #[command(flatten)]
    device: DeviceArgs,
}

const EXAMPLES: &str = "\
Examples:
  coretrail doctor                        Check the adb device
  coretrail doctor --root --etm           Exit 0 only if it can trace, as root
  coretrail doctor --device local --format json";

pub fn run(Args { options, device }: Args) -> anyhow::Result<Outcome> {
    let report = device.connect()?.run(&options, Stdout::Reserved, |()| Ok(()))?;
    crate::output::unless_closed(report.print(options.format, &mut std::io::stdout().lock()))?;
    Ok(report.outcome(options.etm))
}
