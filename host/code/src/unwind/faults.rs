//! Counts the stacks that are incomplete or doubtful, and says what would make them whole.

use std::collections::{BTreeMap, BTreeSet};

use coretrail_decode::ImageId;
use coretrail_format::{
    Finding, FindingCode,
    text::{Count, counted, some_of},
};

use super::{Cut, FrameMark, SampledStack};
use crate::images::Images;

/// How many samples have each kind of fault in their stack.
#[derive(Clone, Debug, Default)]
pub struct StackFaults {
    cut: BTreeMap<Cut, u64>,
    /// The samples with a guessed frame, by the first image that needed a guess.
    guessed: BTreeMap<ImageId, u64>,
}

/// The faults that have one cause and one remedy, and that differ only in their image.
#[derive(Default)]
struct Group {
    samples: u64,
    images: Vec<(u64, ImageId)>,
}

impl StackFaults {
    /// Counts a stack that this many samples have.
    pub fn add(&mut self, stack: &SampledStack, samples: u64) {
        if let Some(cut) = stack.cut {
            *self.cut.entry(cut).or_default() += samples;
        }
        let guessed = stack.marks.iter().find_map(|(_, mark)| match mark {
            FrameMark::Guessed(image) => Some(*image),
            FrameMark::Exact => None,
        });
        if let Some(image) = guessed {
            *self.guessed.entry(image).or_default() += samples;
        }
    }

    /// Returns a finding for each cause, with the most frequent first. `all` is the number of
    /// samples.
    pub fn findings(&self, images: &Images, all: u64) -> Vec<Finding> {
        let cut = self.cut.iter().map(|(&cut, &samples)| (FindingCode::StacksCut, cut, samples));
        let guessed = self.guessed.iter();
        let guessed =
            guessed.map(|(&it, &count)| (FindingCode::StacksGuessed, Cut::NoTable(it), count));
        let mut groups: Vec<(_, Group)> = Vec::new();
        for (code, cause, samples) in cut.chain(guessed) {
            let key = (code, explain(cause, images));
            let place = groups.iter().position(|(other, _)| *other == key).unwrap_or_else(|| {
                groups.push((key, Group::default()));
                groups.len() - 1
            });
            let group = &mut groups[place].1;
            group.samples += samples;
            if let Cut::NoTable(image) | Cut::WrongTable(image) = cause {
                group.images.push((samples, image));
            }
        }
        groups.sort_by_key(|(_, group)| std::cmp::Reverse(group.samples));
        let finding = |((code, (cause, fix)), mut group): ((FindingCode, (&str, &str)), Group)| {
            let effect = match code {
                FindingCode::StacksCut => {
                    "stop short of their outermost frame, so outer functions' totals are too low"
                }
                _ => "have a caller that was found without an unwind table, so they may skip one",
            };
            let (count, all) = (Count(group.samples), counted(all, "stack"));
            let mut message = format!("{count} of {all} {effect}: {cause}");
            group.images.sort_by(|a, b| b.cmp(a));
            if !group.images.is_empty() {
                let names = group.images.iter().map(|&(_, image)| images.get(image).describe());
                // Each function of a jitdump is an image with the path of that file.
                let mut seen = BTreeSet::new();
                let names = names.filter(|name| seen.insert(name.clone()));
                message = format!("{message} {}", some_of(names));
            }
            Finding::new(code, message, fix)
        };
        groups.into_iter().map(finding).collect()
    }
}

/// Returns the cause of a fault and its remedy. If the fault is in an image, the cause ends so that
/// the image's name can follow.
fn explain(cut: Cut, images: &Images) -> (&'static str, &'static str) {
    const FRAME_POINTERS: &str = "build with -fno-omit-frame-pointer, and record with -g";
    match cut {
        Cut::KernelLimit => (
            "the kernel stopped following frame pointers",
            "raise kernel.perf_event_max_stack, or record with --call-graph dwarf,64K",
        ),
        Cut::BranchStackFull => (
            "they filled the CPU's branch stack",
            "record with -g or --call-graph dwarf, which reach deeper",
        ),
        Cut::CopyEnded => (
            "they go on beyond the part of the stack that was copied",
            "copy more, with --call-graph dwarf,32K or dwarf,64K; for still deeper stacks, build \
             with -fno-omit-frame-pointer and record with -g",
        ),
        Cut::OtherStack => (
            "they go on in another stack, as from a signal handler's own stack or a coroutine's",
            FRAME_POINTERS,
        ),
        Cut::MissingRegister => (
            "a register that the unwind table needs was not recorded",
            "record again with this version of coretrail, or with perf without --user-regs",
        ),
        Cut::Unmapped => (
            "they reach an address at which the recording has no mapping",
            "if records were lost, sample less often (-F, -c); otherwise record with -g",
        ),
        Cut::Unsupported => {
            ("only little-endian Arm and x86 stacks can be unwound", FRAME_POINTERS)
        }
        Cut::WrongTable(_) => ("the unwind table does not lead to a caller in", FRAME_POINTERS),
        Cut::NoTable(image) if images.get(image).machine().is_some() => (
            "there is code without an unwind table in",
            "pass --symfs with a copy that has .debug_frame, or build with \
             -fasynchronous-unwind-tables; assembly needs .cfi directives",
        ),
        Cut::NoTable(image)
            if images.get(image).is_anonymous() || images.get(image).code().is_some() =>
        {
            (
                "there is generated code, which has no unwind table, in",
                "none is needed if the runtime keeps frame pointers; for Java, pass \
             -XX:+PreserveFramePointer",
            )
        }
        Cut::NoTable(_) => (
            "no file with the unwind table was found for",
            "pass --symfs with the folder that holds the file",
        ),
    }
}
