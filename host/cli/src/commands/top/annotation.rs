//! The annotation of one function, as lines of text.

use std::collections::HashMap;

use coretrail_analysis::profile::Function;
use coretrail_decode::FileOffset;
use coretrail_format::text::Plain;
use coretrail_recording::{Input, Metric, live};

use crate::render;

/// Annotates `function`. If `weights` are given, they replace the counts of `input`, which holds
/// only the latest interval.
pub fn listing(
    input: &Input,
    function: &Function,
    metric: Metric,
    weights: Option<HashMap<FileOffset, f64>>,
) -> Vec<String> {
    let mut annotation = live::annotate(input, function, metric);
    if let Some((weights, image)) = weights.zip(function.image.map(|id| input.images.get(id))) {
        if annotation.instructions.is_empty() {
            return vec![format!("the code of {} was not found", Plain(&function.image_path))];
        }
        let counts: HashMap<_, _> =
            weights.iter().map(|(&at, &w)| (image.shown_address(at), w as u64)).collect();
        for instruction in &mut annotation.instructions {
            instruction.count = counts.get(&instruction.address).copied().unwrap_or(0);
            instruction.weight = instruction.count;
        }
        for line in &mut annotation.lines {
            let of_line = annotation.instructions.iter().filter(|instruction| {
                let origin = instruction.source.first();
                origin.is_some_and(|origin| (&origin.file, origin.line) == (&line.file, line.line))
            });
            line.own = of_line.map(|instruction| instruction.count).sum();
        }
        annotation.own = counts.values().sum();
    }
    let mut text = Vec::new();
    render::annotation::write(&mut text, input, &annotation, "in the latest interval")
        .expect("writing to memory cannot fail");
    String::from_utf8_lossy(&text).lines().map(Into::into).collect()
}
