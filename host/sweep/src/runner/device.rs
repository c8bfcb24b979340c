//! One device's share of a sweep: reaching it, losing it, and reaching it again.

use std::{collections::VecDeque, time::Duration};

use coretrail_device::Agent;
use coretrail_format::Failure;
use coretrail_protocol::control::Observe;
use tokio::time::{Instant, sleep};

use super::{Sweep, SweepProgress, session::Session};
use crate::{
    RunStatus, SweepRun,
    matrix::{Device, Planned},
};

/// The runs that one device has yet to make.
pub(super) struct Queue<'a> {
    pub sweep: &'a Sweep<'a>,
    pub runs: VecDeque<Planned<'a>>,
    name: String,
    /// How often the device was lost over the first of `runs`.
    losses: u32,
    /// The last run, if the device was lost during it.
    cut_short: Option<SweepRun>,
}

impl Queue<'_> {
    pub fn tell(&self, progress: SweepProgress<'_>) {
        (self.sweep.options.progress)(&self.name, progress);
    }

    /// A record for the first run, which remembers how its earlier attempts ended.
    pub fn blank(&self) -> SweepRun {
        let (folder, key) = (self.sweep.folder, &self.runs[0].key);
        let mut run = folder.manifest.blank(key);
        if let Some(earlier) = folder.load(key) {
            run.earlier_attempts = earlier.earlier_attempts;
            run.earlier_attempts
                .extend((earlier.status != RunStatus::Unreachable).then_some(earlier.status));
        }
        run
    }

    /// Keeps the result of the first run, and goes on unless that run deserves another try.
    pub fn settle(&mut self, run: SweepRun) -> Result<(), Failure> {
        self.sweep.folder.save(&run)?;
        let is_lost = run.status == RunStatus::Lost;
        let again = is_lost && self.losses < self.sweep.plan.retries;
        self.tell(SweepProgress::Ended { run: &run, again });
        self.cut_short = is_lost.then_some(run);
        self.losses = if again { self.losses + 1 } else { 0 };
        if !again {
            self.runs.pop_front();
        }
        Ok(())
    }

    /// Fails the first `count` runs without making them.
    pub fn fail(&mut self, count: usize, status: RunStatus, why: &Failure) -> Result<(), Failure> {
        for _ in 0..count {
            let (reason, fix) = (why.cause.clone(), why.remedy.clone());
            self.settle(SweepRun { status, reason, fix, ..self.blank() })?;
        }
        Ok(())
    }
}

pub(super) async fn work<'a>(
    sweep: &'a Sweep<'a>,
    device: &Device,
    runs: Vec<Planned<'a>>,
) -> Result<(), Failure> {
    let name = device.address.to_string();
    let mut queue = Queue { sweep, runs: runs.into(), name, losses: 0, cut_short: None };
    let outcome = work_through(&mut queue, device).await;
    sweep.working.set(sweep.working.get() - 1);
    outcome
}

async fn work_through(queue: &mut Queue<'_>, device: &Device) -> Result<(), Failure> {
    let sweep = queue.sweep;
    let mut last_boot = None;
    while !queue.runs.is_empty() && !sweep.is_stopped() {
        let reached = tokio::select! {
            () = sweep.stopped() => break,
            reached = reach(queue, device, last_boot.is_some()) => reached,
        };
        let (agent, boot) = match reached {
            Ok(reached) => reached,
            Err(failure) => {
                // A run that was cut short keeps that as its reason, and its capture.
                if std::mem::take(&mut queue.losses) > 0 {
                    queue.runs.pop_front();
                }
                return queue.fail(queue.runs.len(), RunStatus::Unreachable, &failure);
            }
        };
        if last_boot.replace(boot.clone()).is_some_and(|last| last != boot) {
            queue.tell(SweepProgress::Note("it has rebooted"));
            if let Some(run) = queue.cut_short.take() {
                let reason = "the device rebooted during the run".into();
                sweep.folder.save(&SweepRun { status: RunStatus::Rebooted, reason, ..run })?;
            }
        }
        Session::run(queue, agent).await?;
    }
    Ok(())
}

/// Connects, and returns the agent and the ID of the device's boot. A device that is away is waited
/// for as long as others work; one that was there `before` gets the plan's `reconnect` time too.
async fn reach(
    queue: &Queue<'_>,
    device: &Device,
    before: bool,
) -> Result<(Agent, String), Failure> {
    if let Some(failure) = &device.absent {
        return Err(failure.clone());
    }
    let sweep = queue.sweep;
    let connect = async || {
        let note = |text: &str| queue.tell(SweepProgress::Doing(text));
        let mut agent = Agent::connect(&device.address, &sweep.options.settings, &note).await?;
        let (conditions, _) = agent.ask(&Observe::default(), &[]).await?;
        Ok::<_, Failure>((agent, conditions.boot_id))
    };
    queue.tell(SweepProgress::Doing("connecting"));
    let began = Instant::now();
    let mut failure = match connect().await {
        Ok(reached) => return Ok(reached),
        Err(failure) => failure,
    };

    let _away = Away::new(sweep);
    let is_awaited =
        || sweep.working.get() > 0 || (before && began.elapsed() < sweep.plan.reconnect);
    if is_awaited() {
        queue.tell(SweepProgress::Note(&format!("waiting for it: {}", failure.cause)));
    }
    let given_up = async {
        while is_awaited() {
            sleep(Duration::from_millis(100)).await;
        }
    };
    let reached = async {
        loop {
            queue.tell(SweepProgress::Doing("away"));
            sleep((began.elapsed() / 8).clamp(Duration::from_secs(1), Duration::from_secs(30)))
                .await;
            match connect().await {
                Ok(reached) => return reached,
                Err(latest) => failure = latest,
            }
        }
    };
    tokio::select! {
        reached = reached => return Ok(reached),
        () = given_up => {}
    }
    Err(failure)
}

/// While this lives, its device does not count as working.
struct Away<'a>(&'a Sweep<'a>);

impl<'a> Away<'a> {
    fn new(sweep: &'a Sweep<'a>) -> Self {
        sweep.working.set(sweep.working.get() - 1);
        Self(sweep)
    }
}

impl Drop for Away<'_> {
    fn drop(&mut self) {
        self.0.working.set(self.0.working.get() + 1);
    }
}
