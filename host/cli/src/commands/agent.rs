//! `coretrail agent`: the agent inside the host program, which serves `--device local`.

use std::ffi::OsString;

use coretrail_protocol::Outcome;

#[derive(clap::Args)]
#[command(disable_help_flag = true)]
pub struct Args {
    /// The arguments that coretrail-agent takes
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    arguments: Vec<OsString>,
}

#[cfg(target_os = "linux")]
pub fn run(mut args: Args) -> anyhow::Result<Outcome> {
    args.arguments.insert(0, "coretrail agent".into());
    std::process::exit(coretrail_agent::cli::main(args.arguments).into())
}

#[cfg(not(target_os = "linux"))]
pub fn run(_: Args) -> anyhow::Result<Outcome> {
    let cause = "the agent runs on Linux and Android only";
    Err(coretrail_format::Failure::new(cause, "run coretrail-agent on the device").into())
}
