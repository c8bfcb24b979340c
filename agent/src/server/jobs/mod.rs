//! Runs the jobs that a host sends.

mod apps;
mod conditions;
mod files;

use std::{os::fd::AsRawFd, time::Duration};

use coretrail_format::{Failure, capture::Record, records::WorkloadEnd, text::counted};
use coretrail_protocol::{
    control::{
        Execute, HoldFrequency, Job, LaunchApp, Locate, Observe, PrepareApp, ReadFile,
        RecordWithSimpleperf, WriteFile,
    },
    options::{
        counting::{ListOptions, StatOptions},
        doctor::DoctorOptions,
        record::RecordOptions,
    },
};

use crate::{
    kernel::{self, Journal, Kernel, process::ChildProcess, signals},
    link::{
        Link,
        session::{HostSession, JobRequest},
    },
};

/// Undoes what an agent that was killed left changed, and says so.
pub fn recover(kernel: &dyn Kernel, link: &Link) {
    let restored = Journal::recover(kernel);
    if !restored.is_empty() {
        let count = counted(restored.len() as u64, "setting");
        let names = restored.join(", ");
        link.note(&format!("Restored {count} that a killed agent had left changed: {names}"));
    }
}

/// Takes jobs until the host hangs up, or a signal comes.
pub(super) fn serve_host(kernel: &dyn Kernel, session: HostSession) {
    let link = session.link();
    let mut frequencies = Journal::new(kernel);
    let mut for_apps = Journal::new(kernel);
    while let Some(request) = session.next_request() {
        recover(kernel, link);
        let job = (&session, &request);
        match request.kind() {
            RecordOptions::KIND => {
                answer(job, |job: RecordOptions, _| crate::record::run(kernel, &job, link))
            }
            StatOptions::KIND => answer(job, |job: StatOptions, _| {
                crate::counters::stat(kernel, &job, link, &mut |progress| link.progress(progress))
            }),
            ListOptions::KIND => {
                answer(job, |job: ListOptions, _| crate::counters::list(kernel, &job))
            }
            DoctorOptions::KIND => answer(job, |job: DoctorOptions, _| {
                Ok(crate::doctor::run(kernel, job.app.as_deref()))
            }),
            Execute::KIND => answer(job, |job: Execute, _| execute(&job, link)),
            Observe::KIND => answer(job, |job: Observe, _| conditions::observe(kernel, &job)),
            HoldFrequency::KIND => answer(job, |job: HoldFrequency, _| {
                conditions::hold_frequency(kernel, &mut frequencies, &job)
            }),
            PrepareApp::KIND => {
                answer(job, |job: PrepareApp, _| apps::prepare(kernel, &mut for_apps, &job))
            }
            LaunchApp::KIND => {
                answer(job, |LaunchApp(app), _| crate::workload::android::launch(kernel, &app))
            }
            RecordWithSimpleperf::KIND => answer(job, |job: RecordWithSimpleperf, _| {
                apps::record_with_simpleperf(kernel, &mut for_apps, &job, link)
            }),
            Locate::KIND => answer(job, |job: Locate, _| files::locate(kernel, &job)),
            WriteFile::KIND => answer(job, |job: WriteFile, part| files::write(&job, part)),
            ReadFile::KIND => {
                let mut part = Vec::new();
                let size = request.parse().and_then(|(job, _)| files::read(&job, &mut part));
                session.reply::<ReadFile>(size, &part);
            }
            _ => session.refuse(&request),
        }
    }
    drop((frequencies, for_apps));
    session.close();
}

fn answer<J: Job>(
    (session, request): (&HostSession, &JobRequest),
    run: impl FnOnce(J, &[u8]) -> Result<J::Result, Failure>,
) {
    let mut result = request.parse().and_then(|(job, data)| run(job, data));
    // The host did not ask for this end, and must not take the result for a whole one.
    if signals::stop_requested() {
        let cause = "a signal on the device ended the agent before the job was done";
        result =
            Err(Failure::new(cause, "check whether the device is shutting down, and run again"));
    }
    session.reply::<J>(result, &[]);
}

fn execute(job: &Execute, link: &Link) -> Result<WorkloadEnd, Failure> {
    let mut workload = ChildProcess::prepare(&job.command, &job.launch, None)?;
    workload.release()?;
    loop {
        let over = workload.poll().is_some() || link.should_stop() || signals::stop_requested();
        workload.read_output(&mut |stream, bytes| link.output(stream, bytes));
        if over {
            return Ok(workload.finish());
        }
        let mut fds = workload.fds();
        fds.push(link.fd().as_raw_fd());
        kernel::wait(&fds, &[], Duration::from_secs(1));
    }
}
