//! Writes the frames of a recording into its capture.

use std::path::{Path, PathBuf};

use coretrail_format::{
    Failure,
    capture::{Framer, Preamble},
};
use coretrail_protocol::control::{CaptureFile, CaptureSummary, Job};

use crate::JobEvent;

/// Writes the capture file from the events of a recording job.
pub struct CaptureReceiver {
    path: PathBuf,
    open: Option<(CaptureFile, Framer)>,
    buffer: Vec<u8>,
    tally: CaptureSummary,
}

impl CaptureReceiver {
    /// Checks that `path` can be written. The file there is not changed until the capture begins.
    pub fn new(path: &Path) -> Result<Self, Failure> {
        CaptureFile::check(path)?;
        Ok(Self {
            path: path.into(),
            open: None,
            buffer: Vec::new(),
            tally: CaptureSummary::default(),
        })
    }

    /// Writes the part of the capture that `event` carries, if it carries one.
    pub fn take<J: Job>(&mut self, event: &JobEvent<'_, J>) -> Result<(), Failure> {
        self.buffer.clear();
        match (event, &mut self.open) {
            (JobEvent::Begin(id), None) => {
                let framer = Framer::start(*id, &mut self.buffer);
                let (file, _) = self.open.insert((CaptureFile::create(&self.path)?, framer));
                file.write(&self.buffer)?;
                self.tally.bytes = Preamble::LEN as u64;
            }
            (JobEvent::Frame(frame, payload), Some((file, framer))) => {
                framer.push_frame(frame, &mut self.buffer);
                file.write(&self.buffer)?;
                self.tally.count(frame.header.kind, payload);
            }
            _ => {}
        }
        Ok(())
    }

    /// Returns the totals of what has been written so far, or `None` before the capture begins.
    pub fn tally(&self) -> Option<&CaptureSummary> {
        self.open.is_some().then_some(&self.tally)
    }

    /// Closes the capture, and returns its totals. Returns `None` if it never began.
    pub fn finish(self) -> Option<CaptureSummary> {
        self.open?.0.close(&self.tally);
        Some(self.tally)
    }
}
