//! `coretrail list`.

use coretrail_shared::{Exit, Failure};

#[derive(clap::Args)]
pub struct Args {}

pub fn run(_: Args) -> anyhow::Result<Exit> {
    Err(Failure::new("`list` is not built yet", "use another command").into())
}
