//! One module for each command.

mod agent;
mod analyze;
mod annotate;
mod build_agent;
mod diff;
mod doctor;
mod dump;
mod export;
mod latency;
mod list;
mod merge;
mod record;
mod shell;
mod stat;
mod sweep;
mod top;

use coretrail_protocol::Outcome;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show what a device can do, what stands in the way, and how to fix it
    Doctor(Box<doctor::Args>),
    /// List a device's events, by PMU
    List(Box<list::Args>),
    /// Record trace, samples or both into a capture
    Record(Box<record::Args>),
    /// Count events
    Stat(Box<stat::Args>),
    /// Show a live profile
    Top(Box<top::Args>),
    /// Run a matrix of measurements over lab devices
    Sweep(Box<sweep::Args>),
    /// Show the health of a recording, then its profile
    Analyze(Box<analyze::Args>),
    /// Show a function's source and disassembly with counts
    Annotate(Box<annotate::Args>),
    /// Show how long each call of a function took, and why the slowest were slow
    Latency(Box<latency::Args>),
    /// Show what changed between two recordings
    Diff(Box<diff::Args>),
    /// Add up the counts of many recordings in one small file
    Merge(Box<merge::Args>),
    /// Print one layer of the pipeline
    Dump(Box<dump::Args>),
    /// Write a recording in another tool's format
    Export(Box<export::Args>),
    /// Build the agent for a device, after `cargo install`
    BuildAgent(build_agent::Args),
    /// Print a completion script for a shell
    Completions(shell::Completions),
    /// Write the man pages into a folder
    #[command(hide = true)]
    ManPages(shell::ManPages),
    /// Act as the agent, for `--device local`
    #[command(hide = true)]
    Agent(Box<agent::Args>),
}

/// Parses the value of `--percent-limit`.
fn percent_limit(text: &str) -> Result<f64, &'static str> {
    let number = text.trim_end_matches('%').parse().ok();
    number.filter(|number| (0.0..=100.0).contains(number)).ok_or("expected a number from 0 to 100")
}

impl Command {
    pub fn run(self) -> anyhow::Result<Outcome> {
        match self {
            Self::Doctor(args) => doctor::run(*args),
            Self::List(args) => list::run(*args),
            Self::Record(args) => record::run(*args),
            Self::Stat(args) => stat::run(*args),
            Self::Top(args) => top::run(*args),
            Self::Sweep(args) => sweep::run(*args),
            Self::Analyze(args) => analyze::run(*args),
            Self::Annotate(args) => annotate::run(*args),
            Self::Latency(args) => latency::run(*args),
            Self::Diff(args) => diff::run(*args),
            Self::Merge(args) => merge::run(*args),
            Self::Dump(args) => dump::run(*args),
            Self::Export(args) => export::run(*args),
            Self::BuildAgent(args) => build_agent::run(args),
            Self::Completions(args) => shell::completions(args),
            Self::ManPages(args) => shell::man_pages(args),
            Self::Agent(args) => agent::run(*args),
        }
    }
}
