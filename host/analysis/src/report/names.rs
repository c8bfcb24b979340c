//! Reports the parts of a profile that have no names.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

use coretrail_code::images::Image;
use coretrail_decode::ImageId;
use coretrail_format::{Finding, FindingCode, text::some_of};
use coretrail_input::{Input, model::Metric};

use crate::profile::Profile;

/// The share of a profile from which code without names is reported.
const NOTICEABLE: f64 = 0.05;
/// An image with less than this share is not listed.
const LISTED: f64 = 0.005;

/// The shares of one metric that lie in an image's code without names.
#[derive(Clone, Copy, Default)]
struct UnnamedShares {
    own: f64,
    /// The largest total of a function, in an image that was not found.
    called: f64,
}

/// Returns `symbols-missing` if a noticeable share of `profiles` has no names.
pub(super) fn symbols_missing(input: &Input, profiles: [&Profile; 2]) -> Option<Finding> {
    let mut worst: BTreeMap<ImageId, UnnamedShares> = BTreeMap::new();
    for images in profiles.into_iter().flat_map(|profile| unnamed_shares(input, profile)) {
        let own: f64 = images.values().map(|shares| shares.own).sum();
        for (image, shares) in images {
            if own >= NOTICEABLE && shares.own >= LISTED || shares.called >= NOTICEABLE {
                let kept = worst.entry(image).or_default();
                kept.own = kept.own.max(shares.own);
                kept.called = kept.called.max(shares.called);
            }
        }
    }
    let mut worst: Vec<(&Image, UnnamedShares)> =
        worst.into_iter().map(|(id, shares)| (input.images.get(id), shares)).collect();
    worst.sort_by_key(|(_, shares)| Reverse(shares.own.to_bits()));
    let describe = |(image, shares): &(&Image, UnnamedShares)| match shares.own > 0.0 {
        true => format!("{} ({:.1}%)", image.describe(), shares.own * 100.0),
        false => format!("{} (not found, and seen only as a caller)", image.describe()),
    };
    let mut remedies = Vec::new();
    for remedy in worst.iter().map(|(image, _)| remedy(input, image)) {
        if !remedies.contains(&remedy) {
            remedies.push(remedy);
        }
    }
    (!worst.is_empty()).then(|| {
        let message = format!(
            "a part of the profile is in code without names: {}",
            some_of(worst.iter().map(describe))
        );
        Finding::new(FindingCode::SymbolsMissing, message, remedies.join("; "))
    })
}

/// If inlined functions were asked for, this names the busy images that do not describe theirs.
pub(super) fn inlining_unknown(input: &Input, profiles: [&Profile; 2]) -> Option<Finding> {
    let mut images = BTreeSet::new();
    for profile in profiles.into_iter().filter(|_| input.shows_inlined) {
        let mut sums: BTreeMap<Metric, f64> = BTreeMap::new();
        let mut parts: BTreeMap<(Metric, Option<ImageId>), f64> = BTreeMap::new();
        for row in &profile.rows {
            let image = profile.functions[row.function].image;
            *sums.entry(row.metric).or_default() += row.counts.own as f64;
            *parts.entry((row.metric, image)).or_default() += row.counts.own as f64;
        }
        parts.retain(|(metric, _), part| *part > sums[metric] * NOTICEABLE);
        images.extend(parts.into_keys().filter_map(|(_, image)| image));
    }
    let images = images.into_iter().map(|id| input.images.get(id));
    let bare = images.filter(|image| !image.is_anonymous() && image.lines().is_none());
    let bare: Vec<String> = bare.map(Image::describe).collect();
    (!bare.is_empty()).then(|| {
        let message = format!(
            "inlined functions are not shown for code without debug information: {}",
            some_of(bare)
        );
        let fix = "build with -g, pass the debug files with --symfs, or set DEBUGINFOD_URLS";
        Finding::new(FindingCode::DwarfMissing, message, fix)
    })
}

/// Returns the shares of each image, for each metric of `profile`.
fn unnamed_shares(
    input: &Input,
    profile: &Profile,
) -> impl Iterator<Item = BTreeMap<ImageId, UnnamedShares>> + use<> {
    let mut sums: BTreeMap<Metric, u64> = BTreeMap::new();
    let mut unnamed: BTreeMap<_, (u64, u64)> = BTreeMap::new();
    for row in &profile.rows {
        let sum = sums.entry(row.metric).or_default();
        *sum = sum.saturating_add(row.counts.own);
        let function = &profile.functions[row.function];
        if let Some(image) = function.image.filter(|_| !function.is_named()) {
            let (own, total) = unnamed.entry((row.metric, image, row.function)).or_default();
            *own = own.saturating_add(row.counts.own);
            *total = total.saturating_add(row.counts.total);
        }
    }
    let mut metrics: BTreeMap<Metric, BTreeMap<ImageId, UnnamedShares>> = BTreeMap::new();
    for ((metric, image, _), (own, total)) in unnamed {
        let share = |count: u64| count as f64 / sums[&metric].max(1) as f64;
        let shares = metrics.entry(metric).or_default().entry(image).or_default();
        shares.own += share(own);
        if input.images.get(image).code().is_none() {
            shares.called = shares.called.max(share(total));
        }
    }
    metrics.into_values()
}

fn remedy(input: &Input, image: &Image) -> &'static str {
    if image.is_kernel() {
        "for the kernel, pass --kallsyms with the device's /proc/kallsyms as root reads it, or \
         pass --vmlinux"
    } else if image.is_anonymous() {
        "for generated code, make the runtime write /tmp/perf-PID.map (node --perf-basic-prof, \
         java -XX:+DumpPerfMapAtExit), and record again or pass its folder with --symfs"
    } else if image.code().is_none() {
        input.kind.remedy_for_missing_code()
    } else if image.machine().is_none() {
        "for a dump of memory, pass the program that it holds with --elf"
    } else if image.known_build_id().is_empty() {
        "for a file without a build ID, pass --symfs with a folder that holds its unstripped copy \
         under the same name"
    } else {
        "pass --symfs with a folder that holds the unstripped or debug files of those builds, or \
         set DEBUGINFOD_URLS to a server that has them, such as the distribution's"
    }
}
