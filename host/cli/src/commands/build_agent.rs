//! `coretrail build-agent`.

use std::io;

use coretrail_device::{Abi, BuildOptions, build_agent};
use coretrail_protocol::Outcome;

use crate::{
    environment,
    remote::{runtime, tell},
};

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The device's CPU: aarch64, armv7 or x86_64
    #[arg(value_name = "CPU", default_value = "aarch64", value_parser = parse_abi)]
    abis: Vec<Abi>,
}

const EXAMPLES: &str = "\
It needs Rust, and adds the target with rustup. The agent goes to CORETRAIL_AGENT_DIR, or else
beside this program. A release archive has the agents already.

Examples:
  coretrail build-agent
  coretrail build-agent aarch64 armv7";

fn parse_abi(text: &str) -> Result<Abi, &'static str> {
    Abi::of_machine(text).ok_or("expected aarch64, armv7 or x86_64")
}

pub fn run(args: Args) -> anyhow::Result<Outcome> {
    let options = BuildOptions {
        host: &environment::host_settings(),
        target_dir: crate::environment::path_in_env("CARGO_TARGET_DIR"),
        note: &tell,
        tool_output: &|| io::stderr().into(),
    };
    for abi in args.abis {
        let path = runtime::block_on(build_agent(abi, &options))?;
        tell(&format!("The {} agent is at {}", abi.name(), path.display()));
    }
    Ok(Outcome::Done)
}
