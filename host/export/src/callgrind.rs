//! Writes Callgrind's profile format, which KCachegrind and `callgrind_annotate` read.
//!
//! Each instruction has its own cost. A call tree does not say from which instruction a call was
//! made, so all calls from one function to another are put on the instruction that made most of
//! them.

use std::{
    collections::{BTreeMap, HashMap},
    io::{self, Write},
};

use coretrail_analysis::{
    calls::{CallTree, Link},
    profile::{Function, FunctionId, Location},
};
use coretrail_annotate::InstructionCounts;
use coretrail_decode::{FileOffset, ImageId};
use coretrail_format::text::plain;
use coretrail_input::{Input, model::Metric};

/// Callgrind's name for an unknown file.
const UNKNOWN: &str = "???";

/// Writes the profile. `tree` and `counts` must have been made for the same metric.
pub fn write(
    input: &Input,
    tree: &CallTree,
    counts: &InstructionCounts,
    out: &mut impl Write,
) -> io::Result<()> {
    let name = tree.metric.name(input);
    let event = match tree.metric == Metric::Instructions {
        true => "Ir".into(),
        false => name.replace(|c: char| !c.is_ascii_alphanumeric(), "_"),
    };
    writeln!(out, "# callgrind format\nversion: 1\ncreator: coretrail")?;
    writeln!(out, "cmd: {}", plain(&input.session.command.join(" ")))?;
    writeln!(out, "positions: instr line\nevent: {event} : {}\nevents: {event}", plain(name))?;
    writeln!(out, "summary: {}", tree.total().weight)?;

    // For each function, the calls and the cost of each callee.
    let mut callees = BTreeMap::<FunctionId, BTreeMap<FunctionId, (u64, u64)>>::new();
    for (_, node) in tree.nodes().filter(|(_, node)| node.link != Link::Unknown) {
        let Some(parent) = node.parent else { continue };
        let sum =
            callees.entry(tree[parent].function).or_default().entry(node.function).or_default();
        sum.0 += if tree.metric.is_traced() { node.calls } else { node.total.count };
        sum.1 = sum.1.saturating_add(node.total.weight);
    }
    let mut call_sites = HashMap::<_, (u64, FileOffset)>::new();
    for (&((image, from), to), &(count, _)) in &counts.flow.branches {
        let caller = input.images.get(image).symbols().at(from).map(|it| (image, it.start));
        let busiest = call_sites.entry((caller, to)).or_default();
        *busiest = (count, from).max(*busiest);
    }

    let mut writer = Writer { input, out, numbers: HashMap::new() };
    for (id, sums) in tree.by_function() {
        let function = &tree.functions[id];
        let start = writer.position(entry(function));
        writeln!(writer.out)?;
        writer.name("ob", Kind::Image, &function.image_path)?;
        writer.name("fl", Kind::File, &start.file)?;
        writer.name("fn", Kind::Function, &function.name)?;
        let mut file = start.file.clone();
        let mut unplaced = sums.own.weight;
        for (location, count) in instructions(input, function, counts, tree.metric.is_traced()) {
            let position = writer.position(Some(location));
            writer.cost(&position, &mut file, count)?;
            unplaced = unplaced.saturating_sub(count);
        }
        if unplaced > 0 {
            writer.cost(&start, &mut file, unplaced)?;
        }
        for (&callee, &(calls, cost)) in callees.get(&id).into_iter().flatten() {
            let callee = &tree.functions[callee];
            let site = entry(callee).and_then(|to| call_sites.get(&(entry(function), to)));
            let site = function.image.zip(site.map(|&(_, from)| from)).or(entry(function));
            let site = writer.position(site);
            let target = writer.position(entry(callee));
            writer.enter_file(&site, &mut file)?;
            writer.name("cob", Kind::Image, &callee.image_path)?;
            writer.name("cfi", Kind::File, &target.file)?;
            writer.name("cfn", Kind::Function, &callee.name)?;
            // With no calls, a reader would take the next line for the caller's own cost.
            writeln!(writer.out, "calls={} {:#x} {}", calls.max(1), target.address, target.line)?;
            writer.cost(&site, &mut file, cost)?;
        }
    }
    Ok(())
}

fn entry(function: &Function) -> Option<Location> {
    Some((function.image?, function.symbol.as_ref()?.start))
}

/// Lists the counted instructions of a function. In trace, a function without a symbol stands for
/// all such code of its image.
fn instructions(
    input: &Input,
    function: &Function,
    counts: &InstructionCounts,
    is_traced: bool,
) -> Vec<(Location, u64)> {
    let Some(image): Option<ImageId> =
        function.image.filter(|_| function.symbol.is_some() || is_traced)
    else {
        return Vec::new();
    };
    let extent = function.symbol.clone().unwrap_or(FileOffset(0)..FileOffset(u64::MAX));
    let is_its =
        |at| function.symbol.is_some() || input.images.get(image).symbols().at(at).is_none();
    let counted = counts.within(image, extent).filter(|&(at, _)| is_its(at));
    counted.map(|(at, count)| ((image, at), count.weight)).collect()
}

struct Position {
    address: u64,
    file: String,
    line: u32,
}

/// Each kind of name has its own numbers.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Kind {
    Image,
    File,
    Function,
}

struct Writer<'a, W> {
    input: &'a Input,
    out: &'a mut W,
    numbers: HashMap<(Kind, String), usize>,
}

impl<W: Write> Writer<'_, W> {
    /// Returns the line of the function that holds the instruction. For inlined code, that is the
    /// line of the call, so that a function's cost stays in one file.
    fn position(&self, location: Option<Location>) -> Position {
        let place = location.map(|(id, offset)| (self.input.images.get(id), offset));
        let frame = place.and_then(|(image, offset)| image.lines()?.frames(offset).pop());
        let frame = frame.unwrap_or_default();
        Position {
            address: place.map_or(0, |(image, offset)| image.shown_address(offset)),
            file: frame.file.unwrap_or(UNKNOWN.into()),
            line: frame.line.unwrap_or(0),
        }
    }

    /// Writes a name with its number, or only the number if the name was written before.
    fn name(&mut self, key: &str, kind: Kind, name: &str) -> io::Result<()> {
        let next = self.numbers.len() + 1;
        match *self.numbers.entry((kind, name.into())).or_insert(next) {
            number if number == next => writeln!(self.out, "{key}=({number}) {}", plain(name)),
            number => writeln!(self.out, "{key}=({number})"),
        }
    }

    fn enter_file(&mut self, position: &Position, current: &mut String) -> io::Result<()> {
        if position.file != *current && position.file != UNKNOWN {
            current.clone_from(&position.file);
            self.name("fi", Kind::File, &position.file)?;
        }
        Ok(())
    }

    fn cost(&mut self, position: &Position, file: &mut String, cost: u64) -> io::Result<()> {
        self.enter_file(position, file)?;
        writeln!(self.out, "{:#x} {} {cost}", position.address, position.line)
    }
}
