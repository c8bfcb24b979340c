//! Reads and writes the counts files of `coretrail merge`, and opens counts as an input.

mod check;
mod file;

use std::{collections::BTreeMap, sync::Arc};

use coretrail_code::{
    elf::{Anchor, ElfAddress},
    images::{Images, PortableImage},
    symbols::Symbol,
};
use coretrail_decode::FileOffset;
use coretrail_format::{
    Finding, FindingCode,
    text::{Count, counted, some_of},
};

pub(crate) use file::is_counts;
pub use file::{read, write};

use crate::model::{
    EventTotal, Input, InputKind, SampledEvent, Trace,
    counts::{CountedFinding, CountedImage, MergedCounts, StoredAnchor},
};

/// Makes an input of `counts`. `images` must be empty, and says where to look for more debug
/// information.
pub fn open(counts: MergedCounts, images: Images) -> Input {
    let mut input = Input::new(InputKind::Counts, images);
    let mut numbered: Vec<_> = counts.images.iter().collect();
    numbered.sort_by_key(|(_, image)| image.number);
    for (identity, image) in numbered {
        let path = image.paths.first().cloned().unwrap_or_default();
        let symbol = |(&start, (end, name)): (&u64, &(u64, String))| {
            Symbol::new(FileOffset(start), FileOffset(*end), name)
        };
        let symbols = image.symbols.iter().map(symbol).collect();
        input.images.add_portable(path, identity.build_id.clone(), portable(image), symbols);
    }
    input.session.command = counts.command.clone().unwrap_or_default();
    input.trace = counts.trace.is_some().then(Trace::default);
    for (name, event) in &counts.events {
        let frames = || event.stacks.0.values();
        let name = name.clone();
        input.samples.events.push(SampledEvent {
            has_operations: false,
            name,
            lost: event.lost,
            throttled: event.throttled,
        });
        input.samples.summary.by_event.push(EventTotal {
            samples: frames().map(|frame| frame.samples).fold(0, u64::saturating_add),
            period: frames().map(|frame| frame.weight).fold(0, u64::saturating_add),
        });
        input.samples.summary.has_stacks |= event.stacks.0.keys().any(|key| key.parent != 0);
    }
    let builds = counts.images.values().filter_map(|image| {
        Some((coretrail_decode::ImageId(image.number), counts.build_label(image.number)?))
    });
    input.builds = builds.collect();
    input.findings.extend(left_out(&counts));
    input.findings.extend(mixed_builds(&input));
    for (code, CountedFinding { inputs, example: [name, message, fix] }) in &counts.findings {
        let share = format!("{} of {}", Count(*inputs), counted(counts.inputs, "recording"));
        let which = if *inputs == 1 { name.clone() } else { format!("{share}, such as {name}") };
        input.findings.push(Finding::new(code.clone(), format!("in {which}: {message}"), fix));
    }
    input.counts = Some(Arc::new(counts));
    input
}

fn portable(image: &CountedImage) -> PortableImage {
    PortableImage {
        content: Some(image.content.clone()).filter(|content| !content.is_empty()),
        bare: image.bare,
        anchor: image.anchor.clone().map(|anchor| match anchor {
            StoredAnchor::Address(at, address) => {
                Anchor::Address(FileOffset(at), ElfAddress(address))
            }
            StoredAnchor::Symbol(at, name) => Anchor::Symbol(FileOffset(at), name),
            StoredAnchor::Unknown => Anchor::Unknown,
        }),
    }
}

fn left_out(counts: &MergedCounts) -> Option<Finding> {
    let mut names = Vec::from_iter(counts.left_out_names.iter().cloned()).join(", ");
    if let more @ 1.. = counts.left_out.saturating_sub(counts.left_out_names.len() as u64) {
        names += &format!(" and {} more", Count(more));
    }
    let message =
        format!("the counts leave out {}: {names}", counted(counts.left_out, "failed run"));
    let fix = "make those runs again, or pass --keep-failed with the recordings to count them too";
    (counts.left_out > 0).then(|| Finding::new(FindingCode::InputsLeftOut, message, fix))
}

fn mixed_builds(input: &Input) -> Option<Finding> {
    let mut builds = BTreeMap::<&str, Vec<String>>::new();
    for (&id, label) in &input.builds {
        // Generated code differs from run to run, which is no mistake of the user's.
        let image = input.images.get(id);
        if !image.is_anonymous() {
            builds.entry(&image.path).or_default().push(label.clone());
        }
    }
    let describe = |(path, labels): (_, Vec<String>)| format!("{path} ({})", some_of(labels));
    (!builds.is_empty()).then(|| {
        let list = some_of(builds.into_iter().map(describe));
        Finding::new(
            FindingCode::BuildsMixed,
            format!("the inputs ran different builds of one path, which are counted apart: {list}"),
            "pass only the recordings of one build, or give an export the build with --image",
        )
    })
}
