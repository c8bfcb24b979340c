//! Finds the functions behind the regression of a series that has captures.

use std::path::Path;

use coretrail_recording::{
    ComparisonRequest, ComparisonSide, Filter, NO_PROGRESS, OpenOptions, Recording, compare,
};

use super::Series;
use crate::matrix::TRACED_INSTRUCTIONS;

/// A regression names at most this many functions.
const FUNCTIONS_LISTED: usize = 5;

/// Compares the captures of the median runs, and adds the functions that grew most to the series'
/// comparison. `folders` are those of the baseline and of the series.
///
/// It adds nothing if a capture is absent, as it is when only the results of a baseline were kept.
pub(super) fn name_functions(series: &mut Series, folders: [&Path; 2]) -> Option<()> {
    let comparison = series.comparison.as_mut()?;
    let open = |folder: &Path, capture: &Option<String>| {
        Recording::open(&folder.join(capture.as_ref()?), &OpenOptions::default(), NO_PROGRESS).ok()
    };
    let before = open(folders[0], &comparison.baseline_capture)?;
    let after = open(folders[1], &series.median_capture)?;
    let filter = &Filter::default();
    let sides = [&before, &after].map(|recording| ComparisonSide { label: "", recording, filter });
    let event = Some(series.event.clone()).filter(|event| event != TRACED_INSTRUCTIONS);
    let request = ComparisonRequest { event, ..ComparisonRequest::default() };
    let changes = compare(sides, &request, NO_PROGRESS).ok()?.diff.functions.into_iter();
    comparison.functions = changes.filter(|it| it.delta > 0).take(FUNCTIONS_LISTED).collect();
    Some(())
}
