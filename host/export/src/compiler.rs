//! Writes profiles for optimizers. A profile holds the taken branches of one image, and the ranges
//! of instructions that ran between them.
//!
//! Each tool measures addresses from a different base. If it gets addresses from the wrong base, it
//! writes an empty profile and reports no error.

use std::fmt::{self, Write};

use coretrail_analysis::profile::FlowCounts;
use coretrail_code::{images::Image, symbols::SymbolKind};
use coretrail_decode::{FileOffset, ImageId};
use coretrail_format::{Failure, Finding, FindingCode};
use coretrail_input::Input;
use coretrail_jobs::side_by_side;

use crate::selection::{images_named, is_command, likeliest, paths};

/// llvm-profgen rounds the address of the executable segment down to a multiple of this, whatever
/// the page size of the device is.
const PROFGEN_PAGE: u64 = 0x1000;

/// A tool that optimizes a program with the help of a profile.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Optimizer {
    /// `create_llvm_prof --profiler=text` and `create_gcov`, which take file offsets.
    AutoFdo,
    /// `llvm-profgen --unsymbolized-profile`, which takes offsets from the executable segment.
    LlvmProfgen,
    /// `perf2bolt --pa`, which takes link-time addresses.
    Bolt,
}

impl Optimizer {
    /// Chooses the image to export. Among the images that this format can use and that match
    /// `name`, it takes the only one that has a line table, or else the recorded command.
    pub fn choose(
        self,
        input: &Input,
        flow: &FlowCounts,
        name: Option<&str>,
    ) -> Result<ImageId, Failure> {
        let all = images_named(input, flow, name)?;
        let usable = |id: &ImageId| self.check(input, input.images.get(*id)).is_ok();
        let usable: Vec<ImageId> = all.iter().copied().filter(usable).collect();
        let only = |test: &dyn Fn(ImageId) -> bool| {
            let mut passing = usable.iter().copied().filter(|&id| test(id));
            passing.next().filter(|_| passing.next().is_none())
        };
        let has_lines = |id| self != Self::Bolt && input.images.get(id).lines().is_some();
        let likely = only(&|id| is_command(input, id) && has_lines(id))
            .or_else(|| only(&has_lines))
            .or_else(|| only(&|id| is_command(input, id)));
        match (&usable[..], likely, likeliest(input, &all)) {
            (&[only], ..) | (_, Some(only), _) => Ok(only),
            ([], _, Some(meant)) => self.check(input, input.images.get(meant)).map(|()| meant),
            _ => Err(Failure::usage(
                format!(
                    "this format describes one binary, but the input has {}",
                    paths(input, &usable)
                ),
                "choose one with --image",
            )),
        }
    }

    fn check(self, input: &Input, image: &Image) -> Result<(), Failure> {
        if image.segments().is_empty() || image.code().is_none() {
            let cause = format!("the ELF file of {} was not found", image.describe());
            Err(Failure::new(cause, input.kind.remedy_for_missing_code()))
        } else {
            Ok(())
        }
    }

    /// Returns a finding if the tool would make an empty profile from the image's debug
    /// information.
    pub fn warning(self, image: &Image) -> Option<Finding> {
        let path = &image.path;
        let (message, fix) = match (self, image.lines().map(|lines| lines.dwarf_version())) {
            (Self::AutoFdo | Self::LlvmProfgen, None) => (
                format!(
                    "{path} has no line table here; the counts were exported, but the tool makes \
                     an empty profile from a binary without one"
                ),
                "give the tool the unstripped binary of this same build, or build with -g",
            ),
            (Self::AutoFdo, Some(version @ 5..)) => (
                format!(
                    "{path} has DWARF {version}, from which AutoFDO 0.19 makes an empty profile \
                     without any error"
                ),
                "build with -gdwarf-4, use a newer AutoFDO, or export --to llvm-profgen",
            ),
            _ => return None,
        };
        Some(Finding::new(FindingCode::DwarfUnsuitable, message, fix))
    }

    /// Returns the profile of the image `id`, in the tool's text format. It uses up to `jobs` threads.
    pub fn profile(self, input: &Input, flow: &FlowCounts, id: ImageId, jobs: usize) -> String {
        let image = input.images.get(id);
        let text = image.segments().iter().find(|segment| segment.executable);
        let base = text.map_or(0, |text| text.address.0 & !(PROFGEN_PAGE - 1));
        let address = |offset: FileOffset| match self {
            Self::AutoFdo => Some(offset.0),
            Self::LlvmProfgen => image.elf_address(offset)?.0.checked_sub(base),
            Self::Bolt => Some(image.elf_address(offset)?.0),
        };
        let symbol_at = |offset| image.symbols().at(offset);
        // BOLT cannot follow a range through the PLT, and it would conclude that it has the wrong
        // binary.
        let is_left_out =
            |at| self == Self::Bolt && symbol_at(at).is_some_and(|it| it.kind == SymbolKind::Plt);
        let ranges =
            flow.ranges.iter().filter(|(((image, at), _), _)| *image == id && !is_left_out(*at));
        let ranges = ranges.filter_map(|(&((_, first), last), &count)| {
            Some((address(first)?, address(last)?, count))
        });
        // This is how each tool writes an address in another image. AutoFDO has no way to write
        // one.
        let outside = match self {
            Self::AutoFdo => None,
            Self::LlvmProfgen => Some(Origin::At(1_u64.wrapping_sub(base))),
            Self::Bolt => Some(Origin::Outside),
        };
        let branches = flow.branches.iter().filter(|((_, to), _)| to.0 == id);
        let branches = branches.filter_map(|(&((image, from), (_, to)), &counts)| {
            let is_entry = || symbol_at(to).is_some_and(|symbol| symbol.start == to);
            let from = match image == id {
                true => Origin::At(address(from)?),
                false => outside.filter(|_| is_entry())?,
            };
            Some((from, address(to)?, counts))
        });
        let range_lines = || {
            lines(ranges, |text, (first, last, count)| match self {
                Self::Bolt => writeln!(text, "F {first:x} {last:x} {count}"),
                _ => writeln!(text, "{first:x}-{last:x}:{count}"),
            })
        };
        let branch_lines = || {
            lines(branches, |text, (from, to, (count, mispredicted))| match self {
                Self::Bolt => writeln!(text, "B {from} {to:x} {count} {mispredicted}"),
                _ => writeln!(text, "{from}->{to:x}:{count}"),
            })
        };
        let ((range_count, ranges), (branch_count, branches)) =
            side_by_side(jobs, range_lines, branch_lines);
        match self {
            Self::Bolt => branches + &ranges,
            // AutoFDO has a section for single addresses. It stays empty, because the ranges hold the
            // same information.
            Self::AutoFdo => format!("{range_count}\n{ranges}0\n{branch_count}\n{branches}"),
            Self::LlvmProfgen => format!("{range_count}\n{ranges}{branch_count}\n{branches}"),
        }
    }
}

/// Where a branch came from.
#[derive(Clone, Copy)]
enum Origin {
    At(u64),
    /// Another image, in BOLT's notation.
    Outside,
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::At(address) => fmt::LowerHex::fmt(address, f),
            Self::Outside => f.write_str("X:0"),
        }
    }
}

/// Writes a line for each item, and returns their number too.
fn lines<T>(
    items: impl Iterator<Item = T>,
    write: impl Fn(&mut String, T) -> fmt::Result,
) -> (usize, String) {
    let (mut count, mut text) = (0, String::new());
    for item in items {
        write(&mut text, item).expect("writing to a string cannot fail");
        count += 1;
    }
    (count, text)
}
