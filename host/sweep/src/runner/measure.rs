//! Makes one measured run.

use std::{
    fs,
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

use coretrail_device::{CaptureReceiver, JobEvent};
use coretrail_format::{Failure, Finding, FindingCode, records::WorkloadEnd};
use coretrail_protocol::{
    control::{Conditions, HoldFrequency, Observe},
    options::{counting::StatOptions, record::RecordOptions},
    reports::stat::{CountScope, CounterReading},
};
use coretrail_recording::{AnalysisRequest, NO_PROGRESS, OpenOptions, Recording, Summary};
use tokio::{
    sync::Semaphore,
    time::{Instant, sleep},
};

use super::{
    SweepProgress,
    session::{DeviceSession, Watched},
};
use crate::{
    RunStatus, SweepRun,
    folder::{capture_name, log_name},
    matrix::TRACED_INSTRUCTIONS,
    plan::{Cooldown, RunJob},
    run::CounterValue,
};

/// At most two captures are decoded at a time, however many devices there are. This limits the
/// host's memory use.
static DECODERS: Semaphore = Semaphore::const_new(2);

/// Why a run has no result.
enum Setback {
    /// The run failed with this status, and the sweep continues.
    Run(RunStatus, Failure),
    /// The folder cannot be written, which ends the sweep.
    Host(Failure),
}

impl From<Failure> for Setback {
    fn from(failure: Failure) -> Self {
        Self::Run(RunStatus::Error, failure)
    }
}

impl DeviceSession<'_, '_> {
    /// Makes the first run of the queue, and saves its result.
    pub async fn measure(&mut self) -> Result<(), Failure> {
        let mut run = self.queue.blank();
        match self.try_measure(&mut run).await {
            Err(Setback::Host(failure)) => return Err(failure),
            // The run may have been interrupted, so it is left to be made when the sweep resumes.
            _ if self.queue.sweep.is_stopped() => return Ok(()),
            Ok(()) => run.status = RunStatus::Ok,
            Err(Setback::Run(status, failure)) => {
                let is_lost = !status.is_finished() && !self.agent.is_usable();
                run.status = if is_lost { RunStatus::Lost } else { status };
                run.reason = failure.cause;
                run.fix = failure.remedy;
                run.counters.iter_mut().for_each(|counter| counter.value = None);
            }
        }
        self.queue.settle(run)
    }

    async fn try_measure(&mut self, run: &mut SweepRun) -> Result<(), Setback> {
        let planned = &self.queue.runs[0];
        let cooldown = self.queue.sweep.plan.cooldown.as_ref();
        let frequency = planned.frequency;
        let limit = planned.workload.stage.timeout;
        let cpus = planned.pin.map(String::from);
        let measurement = RunJob::new(planned.workload, planned.pin, planned.events)?;
        let observe = Observe { cpus: cpus.clone(), zone: cooldown.and_then(|c| c.zone.clone()) };

        let before = self.cool_down(&observe, cooldown).await?;
        run.model = before.model;
        run.kernel = before.kernel;
        run.temperature_c = before.millicelsius.map(celsius);
        match cooldown.map(|cooldown| (cooldown.millicelsius, before.millicelsius)) {
            Some((wanted, Some(found))) if found > wanted => {
                let found = celsius(found);
                let wanted = celsius(wanted);
                let cause = format!("the device stayed at {found} °C, above {wanted} °C");
                let remedy = "cool it better, or raise the cool-down's `celsius` or `timeout`";
                return Err(Setback::Run(RunStatus::TooHot, Failure::new(cause, remedy)));
            }
            Some((_, None)) => run.findings.push(Finding::new(
                FindingCode::NoThermalZone,
                "the device has no such thermal zone, so it was not cooled down",
                "as the cool-down's `zone`, name a type from /sys/class/thermal/*/type, or on Android a sensor from `dumpsys thermalservice`",
            )),
            _ => {}
        }
        if std::mem::replace(&mut self.holding, frequency.is_some()) || self.holding {
            self.agent.ask(&HoldFrequency { cpus, frequency }, &[]).await?;
        }

        self.queue.tell(SweepProgress::Started(&run.key));
        let since_1970 = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        run.started_ms = Some(since_1970.as_millis() as u64);
        let outcome = match measurement {
            RunJob::Stat(options) => self.count(&options, limit, run).await,
            RunJob::Record(options) => self.record(*options, limit, run).await,
        };
        if self.agent.is_usable()
            && let Ok((after, _)) = self.agent.ask(&observe, &[]).await
        {
            run.frequency_khz = after.khz;
            run.end_temperature_c = after.millicelsius.map(celsius);
        }
        outcome?;
        if let Some(capture) = run.capture.clone() {
            self.queue.tell(SweepProgress::Doing("decoding"));
            let path = self.queue.sweep.folder.path().join(capture);
            let perf_cache = self.queue.sweep.options.settings.host.perf_cache_dir.clone();
            let _turn = DECODERS.acquire().await;
            let counted =
                tokio::task::spawn_blocking(move || count_capture(&path, perf_cache)).await;
            let (counters, findings) = counted.map_err(|error| {
                Failure::new(format!("decoding failed: {error}"), "run `coretrail analyze` on it")
            })??;
            run.findings.retain(|own| findings.iter().all(|found| found.code != own.code));
            run.findings.extend(findings);
            run.counters = counters;
        }
        if run.counters.iter().any(|counter| counter.value.is_some()) {
            return Ok(());
        }
        let failure = match run.findings.last() {
            Some(finding) => Failure::new(&finding.message, &finding.fix),
            None => Failure::new("nothing was counted", "run `coretrail doctor` on this device"),
        };
        Err(Setback::Run(RunStatus::Empty, failure))
    }

    /// Waits until the device is cool enough or the time limit is reached, and returns the device's
    /// conditions at that point.
    async fn cool_down(
        &mut self,
        observe: &Observe,
        cooldown: Option<&Cooldown>,
    ) -> Result<Conditions, Failure> {
        let began = Instant::now();
        loop {
            let (conditions, _) = self.agent.ask(observe, &[]).await?;
            let waits = |&(cooldown, found): &(&Cooldown, i64)| {
                found > cooldown.millicelsius && began.elapsed() < cooldown.timeout
            };
            match cooldown.zip(conditions.millicelsius).filter(waits) {
                Some((_, found)) if !self.queue.sweep.is_stopped() => {
                    self.queue.tell(SweepProgress::Doing(&format!(
                        "cooling down: {} °C",
                        celsius(found)
                    )));
                }
                _ => return Ok(conditions),
            }
            // Holding the CPU frequency would keep the device warm.
            if std::mem::take(&mut self.holding) {
                self.agent.ask(&HoldFrequency::default(), &[]).await?;
            }
            sleep(Duration::from_millis(500)).await;
        }
    }

    async fn count(
        &mut self,
        options: &StatOptions,
        limit: Duration,
        run: &mut SweepRun,
    ) -> Result<(), Setback> {
        let watched = self.watch(options, limit, true, |_| Ok(())).await.map_err(Setback::Host)?;
        let report = self.conclude(watched, limit, run)?;
        let counters = report.counters().into_iter();
        run.counters = counters
            .map(|row| CounterValue { event: event_name(row.reading), value: row.value })
            .collect();
        run.elapsed_ns = report.runs.first().map(|only| only.elapsed_ns);
        run.findings.extend_from_slice(&report.findings);
        judge(report.runs.first().and_then(|only| only.workload.as_ref()))
    }

    async fn record(
        &mut self,
        mut options: RecordOptions,
        limit: Duration,
        run: &mut SweepRun,
    ) -> Result<(), Setback> {
        self.agent.resolve_code(&mut options, &[]).await?;
        let name = capture_name(&run.key);
        let path = self.queue.sweep.folder.make_room(&name).map_err(Setback::Host)?;
        let mut recorder = CaptureReceiver::new(&path).map_err(Setback::Host)?;
        let take = |event: &JobEvent<'_, _>| recorder.take(event);
        let watched = self.watch(&options, limit, true, take).await.map_err(Setback::Host)?;
        let tally = recorder.finish();
        run.capture = tally.is_some().then_some(name);
        run.findings.extend(tally.iter().flat_map(|tally| tally.all_findings()));
        self.conclude(watched, limit, run)?;
        judge(tally.and_then(|tally| tally.workload).as_ref())
    }

    /// Saves the command's output, and returns the job's result unless the job timed out.
    fn conclude<T>(
        &self,
        watched: Watched<T>,
        limit: Duration,
        run: &mut SweepRun,
    ) -> Result<T, Setback> {
        if !watched.log.is_empty() {
            let name = log_name(&run.key);
            let path = self.queue.sweep.folder.make_room(&name).map_err(Setback::Host)?;
            let written = fs::write(&path, &watched.log);
            written.map_err(|error| Setback::Host(Failure::file("write", &path, &error)))?;
            run.log = Some(name);
        }
        let result = watched.result?;
        if watched.timed_out {
            let cause = format!("the command was still running after {limit:?}");
            let remedy = "raise `timeout`, or find out why it hangs";
            return Err(Setback::Run(RunStatus::Timeout, Failure::new(cause, remedy)));
        }
        Ok(result)
    }
}

fn event_name(CounterReading { event, scope, .. }: &CounterReading) -> String {
    match scope {
        CountScope::All => event.clone(),
        CountScope::Cpu(cpu) => format!("{event}@cpu{cpu}"),
        CountScope::Cluster(name) | CountScope::Thread(_, name) => format!("{event}@{name}"),
    }
}

fn celsius(millicelsius: i64) -> f64 {
    millicelsius as f64 / 1000.0
}

fn judge(end: Option<&WorkloadEnd>) -> Result<(), Setback> {
    let Some((end, finding)) = end.zip(end.and_then(WorkloadEnd::finding)) else { return Ok(()) };
    let status = if end.signal.is_some() { RunStatus::Crashed } else { RunStatus::Failed };
    let remedy = "the `log` column of results.csv names its output; --retry-failed runs it again";
    Err(Setback::Run(status, Failure::new(finding.message, remedy)))
}

/// Returns the exact number of instructions in a capture's trace, and the sum of the periods of
/// each sampled event.
fn count_capture(
    path: &Path,
    perf_cache: Option<PathBuf>,
) -> Result<(Vec<CounterValue>, Vec<Finding>), Failure> {
    let options = OpenOptions { perf_cache, ..OpenOptions::default() };
    let recording = Recording::open(path, &options, NO_PROGRESS)?;
    let report = recording.analyze(&AnalysisRequest::default(), NO_PROGRESS)?.report;
    let summary = Summary::of(recording.input(), &report);
    let traced =
        summary.trace.iter().map(|trace| (TRACED_INSTRUCTIONS, trace.decoded.instructions));
    let sampled = summary.events.iter().map(|event| (event.name, event.period));
    let counter = |(event, value): (&str, u64)| CounterValue {
        event: event.into(),
        value: (value > 0).then_some(value),
    };
    Ok((traced.chain(sampled).map(counter).collect(), report.findings))
}
