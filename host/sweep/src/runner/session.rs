//! Does the work of one connection to a device: set-up, the runs of each workload, and tear-down.

use std::time::Duration;

use coretrail_device::{Agent, JobEvent};
use coretrail_format::Failure;
use coretrail_protocol::{
    control::{Execute, HoldFrequency, Job},
    options::target::LaunchOptions,
};
use tokio::time::sleep;

use super::{SweepProgress, queue::RunQueue};
use crate::{
    RunStatus,
    plan::{PlanWorkload, RunJob, Stage},
};

/// The most output that is kept of one command. Of longer output, the beginning and the end are
/// kept.
const MAX_LOG: usize = 1 << 20;

pub(super) struct DeviceSession<'q, 'a> {
    pub queue: &'q mut RunQueue<'a>,
    pub agent: Agent,
    /// Whether the agent is holding a CPU frequency.
    pub holding: bool,
}

/// The outcome of a job, with its output.
pub(super) struct Watched<T> {
    pub result: Result<T, Failure>,
    pub timed_out: bool,
    /// What the command wrote, and the agent's notes.
    pub log: Vec<u8>,
}

impl DeviceSession<'_, '_> {
    /// Makes runs until none is left, the link is lost, or the sweep is stopped.
    pub async fn run(queue: &mut RunQueue<'_>, agent: Agent) -> Result<(), Failure> {
        let mut session = DeviceSession { queue, agent, holding: false };
        let outcome = session.run_workloads().await;
        session.agent.close().await;
        outcome
    }

    fn can_go_on(&self) -> bool {
        self.agent.is_usable() && !self.queue.sweep.is_stopped()
    }

    async fn run_workloads(&mut self) -> Result<(), Failure> {
        let stage = &self.queue.sweep.plan.stage;
        let outcome = async {
            self.set_up(stage, self.queue.runs.len()).await?;
            while let Some(next) = self.queue.runs.front().filter(|_| self.can_go_on()) {
                let workload = next.workload;
                let outcome = self.run_workload(workload).await;
                self.tear_down(&workload.stage).await;
                outcome?;
            }
            Ok(())
        };
        let outcome = outcome.await;
        self.tear_down(stage).await;
        outcome
    }

    async fn run_workload(&mut self, workload: &PlanWorkload) -> Result<(), Failure> {
        let is_next = |queue: &RunQueue<'_>, at: usize| {
            queue.runs.get(at).is_some_and(|run| run.workload.name == workload.name)
        };
        let count = (0..).take_while(|&at| is_next(self.queue, at)).count();
        self.set_up(&workload.stage, count).await?;
        let timeout = workload.stage.timeout;
        let target = RunJob::target_of(workload).unwrap_or_default();
        let limit = target.duration.map_or(timeout, |duration| duration.min(timeout));
        for _ in 0..workload.warmup {
            if !self.can_go_on() || !is_next(self.queue, 0) {
                break;
            }
            self.queue.tell(SweepProgress::Doing(&format!("warming up {}", workload.name)));
            match self.execute(&workload.command, &target.launch, limit, true).await {
                Err(failure) if !self.agent.is_usable() => {
                    self.queue.fail(1, RunStatus::Lost, &failure)?
                }
                // The measured runs will show what is wrong.
                Err(_) if limit == timeout => break,
                _ => {}
            }
        }
        while self.can_go_on() && is_next(self.queue, 0) {
            self.measure().await?;
        }
        Ok(())
    }

    /// Pushes the files and runs the set-up command of `stage`. If that fails, the first `count`
    /// runs fail with it.
    async fn set_up(&mut self, stage: &Stage, count: usize) -> Result<(), Failure> {
        let prepared = async {
            for file in stage.push.iter().take_while(|_| !self.queue.sweep.is_stopped()) {
                self.queue.tell(SweepProgress::Doing(&format!("pushing {}", file.to)));
                if self.agent.push(&file.from, &file.to).await? != file.checksum {
                    let cause =
                        format!("{} has changed since the sweep began", file.from.display());
                    return Err(Failure::new(
                        cause,
                        "restore the file and resume the sweep, or use a new folder",
                    ));
                }
            }
            for folder in &stage.empty_folders {
                self.agent.make_folder(folder).await?;
            }
            let Some(command) = stage.setup.as_ref().filter(|_| self.can_go_on()) else {
                return Ok(());
            };
            self.queue.tell(SweepProgress::Doing("setting up"));
            self.execute(command, &LaunchOptions::default(), stage.timeout, true).await
        };
        match prepared.await {
            Ok(()) => Ok(()),
            Err(_) if self.queue.sweep.is_stopped() => Ok(()),
            Err(failure) if !self.agent.is_usable() => {
                self.queue.fail(1, RunStatus::Lost, &failure)
            }
            Err(mut failure) => {
                failure.cause.insert_str(0, "set-up failed: ");
                self.queue.fail(count, RunStatus::SetupFailed, &failure)
            }
        }
    }

    async fn tear_down(&mut self, stage: &Stage) {
        if self.agent.is_usable()
            && std::mem::take(&mut self.holding)
            && let Err(failure) = self.agent.ask(&HoldFrequency::default(), &[]).await
        {
            self.queue.tell(SweepProgress::Note(&failure.cause));
        }
        let Some(command) = stage.teardown.as_ref().filter(|_| self.agent.is_usable()) else {
            return;
        };
        self.queue.tell(SweepProgress::Doing("tearing down"));
        if let Err(failure) =
            self.execute(command, &LaunchOptions::default(), stage.timeout, false).await
        {
            self.queue.tell(SweepProgress::Note(&format!("tear-down failed: {}", failure.cause)));
        }
    }

    async fn execute(
        &mut self,
        command: &[String],
        launch: &LaunchOptions,
        limit: Duration,
        stoppable: bool,
    ) -> Result<(), Failure> {
        let job = Execute { command: command.into(), launch: launch.clone() };
        let watched = self.watch(&job, limit, stoppable, |_| Ok(())).await?;
        let cause = match watched.result?.finding() {
            _ if watched.timed_out => format!("the command was still running after {limit:?}"),
            Some(finding) => finding.message,
            None => return Ok(()),
        };
        let log = String::from_utf8_lossy(&watched.log);
        let last = log.lines().rfind(|line| !line.trim().is_empty());
        let said = last.map_or(String::new(), |line| format!(": {line:.200}"));
        Err(Failure::new(cause + &said, "fix the command, and run the sweep again"))
    }

    /// Runs `job` for at most `limit`, and passes its other events to `each`. It fails only if
    /// `each` does.
    pub async fn watch<J: Job>(
        &mut self,
        job: &J,
        limit: Duration,
        stoppable: bool,
        mut each: impl FnMut(&JobEvent<'_, J>) -> Result<(), Failure>,
    ) -> Result<Watched<J::Result>, Failure> {
        let sweep = self.queue.sweep;
        let mut running = self.agent.start(job);
        let mut log = Vec::new();
        let mut timed_out = false;
        let mut stopping = false;
        let mut limit = std::pin::pin!(sleep(limit));
        let result = loop {
            tokio::select! {
                biased;
                () = &mut limit, if !stopping => timed_out = true,
                () = sweep.stopped(), if stoppable && !stopping => {}
                event = running.next() => {
                    match event {
                        Err(failure) => break Err(failure),
                        Ok(JobEvent::Done(result, _)) => break Ok(result),
                        Ok(JobEvent::Output(_, bytes)) => log.extend_from_slice(bytes),
                        Ok(JobEvent::Note(text)) => log.extend(format!("coretrail: {text}\n").bytes()),
                        Ok(event) => each(&event)?,
                    }
                    if log.len() > MAX_LOG {
                        log.splice(MAX_LOG / 4..log.len() - MAX_LOG / 4, *b"\n[...]\n");
                    }
                    continue;
                }
            }
            stopping = true;
            running.stop();
        };
        Ok(Watched { result, timed_out, log })
    }
}
