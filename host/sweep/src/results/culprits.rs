//! Finds the functions behind the regression of a series that has captures.

use std::path::Path;

use coretrail_recording::{
    ComparisonRequest, ComparisonSide, Filter, NO_PROGRESS, OpenOptions, Recording, compare,
};

use super::Series;
use crate::matrix::TRACED_INSTRUCTIONS;

/// A regression names at most this many functions.
const FUNCTIONS_LISTED: usize = 5;

/// Only this many regressions get a page, because each can take megabytes.
const MOST_PAGES: usize = 20;

/// Compares the captures of the median runs, and adds the functions that grew most to the series'
/// comparison, with a page to explore them. `rank` counts the regressions before this one, and
/// `folders` are those of the baseline and of the series.
///
/// It adds nothing if a capture is absent, as it is when only the results of a baseline were kept.
pub(super) fn explain(series: &mut Series, rank: usize, folders: [&Path; 2]) -> Option<()> {
    let comparison = series.comparison.as_mut()?;
    let open = |folder: &Path, capture: &Option<String>| {
        Recording::open(&folder.join(capture.as_ref()?), &OpenOptions::default(), NO_PROGRESS).ok()
    };
    let before = open(folders[0], &comparison.baseline_capture)?;
    let after = open(folders[1], &series.median_capture)?;
    let filter = &Filter::default();
    let labels = ["the baseline", &format!("{} on {}", series.cell.setting(), series.cell.device)];
    let sides = [(&before, labels[0]), (&after, labels[1])]
        .map(|(recording, label)| ComparisonSide { label, recording, filter });
    let event = Some(series.event.clone()).filter(|event| event != TRACED_INSTRUCTIONS);
    let request = ComparisonRequest { event, ..ComparisonRequest::default() };
    let compared = compare(sides, &request, NO_PROGRESS).ok()?;
    if rank < MOST_PAGES && compared.write_html(&mut comparison.page_content, labels).is_ok() {
        comparison.page = Some(format!("regression-{}.html", rank + 1));
    }
    let changes = compared.diff.functions.into_iter();
    comparison.functions = changes.filter(|it| it.delta > 0).take(FUNCTIONS_LISTED).collect();
    Some(())
}
