//! Writes line, function and branch coverage. It comes from trace, so the binary needs no
//! instrumentation.

mod file;
mod image;
mod paths;

use std::path::Path;

use coretrail_analysis::profile::Profile;
use coretrail_annotate::InstructionCounts;
use coretrail_decode::ImageId;
use coretrail_format::{
    Failure, Finding, FindingCode,
    text::{counted, some_of},
};
use coretrail_input::{Input, model::Metric};

use image::Coverage;
pub use paths::SourceFilter;

use crate::selection::likeliest;

/// Returns the lcov tracefile for those of `images` that have line tables, and the findings about
/// it. It fails if that leaves no source file.
pub fn tracefile(
    input: &Input,
    counts: &InstructionCounts,
    profile: &Profile,
    images: &[ImageId],
    sources: &SourceFilter,
) -> Result<(String, Vec<Finding>), Failure> {
    let calls = profile.by_function(Metric::Instructions).into_iter().filter_map(|(id, counts)| {
        let function = &profile.functions[id];
        Some(((function.image?, function.symbol.as_ref()?.start), counts.calls))
    });
    let mut coverage = Coverage::new(input, counts, calls.collect());
    images.iter().for_each(|&id| coverage.add_image(id));
    let mut files = coverage.files;
    files.retain(|_, file| !file.lines.is_empty());
    if let Some(meant) = likeliest(input, images).filter(|_| files.is_empty()) {
        let path = &input.images.get(meant).path;
        return Err(Failure::new(
            format!("{path} has no line table, but this format counts source lines"),
            "build it with -g, or pass the folder of its unstripped copy with --symfs",
        ));
    }
    let (files, left_out): (Vec<_>, Vec<_>) = files.iter().partition(|(it, _)| sources.admits(it));
    if files.is_empty() && !left_out.is_empty() {
        let paths = some_of(left_out.iter().map(|(path, _)| path.to_string()));
        let cause = format!("no source file passes the filters; the input has {paths}");
        return Err(Failure::new(cause, "pass a part of one of those paths to --include"));
    }

    let mut text = "TN:\n".to_owned();
    let mut optimized = Vec::new();
    let mut absent = Vec::new();
    for (path, file) in files {
        file.write(path, &mut text).expect("writing to a string cannot fail");
        optimized.extend(file.is_optimized.then(|| path.to_string()));
        absent.extend((!Path::new(&**path).is_file()).then(|| path.to_string()));
    }
    let about = |paths: Vec<String>, code, what: &str, fix: &str| {
        let files = counted(paths.len() as u64, "source file");
        (!paths.is_empty())
            .then(|| Finding::new(code, format!("{what} ({files}: {})", some_of(paths)), fix))
    };
    let optimized = about(
        optimized,
        FindingCode::CoverageOptimized,
        "the code was optimized, so a line that the compiler merged with another, or \
         ran without a branch, can look covered, and one that it removed is not listed",
        "for coverage that follows the source, build without optimization, as with -O0 -g",
    );
    let absent = about(
        absent,
        FindingCode::SourceMissing,
        "the tracefile names sources that are not on this machine, at which genhtml stops",
        "choose the files with --include or --exclude, or run genhtml where the sources are",
    );
    Ok((text, optimized.into_iter().chain(absent).collect()))
}
