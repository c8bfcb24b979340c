//! The jobs that open the way to an Android app. What they change stays until the session ends.

use std::{
    os::fd::AsRawFd,
    time::{Duration, Instant},
};

use coretrail_format::Failure;
use coretrail_protocol::{
    control::{AppAccess, PrepareApp, RecordWithSimpleperf},
    options::target::LaunchOptions,
};
use rustix::process::Signal;

use crate::{
    device::access,
    kernel::{self, Journal, Kernel, process::ChildProcess, signals},
    link::Link,
    workload::android::{self, AppKind, AppProcesses},
};

/// simpleperf does not say when it has begun to look for the app. Android's own script waits this long.
const SIMPLEPERF_START: Duration = Duration::from_secs(1);

pub fn prepare(
    kernel: &dyn Kernel,
    journal: &mut Journal<'_>,
    job: &PrepareApp,
) -> Result<AppAccess, Failure> {
    let app = android::find_app(kernel, &job.package, job.user)?;
    if kernel.system().uid == 0 {
        return Ok(AppAccess::Direct);
    }
    let kind = android::kind_of(kernel, &app)?;
    // simpleperf would lift this too, but would not put it back.
    access::lift_perf_harden(kernel, journal);
    if job.restart {
        android::force_stop(kernel, &app)?;
    }
    if kind == AppKind::Profileable {
        return Ok(AppAccess::Simpleperf(app));
    }
    // An app may read this agent's file, but may execute only its own files.
    let name = format!("coretrail-agent-{}", std::process::id());
    let own = kernel.read_link("/proc/self/exe").unwrap_or_default();
    let user = app.user.to_string();
    let run_as = ["/system/bin/run-as", &app.package, "--user", &user];
    let [remove, copy] =
        [["rm", "-f", &name], ["cp", &own, &name]].map(|words| [&run_as[..], &words].concat());
    let copied = journal.remember_to_run(&remove).and_then(|()| kernel.run(&copy));
    copied.map_err(|error| {
        let cause = format!("cannot copy the agent into the folder of {}: {error}", app.package);
        Failure::new(cause, "check that the device has free storage, and that the user is unlocked")
    })?;
    Ok(AppAccess::RunAs(app, name))
}

pub fn record_with_simpleperf(
    kernel: &dyn Kernel,
    journal: &mut Journal<'_>,
    job: &RecordWithSimpleperf,
    link: &Link,
) -> Result<String, Failure> {
    let RecordWithSimpleperf { app, arguments } = job;
    let path = format!("/data/local/tmp/coretrail-{}.data", std::process::id());
    journal
        .remember_to_run(&["/system/bin/rm", "-f", &path])
        .map_err(|error| Failure::file("write", "the journal".as_ref(), &error))?;
    let start = ["/system/bin/simpleperf", "record", "--app", &app.package, "-o", &path];
    let command: Vec<String> =
        start.into_iter().map(Into::into).chain(arguments.iter().cloned()).collect();
    let mut launch_at =
        AppProcesses::of(app).needs_launch(kernel, link).then(|| Instant::now() + SIMPLEPERF_START);
    let mut simpleperf = ChildProcess::prepare(&command, &LaunchOptions::default(), None)?;
    simpleperf.release()?;
    let mut said = Vec::new();
    let mut is_stopping = false;
    loop {
        let is_over = simpleperf.poll().is_some();
        simpleperf.read_output(&mut |_, bytes| said.extend_from_slice(bytes));
        if is_over {
            break;
        }
        // simpleperf writes the end of its file only after SIGINT, and a file without it is useless.
        if !is_stopping && (link.should_stop() || signals::stop_requested()) {
            is_stopping = true;
            signals::send_signal(simpleperf.pid() as i32, Signal::INT);
        }
        if launch_at.take_if(|at| !is_stopping && Instant::now() >= *at).is_some() {
            android::launch(kernel, app)?;
        }
        let mut fds = simpleperf.fds();
        fds.extend((!is_stopping).then(|| link.fd().as_raw_fd()));
        kernel::wait(&fds, &[], Duration::from_millis(50));
    }
    let said = String::from_utf8_lossy(&said);
    if simpleperf.finish().failed() && !is_stopping || !kernel.exists(&path) {
        let cause = format!("simpleperf failed: {}", said.trim().replace('\n', "; "));
        return Err(Failure::new(
            cause,
            "choose events from `adb shell simpleperf list`, or install a debug build",
        ));
    }
    said.lines().for_each(|line| link.note(line));
    Ok(path)
}
