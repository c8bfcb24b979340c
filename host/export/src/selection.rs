//! Chooses the images that an export is about.

use std::collections::BTreeMap;

use coretrail_analysis::profile::FlowCounts;
use coretrail_code::images::Image;
use coretrail_decode::ImageId;
use coretrail_format::{
    Failure,
    text::{hex, some_of},
};
use coretrail_input::Input;

/// Returns the images in which something ran, with the busiest first. If `name` is given, it
/// returns only the images that have that path, base name or build ID.
pub fn images_named(
    input: &Input,
    flow: &FlowCounts,
    name: Option<&str>,
) -> Result<Vec<ImageId>, Failure> {
    let mut weights: BTreeMap<ImageId, u64> = BTreeMap::new();
    // Counts may have either list or both, and each tells about how much code ran.
    let ranges = flow.ranges.iter().map(|(&((id, first), last), &n)| (id, n, last.0 - first.0 + 1));
    let blocks = flow.blocks.iter().filter(|_| flow.ranges.is_empty());
    let blocks = blocks.map(|it| (it.block.image, it.taken + it.not_taken, it.block.len.into()));
    for (image, count, bytes) in ranges.chain(blocks) {
        let weight = weights.entry(image).or_default();
        *weight = weight.saturating_add(count.saturating_mul(bytes));
    }
    for &((image, _), _) in flow.branches.keys() {
        weights.entry(image).or_default();
    }
    let mut all: Vec<ImageId> = weights.keys().copied().collect();
    all.sort_by_key(|id| std::cmp::Reverse(weights[id]));
    let Some(name) = name else { return Ok(all) };

    let matching = |matches: &dyn Fn(&Image) -> bool| {
        let found = all.iter().copied().filter(|&id| matches(input.images.get(id)));
        Some(found.collect::<Vec<_>>()).filter(|found| !found.is_empty())
    };
    // Comparing base names lets the user give the binary's path on the host, too.
    let base = name.rsplit(['/', '\\']).next().unwrap_or(name);
    let build = input.builds.iter().find(|(_, label)| *label == name).map(|(&id, _)| vec![id]);
    let exact =
        build.or_else(|| matching(&|image| image.path == name || hex(&image.build_id) == name));
    exact.or_else(|| matching(&|image| image.name() == base)).ok_or_else(|| {
        let cause =
            format!("nothing ran in an image named {name}; the input has {}", paths(input, &all));
        Failure::new(cause, "pass one of those to --image")
    })
}

/// Returns whether an image is the command that was recorded.
pub(crate) fn is_command(input: &Input, id: ImageId) -> bool {
    let program = input.session.command.first().and_then(|path| path.rsplit('/').next());
    Some(input.images.get(id).name()) == program
}

/// Returns the image that the user most likely means: the recorded command, or else the first
/// image.
pub(crate) fn likeliest(input: &Input, images: &[ImageId]) -> Option<ImageId> {
    images.iter().find(|&&id| is_command(input, id)).or(images.first()).copied()
}

/// Lists images for a message. Images that have the same path are shown with their build IDs.
pub(crate) fn paths(input: &Input, images: &[ImageId]) -> String {
    let all = || images.iter().map(|&id| input.images.get(id));
    let mut builds = BTreeMap::<&str, usize>::new();
    all().for_each(|image| *builds.entry(&image.path).or_default() += 1);
    let is_alone = |image: &Image| builds[image.path.as_str()] == 1;
    some_of(all().map(|it| if is_alone(it) { it.path.clone() } else { it.describe() }))
}
