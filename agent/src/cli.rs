//! The agent's command line.

use std::{
    ffi::OsString,
    io,
    net::SocketAddr,
    path::{Path, PathBuf},
};

use clap::Parser;
use coretrail_format::{Failure, FailureKind};
use coretrail_protocol::{
    Outcome,
    options::{
        Format,
        counting::{ListOptions, StatOptions},
        doctor::DoctorOptions,
        record::RecordOptions,
    },
    reports::stat::StatPrinter,
};

use crate::{
    counters, doctor,
    kernel::{Kernel, Linux, signals},
    link::{self, Link},
    server,
};

/// The on-device half of coretrail. The host starts it by itself, or it can be run by hand.
#[derive(Parser)]
#[command(name = "coretrail-agent", version, after_help = EXAMPLES)]
enum AgentCommand {
    /// Show what this device can do, what stands in the way, and how to fix it
    #[command(after_help = DOCTOR)]
    Doctor(DoctorOptions),
    /// List this device's events, by PMU
    #[command(after_help = LIST)]
    List(ListOptions),
    /// Record trace, samples or both into a capture
    #[command(after_help = RECORD)]
    Record {
        /// The capture. An earlier file of this name is kept as FILE.old
        #[arg(short, long, value_name = "FILE", default_value = "capture.trail")]
        output: PathBuf,
        #[command(flatten)]
        options: Box<RecordOptions>,
    },
    /// Count events
    #[command(after_help = STAT)]
    Stat(Box<StatOptions>),
    /// Take jobs over TCP, from hosts that hold the key
    #[command(after_help = SERVE)]
    Serve {
        /// Where to listen: PORT on loopback, or ADDRESS:PORT
        #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:7411", value_parser = parse_listen)]
        listen: SocketAddr,
        /// The key, which is made if it is missing [default: ~/.config/coretrail/key]
        #[arg(long, value_name = "FILE")]
        key_file: Option<PathBuf>,
    },
    /// Take jobs from the host that started this agent
    #[command(hide = true)]
    Stdio {
        /// Use this abstract socket in place of the standard streams
        #[arg(long)]
        socket: Option<String>,
    },
}

const EXAMPLES: &str = "\
Examples:
  coretrail-agent doctor
  coretrail-agent record --etm -o /data/local/tmp/run.trail -- uname
  coretrail-agent serve --listen 7411";

const DOCTOR: &str = "\
Examples:
  coretrail-agent doctor
  coretrail-agent doctor --etm --format json";

const LIST: &str = "\
Examples:
  coretrail-agent list
  coretrail-agent list cache";

const RECORD: &str = "\
Examples:
  coretrail-agent record --etm -o /data/local/tmp/run.trail -- uname
  coretrail-agent record -g -a --duration 5s -o /data/local/tmp/run.trail";

const STAT: &str = "\
Examples:
  coretrail-agent stat -- uname
  coretrail-agent stat -e cycles,instructions -r 10 --pin big -- ./bench";

const SERVE: &str = "\
Examples:
  coretrail-agent serve
  coretrail-agent serve --listen 0.0.0.0:7411 --key-file /etc/coretrail.key";

fn parse_listen(text: &str) -> Result<SocketAddr, &'static str> {
    let on_loopback = text.parse().map(|port| SocketAddr::from(([127, 0, 0, 1], port)));
    on_loopback.or_else(|_| text.parse()).or(Err("expected a port, or a numeric ADDRESS:PORT"))
}

/// Runs the agent with these arguments, the first of which is its name. Returns its exit code.
pub fn main(arguments: Vec<OsString>) -> u8 {
    let command = AgentCommand::parse_from(arguments);
    signals::install();
    let result = run(command, &Linux::new());
    if let Err(failure) = &result {
        link::tell(&format!("coretrail-agent: {failure}\n"));
    }
    // The same codes as the host program's, which `docs/findings.md` lists.
    match result.map_err(|failure| failure.kind) {
        Ok(Outcome::Done) => 0,
        Ok(Outcome::Failed) | Err(FailureKind::Failed) => 1,
        Err(FailureKind::Usage) => 2,
        Ok(Outcome::Empty) | Err(FailureKind::Empty) => 3,
        Ok(Outcome::WorkloadFailed) => 4,
    }
}

fn run(command: AgentCommand, kernel: &dyn Kernel) -> Result<Outcome, Failure> {
    let mut link = Link::to_terminal()?;
    // If a host started the agent, recovery waits for the first job, so that the host hears of it.
    if !matches!(command, AgentCommand::Stdio { .. }) {
        server::recover(kernel, &link);
    }
    let out = &mut io::stdout();
    match command {
        AgentCommand::Doctor(options) => {
            let report = doctor::run(kernel, options.app.as_deref());
            printed(report.print(options.format, out), report.outcome(options.etm))
        }
        AgentCommand::List(options) => {
            let report = counters::list(kernel, &options)?;
            printed(report.print(options.format, out, &mut io::stderr()), Outcome::Done)
        }
        AgentCommand::Record { output, options } => record(kernel, &options, &output),
        AgentCommand::Stat(options) => {
            if options.format != Format::Text {
                link.reserve_stdout();
            }
            let mut printer = StatPrinter::new(options.format);
            let mut show = |progress| drop(printer.progress(&progress, out, &mut io::stderr()));
            let report = counters::stat(kernel, &options, &link, &mut show)?;
            printed(printer.finish(&report, out, &mut io::stderr()).map(drop), report.outcome())
        }
        AgentCommand::Serve { listen, key_file } => {
            server::serve(kernel, listen, key_file.as_deref()).map(|()| Outcome::Done)
        }
        AgentCommand::Stdio { socket } => {
            server::stdio(kernel, socket.as_deref()).map(|()| Outcome::Done)
        }
    }
}

fn record(kernel: &dyn Kernel, options: &RecordOptions, output: &Path) -> Result<Outcome, Failure> {
    options.check()?;
    let link = Link::to_file(output)?;
    let recorded = crate::record::run(kernel, options, &link);
    let tally = link.finish()?;
    if tally.bytes > 0 {
        link::tell(&tally.summary(output));
    }
    recorded.map(|()| tally.outcome())
}

/// Returns `outcome`, unless printing failed. A pipe that its reader has closed is not a failure.
fn printed(written: io::Result<()>, outcome: Outcome) -> Result<Outcome, Failure> {
    match written {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(Failure::file("write", "the output".as_ref(), &error))
        }
        _ => Ok(outcome),
    }
}
