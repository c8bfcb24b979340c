//! A progress bar for long passes over an input.

use std::sync::{PoisonError, RwLock};

use coretrail_input::progress::{Advance, Pass, ProgressFn};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

/// Returns the size from which a pass lasts long enough for a bar to be read.
fn worth_a_bar(phase: Pass) -> u64 {
    match phase {
        Pass::Reading => 16 << 20,
        Pass::Trace => 8 << 20,
        Pass::Samples => 4 << 20,
    }
}

fn bar(phase: Pass, bytes: u64) -> ProgressBar {
    let template = "{msg} {wide_bar} {bytes}/{total_bytes}, {bytes_per_sec}, {eta} left";
    let style = ProgressStyle::with_template(template).expect("the template is well formed");
    let doing = match phase {
        Pass::Reading => "reading",
        Pass::Trace => "decoding trace",
        Pass::Samples => "counting samples",
    };
    let bar = ProgressBar::new(bytes).with_style(style).with_finish(ProgressFinish::AndClear);
    bar.set_message(doing);
    bar
}

/// Returns a bar that counts the inputs that are being added up.
pub fn of_inputs(count: usize) -> ProgressBar {
    let template = "adding up {wide_bar} {pos}/{len} inputs, {eta} left";
    let style = ProgressStyle::with_template(template).expect("the template is well formed");
    ProgressBar::new(count as u64).with_style(style).with_finish(ProgressFinish::AndClear)
}

/// Runs `work`, showing the progress of each of its passes on standard error if that is a terminal.
pub fn show<T>(work: impl FnOnce(ProgressFn<'_>) -> T) -> T {
    let shown = RwLock::new(None);
    work(&|advance| match advance {
        Advance::Begin(phase, bytes) => {
            let mut shown = shown.write().unwrap_or_else(PoisonError::into_inner);
            // The previous bar must clear its line before the next one draws.
            *shown = None;
            *shown = (bytes >= worth_a_bar(phase)).then(|| bar(phase, bytes));
        }
        Advance::By(bytes) => {
            let shown = shown.read().unwrap_or_else(PoisonError::into_inner);
            shown.iter().for_each(|bar| bar.inc(bytes));
        }
    })
}
