//! `dump --ranges`.

use std::io::{self, Write};

use coretrail_analysis::profile::Functions;
use coretrail_decode::{Block, Event};
use coretrail_format::text::plain;
use coretrail_recording::{ExecutedRange, FlowItem, Input, ListingEnd, Recording};

/// Writes a line for each executed range, and a comment line for each event.
pub fn write(out: &mut impl Write, recording: &Recording) -> io::Result<ListingEnd> {
    let input = recording.input();
    let sources = input.trace.iter().flat_map(|trace| &trace.sources);
    let names: Vec<_> = sources.map(|source| plain(&source.name)).collect();
    let mut functions = Functions::default();
    // The last column of a block's lines never changes, so it is made once for each block.
    let mut labels: Vec<Option<String>> = Vec::new();
    recording.ranges(|item| match item {
        FlowItem::Range(ExecutedRange { source, scope, start, end, block, block_id, assumed }) => {
            if labels.len() <= block_id.index() {
                labels.resize(block_id.index() + 1, None);
            }
            let label =
                labels[block_id.index()].get_or_insert_with(|| label(input, &mut functions, block));
            let name = &names[source.0];
            let count = block.instructions;
            let mark = if assumed { " assumed" } else { "" };
            match scope.thread.map(|id| input.tasks.thread(id).tid) {
                Some(tid) => writeln!(out, "{name} {start:x} {end:x} {count} {tid} {label}{mark}"),
                None => writeln!(out, "{name} {start:x} {end:x} {count} - {label}{mark}"),
            }
        }
        FlowItem::Event(source, event) => {
            note(event).map_or(Ok(()), |note| writeln!(out, "# {} {note}", names[source.0]))
        }
    })
}

/// Names the start of `block`. The name is one word in angle brackets, so that a script cannot
/// confuse it with the `assumed` mark.
fn label(input: &Input, functions: &mut Functions, block: &Block) -> String {
    let function = functions.traced(&input.images, block.image, block.offset);
    let function = &functions[function];
    let label = match function.symbol.as_ref().filter(|_| function.is_named()) {
        Some(symbol) => format!("<{}+{:#x}>", function.name, block.offset.0 - symbol.start.0),
        None => format!("<{}+{}>", function.image_name(), block.offset),
    };
    plain(&label).replace(char::is_whitespace, "_")
}

fn note(event: Event) -> Option<String> {
    let at = |label: &str| {
        event.stopped_at().map_or(String::new(), |address| format!(" {label}={address}"))
    };
    let number = |value: Option<u32>| value.map_or("unknown".into(), |value| value.to_string());
    Some(match event {
        Event::Gap(gap) => format!("gap {} offset={:#x}{}", gap.reason, gap.offset, at("address")),
        Event::Context(context) => format!("context {context}"),
        Event::TraceOn { .. } => "trace-on".into(),
        Event::Exception { number: kind, .. } => format!("exception {kind}{}", at("return")),
        Event::ExceptionReturn => "exception-return".into(),
        Event::Timestamp { value, cycles: None } => format!("timestamp {value}"),
        Event::Timestamp { value, cycles: count } => {
            format!("timestamp {value} cycles={}", number(count))
        }
        Event::TimestampMarker => "timestamp-marker".into(),
        Event::Cycles(count) => format!("cycles {}", number(count)),
        Event::UnknownPath { instructions, .. } => {
            format!("unknown-path instructions={}{}", number(instructions), at("from"))
        }
        Event::Redirect { from, to } => format!("redirect from={from} to={to}"),
        Event::Transaction(step) => format!("transaction {}", format!("{step:?}").to_lowercase()),
        Event::Instrumentation { el, value } => format!("instrumentation EL{el} {value:#x}"),
        Event::TraceEvent(bits) => format!("event {bits:#x}"),
        Event::End { .. } => "end-of-chunk".into(),
        _ => return None,
    })
}
