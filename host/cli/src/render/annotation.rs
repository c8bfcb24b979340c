//! An annotated function as text.

use std::io::{self, Write};

use coretrail_analysis::report::{Unit, accuracy};
use coretrail_annotate::{AnnotatedInstruction, Annotation, SourcePosition};
use coretrail_format::text::{Count, Plain, counted, some_of};
use coretrail_input::Input;

use super::{Cell, Table, operations};

/// Writes the source lines, and then the instructions under the lines that they came from.
pub fn write(
    out: &mut impl Write,
    input: &Input,
    annotation: &Annotation,
    exactness: &str,
) -> io::Result<()> {
    let Annotation { name, image, event, own, metric, .. } = annotation;
    write!(out, "{} in {}: ", Plain(name), Plain(image))?;
    let unit = Unit::of(input, *metric);
    match event {
        Some(event) => write!(out, "{} of {}, weighted by period", Count(*own), Plain(event))?,
        None if unit.name() == annotation.weight => {
            write!(out, "{} ({})", unit.amount(*own), accuracy(input, *metric, exactness))?
        }
        None => write!(
            out,
            "{} of {} ({})",
            unit.amount(*own),
            annotation.weight,
            accuracy(input, *metric, exactness)
        )?,
    }
    annotation
        .ipc
        .iter()
        .try_for_each(|ipc| write!(out, ", {ipc:.2} instructions per cycle (interpolated)"))?;
    writeln!(out, "\n")?;
    if !annotation.lines.is_empty() {
        let counts =
            ["self%", "self", "executions", "samples"].into_iter().chain(operations::TEXT_COLUMNS);
        let mut table = Table::new(counts.chain(["line", "source"]));
        let latency =
            annotation.lines.iter().filter_map(|line| Some(line.sampled?.counts.latency)).sum();
        for line in &annotation.lines {
            let counts = [
                Cell::Share(line.own, *own),
                Cell::Count(line.own),
                line.executions.map(Cell::Count).into(),
                line.sampled.map(|it| Cell::Count(it.samples)).into(),
            ];
            let sampled =
                operations::text_cells(line.sampled.map(|it| (it.samples, it.counts)), latency);
            let source = [Cell::Text(place(&line.file, line.line)), line.text.as_deref().into()];
            table.push(counts.into_iter().chain(sampled).chain(source));
        }
        table.write_text(out)?;
        writeln!(out)?;
    }

    let most = annotation.instructions.iter().map(|instruction| instruction.count).max();
    let width = Count(most.unwrap_or(0)).to_string().len().max(5);
    writeln!(out, "    self%  {:>width$}  instruction", "count")?;
    let mut shown: &[SourcePosition] = &[];
    for instruction in &annotation.instructions {
        if instruction.follows_omission {
            writeln!(out, "{:indent$}...", "", indent = width + 13)?;
            shown = &[];
        }
        if let Some(origin) = instruction.source.first().filter(|_| instruction.source != shown) {
            let text = annotation.line(origin).and_then(|line| line.text.as_deref()).unwrap_or("");
            let heading = format!("{}  {}", inlining(&instruction.source), text.trim());
            writeln!(out, "{:indent$}; {}", "", Plain(heading.trim_end()), indent = width + 13)?;
            shown = &instruction.source;
        }
        let share = match instruction.weight {
            0 => String::new(),
            weight => format!("{:.2}%", weight as f64 * 100.0 / *own as f64),
        };
        let count = if instruction.count > 0 {
            Count(instruction.count).to_string()
        } else {
            String::new()
        };
        let text =
            format!("{:x}:  {:<36} {}", instruction.address, instruction.text, notes(instruction));
        writeln!(out, "{share:>9}  {count:>width$}  {}", Plain(text.trim_end()))?;
    }
    if annotation.omitted > 0 {
        let count = counted(annotation.omitted as u64, "colder instruction");
        writeln!(out, "\n  --percent-limit left out {count}")?;
    }
    Ok(())
}

fn place(file: &str, line: u32) -> String {
    format!("{}:{line}", file.rsplit('/').next().unwrap_or(file))
}

/// Describes a chain of inlined calls, such as `a.h:3 in clamp, inlined at a.c:10`.
fn inlining(origins: &[SourcePosition]) -> String {
    let describe = |(depth, origin): (usize, &SourcePosition)| match &origin.function {
        Some(function) if depth + 1 < origins.len() => {
            format!("{} in {function}", place(&origin.file, origin.line))
        }
        _ => place(&origin.file, origin.line),
    };
    origins.iter().enumerate().map(describe).collect::<Vec<_>>().join(", inlined at ")
}

fn notes(instruction: &AnnotatedInstruction) -> String {
    let mut notes = Vec::new();
    if let Some((taken, not_taken)) = instruction.taken.zip(instruction.not_taken) {
        notes.push(format!("taken {}, not taken {}", Count(taken), Count(not_taken)));
    }
    if !instruction.targets.is_empty() {
        let targets = instruction
            .targets
            .iter()
            .map(|target| format!("{} x{}", target.name, Count(target.count)));
        notes.push(format!("to {}", some_of(targets)));
    }
    notes.extend(
        instruction.cycles.map(|cycles| format!("block: {} cycles, interpolated", Count(cycles))),
    );
    notes.extend(instruction.sampled.map(|it| operations::describe(it.samples, &it.counts)));
    notes.join("; ")
}
