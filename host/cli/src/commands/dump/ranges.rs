//! `dump --ranges`.

use std::io::{self, Write};

use coretrail_analysis::{
    flow::{self, Place, Visitor},
    profile::Functions,
    report,
};
use coretrail_decode::{Edge, Event, Graph};
use coretrail_format::{
    Finding,
    text::{Plain, plain},
};
use coretrail_input::{Input, model::Trace};
use coretrail_protocol::Outcome;

pub fn write(out: &mut impl Write, input: &Input) -> io::Result<(Vec<Finding>, Outcome)> {
    let Some(trace) = &input.trace else { return Ok((Vec::new(), Outcome::Empty)) };
    let mut printer = Printer {
        out,
        input,
        trace,
        functions: Functions::default(),
        labels: Vec::new(),
        counts: vec![(0, 0); trace.sources.len()],
        result: Ok(()),
    };
    let (_, mut health) = flow::walk(input, &|_| {}, &mut printer);
    printer.result?;
    for (source, counts) in health.sources.iter_mut().zip(printer.counts) {
        (source.instructions, source.assumed_instructions) = counts;
    }
    let mut findings = report::findings(input, &health);
    let empty = health.total().instructions == 0;
    findings.extend(empty.then(|| health.why_empty(input)));
    Ok((findings, if empty { Outcome::Empty } else { Outcome::Done }))
}

struct Printer<'a, W> {
    out: &'a mut W,
    input: &'a Input,
    trace: &'a Trace,
    functions: Functions,
    /// The last column of each block's lines.
    labels: Vec<Option<String>>,
    /// The instructions of each source, and how many of them were assumed.
    counts: Vec<(u64, u64)>,
    result: io::Result<()>,
}

impl<W: Write> Printer<'_, W> {
    fn ranges(&mut self, place: &Place, graph: &Graph, edges: &[Edge]) -> io::Result<()> {
        let source = plain(&self.trace.source(place.source).name);
        let thread = place.scope.thread.map(|id| self.input.tasks.thread(id).tid);
        let thread = thread.map_or("-".into(), |tid| tid.to_string());
        let assumed = if place.assumed { " assumed" } else { "" };
        self.labels.resize(graph.block_count(), None);
        for edge in edges {
            let block = graph.block(edge.block());
            let label = self.labels[edge.block().index()].get_or_insert_with(|| {
                let function = self.functions.traced(&self.input.images, block.image, block.offset);
                let function = &self.functions[function];
                // One word in brackets, which no script can take for the `assumed` mark.
                let label = match &function.symbol {
                    Some(symbol) => {
                        format!("<{}+{:#x}>", function.name, block.offset.0 - symbol.start.0)
                    }
                    None => format!("<{}+{}>", function.image_name(), block.offset),
                };
                plain(&label).replace(char::is_whitespace, "_")
            });
            let (start, end) =
                (place.region.address(block.offset), place.region.address(block.end()));
            let count = u64::from(block.instructions);
            writeln!(self.out, "{source} {start:x} {end:x} {count} {thread} {label}{assumed}")?;
            let counts = &mut self.counts[place.source.0];
            *counts = (counts.0 + count, counts.1 + count * u64::from(place.assumed));
        }
        Ok(())
    }
}

impl<W: Write> Visitor for Printer<'_, W> {
    fn edges(&mut self, place: &Place, graph: &Graph, edges: &[Edge]) {
        if self.result.is_ok() {
            self.result = self.ranges(place, graph, edges);
        }
    }

    fn event(&mut self, place: &Place, _: &Graph, event: Event) {
        if let (Ok(()), Some(note)) = (&self.result, note(event)) {
            self.result =
                writeln!(self.out, "# {} {note}", Plain(&self.trace.source(place.source).name));
        }
    }

    fn is_done(&self) -> bool {
        self.result.is_err()
    }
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
