//! Builds the agent's job for one run. The job is parsed from flags, so a plan can ask for anything
//! that the `stat` and `record` commands can do.

use clap::{Args, Command, FromArgMatches};
use coretrail_format::Failure;
use coretrail_protocol::options::{
    counting::StatOptions, record::RecordOptions, target::TargetOptions,
};

use super::{EventSet, MeasureMode, PlanWorkload};

pub(crate) enum RunJob {
    Stat(Box<StatOptions>),
    Record(Box<RecordOptions>),
}

/// The flags that a plan may not use, each with what to use instead. The plan has its own keys for
/// them, or they would turn one run into several.
const TAKEN: [(&str, &str); 6] = [
    ("event", "events"),
    ("pin", "pins"),
    ("repeat", "repeats"),
    ("interval", "repeats"),
    ("etm", "mode"),
    ("format", "the sweep's own --format"),
];

impl RunJob {
    pub fn new(
        workload: &PlanWorkload,
        pin: Option<&str>,
        set: &EventSet,
    ) -> Result<Self, Failure> {
        let mut words = Vec::from_iter(pin.map(|pin| format!("--pin={pin}")));
        words.extend(set.events.iter().map(|event| format!("--event={event}")));
        words.extend((workload.mode == MeasureMode::Trace).then(|| "--etm".into()));
        words.push("--".into());
        words.extend_from_slice(&workload.command);
        if workload.mode == MeasureMode::Stat {
            let options: StatOptions = parse("stat", &workload.flags, &words)?;
            options.check()?;
            return Ok(Self::Stat(options.into()));
        }
        let options: RecordOptions = parse("record", &workload.flags, &words)?;
        options.check()?;
        Ok(Self::Record(options.into()))
    }

    /// Returns the target that a workload's command and flags describe.
    pub fn target_of(workload: &PlanWorkload) -> Option<TargetOptions> {
        Some(match Self::new(workload, None, &EventSet::default()).ok()? {
            Self::Stat(options) => options.target,
            Self::Record(options) => options.target,
        })
    }
}

fn parse<T: Args + FromArgMatches>(
    name: &'static str,
    flags: &[String],
    ours: &[String],
) -> Result<T, Failure> {
    let mut command =
        T::augment_args(Command::new(name).no_binary_name(true).disable_help_flag(true));
    let see_help = format!("`coretrail {name} --help` lists the flags");
    let refused = |error: clap::Error| {
        let text = error.to_string();
        let first = text.lines().next().unwrap_or_default().trim_start_matches("error: ");
        Failure::new(format!("`flags`: {first}"), &see_help)
    };
    let alone = command.try_get_matches_from_mut(flags).map_err(refused)?;
    for argument in command.get_arguments() {
        if alone.value_source(argument.get_id().as_str())
            != Some(clap::parser::ValueSource::CommandLine)
        {
            continue;
        }
        if argument.is_positional() {
            return Err(Failure::new("`flags` holds a word that belongs to no flag", see_help));
        }
        if let Some((flag, key)) = TAKEN.iter().find(|taken| Some(taken.0) == argument.get_long()) {
            return Err(Failure::new(
                format!("`flags` cannot hold --{flag}"),
                format!("use {key}"),
            ));
        }
    }
    let matches = command.try_get_matches_from_mut(flags.iter().chain(ours)).map_err(refused)?;
    T::from_arg_matches(&matches).map_err(refused)
}
