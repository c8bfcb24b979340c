//! Works through the runs of one device, and connects again whenever the link is lost.

use std::time::Duration;

use coretrail_device::Agent;
use coretrail_format::Failure;
use coretrail_protocol::control::Observe;
use tokio::time::{Instant, sleep};

use super::{Sweep, SweepProgress, queue::RunQueue, session::DeviceSession};
use crate::{
    RunStatus, SweepRun,
    matrix::{MatrixDevice, PlannedRun},
};

pub(super) async fn work<'a>(
    sweep: &'a Sweep<'a>,
    device: &MatrixDevice,
    runs: Vec<PlannedRun<'a>>,
) -> Result<(), Failure> {
    let mut queue = RunQueue::new(sweep, device.address.to_string(), runs);
    let outcome = work_through(&mut queue, device).await;
    sweep.working.set(sweep.working.get() - 1);
    outcome
}

async fn work_through(queue: &mut RunQueue<'_>, device: &MatrixDevice) -> Result<(), Failure> {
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
                // A run that was interrupted by the lost link keeps that status and its capture.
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
        DeviceSession::run(queue, agent).await?;
    }
    Ok(())
}

/// Connects, and returns the agent and the device's boot ID. An unreachable device is waited for as
/// long as other devices are working. If it was reached `before`, it is also waited for until the
/// plan's `reconnect` time has passed.
async fn reach(
    queue: &RunQueue<'_>,
    device: &MatrixDevice,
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

/// While this guard exists, its device does not count as working.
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
