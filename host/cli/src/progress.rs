//! A progress bar for long decodes.

use coretrail_analysis::{Input, model::Trace, trace::Progress};
use indicatif::{ProgressBar, ProgressStyle};

/// Less trace than this is decoded before a bar could be read.
const WORTH_A_BAR: u64 = 32 << 20;

/// Runs `decode`, showing its progress on standard error if that is a terminal.
pub fn while_decoding<T>(input: &Input, decode: impl FnOnce(Progress<'_>) -> T) -> T {
    let bytes = input.trace.as_ref().map_or(0, Trace::bytes);
    if bytes < WORTH_A_BAR {
        return decode(&|_| {});
    }
    let template = "decoding {wide_bar} {bytes}/{total_bytes}, {bytes_per_sec}, {eta} left";
    let style = ProgressStyle::with_template(template).expect("the template is well formed");
    let bar = ProgressBar::new(bytes).with_style(style);
    let result = decode(&|bytes| bar.inc(bytes));
    bar.finish_and_clear();
    result
}
