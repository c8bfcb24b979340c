//! The host's side of the control protocol.

use std::{marker::PhantomData, path::PathBuf, time::Duration};

use coretrail_format::{
    Failure,
    capture::{CaptureId, FormatError, Frame, FrameHeader, Record, push_control},
};
use coretrail_protocol::{
    control::{
        AwaitsApp, Backlog, Begin, CachedImages, Heartbeat, Hello, Job, JobProgress, Note, Observe,
        Output, Reply, ReuseImage, SILENCE_LIMIT, SilenceLimit, StopJob,
    },
    options::record::RecordOptions,
};
use tokio::time::{Instant, timeout};

use crate::{DeviceAddress, Settings, cache::ImageCache, channel::AgentChannel, transport};

/// How long to wait for an agent's first message, which may come only after a login or a prompt for
/// root.
const START_LIMIT: Duration = Duration::from_secs(30);
/// How long to wait for a message about a job that should end soon, while the agent sends only
/// heartbeats.
const ANSWER_LIMIT: Duration = Duration::from_secs(120);
/// How long to wait for an agent to restore the device's settings after the host has closed the
/// link.
const CLOSE_LIMIT: Duration = Duration::from_secs(5);

/// A connection to a running agent, which does one job at a time.
pub struct Agent {
    address: DeviceAddress,
    channel: AgentChannel,
    cache: Option<ImageCache>,
    /// perf's build-ID cache, in which the functions named by filters and triggers are looked up.
    pub(crate) perf_cache_dir: Option<PathBuf>,
    /// This is set while a job runs, and stays set once the link has failed.
    busy: bool,
}

impl Agent {
    /// Copies the agent to the device unless it is already there, and starts it. `note` receives
    /// lines of text about the progress.
    pub async fn connect(
        address: &DeviceAddress,
        settings: &Settings,
        note: &dyn Fn(&str),
    ) -> Result<Self, Failure> {
        let patience = settings.host.link_timeout.unwrap_or(SILENCE_LIMIT);
        let mut starter = transport::prepare(address, settings, note).await?;
        loop {
            let mut agent = Self {
                address: starter.address(),
                channel: AgentChannel::new(starter.start().await?),
                cache: ImageCache::for_device(address, &settings.host),
                perf_cache_dir: settings.host.perf_cache_dir.clone(),
                busy: false,
            };
            match agent.greet(patience).await {
                Ok(hello) if hello.is_understood() => return agent.vetted(settings).await,
                Ok(hello) => {
                    let failure =
                        other_protocol(&agent.address, &hello, starter.update(&settings.host));
                    agent.close().await;
                    return Err(failure);
                }
                // The copy on the device may be damaged, for example by a loss of power.
                Err(_) if starter.push_again(note).await? => {}
                Err(why) => {
                    let cause = format!("the agent did not start on {}: {why}", agent.address);
                    let remedy = "check that the device can run the agent from that folder";
                    return Err(Failure::new(cause, remedy));
                }
            }
        }
    }

    /// Fails if root was asked for but a `tcp:` agent does not have it. That agent was already
    /// running, so it cannot be started again as root.
    async fn vetted(mut self, settings: &Settings) -> Result<Self, Failure> {
        let is_tcp = matches!(self.address, DeviceAddress::Tcp { .. });
        if is_tcp && settings.root && !self.ask(&Observe::default(), &[]).await?.0.is_root {
            let cause = format!("the agent on {} does not run as root", self.address);
            return Err(Failure::new(cause, "start `coretrail-agent serve` as root"));
        }
        Ok(self)
    }

    async fn greet(&mut self, patience: Duration) -> Result<Hello, String> {
        self.send(&Hello::of_this_build(), &[]);
        self.send(&SilenceLimit(patience), &[]);
        self.channel.patience = START_LIMIT.max(patience);
        let mut noise = Vec::new();
        let hello = timeout(self.channel.patience, async {
            loop {
                let skipped = self.channel.splitter.skip_noise();
                noise.extend(skipped.iter().take(400 - noise.len()));
                match self.channel.splitter.next_frame().map_err(|error| error.to_string())? {
                    Some((frame, _)) => return frame.record().map_err(|error| error.to_string()),
                    None => self.channel.fill().await.map_err(|error| error.to_string())?,
                }
            }
        });
        let why = match hello.await.unwrap_or_else(|_| Err("it did not answer".into())) {
            Ok(hello) => {
                self.channel.patience = patience;
                return Ok(hello);
            }
            Err(why) => why,
        };
        noise.extend(self.channel.splitter.rest().iter().take(FrameHeader::LEN));
        let complaint = self.channel.abandon().await;
        let said =
            transport::one_line(&format!("{}\n{complaint}", String::from_utf8_lossy(&noise)));
        Err(if said.is_empty() { why } else { said })
    }

    /// Returns the device's address. For adb, it includes the serial that was chosen.
    pub fn address(&self) -> &DeviceAddress {
        &self.address
    }

    /// Returns whether another job can be started. That requires a working link, and that the last
    /// job ran to its end.
    pub fn is_usable(&self) -> bool {
        !self.busy
    }

    fn send<R: Record>(&self, message: &R, data: &[u8]) {
        let mut frame = Vec::new();
        push_control(message, data, &mut frame);
        self.channel.send(frame);
    }

    /// Sends `job` to the agent. The caller must then read its events until the last one.
    pub fn start<J: Job>(&mut self, job: &J) -> RunningJob<'_, J> {
        self.start_with(job, &[])
    }

    fn start_with<J: Job>(&mut self, job: &J, data: &[u8]) -> RunningJob<'_, J> {
        if let Some(cache) = self.cache.as_mut().filter(|_| J::KIND == RecordOptions::KIND) {
            let keys = cache.begin();
            self.send(&CachedImages(keys), &[]);
        }
        self.send(job, data);
        self.busy = true;
        RunningJob { agent: self, due: None, spliced: Vec::new(), job: PhantomData }
    }

    /// Runs a job whose events do not matter. Returns its result, and the data that came with the
    /// result.
    pub async fn ask<J: Job>(
        &mut self,
        job: &J,
        data: &[u8],
    ) -> Result<(J::Result, Vec<u8>), Failure> {
        let mut running = self.start_with(job, data);
        running.due = Some(Instant::now() + ANSWER_LIMIT);
        loop {
            if let JobEvent::Done(result, data) = running.next().await? {
                return Ok((result, data.into()));
            }
        }
    }

    /// Closes the link, and waits until the agent has restored the device's settings.
    pub async fn close(mut self) {
        self.channel.close(CLOSE_LIMIT).await;
    }

    /// Abandons a link that has failed, and returns the failure to report.
    async fn lose(&mut self, why: &str) -> Failure {
        let complaint = self.channel.abandon().await;
        let detail = if complaint.is_empty() { complaint } else { format!(" ({complaint})") };
        lost(&self.address, &format!("{why}{detail}"))
    }
}

fn lost(address: &DeviceAddress, why: &dyn std::fmt::Display) -> Failure {
    let remedy = "check the cable or the network, and whether the device rebooted or killed the agent; \
        for a device that stalls under load, set CORETRAIL_LINK_TIMEOUT=60s";
    Failure::new(format!("lost the link to {address}: {why}"), remedy)
}

fn other_protocol(address: &DeviceAddress, hello: &Hello, remedy: String) -> Failure {
    let name =
        |h: &Hello| format!("{} (protocol {}.{:08x})", h.version, h.protocol, h.layout >> 32);
    let (theirs, ours) = (name(hello), name(&Hello::of_this_build()));
    let cause = format!("the agent on {address} is {theirs}, and this host is {ours}");
    Failure::new(cause, remedy)
}

/// What happens during a job.
pub enum JobEvent<'a, J: Job> {
    /// The set-up has succeeded, and a capture begins.
    Begin(CaptureId),
    /// A frame of the capture has arrived, with its payload. Images from the host's cache are
    /// delivered this way too, so the frame's sequence number has no meaning.
    Frame(Frame<'a>, &'a [u8]),
    /// The measured command wrote these bytes.
    Output(Output, &'a [u8]),
    /// The agent has a message for the user.
    Note(String),
    /// The link is behind, and this much waits on the device.
    Backlog(Backlog),
    /// The job reports its progress.
    Progress(J::Progress),
    /// The agent runs as an app that has no process yet, and waits for someone to launch it.
    AwaitsApp,
    /// Nothing happened that concerns the caller.
    Tick,
    /// The job has succeeded. This is the last event.
    Done(J::Result, &'a [u8]),
}

/// A job in progress.
pub struct RunningJob<'a, J> {
    agent: &'a mut Agent,
    /// The time at which to give up if the agent has sent nothing but heartbeats.
    due: Option<Instant>,
    /// The frame from the cache that the last event borrows.
    spliced: Vec<u8>,
    job: PhantomData<J>,
}

impl<J: Job> RunningJob<'_, J> {
    /// Asks the agent to end the job cleanly. The job's events continue until `Done`.
    pub fn stop(&mut self) {
        if self.due.is_none() {
            self.agent.send(&StopJob, &[]);
            self.due = Some(Instant::now() + ANSWER_LIMIT);
        }
    }

    /// Waits for the next event. An error ends the job, and [`Agent::is_usable`] then says whether
    /// only the job failed or the link did. This future is safe to cancel.
    pub async fn next(&mut self) -> Result<JobEvent<'_, J>, Failure> {
        let agent = &mut *self.agent;
        self.spliced.clear();
        if agent.cache.as_mut().is_some_and(|cache| cache.replay(&mut self.spliced)) {
            let (header, payload) = self.spliced.split_first_chunk().expect("a frame was appended");
            let frame = FrameHeader::parse(header).and_then(|header| Frame::new(header, payload));
            return Ok(JobEvent::Frame(frame.expect("the frame is our own"), payload));
        }
        while !agent.channel.splitter.is_ready() {
            if let Err(error) = agent.channel.fill().await {
                return Err(agent.lose(&error.to_string()).await);
            }
        }
        let Agent { address, channel, cache, busy, .. } = agent;
        let garbled = |error: FormatError| lost(address, &error);
        let Some((frame, payload)) = channel.splitter.next_frame().map_err(garbled)? else {
            return Ok(JobEvent::Tick);
        };
        match &mut self.due {
            Some(due) if !frame.is::<Heartbeat>() => *due = Instant::now() + ANSWER_LIMIT,
            Some(due) if *due < Instant::now() => {
                return Err(lost(address, &"the agent has stopped answering"));
            }
            _ => {}
        }
        Ok(match frame.header.kind {
            _ if !frame.header.is_control() => {
                cache.iter_mut().for_each(|cache| cache.observe(&frame));
                JobEvent::Frame(frame, payload)
            }
            Begin::KIND => JobEvent::Begin(frame.record::<Begin>().map_err(garbled)?.0),
            Output::KIND => JobEvent::Output(frame.record().map_err(garbled)?, frame.stored_data()),
            Backlog::KIND => JobEvent::Backlog(frame.record().map_err(garbled)?),
            AwaitsApp::KIND => JobEvent::AwaitsApp,
            Note::KIND => JobEvent::Note(frame.record::<Note>().map_err(garbled)?.0),
            JobProgress::<()>::KIND => {
                JobEvent::Progress(frame.record::<JobProgress<_>>().map_err(garbled)?.0)
            }
            ReuseImage::KIND => {
                let wanted = frame.record().map_err(garbled)?;
                cache.iter_mut().for_each(|cache| cache.reuse(&wanted));
                JobEvent::Tick
            }
            Reply::<()>::KIND => {
                let Reply(result) = frame.record().map_err(garbled)?;
                *busy = false;
                JobEvent::Done(result?, frame.stored_data())
            }
            _ => JobEvent::Tick,
        })
    }
}
