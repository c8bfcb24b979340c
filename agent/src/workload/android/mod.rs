//! Android apps: finding their processes, and getting them to run.

mod manager;
mod processes;

use std::time::{Duration, Instant};

use coretrail_format::Failure;
use coretrail_protocol::{control::App, options::target::TargetOptions};

pub use manager::{AppKind, find_app, force_stop, kind_of, launch};
pub use processes::AppProcesses;

use crate::{
    kernel::{Kernel, signals},
    link::Link,
};

/// Android gives each user this many user IDs. Those of apps begin at [`FIRST_APP`] within them.
const IDS_PER_USER: u32 = 100_000;
const FIRST_APP: u32 = 10_000;

/// Returns the app that `options` name, if they name one.
pub fn named_app(kernel: &dyn Kernel, options: &TargetOptions) -> Result<Option<App>, Failure> {
    let Some(package) = &options.app else { return Ok(None) };
    match kernel.system().uid {
        uid if runs_as_app(kernel) => {
            Ok(Some(App { package: package.clone(), user: uid / IDS_PER_USER }))
        }
        _ => find_app(kernel, package, options.user).map(Some),
    }
}

fn runs_as_app(kernel: &dyn Kernel) -> bool {
    kernel.is_android() && kernel.system().uid % IDS_PER_USER >= FIRST_APP
}

/// Launches the app of `options` unless it is in the foreground already, and returns as soon as it
/// has a process. The result is `options` with the app's user filled in.
pub fn start_app(
    kernel: &dyn Kernel,
    options: &TargetOptions,
    link: &Link,
) -> Result<TargetOptions, Failure> {
    let Some(app) = named_app(kernel, options)? else { return Ok(options.clone()) };
    let options = TargetOptions { user: Some(app.user), ..options.clone() };
    // The shell's agent has stopped the app already, if this one runs as the app.
    if options.restart && !runs_as_app(kernel) {
        force_stop(kernel, &app)?;
    }
    let mut processes = AppProcesses::of(&app);
    if !processes.needs_launch(kernel, link) {
        return Ok(options);
    }
    // `am` returns long after the process has appeared, so it runs beside the search.
    let mut launcher = match runs_as_app(kernel) {
        true => None,
        false => match manager::begin_launch(kernel, &app) {
            // An app that is only a service has nothing to launch.
            Err(_) if !processes.list(kernel).is_empty() => return Ok(options),
            launcher => Some(launcher?),
        },
    };
    if launcher.is_none() {
        link.ask_for_launch();
    }
    let started = Instant::now();
    while processes.list(kernel).is_empty() {
        if let Some(launcher) = &mut launcher {
            launcher.check()?;
        }
        if started.elapsed() > manager::START_LIMIT
            || link.should_stop()
            || signals::stop_requested()
        {
            let cause = format!("{} was launched, but no process of it appeared", app.package);
            return Err(Failure::new(
                cause,
                "unlock the screen, and look for a crash with `adb logcat -b crash`",
            ));
        }
        std::thread::sleep(Duration::from_millis(1));
    }
    launcher.into_iter().for_each(manager::Launcher::finish_unattended);
    Ok(options)
}
