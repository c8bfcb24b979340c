//! A conversation with the host, over the agent's standard input and output.

use std::{
    fs::File,
    io::{self, PipeReader, Read, Write},
    os::fd::AsFd,
    sync::{Arc, Mutex, PoisonError},
    time::{Duration, Instant},
};

use coretrail_shared::{
    Failure,
    capture::{Frame, Header, Record, push_control},
    control::{CachedImages, FIRST_JOB, Hello, Job, Output, Reply, SILENCE_LIMIT, Splitter, Stop},
};

use super::{Destination, Link, outbox::Outbox, sys};

/// The command's output waits for the link once this much is queued. It lies above the limit for
/// trace, so that trace never stalls the command.
const OUTPUT_LIMIT: usize = 5 << 20;

/// A job as it came from the host.
pub struct Request {
    header: Header,
    payload: Vec<u8>,
}

impl Request {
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

pub struct Session {
    link: Link,
    inbox: Arc<Mutex<Option<Request>>>,
    output: Arc<CommandOutput>,
}

impl Session {
    /// Takes over the standard streams. From here on, standard input is empty, and whatever the
    /// agent's children write reaches the host in frames.
    pub fn over_stdio() -> Result<Self, Failure> {
        let take_streams = || -> io::Result<_> {
            let (empty, stdout, stderr) = (io::pipe()?.0, io::pipe()?, io::pipe()?);
            let empty = File::open("/dev/null").map_or(empty.into(), std::os::fd::OwnedFd::from);
            let from_host = sys::redirect(0, empty.as_fd())?;
            let to_host = sys::redirect(1, stdout.1.as_fd())?;
            Ok((from_host, to_host, sys::redirect(2, stderr.1.as_fd())?, [stdout.0, stderr.0]))
        };
        let (from_host, mut to_host, stderr, pipes) = take_streams().map_err(sys::exhausted)?;
        // A panic aborts before any thread could pass its message on.
        std::panic::set_hook(Box::new(move |panic| drop(writeln!(&stderr, "{panic}"))));
        sys::widen_pipe(to_host.as_fd());

        let outbox = Outbox::new()?;
        outbox.control(&Hello::of_this_build(), &[]);
        let output = Arc::new(CommandOutput { pipes, turn: Mutex::new(()) });
        let inbox = Arc::new(Mutex::new(None));
        let shared = outbox.clone();
        sys::spawn(move || {
            shared.drain(true, &mut |bytes| to_host.write_all(bytes).map_err(|e| lost(&e)));
        })?;
        let shared = (outbox.clone(), inbox.clone());
        sys::spawn(move || shared.0.lose(listen(from_host, &shared.0, &shared.1)))?;
        let shared = (outbox.clone(), output.clone());
        sys::spawn(move || {
            loop {
                sys::readable(shared.1.pipes.each_ref().map(AsFd::as_fd), Duration::MAX);
                shared.1.forward(&shared.0);
            }
        })?;
        Ok(Self { link: Link { outbox, destination: Destination::Host }, inbox, output })
    }

    pub fn link(&self) -> &Link {
        &self.link
    }

    /// Waits for the next job. `None` once the host has gone, or `interrupted` says so.
    pub fn next_request(&self, interrupted: &mut dyn FnMut() -> bool) -> Option<Request> {
        loop {
            self.link.outbox.wakeup.clear();
            if self.link.is_lost() || interrupted() {
                return None;
            }
            let request = self.inbox.lock().unwrap_or_else(PoisonError::into_inner).take();
            if request.is_some() {
                // A stop may have come on the heels of the job.
                if self.link.should_stop() {
                    self.link.outbox.wakeup.raise();
                }
                return request;
            }
            sys::readable([self.link.fd()], Duration::from_millis(250));
        }
    }

    /// Ends the job `J`.
    pub fn reply<J: Job>(&self, result: Result<J::Result, Failure>, data: &[u8]) {
        let mut frame = Vec::new();
        push_control(&Reply(result), data, &mut frame);
        self.end_job(&frame);
    }

    fn end_job(&self, reply: &[u8]) {
        let outbox = &self.link.outbox;
        // The command's last words precede the reply. A child that outlives it must not hold us.
        for _ in 0..64 {
            if !self.output.forward(outbox) {
                break;
            }
        }
        outbox.lock().framer = None;
        outbox.message(reply);
    }

    /// Waits until all that is queued has left.
    pub fn close(self) {
        drop(self.link.outbox.wait_below(0));
    }
}

fn lost(why: &dyn std::fmt::Display) -> Failure {
    Failure::new(format!("the link to the host is lost: {why}"), "check the connection")
}

/// The body of the reading thread. It returns why the link ended.
fn listen(mut from_host: File, outbox: &Outbox, inbox: &Mutex<Option<Request>>) -> Failure {
    let (mut splitter, mut greeted, mut heard) = (Splitter::default(), false, Instant::now());
    loop {
        if sys::readable([from_host.as_fd()], SILENCE_LIMIT) == [false] {
            if heard.elapsed() < SILENCE_LIMIT {
                continue;
            }
            return lost(&"it fell silent");
        }
        match from_host.read(splitter.space()) {
            Ok(0) => return lost(&"it was closed"),
            Ok(len) => splitter.filled(len),
            Err(error) => return lost(&error),
        }
        heard = Instant::now();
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
                        drop(outbox.wait_below(0));
                        return lost(&"it speaks another protocol");
                    }
                }
                Stop::KIND => outbox.request_stop(),
                CachedImages::KIND => {
                    outbox.lock().cached =
                        frame.record().map_or(Vec::new(), |CachedImages(keys)| keys);
                }
                FIRST_JOB.. => {
                    outbox.lock().stop = false;
                    let request = Request { header: frame.header, payload: payload.into() };
                    *inbox.lock().unwrap_or_else(PoisonError::into_inner) = Some(request);
                    outbox.wakeup.raise();
                }
                _ => {}
            }
        }
    }
}

/// The far ends of the agent's standard output and error.
struct CommandOutput {
    pipes: [PipeReader; 2],
    /// Held from a read until its bytes are queued, which keeps them in order.
    turn: Mutex<()>,
}

impl CommandOutput {
    /// Queues some of what the pipes hold, and says whether there was any.
    fn forward(&self, outbox: &Outbox) -> bool {
        let _turn = self.turn.lock();
        let ready = sys::readable(self.pipes.each_ref().map(AsFd::as_fd), Duration::ZERO);
        let mut buffer = [0; 32 << 10];
        for (i, stream) in [Output::Stdout, Output::Stderr].into_iter().enumerate() {
            if ready[i] {
                let len = (&self.pipes[i]).read(&mut buffer).unwrap_or(0);
                let mut frame = Vec::new();
                push_control(&stream, &buffer[..len], &mut frame);
                drop(outbox.wait_below(OUTPUT_LIMIT));
                outbox.message(&frame);
            }
        }
        ready.contains(&true)
    }
}
