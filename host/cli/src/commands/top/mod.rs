//! `coretrail top`: a recording that is never stored.
//!
//! `feed` turns the frames of each interval into hits, and `history` keeps them. `screen` formats
//! them as lines, which `terminal` shows or `--stdio` prints.

mod annotation;
mod feed;
mod findings;
mod history;
mod screen;
mod terminal;

use std::{
    io::{self, IsTerminal, Write},
    ops::ControlFlow,
    path::PathBuf,
    time::{Duration, Instant},
};

use coretrail_format::Failure;
use coretrail_input::OpenOptions;
use coretrail_protocol::{
    Outcome,
    options::{
        counting::{SamplingOptions, parse_frequency, parse_period},
        record::{RecordOptions, TraceOptions},
        target::{TargetOptions, parse_duration, parse_size},
    },
};

use feed::Feed;
use screen::{Key, Screen, View};
use terminal::{Action, Terminal};

use crate::{
    remote::{DeviceArgs, JobEvent, Stdout},
    render,
};

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// Print each screen as text [default: when the output is not a terminal]
    #[arg(long)]
    stdio: bool,
    /// Forget the history at each refresh, instead of letting it decay
    #[arg(short, long)]
    zero: bool,
    /// The time between refreshes
    #[arg(short, long, value_name = "TIME", default_value = "2s", value_parser = parse_duration)]
    delay: Duration,
    /// Stop after this many refreshes
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    iterations: Option<u64>,
    /// Show at most this many rows [default: 25 for --stdio]
    #[arg(short = 'E', long, value_name = "N")]
    entries: Option<usize>,
    /// The keys that divide the profile into rows
    #[arg(short, long, value_name = "KEYS", value_delimiter = ',')]
    #[arg(default_value = "comm,image,function")]
    sort: Vec<Key>,
    /// Show each row's share of each cluster
    #[arg(long)]
    per_cluster: bool,
    /// Show only the rows that contain this text
    #[arg(long, value_name = "TEXT")]
    search: Option<String>,
    #[command(flatten)]
    names: crate::render::NameStyle,

    /// Events to sample; repeatable [default: cycles, or cpu-clock without a PMU]
    #[arg(short, long = "event", value_name = "EVENTS")]
    events: Vec<String>,
    /// Samples per second on each CPU [default: 4000]
    #[arg(short = 'F', long = "freq", value_name = "HZ", value_parser = parse_frequency)]
    frequency: Option<u64>,
    /// Take a sample every PERIOD events
    #[arg(short = 'c', long = "count", value_name = "PERIOD", value_parser = parse_period)]
    #[arg(conflicts_with = "frequency")]
    period: Option<u64>,
    /// Count instructions from CoreSight trace, instead of sampling
    #[arg(long, conflicts_with_all = ["events", "frequency", "period"])]
    etm: bool,
    /// Trace into this sink; repeatable [default: one that each CPU can reach]
    #[arg(long = "sink", value_name = "NAME", requires = "etm")]
    sinks: Vec<String>,
    /// Pause the target while a sink is emptied. This loses no trace, but changes the timing
    #[arg(long, requires = "etm")]
    stall: bool,
    /// Trace only this code, as for `record`; repeatable
    #[arg(long = "filter", value_name = "CODE", requires = "etm")]
    filters: Vec<String>,
    /// The size of each CPU's trace ring and of an ETR's buffer. It must be a power of two
    /// [default: 4M]
    #[arg(long, value_name = "SIZE", value_parser = parse_size, requires = "etm")]
    buffer_size: Option<u64>,
    /// Do not fetch code from the device
    #[arg(long)]
    no_embed: bool,
    /// Where to look for binaries and debug files; repeatable
    #[arg(long, value_name = "DIR")]
    symfs: Vec<PathBuf>,
    /// A mapping by R8 or ProGuard, to restore the names of an app's methods. Repeatable
    #[arg(long = "mapping", value_name = "FILE")]
    mappings: Vec<PathBuf>,

    #[command(flatten)]
    target: TargetOptions,
    #[command(flatten)]
    device: DeviceArgs,
}

const EXAMPLES: &str = "\
Without a target, top observes every CPU.

Keys:
  Up, Down, Enter   Choose a function, and annotate it     Esc   Back
  s                 Next set of sort keys                  /     Search
  c                 Shares by cluster                      e     Next event
  z                 Zero the history at each refresh       p     Pause
  f                 Findings                               q     Quit

Examples:
  coretrail top --root
  coretrail top -z -p 1234 --sort function --per-cluster
  coretrail top -z --etm --stall -- ./bench      Each interval's exact counts, from trace";

const STDIO_ENTRIES: usize = 25;
/// By default the agent empties a large sink only when it fills, which can take many refreshes.
/// This interval is not used with `--stall`, where the agent must choose it so that the sink does
/// not wrap.
const FLUSH_INTERVAL: Duration = Duration::from_millis(250);

/// This error abandons the recording. Nothing is stored, so there is no need to wait for its end.
#[derive(Debug)]
struct Quit;

impl std::fmt::Display for Quit {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("quit")
    }
}

impl Args {
    fn recording(&self) -> Result<RecordOptions, Failure> {
        let mut target = self.target.clone();
        target.all_cpus |= target.is_empty();
        let events = self.events.clone();
        let frequency = self.frequency;
        let period = self.period;
        let options = RecordOptions {
            no_embed: self.no_embed,
            live: true,
            sampling: SamplingOptions { events, frequency, period, ..Default::default() },
            trace: TraceOptions {
                etm: self.etm,
                sinks: self.sinks.clone(),
                stall: self.stall,
                filters: self.filters.clone(),
                buffer_size: self.buffer_size,
                flush_interval: (self.etm && !self.stall).then_some(FLUSH_INTERVAL),
                ..Default::default()
            },
            target,
            ..Default::default()
        };
        options.check().map(|()| options)
    }
}

pub fn run(args: Args) -> anyhow::Result<Outcome> {
    let mut recording = args.recording()?;
    let cache = crate::environment::cache_dir();
    let perf_cache = crate::environment::perf_cache_dir();
    let options = OpenOptions {
        symfs: args.symfs.clone(),
        mappings: args.mappings.clone(),
        cache,
        perf_cache,
        ..Default::default()
    };
    let images = options.images()?;
    let mut remote = args.device.connect_own(&recording.target, "top")?;
    remote.resolve_code(&mut recording, &args.symfs)?;
    let mut top = Top {
        feed: Feed::new(images, args.etm),
        view: View {
            keys: args.sort.clone(),
            names: args.names,
            per_cluster: args.per_cluster,
            search: args.search.clone().unwrap_or_default(),
            zero: args.zero,
            event: 0,
        },
        interactive: !args.stdio && io::stdout().is_terminal() && io::stdin().is_terminal(),
        terminal: None,
        due: None,
        refreshes: 0,
        args: &args,
    };
    top.feed.findings.cpu_wide = recording.target.is_cpu_wide();
    let outcome = remote.stream(&recording, |event| top.handle(event).map(ControlFlow::Continue));
    top.terminal = None;
    match outcome {
        Err(error) if error.is::<Quit>() => {}
        Err(error) => return Err(error),
        // The target has ended, and what it did last stays on the screen.
        Ok(()) => {
            let is_new = top.feed.refresh(top.view.zero, true, None)?;
            if is_new || top.interactive || top.refreshes == 0 {
                top.print()?;
            } else {
                render::warn(top.feed.findings.fresh());
            }
        }
    }
    if top.interactive {
        render::warn(top.feed.findings.all());
    }
    Ok(if top.feed.findings.workload_failed() { Outcome::WorkloadFailed } else { Outcome::Done })
}

struct Top<'a> {
    args: &'a Args,
    feed: Feed,
    view: View,
    interactive: bool,
    /// The terminal is taken over only after the recording has begun, so that an error at the start
    /// stays readable.
    terminal: Option<Terminal>,
    due: Option<Instant>,
    refreshes: u64,
}

impl Top<'_> {
    fn handle(&mut self, event: JobEvent<'_, RecordOptions>) -> anyhow::Result<()> {
        match event {
            JobEvent::Begin(_) => {
                self.due = Some(Instant::now() + self.args.delay);
                self.terminal = self.interactive.then(Terminal::enter).transpose()?;
                self.show()
            }
            JobEvent::Frame(frame, _) => {
                self.feed.push(&frame);
                Ok(())
            }
            JobEvent::Tick => self.tick(),
            other => {
                if self.terminal.is_none() {
                    Stdout::Reserved.relay(&other);
                }
                Ok(())
            }
        }
    }

    fn tick(&mut self) -> anyhow::Result<()> {
        while let Some(terminal) = &mut self.terminal {
            match terminal.next_action(&mut self.view)? {
                None => break,
                Some(Action::Quit) => anyhow::bail!(Quit),
                Some(Action::Redraw) => terminal.draw()?,
                Some(Action::Rebuild) => self.show()?,
            }
        }
        let Some(due) = self.due.filter(|&due| due <= Instant::now()) else { return Ok(()) };
        self.refresh()?;
        // After a slow refresh, the frames that have queued up need time to come in.
        self.due = Some((due + self.args.delay).max(Instant::now() + self.args.delay / 2));
        Ok(())
    }

    fn refresh(&mut self) -> anyhow::Result<()> {
        if self.terminal.as_ref().is_some_and(Terminal::is_paused) {
            return Ok(self.feed.skip()?);
        }
        if self.feed.awaits_code() {
            return Ok(());
        }
        self.feed.refresh(
            self.view.zero,
            false,
            self.terminal.as_ref().and_then(Terminal::annotated),
        )?;
        if self.interactive {
            self.show()?
        } else {
            self.print()?
        }
        self.refreshes += 1;
        anyhow::ensure!(Some(self.refreshes) != self.args.iterations, Quit);
        Ok(())
    }

    fn show(&mut self) -> anyhow::Result<()> {
        let Some(terminal) = &mut self.terminal else { return Ok(()) };
        let entries = self.args.entries.unwrap_or(usize::MAX);
        let screen = Screen::of(&self.feed.history, &self.view, entries);
        let annotation =
            terminal.annotated().cloned().map(|f| self.feed.annotate(&f, self.view.event));
        terminal.set(screen, annotation, self.feed.findings.all());
        Ok(terminal.draw()?)
    }

    /// Prints a screen for each event, and any new findings.
    fn print(&mut self) -> io::Result<()> {
        let history = &self.feed.history;
        let mut out = render::stdout();
        for event in 0..history.events.len().max(1) {
            let view = View { event, ..self.view.clone() };
            Screen::of(history, &view, self.args.entries.unwrap_or(STDIO_ENTRIES))
                .print(&mut out)?;
        }
        out.flush()?;
        if !self.interactive {
            render::warn(self.feed.findings.fresh());
        }
        Ok(())
    }
}
