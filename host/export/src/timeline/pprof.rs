//! Writes pprof's `profile.proto`, compressed with gzip.

use std::io::{self, Write};

use coretrail_analysis::calls::{CallTree, Link, Node, TimeUnit};
use coretrail_format::text::{hex, plain};
use coretrail_input::{Input, model::Metric};
use flate2::{Compression, write::GzEncoder};
use rustc_hash::FxHashMap;

use super::{naming::label, protobuf::ProtobufMessage};

/// The fields of `Profile`.
mod field {
    pub const SAMPLE_TYPE: u32 = 1;
    pub const SAMPLE: u32 = 2;
    pub const MAPPING: u32 = 3;
    pub const LOCATION: u32 = 4;
    pub const FUNCTION: u32 = 5;
    pub const STRING: u32 = 6;
    pub const TIME: u32 = 9;
    pub const COMMENT: u32 = 13;
}

/// The fields of `ValueType`.
mod value_type {
    pub const TYPE: u32 = 1;
    pub const UNIT: u32 = 2;
}

/// The fields of `Sample`.
mod sample {
    pub const LOCATION_ID: u32 = 1;
    pub const VALUE: u32 = 2;
}

/// The fields of `Mapping`.
mod mapping {
    pub const ID: u32 = 1;
    pub const FILENAME: u32 = 5;
    pub const BUILD_ID: u32 = 6;
    pub const HAS_FUNCTIONS: u32 = 7;
}

/// The fields of `Location`.
mod location {
    pub const ID: u32 = 1;
    pub const MAPPING_ID: u32 = 2;
    pub const LINE: u32 = 4;
}

/// The fields of `Line`.
mod line {
    pub const FUNCTION_ID: u32 = 1;
}

/// The fields of `Function`.
mod function {
    pub const ID: u32 = 1;
    pub const NAME: u32 = 2;
}

/// The ID of the location and of the function that stand for missing callers.
const UNKNOWN_CALLER: u64 = 1;

/// Describes one sample type: its name, its unit, and how to get its value from a node.
type Column<'a> = (&'a str, &'a str, fn(&Node) -> u64);

/// Returns the sample types. pprof shows the last one by default.
fn columns<'a>(input: &'a Input, tree: &CallTree) -> Vec<Column<'a>> {
    if let Metric::Event(event) = tree.metric {
        let name = input.samples.event(event).name.as_str();
        let unit = if tree.metric.is_time(input) { "nanoseconds" } else { "count" };
        return vec![("samples", "count", |n| n.own.count), (name, unit, |n| n.own.weight)];
    }
    let mut columns: Vec<Column<'_>> = vec![("calls", "count", |node| node.calls)];
    if tree.has_cycles {
        columns.push(("cycles", "count", |node| node.own.cycles));
    }
    if let Some(unit) = tree.time_unit {
        let unit = if unit == TimeUnit::Ticks { "ticks" } else { "nanoseconds" };
        columns.push(("time", unit, |node| node.own.time));
        if matches!(tree.metric, Metric::OffCpu | Metric::Wall) {
            columns.push((tree.metric.name(input), unit, |node| node.own.weight));
        }
    }
    if tree.metric == Metric::Branches {
        columns.push(("branches", "count", |node| node.own.branches));
    }
    columns.push(("instructions", "count", |node| node.own.count));
    columns.sort_by_key(|(name, ..)| *name == tree.metric.name(input));
    columns
}

/// A profile that is being written. The fields of a message may come in any order, so each string
/// is written when it is first needed.
#[derive(Default)]
struct PprofProfile {
    message: ProtobufMessage,
    strings: u64,
}

impl PprofProfile {
    /// Adds `text` to the string table, and returns its index.
    fn string(&mut self, text: &str) -> u64 {
        self.message.text(field::STRING, &plain(text));
        self.strings += 1;
        self.strings - 1
    }

    /// Writes a function, and the single location that represents it.
    fn function(&mut self, id: u64, name: &str, mapping: u64) {
        let name = self.string(name);
        self.message.message(field::FUNCTION, |function| {
            _ = function.number(function::ID, id).number(function::NAME, name)
        });
        self.message.message(field::LOCATION, |location| {
            location.number(location::ID, id).number(location::MAPPING_ID, mapping);
            location.message(location::LINE, |line| _ = line.number(line::FUNCTION_ID, id));
        });
    }

    fn mapping(&mut self, id: u64, path: &str, build_id: &[u8]) {
        let path = self.string(path);
        let build_id = self.string(&hex(build_id));
        self.message.message(field::MAPPING, |mapping| {
            mapping.number(mapping::ID, id).number(mapping::FILENAME, path);
            mapping.number(mapping::BUILD_ID, build_id).number(mapping::HAS_FUNCTIONS, true);
        });
    }
}

/// Writes one pprof sample for each stack of `tree`. Its values are the instructions and calls of
/// trace, or the number and the periods of samples.
pub fn pprof(input: &Input, tree: &CallTree, out: &mut impl Write) -> io::Result<()> {
    let mut out = GzEncoder::new(out, Compression::fast());
    let mut profile = PprofProfile::default();
    profile.string("");
    profile.message.number(field::TIME, input.session.wall_time);
    let columns = columns(input, tree);
    for (name, unit, _) in &columns {
        let name = profile.string(name);
        let unit = profile.string(unit);
        profile.message.message(field::SAMPLE_TYPE, |kind| {
            kind.number(value_type::TYPE, name).number(value_type::UNIT, unit);
        });
    }
    if tree.has_cycles || tree.time_unit.is_some() {
        let comment =
            profile.string("Cycles and time are interpolated between the trace's readings.");
        profile.message.number(field::COMMENT, comment);
    }

    let location = |node: &Node| u64::from(node.function.0) + UNKNOWN_CALLER + 1;
    let mut mappings = FxHashMap::default();
    // pprof assumes that the first mapping is the program, so shared libraries go last.
    let mut functions = tree.by_function();
    functions.sort_by_key(|&(id, _)| tree.functions[id].image_name().contains(".so"));
    for (id, _) in functions {
        let function = &tree.functions[id];
        let next = mappings.len() as u64 + 1;
        let mapping = *mappings.entry(&function.image_path).or_insert_with(|| {
            let build_id = function.image.map(|image| &*input.images.get(image).build_id);
            profile.mapping(next, &function.image_path, build_id.unwrap_or_default());
            next
        });
        profile.function(u64::from(id.0) + UNKNOWN_CALLER + 1, &label(function), mapping);
    }
    profile.function(UNKNOWN_CALLER, CallTree::UNKNOWN_CALLER, 0);

    for (id, node) in tree.nodes() {
        let values = || columns.iter().map(|(.., value)| value(node).min(i64::MAX as u64));
        if values().any(|value| value > 0) {
            let frames = tree.stack(id).flat_map(|node| {
                [Some(location(node)), (node.link == Link::Unknown).then_some(UNKNOWN_CALLER)]
            });
            let sample = |sample: &mut ProtobufMessage| {
                sample
                    .packed(sample::LOCATION_ID, frames.flatten())
                    .packed(sample::VALUE, values());
            };
            profile.message.message(field::SAMPLE, sample);
        }
        if profile.message.0.len() > 64 << 10 {
            out.write_all(&profile.message.0)?;
            profile.message.0.clear();
        }
    }
    out.write_all(&profile.message.0)?;
    out.finish()?;
    Ok(())
}
