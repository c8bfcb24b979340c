//! `coretrail completions` and `coretrail man-pages`.

use std::{fs, io::Write, path::PathBuf};

use clap::CommandFactory;
use coretrail_format::Failure;
use coretrail_protocol::Outcome;

use crate::Cli;

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Completions {
    /// The shell that will read it
    shell: clap_complete::Shell,
}

const EXAMPLES: &str = "\
Examples:
  source <(coretrail completions bash)
  coretrail completions fish > ~/.config/fish/completions/coretrail.fish";

pub fn completions(Completions { shell }: Completions) -> anyhow::Result<Outcome> {
    // The generator panics if a write fails, so it writes to memory.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "coretrail", &mut script);
    std::io::stdout().write_all(&script)?;
    Ok(Outcome::Done)
}

#[derive(clap::Args)]
pub struct ManPages {
    folder: PathBuf,
}

pub fn man_pages(ManPages { folder }: ManPages) -> anyhow::Result<Outcome> {
    let written = fs::create_dir_all(&folder)
        .and_then(|()| clap_mangen::generate_to(Cli::command(), &folder));
    written.map_err(|error| Failure::file("write to", &folder, &error))?;
    Ok(Outcome::Done)
}
