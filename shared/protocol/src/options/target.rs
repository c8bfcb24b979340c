//! What to observe, and for how long.

use std::time::Duration;

use coretrail_format::Failure;
use serde::{Deserialize, Serialize};

/// The flags that say what to observe.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, clap::Args)]
#[command(next_help_heading = "What to observe")]
pub struct TargetOptions {
    /// Running processes, with all their threads and later children
    #[arg(short = 'p', long = "pid", value_name = "PID", value_delimiter = ',', value_parser = parse_id)]
    pub pids: Vec<u32>,
    /// Running threads
    #[arg(short = 't', long = "tid", value_name = "TID", value_delimiter = ',', value_parser = parse_id)]
    pub tids: Vec<u32>,
    /// An Android app, which is started unless it runs already
    #[arg(long, value_name = "PACKAGE", value_parser = parse_package)]
    pub app: Option<String>,
    /// Stop the app first, to observe its start-up
    #[arg(long, requires = "app")]
    pub restart: bool,
    /// The Android user whose copy of the app is meant, such as 10 for a work profile [default: one
    /// that has it]
    #[arg(long, value_name = "ID", requires = "app")]
    pub user: Option<u32>,
    /// Everything, on every CPU
    #[arg(short = 'a', long)]
    pub all_cpus: bool,
    /// Everything on these CPUs: a list such as 0,2-3, or little, mid, big
    #[arg(short = 'C', long = "cpu", value_name = "CPUS")]
    pub cpus: Option<String>,
    /// Stop after this long, such as 500ms, 2.5s or 1m
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    pub duration: Option<Duration>,
    /// Where COMMAND runs: a list of CPUs, or little, mid, big
    #[arg(long, value_name = "CPUS")]
    pub pin: Option<String>,
    #[command(flatten)]
    pub launch: LaunchOptions,
    /// The command to run on the device, after `--`. With another target, it only sets how long to
    /// observe
    #[arg(trailing_var_arg = true, value_name = "COMMAND")]
    pub command: Vec<String>,
}

/// The surroundings in which a command starts.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, clap::Args)]
#[command(about = None, long_about = None)]
pub struct LaunchOptions {
    /// Set an environment variable for COMMAND. Repeatable
    #[arg(long, value_name = "NAME=VALUE", value_parser = parse_variable)]
    pub env: Vec<String>,
    /// Start COMMAND in this folder of the device
    #[arg(long, value_name = "DIR")]
    pub cwd: Option<String>,
    /// Give COMMAND this file of the device as its standard input [default: no input]
    #[arg(long, value_name = "FILE")]
    pub stdin: Option<String>,
}

/// Reads the name of an Android package, which is later given to the device's own tools.
pub fn parse_package(text: &str) -> Result<String, &'static str> {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || "._".contains(c);
    let is_name =
        text.starts_with(|c: char| c.is_ascii_alphabetic()) && text.chars().all(is_allowed);
    is_name.then(|| text.into()).ok_or("expected the name of a package, such as com.example.app")
}

fn parse_variable(text: &str) -> Result<String, &'static str> {
    let has_name = text.find('=').is_some_and(|at| at > 0);
    has_name.then(|| text.into()).ok_or("expected a name and a value, such as LANG=C")
}

impl TargetOptions {
    /// Whether whole CPUs are observed, rather than tasks.
    pub fn is_cpu_wide(&self) -> bool {
        self.all_cpus || self.cpus.is_some()
    }

    /// Whether nothing at all is named.
    pub fn is_empty(&self) -> bool {
        self.named().is_empty() && self.command.is_empty()
    }

    fn named(&self) -> Vec<&'static str> {
        let flags = [
            (!self.pids.is_empty(), "-p"),
            (!self.tids.is_empty(), "-t"),
            (self.app.is_some(), "--app"),
            (self.is_cpu_wide(), if self.all_cpus { "-a" } else { "-C" }),
        ];
        flags.iter().filter(|flag| flag.0).map(|flag| flag.1).collect()
    }

    /// Refuses flags that contradict each other. It needs no device.
    pub fn check(&self) -> Result<(), Failure> {
        if let [first, second, ..] = self.named()[..] {
            let cause = format!("{first} and {second} name different things to observe");
            return Err(Failure::usage(cause, "give only one of them"));
        }
        if self.is_empty() {
            let remedy = "give a command after --, or one of -p, -t, --app, -a and -C";
            return Err(Failure::usage("there is nothing to observe", remedy));
        }
        if self.pin.is_some() && self.command.is_empty() {
            let remedy = "give a command after --, or use -C to observe certain CPUs";
            return Err(Failure::usage("--pin places a command, and there is none", remedy));
        }
        if self.launch != LaunchOptions::default() && self.command.is_empty() {
            let cause = "--env, --cwd and --stdin apply to a command, but none is given";
            return Err(Failure::usage(cause, "give a command after --"));
        }
        Ok(())
    }
}

fn parse_id(text: &str) -> Result<u32, &'static str> {
    let id = text.parse().ok().filter(|id| (1..=i32::MAX as u32).contains(id));
    id.ok_or("expected a process or thread ID")
}

/// Reads `250us`, `500ms`, `2.5s`, `1m` or `1h`. A bare number is seconds.
pub fn parse_duration(text: &str) -> Result<Duration, &'static str> {
    let units = [
        ("us", 1_000),
        ("ms", 1_000_000),
        ("s", 1_000_000_000),
        ("sec", 1_000_000_000),
        ("", 1_000_000_000),
        ("m", 60_000_000_000),
        ("min", 60_000_000_000),
        ("h", 3_600_000_000_000),
    ];
    scaled(text, &units)
        .map(Duration::from_nanos)
        .ok_or("expected a time above zero, such as 500ms, 2.5s or 1m")
}

/// Reads `4096`, `64K`, `4M` or `1G`.
pub fn parse_size(text: &str) -> Result<u64, &'static str> {
    let text = text.trim_end_matches("iB").trim_end_matches('B');
    scaled(text, &[("", 1), ("k", 1 << 10), ("m", 1 << 20), ("g", 1 << 30)])
        .ok_or("expected a size above zero, such as 64K or 4M")
}

/// A decimal number times its unit, in integers, which keeps float parsing out of the agent.
fn scaled(text: &str, units: &[(&str, u64)]) -> Option<u64> {
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let mut scale = units.iter().find(|known| known.0.eq_ignore_ascii_case(unit))?.1;
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let mut value =
        if whole.is_empty() { 0 } else { whole.parse::<u64>().ok()?.checked_mul(scale)? };
    for digit in fraction.chars() {
        scale /= 10;
        value = value.checked_add(u64::from(digit.to_digit(10)?) * scale)?;
    }
    (value > 0).then_some(value)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quantities_are_read_exactly() {
        assert_eq!(parse_duration("2.5"), Ok(Duration::from_millis(2500)));
        assert_eq!(parse_duration(".5ms"), Ok(Duration::from_micros(500)));
        assert_eq!(parse_duration("2min"), parse_duration("120sec"));
        assert_eq!(parse_size("4MiB"), Ok(4 << 20));
        for bad in ["", "0", "-1", "1.x", "3 days", "99999999999999h", "1.2.3"] {
            assert!(parse_duration(bad).is_err(), "{bad}");
        }
    }

    #[test]
    fn contradictions_are_refused() {
        let both = TargetOptions { pids: vec![1], cpus: Some("0".into()), ..Default::default() };
        assert_eq!(both.check().unwrap_err().cause, "-p and -C name different things to observe");
        let unplaced =
            TargetOptions { all_cpus: true, pin: Some("0".into()), ..Default::default() };
        assert!(unplaced.check().is_err());
        assert!(TargetOptions::default().check().is_err());
    }
}
