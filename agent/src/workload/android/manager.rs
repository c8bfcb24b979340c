//! Asks Android's package manager and activity manager about an app. Only the shell and root may.

use std::time::{Duration, Instant};

use coretrail_format::Failure;
use coretrail_protocol::{control::App, options::target::LaunchOptions};

use super::processes::{AppProcesses, user_of};
use crate::kernel::{Kernel, process::ChildProcess};

const AM: &str = "/system/bin/am";
const PM: &str = "/system/bin/pm";
/// How long an app may take from its launch until it has a process.
pub(super) const START_LIMIT: Duration = Duration::from_secs(30);

/// What an app's manifest allows the shell to do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AppKind {
    Debuggable,
    Profileable,
}

/// Chooses the user whose copy of an app is meant: one in which it runs, else the one in the
/// foreground, else one such as a work profile.
pub fn find_app(kernel: &dyn Kernel, package: &str, user: Option<u32>) -> Result<App, Failure> {
    if !kernel.is_android() {
        let cause = "--app names an Android package, and this device does not run Android";
        return Err(Failure::usage(cause, "use -p PID, or give a command after --"));
    }
    let has_it = |user: &u32| {
        let paths = kernel.run(&[PM, "path", "--user", &user.to_string(), package]);
        paths.is_ok_and(|paths| paths.starts_with("package:"))
    };
    let choose = || {
        let current = current_user(kernel);
        let running = AppProcesses::of_any_user(package).list(kernel).into_iter();
        let running =
            running.filter_map(|pid| user_of(kernel, pid)).min_by_key(|&it| it != current);
        running.or(Some(current).filter(has_it)).or_else(|| {
            let listed = kernel.run(&[PM, "list", "users"]).unwrap_or_default();
            listed
                .split("UserInfo{")
                .filter_map(|it| it.split(':').next()?.parse().ok())
                .find(has_it)
        })
    };
    let user = user.map_or_else(choose, |user| Some(user).filter(has_it)).ok_or_else(|| {
        let whose = user.map_or(String::new(), |user| format!(" for user {user}"));
        Failure::new(
            format!("{package} is not installed{whose}"),
            "find its name with `adb shell pm list packages -3`",
        )
    })?;
    Ok(App { package: package.into(), user })
}

fn current_user(kernel: &dyn Kernel) -> u32 {
    kernel.run(&[AM, "get-current-user"]).ok().and_then(|text| text.parse().ok()).unwrap_or(0)
}

/// Fails if the app lets no one but root observe it.
pub fn kind_of(kernel: &dyn Kernel, App { package, user }: &App) -> Result<AppKind, Failure> {
    let Err(refusal) =
        kernel.run(&["/system/bin/run-as", package, "--user", &user.to_string(), "true"])
    else {
        return Ok(AppKind::Debuggable);
    };
    // Before Android 12 this program cannot name the type, but it runs simpleperf only for an app
    // that allows that.
    let ask = |words: &[&str]| {
        kernel.run(&[&["/system/bin/simpleperf_app_runner", package], words].concat())
    };
    let is_profileable = match ask(&["--show-app-type"]).as_deref() {
        Ok("profileable" | "debuggable") => true,
        Ok(_) => false,
        Err(_) => ask(&["stat", "--help"]).is_ok() || ask(&["api-collect", "--help"]).is_ok(),
    };
    if !is_profileable {
        return Err(Failure::new(
            format!(
                "{package} is neither debuggable nor profileable, so only root may observe it ({refusal})"
            ),
            "add <profileable android:shell=\"true\" /> inside <application> in its AndroidManifest.xml, \
             or install a debug build",
        ));
    }
    if *user != current_user(kernel) {
        let cause =
            format!("{package} is only profileable, and simpleperf cannot reach it in user {user}");
        return Err(Failure::new(
            cause,
            "install it for the user in the foreground, or install a debug build",
        ));
    }
    Ok(AppKind::Profileable)
}

/// Returns once the app's processes have gone, so that an old one is not taken for the new one.
pub fn force_stop(kernel: &dyn Kernel, app: &App) -> Result<(), Failure> {
    let failed = |why: String| {
        Failure::new(format!("cannot stop {}: {why}", app.package), "stop it in Android's settings")
    };
    let old = AppProcesses::of(app).list(kernel);
    kernel
        .run(&[AM, "force-stop", "--user", &app.user.to_string(), &app.package])
        .map_err(|error| failed(error.to_string()))?;
    for _ in 0..500 {
        if !AppProcesses::of(app).list(kernel).iter().any(|pid| old.contains(pid)) {
            return Ok(());
        }
        std::thread::sleep(Duration::from_millis(10));
    }
    Err(failed("it is still running".into()))
}

/// An `am start` that may still be running.
pub(super) struct Launcher {
    package: String,
    am: ChildProcess,
    said: Vec<u8>,
}

pub(super) fn begin_launch(
    kernel: &dyn Kernel,
    App { package, user }: &App,
) -> Result<Launcher, Failure> {
    let user = user.to_string();
    let intent = [
        "--user",
        &user,
        "-a",
        "android.intent.action.MAIN",
        "-c",
        "android.intent.category.LAUNCHER",
    ];
    let resolve =
        [&["/system/bin/cmd", "package", "resolve-activity", "--brief"], &intent[..], &[package]];
    let found = kernel.run(&resolve.concat()).unwrap_or_default();
    let activity = found.lines().last().filter(|line| line.contains('/')).ok_or_else(|| {
        Failure::new(
            format!("{package} has no activity that a launcher can start"),
            "start the app yourself, and then record without --restart",
        )
    })?;
    let command: Vec<String> = [&[AM, "start"], &intent[..], &["-n", activity.trim()]]
        .concat()
        .into_iter()
        .map(Into::into)
        .collect();
    let mut am = ChildProcess::prepare(&command, &LaunchOptions::default(), None)?;
    am.release()?;
    Ok(Launcher { package: package.clone(), am, said: Vec::new() })
}

/// Launches an app, and waits until Android has accepted that.
pub fn launch(kernel: &dyn Kernel, app: &App) -> Result<(), Failure> {
    let mut launcher = begin_launch(kernel, app)?;
    let started = Instant::now();
    while !launcher.check()? {
        if started.elapsed() > START_LIMIT {
            let cause = format!("Android did not answer the request to launch {}", app.package);
            return Err(Failure::new(cause, "wait until the device has booted, or restart it"));
        }
        std::thread::sleep(Duration::from_millis(5));
    }
    Ok(())
}

impl Launcher {
    /// Returns whether `am` has ended. Some of its versions exit with 0 after an error.
    pub fn check(&mut self) -> Result<bool, Failure> {
        let end = self.am.poll().map(|end| end.failed());
        self.am.read_output(&mut |_, bytes| self.said.extend_from_slice(bytes));
        let said = String::from_utf8_lossy(&self.said);
        if end.is_some_and(|failed| failed || said.contains("Error")) {
            let cause =
                format!("cannot launch {}: {}", self.package, said.trim().replace('\n', "; "));
            return Err(Failure::new(cause, "unlock the screen, or start the app yourself"));
        }
        Ok(end.is_some())
    }

    /// Leaves `am` to end by itself. Android has its request by the time that the app has a process.
    pub fn finish_unattended(mut self) {
        self.am.finish();
    }
}
