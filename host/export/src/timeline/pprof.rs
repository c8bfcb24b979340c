//! pprof's `profile.proto`, gzipped.

use std::io::{self, Write};

use coretrail_analysis::calls::{CallTree, Link, Node, TimeUnit};
use coretrail_format::text::{hex, plain};
use coretrail_input::{Input, model::Metric};
use flate2::{Compression, write::GzEncoder};
use rustc_hash::FxHashMap;

use super::protobuf::Message;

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

/// The ID of the location and of the function that stand for missing callers.
const UNKNOWN_CALLER: u64 = 1;

/// A sample type's name and unit, and its value in a node.
type Column<'a> = (&'a str, &'a str, fn(&Node) -> u64);

/// pprof shows the last by default.
fn columns<'a>(input: &'a Input, tree: &CallTree) -> Vec<Column<'a>> {
    if let Metric::Event(event) = tree.metric {
        let name = input.samples.event(event).name.as_str();
        let is_clock = name.starts_with("cpu-clock") || name.starts_with("task-clock");
        let unit = if is_clock { "nanoseconds" } else { "count" };
        return vec![("samples", "count", |n| n.own.samples), (name, unit, |n| n.own.weight)];
    }
    let mut columns: Vec<Column<'_>> = vec![("calls", "count", |node| node.calls)];
    if tree.has_cycles {
        columns.push(("cycles", "count", |node| node.own.cycles));
    }
    if let Some(unit) = tree.time_unit {
        let unit = if unit == TimeUnit::Ticks { "ticks" } else { "nanoseconds" };
        columns.push(("time", unit, |node| node.own.time));
    }
    columns.push(("instructions", "count", |node| node.own.weight));
    columns
}

/// Fields may come in any order, so each string is written when it is first needed.
#[derive(Default)]
struct Profile {
    message: Message,
    strings: u64,
}

impl Profile {
    fn string(&mut self, text: &str) -> u64 {
        self.message.text(field::STRING, &plain(text));
        self.strings += 1;
        self.strings - 1
    }

    /// A function, and the one location in it.
    fn function(&mut self, id: u64, name: &str, mapping: u64) {
        let name = self.string(name);
        self.message
            .message(field::FUNCTION, |function| _ = function.number(1, id).number(2, name));
        self.message.message(field::LOCATION, |location| {
            location.number(1, id).number(2, mapping).message(4, |line| _ = line.number(1, id));
        });
    }

    fn mapping(&mut self, id: u64, path: &str, build_id: &[u8]) {
        const HAS_FUNCTIONS: u32 = 7;
        let (path, build_id) = (self.string(path), self.string(&hex(build_id)));
        self.message.message(field::MAPPING, |mapping| {
            mapping.number(1, id).number(5, path).number(6, build_id).number(HAS_FUNCTIONS, true);
        });
    }
}

/// A sample for each stack, with the instructions and calls of trace or the periods of samples.
pub fn pprof(input: &Input, tree: &CallTree, out: &mut impl Write) -> io::Result<()> {
    let (mut out, mut profile) = (GzEncoder::new(out, Compression::fast()), Profile::default());
    profile.string("");
    profile.message.number(field::TIME, input.session.wall_time);
    let columns = columns(input, tree);
    for (name, unit, _) in &columns {
        let (name, unit) = (profile.string(name), profile.string(unit));
        profile
            .message
            .message(field::SAMPLE_TYPE, |kind| _ = kind.number(1, name).number(2, unit));
    }
    if tree.has_cycles || tree.time_unit.is_some() {
        let comment =
            profile.string("Cycles and time are interpolated between the trace's readings.");
        profile.message.number(field::COMMENT, comment);
    }

    let location = |node: &Node| u64::from(node.function.0) + UNKNOWN_CALLER + 1;
    let mut mappings = FxHashMap::default();
    // pprof takes the first mapping for the program.
    let mut functions = tree.by_function();
    functions.sort_by_key(|&(id, _)| tree.functions[id].image_name().contains(".so"));
    for (id, _) in functions {
        let (function, next) = (&tree.functions[id], mappings.len() as u64 + 1);
        let mapping = *mappings.entry(&function.image_path).or_insert_with(|| {
            let build_id = function.image.map(|image| &*input.images.get(image).build_id);
            profile.mapping(next, &function.image_path, build_id.unwrap_or_default());
            next
        });
        profile.function(u64::from(id.0) + UNKNOWN_CALLER + 1, &super::label(function), mapping);
    }
    profile.function(UNKNOWN_CALLER, CallTree::UNKNOWN_CALLER, 0);

    for (id, node) in tree.nodes() {
        let values = || columns.iter().map(|(.., value)| value(node).min(i64::MAX as u64));
        if values().any(|value| value > 0) {
            let frames = tree.stack(id).flat_map(|node| {
                [Some(location(node)), (node.link == Link::Unknown).then_some(UNKNOWN_CALLER)]
            });
            let sample =
                |sample: &mut Message| _ = sample.packed(1, frames.flatten()).packed(2, values());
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
