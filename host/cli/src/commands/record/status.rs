//! The line that shows how a recording is going.

use std::{
    io::{self, IsTerminal},
    time::{Duration, Instant},
};

use coretrail_format::text::{Size, counted};
use coretrail_protocol::control::{Backlog, CaptureSummary};
use indicatif::{ProgressBar, ProgressStyle};

use crate::remote::tell;

/// The time between status lines when standard error is a log, where a line cannot be overwritten.
const LOG_INTERVAL: Duration = Duration::from_secs(10);

pub struct Status {
    on_terminal: bool,
    line: Option<ProgressBar>,
    began: Instant,
    logged: Instant,
    /// Whether the command has printed part of a line, which the status line would overwrite.
    mid_line: bool,
    backlog: Backlog,
    /// The size of the capture when the run was over, and only the backlog was left to send.
    written_in_run: Option<u64>,
}

impl Status {
    pub fn new() -> Self {
        let on_terminal = io::stderr().is_terminal();
        let now = Instant::now();
        Self {
            on_terminal,
            line: None,
            began: now,
            logged: now,
            mid_line: false,
            backlog: Backlog::default(),
            written_in_run: None,
        }
    }

    pub fn begin(&mut self) {
        *self = Self::new();
    }

    pub fn note_backlog(&mut self, backlog: Backlog) {
        if backlog.is_over && !self.backlog.is_over {
            self.make_way(b"\n");
            tell(&format!(
                "The run is over; fetching {} that waited on the device",
                Size(backlog.bytes)
            ));
        }
        self.backlog = backlog;
    }

    pub fn show(&mut self, tally: &CaptureSummary) {
        if self.mid_line || (!self.on_terminal && self.logged.elapsed() < LOG_INTERVAL) {
            return;
        }
        let seconds = self.began.elapsed().as_secs_f64();
        let size = Size(tally.bytes);
        let mut text = format!("{seconds:5.1} s  {size} written");
        if self.backlog.bytes > 0 {
            text += &format!(", {} waiting", Size(self.backlog.bytes));
        }
        text += &format!(": {}", tally.contents());
        if tally.losses > 0 {
            text += &format!(", lost {}", counted(tally.losses, "time"));
        }
        if !self.on_terminal {
            self.logged = Instant::now();
            return tell(&text);
        }
        let template = if self.backlog.is_over { "{bar:30} {wide_msg}" } else { "{wide_msg}" };
        let style = || ProgressStyle::with_template(template).expect("the template is valid");
        let line = self.line.get_or_insert_with(|| ProgressBar::new_spinner().with_style(style()));
        if self.backlog.is_over {
            let fetched = tally.bytes - *self.written_in_run.get_or_insert(tally.bytes);
            line.set_length(fetched.saturating_add(self.backlog.bytes));
            line.set_position(fetched);
        }
        line.set_message(text);
    }

    /// Clears the status line before `bytes` are printed.
    pub fn make_way(&mut self, bytes: &[u8]) {
        if let Some(line) = self.line.take() {
            line.finish_and_clear();
        }
        self.mid_line = bytes.last().map_or(self.mid_line, |&last| last != b'\n');
    }

    pub fn end(mut self) {
        self.make_way(b"");
        if self.mid_line && self.on_terminal {
            tell("");
        }
    }
}
