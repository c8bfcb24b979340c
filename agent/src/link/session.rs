//! A conversation with the host, over any two-way byte stream.

use std::{
    io,
    os::fd::AsRawFd,
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use coretrail_format::{
    Failure,
    capture::{Frame, FrameHeader, Record, push_control},
};
use coretrail_protocol::control::{
    CachedImages, FIRST_JOB, FrameSplitter, Hello, Job, Reply, SILENCE_LIMIT, SilenceLimit, StopJob,
};

use super::{Link, LinkDestination, outbox::Outbox, sys};
use crate::kernel::{self, signals};

/// Reads from the host into a buffer of at least 64 KiB. It fails at the end of the stream, or if
/// nothing arrives within the given time.
pub type Receiver = Box<dyn FnMut(&mut [u8], Duration) -> io::Result<usize> + Send>;
/// Writes all that it is given.
pub type Sender = Box<dyn FnMut(&[u8]) -> io::Result<()> + Send>;

/// A job as it came from the host.
pub struct JobRequest {
    header: FrameHeader,
    payload: Vec<u8>,
}

impl JobRequest {
    pub fn kind(&self) -> u16 {
        self.header.kind
    }

    /// The job, and the data that follows it.
    pub fn parse<J: Job>(&self) -> Result<(J, &[u8]), Failure> {
        let parsed = Frame::new(self.header, &self.payload)
            .and_then(|frame| Ok((frame.record()?, frame.stored_data())));
        parsed.map_err(|error| lost(&error))
    }
}

pub struct HostSession {
    link: Link,
    inbox: Arc<Mutex<Option<JobRequest>>>,
}

impl HostSession {
    /// Greets the host, and listens to it.
    pub fn start(from_host: Receiver, mut to_host: Sender) -> Result<Self, Failure> {
        let session = Self { link: Link::new(LinkDestination::Host)?, inbox: Arc::default() };
        let outbox = session.link.outbox.clone();
        outbox.control(&Hello::of_this_build(), &[]);
        sys::spawn(move || {
            outbox.drain(true, &mut |bytes| to_host(bytes).map_err(|e| lost(&e)));
        })?;
        let outbox = session.link.outbox.clone();
        let inbox = session.inbox.clone();
        sys::spawn(move || outbox.lose(listen(from_host, &outbox, &inbox)))?;
        Ok(session)
    }

    pub fn link(&self) -> &Link {
        &self.link
    }

    /// Waits for the next job. `None` once the host has gone, or a signal has asked us to.
    pub fn next_request(&self) -> Option<JobRequest> {
        loop {
            self.link.outbox.wakeup.clear();
            if self.link.is_lost() || signals::stop_requested() {
                return None;
            }
            let request = self.inbox.lock().unwrap_or_else(PoisonError::into_inner).take();
            if request.is_some() {
                // A request to stop may have arrived right after the job.
                if self.link.should_stop() {
                    self.link.outbox.wakeup.raise();
                }
                return request;
            }
            kernel::wait(&[self.link.fd().as_raw_fd()], &[], SILENCE_LIMIT);
        }
    }

    /// Ends the job `J`.
    pub fn reply<J: Job>(&self, result: Result<J::Result, Failure>, data: &[u8]) {
        let mut frame = Vec::new();
        push_control(&Reply(result), data, &mut frame);
        self.link.outbox.lock().framer = None;
        self.link.outbox.in_order(&frame);
    }

    /// Ends a job that this build does not know.
    pub fn refuse(&self, request: &JobRequest) {
        let cause = format!("the agent has no job of kind {}", request.kind());
        let failure = Failure::new(cause, "use the agent of the host's build");
        self.link.outbox.control(&Reply::<()>(Err(failure)), &[]);
    }

    /// Waits until all that is queued has left.
    pub fn close(self) {
        self.link.outbox.wait_until_empty();
    }
}

fn lost(why: &dyn std::fmt::Display) -> Failure {
    Failure::new(format!("the link to the host is lost: {why}"), "check the connection")
}

/// The body of the reading thread. It returns why the link ended.
fn listen(mut from_host: Receiver, outbox: &Outbox, inbox: &Mutex<Option<JobRequest>>) -> Failure {
    let mut splitter = FrameSplitter::default();
    let mut greeted = false;
    // A login may delay the host's first message.
    let mut patience = 4 * SILENCE_LIMIT;
    loop {
        match from_host(splitter.space(), patience) {
            Ok(len) => splitter.filled(len),
            Err(error) => return lost(&error),
        }
        loop {
            let (frame, payload) = match splitter.next_frame() {
                Ok(Some(next)) => next,
                Ok(None) => break,
                Err(error) => return lost(&error),
            };
            match frame.header.kind {
                _ if !greeted => {
                    greeted = frame.record::<Hello>().is_ok_and(|hello| hello.is_understood());
                    if !greeted {
                        // The host has our version, and tells the user.
                        outbox.wait_until_empty();
                        return lost(&"it speaks another protocol");
                    }
                }
                SilenceLimit::KIND => {
                    patience = frame.record().map_or(patience, |SilenceLimit(it)| it)
                }
                StopJob::KIND => outbox.request_stop(),
                CachedImages::KIND => {
                    outbox.lock().cached =
                        frame.record().map_or(Vec::new(), |CachedImages(keys)| keys);
                }
                FIRST_JOB.. => {
                    outbox.lock().stop = false;
                    let request = JobRequest { header: frame.header, payload: payload.into() };
                    *inbox.lock().unwrap_or_else(PoisonError::into_inner) = Some(request);
                    outbox.wakeup.raise();
                }
                _ => {}
            }
        }
    }
}
