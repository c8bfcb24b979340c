//! Shows the progress of a sweep: a bar for each device on a terminal, or a line for each run in a
//! log.

use std::{cell::RefCell, collections::HashMap};

use coretrail_format::text::plain;
use coretrail_sweep::{RunStatus, runner::SweepProgress};
use indicatif::{MultiProgress, ProgressBar, ProgressStyle};

use crate::remote::tell;

const TEMPLATE: &str = "{prefix:24} {bar:20} {pos}/{len} {wide_msg}";

pub struct Display {
    all: MultiProgress,
    bars: RefCell<HashMap<String, ProgressBar>>,
}

impl Display {
    pub fn new() -> Self {
        Self { all: MultiProgress::new(), bars: RefCell::default() }
    }

    pub fn say(&self, line: &str) {
        self.all.suspend(|| tell(line));
    }

    pub fn show(&self, device: &str, progress: SweepProgress<'_>) {
        let mut bars = self.bars.borrow_mut();
        let bar = bars.entry(device.into()).or_insert_with(|| {
            let style = ProgressStyle::with_template(TEMPLATE).expect("the template is valid");
            self.all
                .add(ProgressBar::new(0).with_style(style).with_prefix(plain(device).into_owned()))
        });
        match progress {
            SweepProgress::Planned { runs, finished } => {
                bar.set_length(runs as u64);
                bar.set_position(finished as u64);
                if finished > 0 {
                    self.say(&format!("{device}: {finished} of {runs} runs are finished already"));
                }
            }
            SweepProgress::Doing(what) => bar.set_message(plain(what).into_owned()),
            SweepProgress::Note(text) => self.say(&format!("{device}: {text}")),
            SweepProgress::Started(key) => {
                bar.set_message(format!("{} #{}", plain(&key.setting()), key.repeat))
            }
            SweepProgress::Ended { run, again } => {
                bar.inc(u64::from(!again));
                bar.set_message("");
                let done = bar.position();
                let all = bar.length().unwrap_or(0);
                let name =
                    format!("{device}: [{done}/{all}] {} #{}", run.key.setting(), run.key.repeat);
                match run.status {
                    RunStatus::Ok if self.all.is_hidden() => self.say(&format!("{name}: ok")),
                    RunStatus::Ok => {}
                    // All remaining runs fail for the same reason, so only the last one is
                    // reported.
                    RunStatus::Unreachable if done < all => {}
                    RunStatus::Unreachable => {
                        self.say(&format!("{device}: unreachable: {}", run.reason))
                    }
                    status => {
                        let again = if again { "; it will be tried again" } else { "" };
                        self.say(&format!("{name}: {status}: {}{again}", run.reason));
                    }
                }
            }
        }
    }
}

impl Drop for Display {
    fn drop(&mut self) {
        self.bars.get_mut().values().for_each(ProgressBar::finish_and_clear);
    }
}
