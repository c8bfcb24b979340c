//! The flags that choose a device, and a blocking interface that runs jobs on it.

pub mod runtime;

use std::{
    env,
    io::{self, Write},
    ops::ControlFlow,
    path::PathBuf,
    time::Duration,
};

pub use coretrail_device::JobEvent;
use coretrail_device::{Agent, DeviceAddress, HostSettings, Settings};
use coretrail_format::{Failure, text::Plain};
use coretrail_protocol::{
    control::{App, AppAccess, Job, LaunchApp, Output, PrepareApp, secure},
    options::{record::RecordOptions, target::TargetOptions},
};
use tokio::time::{MissedTickBehavior, interval};

use runtime::Interrupts;

use crate::environment;

/// How often a job's watcher gets [`JobEvent::Tick`].
const TICK: Duration = Duration::from_millis(100);

#[derive(Clone, Debug, Default, clap::Args)]
#[command(next_help_heading = "Device")]
pub struct DeviceArgs {
    #[arg(long, value_name = "DEVICE", help = DEVICE_HELP)]
    device: Option<DeviceAddress>,
    #[command(flatten)]
    access: AccessArgs,
}

const DEVICE_HELP: &str =
    "adb[:SERIAL], tcp:HOST:PORT, ssh:HOST or local [default: CORETRAIL_DEVICE, else adb's choice]";

/// The flags that apply to any number of devices.
#[derive(Clone, Debug, Default, clap::Args)]
pub struct AccessArgs {
    /// The agent to run on the device [default: the one for the device's CPU]
    #[arg(long, value_name = "PATH")]
    agent: Option<PathBuf>,
    /// Run the agent as root, through `adb root`, su or sudo
    #[arg(long)]
    root: bool,
    /// The key of a tcp: device [default: CORETRAIL_KEY_FILE, else coretrail/key in
    /// ~/.config or %APPDATA%]
    #[arg(long, value_name = "FILE")]
    key_file: Option<PathBuf>,
}

impl AccessArgs {
    pub fn settings(&self) -> Result<Settings, Failure> {
        let link_timeout = environment::link_timeout()?;
        Ok(Settings {
            agent: self.agent.clone(),
            root: self.root,
            run_as: None,
            key_file: secure::key_path(self.key_file.as_deref(), &crate::environment::path_in_env)
                .ok(),
            host: HostSettings { link_timeout, ..environment::host_settings() },
        })
    }
}

impl DeviceArgs {
    /// Whether `--device` is on the command line, for commands that use no device without it.
    pub fn is_given(&self) -> Result<bool, Failure> {
        let AccessArgs { agent, root, key_file } = &self.access;
        if self.device.is_none() && (*root || agent.is_some() || key_file.is_some()) {
            let cause = "--root, --agent and --key-file are for pulling binaries from a device";
            return Err(Failure::usage(cause, "add --device, such as --device adb"));
        }
        Ok(self.device.is_some())
    }

    fn address(&self) -> Result<DeviceAddress, Failure> {
        let named = env::var("CORETRAIL_DEVICE").ok().filter(|name| !name.is_empty());
        let name = named.as_deref().unwrap_or("adb");
        self.device.clone().map_or_else(|| name.parse(), Ok).map_err(|expected| {
            Failure::usage(format!("CORETRAIL_DEVICE is not a device address: '{name}'"), expected)
        })
    }

    pub fn connect(&self) -> Result<Remote, Failure> {
        let address = self.address()?;
        let settings = self.access.settings()?;
        let is_tcp = matches!(address, DeviceAddress::Tcp { .. });
        if is_tcp && settings.agent.is_some() {
            let cause = "--agent has no effect on a tcp: device, whose agent is already running";
            return Err(Failure::usage(cause, "remove --agent"));
        }
        if !is_tcp && self.access.key_file.is_some() {
            return Err(Failure::usage("--key-file is for tcp: devices only", "remove --key-file"));
        }
        let agent = runtime::block_on(Agent::connect(&address, &settings, &tell))?;
        Ok(Remote { agent: Some(agent), shell: None })
    }

    /// Connects to an agent that may observe `target`. If the target is an app that only Android's
    /// simpleperf may observe, this returns that app too.
    pub fn connect_for(&self, target: &TargetOptions) -> Result<(Remote, Option<App>), Failure> {
        let mut remote = self.connect()?;
        let Some(package) = target.app.clone() else { return Ok((remote, None)) };
        let job = PrepareApp { package, user: target.user, restart: target.restart };
        let (app, name) = match runtime::block_on(remote.agent().ask(&job, &[]))?.0 {
            AppAccess::Direct => return Ok((remote, None)),
            AppAccess::Simpleperf(app) => return Ok((remote, Some(app))),
            AppAccess::RunAs(app, name) => (app, name),
        };
        let address = remote.agent().address().clone();
        if !matches!(address, DeviceAddress::Adb { .. }) {
            return Err(Failure::usage(
                "without root, an app can be reached only over adb",
                "use --device adb",
            ));
        }
        let settings = Settings { run_as: Some((app.clone(), name)), ..self.access.settings()? };
        let agent = runtime::block_on(Agent::connect(&address, &settings, &tell))?;
        remote.shell = remote.agent.replace(agent).map(|shell| (shell, app));
        Ok((remote, None))
    }

    /// Does the same for a `command` that simpleperf cannot stand in for.
    pub fn connect_own(&self, target: &TargetOptions, command: &str) -> Result<Remote, Failure> {
        match self.connect_for(target)? {
            (remote, None) => Ok(remote),
            (_, Some(App { package, .. })) => Err(Failure::new(
                format!(
                    "{package} is profileable but not debuggable, so Android lets only its own simpleperf observe it, and not {command}"
                ),
                format!(
                    "use `coretrail record --app {package}` or `adb shell simpleperf stat --app {package}`, or install a debug build"
                ),
            )),
        }
    }
}

/// Writes one line to standard error, and ignores a failure to write.
pub fn tell(line: &str) {
    let _ = writeln!(io::stderr(), "{}", Plain(line));
}

/// Who may write to standard output.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stdout {
    /// The measured command may write there too.
    Shared,
    /// It holds only our own document. Everything that the command writes goes to standard error.
    Reserved,
}

impl Stdout {
    /// Prints `event` if it is a note, or output of the command.
    pub fn relay<J: Job>(self, event: &JobEvent<'_, J>) {
        // A closed pipe must not end the measurement.
        match event {
            JobEvent::Note(text) => tell(text),
            JobEvent::Output(Output::Stdout, bytes) if self == Self::Shared => {
                let _ = io::stdout().write_all(bytes).and_then(|()| io::stdout().flush());
            }
            JobEvent::Output(_, bytes) => drop(io::stderr().write_all(bytes)),
            _ => {}
        }
    }
}

/// A connection to an agent. Dropping it closes the connection cleanly.
pub struct Remote {
    agent: Option<Agent>,
    /// If the agent runs as this app, the one in Android's shell, which holds the settings and launches it.
    shell: Option<(Agent, App)>,
}

impl Remote {
    fn agent(&mut self) -> &mut Agent {
        self.agent.as_mut().expect("only the drop takes the agent")
    }

    /// Returns the name of the device, in the form that `--device` takes.
    pub fn name(&self) -> String {
        self.agent.as_ref().map(|agent| agent.address().to_string()).unwrap_or_default()
    }

    /// Runs `job`, and prints its notes and the command's output.
    pub fn run<J: Job>(
        &mut self,
        job: &J,
        stdout: Stdout,
        mut on_progress: impl FnMut(J::Progress) -> anyhow::Result<()>,
    ) -> anyhow::Result<J::Result> {
        self.stream(job, |event| {
            stdout.relay(&event);
            if let JobEvent::Progress(progress) = event {
                on_progress(progress)?;
            }
            Ok(ControlFlow::Continue(()))
        })
    }

    /// Runs `job`, and passes every event except the last to `watch`. Ctrl-C or a `Break` asks the
    /// job to finish cleanly. A second Ctrl-C, or an error from `watch`, abandons it.
    pub fn stream<J: Job>(
        &mut self,
        job: &J,
        mut watch: impl FnMut(JobEvent<'_, J>) -> anyhow::Result<ControlFlow<()>>,
    ) -> anyhow::Result<J::Result> {
        runtime::block_on(async {
            let mut interrupts = Interrupts::catch();
            let Self { agent, shell } = self;
            let mut running = agent.as_mut().expect("only the drop takes the agent").start(job);
            let mut ticks = interval(TICK);
            ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
            loop {
                let flow = tokio::select! {
                    biased;
                    count = interrupts.next() => match count {
                        1 => ControlFlow::Break(()),
                        _ => {
                            let remedy = "press Ctrl-C only once, and let the device finish";
                            return Err(Failure::new("interrupted twice", remedy).into());
                        }
                    },
                    _ = ticks.tick() => watch(JobEvent::Tick)?,
                    event = running.next() => match event? {
                        JobEvent::Done(result, _) => return Ok(result),
                        JobEvent::Tick => continue,
                        JobEvent::AwaitsApp => {
                            if let Some((shell, app)) = shell {
                                shell.ask(&LaunchApp(app.clone()), &[]).await?;
                            }
                            continue;
                        }
                        event => watch(event)?,
                    },
                };
                if flow.is_break() {
                    running.stop();
                }
            }
        })
    }

    /// Rewrites the function names in `--filter` and `--trigger` to what the agent takes.
    pub fn resolve_code(
        &mut self,
        options: &mut RecordOptions,
        symfs: &[PathBuf],
    ) -> Result<(), Failure> {
        runtime::block_on(self.agent().resolve_code(options, symfs))
    }

    /// Returns the contents of a regular file on the device.
    pub fn pull(&mut self, from: &str) -> Result<Vec<u8>, Failure> {
        runtime::block_on(self.agent().pull(from))
    }
}

impl Drop for Remote {
    fn drop(&mut self) {
        for agent in self.agent.take().into_iter().chain(self.shell.take().map(|(shell, _)| shell))
        {
            runtime::block_on(agent.close());
        }
    }
}
