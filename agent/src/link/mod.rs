//! Where the agent's output goes: a file, or the host.
//!
//! A job sees only [`Link`]. Threads behind it do the reading and the writing, so that a slow disk
//! or link never holds up the draining of rings, and a busy job never looks like a dead link.

mod outbox;
mod packer;
pub(crate) mod session;
mod spill;
mod spool;
mod sys;

use std::{
    io::{self, Write},
    os::fd::{AsFd, BorrowedFd},
    path::{Path, PathBuf},
    sync::Arc,
    thread::JoinHandle,
};

use coretrail_format::{
    Failure,
    capture::{Framer, Preamble, Record, push_control},
    records::Image,
    text::Plain,
};
use coretrail_protocol::{
    control::{
        AwaitsApp, Begin, CaptureFile, CaptureSummary, ImageKey, JobProgress, Note, Output,
        ReuseImage,
    },
    options::record::SpoolOptions,
};
use serde::{Serialize, de::DeserializeOwned};

use outbox::Outbox;

pub(crate) use sys::{exhausted, random, spawn, tell};

use crate::kernel::process::OutputStream;

/// The channel to which a job sends its output, and from which it learns that it should stop.
pub struct Link {
    outbox: Arc<Outbox>,
    destination: LinkDestination,
    stdout_is_reserved: bool,
}

enum LinkDestination {
    Host,
    Terminal,
    File { path: PathBuf, writer: std::cell::Cell<Option<JoinHandle<CaptureFile>>> },
}

impl Link {
    fn new(destination: LinkDestination) -> Result<Self, Failure> {
        Ok(Self { outbox: Outbox::new()?, destination, stdout_is_reserved: false })
    }

    /// Creates a link for a job that runs without a host and writes no capture.
    pub fn to_terminal() -> Result<Self, Failure> {
        Self::new(LinkDestination::Terminal)
    }

    /// Creates a link for a recording without a host. Nothing at `path` changes before
    /// [`begin`](Self::begin).
    pub fn to_file(path: &Path) -> Result<Self, Failure> {
        CaptureFile::check(path)?;
        Self::new(LinkDestination::File { path: path.into(), writer: None.into() })
    }

    /// Sends all of the command's output to standard error, to leave standard output to a document.
    pub fn reserve_stdout(&mut self) {
        self.stdout_is_reserved = true;
    }

    /// Passes on what the measured command wrote. It waits as [`send`](Self::send) does.
    pub fn output(&self, stream: OutputStream, bytes: &[u8]) {
        match (&self.destination, stream) {
            (LinkDestination::Host, OutputStream::Stdout) => {
                self.outbox.control(&Output::Stdout, bytes)
            }
            (LinkDestination::Host, OutputStream::Stderr) => {
                self.outbox.control(&Output::Stderr, bytes)
            }
            (_, OutputStream::Stdout) if !self.stdout_is_reserved => {
                let _ = io::stdout().write_all(bytes).and_then(|()| io::stdout().flush());
            }
            _ => drop(io::stderr().write_all(bytes)),
        }
    }

    /// Lets the link keep what it cannot carry at once, and describes where. A capture that is
    /// written to the device's own disk gains nothing from a second file there.
    pub fn allow_spool(&self, options: &SpoolOptions) -> Result<String, Failure> {
        let is_remote = matches!(self.destination, LinkDestination::Host);
        self.outbox.lock().spool.set_budgets(options, is_remote)
    }

    /// Stops compression until [`end_measurement`](Self::end_measurement). While whole CPUs are
    /// traced, compressing trace would make about as much new trace as it saves.
    pub fn keep_quiet(&self) {
        self.outbox.lock().keeps_quiet = true;
    }

    /// Notes that the job has stopped measuring, so that the user now only waits for the link.
    pub fn end_measurement(&self) {
        let mut state = self.outbox.lock();
        state.keeps_quiet = false;
        state.is_over = true;
    }

    /// Begins the capture. Call it once set-up has succeeded, since it sets an earlier capture
    /// aside. Records that are sent before it are dropped.
    pub fn begin(&self) -> Result<(), Failure> {
        let id = sys::random()?;
        let mut preamble = Vec::new();
        let framer = Framer::start(id, &mut preamble);
        match &self.destination {
            LinkDestination::Terminal => return Ok(()),
            LinkDestination::Host => self.outbox.control(&Begin(id), &[]),
            LinkDestination::File { path, writer } => {
                let mut file = CaptureFile::create(path)?;
                file.write(&preamble)?;
                let outbox = self.outbox.clone();
                writer.set(Some(sys::spawn(move || {
                    outbox.drain(false, &mut |bytes| file.write(bytes));
                    file
                })?));
            }
        }
        let mut state = self.outbox.lock();
        state.framer = Some(framer);
        state.is_over = false;
        state.tally = CaptureSummary { bytes: Preamble::LEN as u64, ..CaptureSummary::default() };
        Ok(())
    }

    /// Queues a record that must not be dropped, with at most `MAX_DATA` bytes of `data`. Unless
    /// the link is behind, it is written within 200 ms. The call waits only if the spool is full.
    pub fn send<R: Record>(&self, record: &R, data: &[u8]) {
        self.outbox.frame(R::KIND, &mut |framer, out| framer.push(record, data, out));
    }

    /// As [`send`](Self::send), but never waits. If this is false, the caller counts the loss.
    #[must_use]
    pub fn try_send<R: Record>(&self, record: &R, data: &[u8]) -> bool {
        let fits = self.has_room(data.len());
        if fits {
            self.send(record, data);
        }
        fits
    }

    /// Whether `bytes` more fit the spool. If not, [`fd`](Self::fd) wakes when there is room again.
    pub fn has_room(&self, bytes: usize) -> bool {
        self.outbox.has_room(bytes)
    }

    /// Whether the host has a file with the build ID and the size of `image`.
    pub fn may_have_image(&self, image: &Image) -> bool {
        let is_alike = |key: &ImageKey| key.size == image.size && key.build_id == image.build_id;
        self.outbox.lock().cached.iter().any(is_alike)
    }

    /// Call this after sending `image`, with the checksum of its data. If the result is true, the host
    /// has that data and puts it into the capture, so the caller sends none.
    pub fn reuse_image(&self, image: &Image, checksum: u32) -> bool {
        let key =
            ImageKey::of(image, checksum).filter(|key| self.outbox.lock().cached.contains(key));
        let Some(key) = key else { return false };
        let mut frame = Vec::new();
        push_control(&ReuseImage { image: image.id, key }, &[], &mut frame);
        self.outbox.in_order(&frame);
        true
    }

    /// Tells the user one line, on standard error.
    pub fn note(&self, text: &str) {
        match self.destination {
            LinkDestination::Host => self.outbox.control(&Note(text.into()), &[]),
            _ => sys::tell(&format!("{}\n", Plain(text))),
        }
    }

    /// Says that all is ready for the app to be launched. The host has it launched by the shell's
    /// user, since an app's user may not.
    pub fn ask_for_launch(&self) {
        match self.destination {
            LinkDestination::Host => self.outbox.control(&AwaitsApp, &[]),
            _ => self.note("Launch the app now."),
        }
    }

    /// Sends a part of the result to the host. Without a host, the caller prints it instead.
    pub fn progress<T: Serialize + DeserializeOwned>(&self, progress: T) {
        if let LinkDestination::Host = self.destination {
            self.outbox.control(&JobProgress(progress), &[]);
        }
    }

    /// Returns a descriptor to poll for reading. When it is readable, call
    /// [`should_stop`](Self::should_stop).
    pub fn fd(&self) -> BorrowedFd<'_> {
        self.outbox.wakeup.as_fd()
    }

    /// Whether the job should end in good order now: the host asked for it, the link is lost, or the
    /// disk is full. This also quiets [`fd`](Self::fd), which wakes once for each change.
    pub fn should_stop(&self) -> bool {
        self.outbox.wakeup.clear();
        let state = self.outbox.lock();
        state.stop || state.lost.is_some()
    }

    /// Whether nothing that is sent can arrive any more, so that embedding code is pointless.
    pub fn is_lost(&self) -> bool {
        self.outbox.lock().lost.is_some()
    }

    /// Writes out what is queued for a file, and says what the capture holds.
    pub fn finish(self) -> Result<CaptureSummary, Failure> {
        self.outbox.close();
        let file = match self.destination {
            LinkDestination::File { writer, .. } => writer.take().and_then(|w| w.join().ok()),
            _ => None,
        };
        let mut state = self.outbox.lock();
        if let Some(failure) = state.lost.take() {
            return Err(failure);
        }
        if let Some(file) = file {
            file.close(&state.tally);
        }
        Ok(std::mem::take(&mut state.tally))
    }
}
