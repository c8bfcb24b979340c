//! Source and disassembly with counts.

mod counts;
mod disassembler;
mod source;

use std::{collections::BTreeMap, path::PathBuf};

use coretrail_analysis::profile::{FlowCounts, Function, Location};
use coretrail_code::{images::Image, symbols::SourceFrame};
use coretrail_decode::{FileOffset, ImageId};
use coretrail_input::{
    Input,
    model::{Filter, Metric},
    progress::ProgressFn,
};
use serde::Serialize;

pub use counts::{Count, Counts};
pub use disassembler::{Disassembled, Disassembler};

/// Of a longer symbol, only the instructions that were counted are listed.
const MAX_LISTED_BYTES: u64 = 1 << 20;

/// One function, instruction by instruction and line by line.
#[derive(Debug, Serialize)]
pub struct Annotation {
    pub name: String,
    pub image: String,
    /// The sampled event; `None` for trace, whose counts are exact.
    pub event: Option<String>,
    /// The sum of the instructions' counts.
    #[serde(rename = "self")]
    pub own: u64,
    pub instructions: Vec<Instruction>,
    /// By file and line.
    pub lines: Vec<Line>,
}

#[derive(Debug, Serialize)]
pub struct Instruction {
    /// The link-time address, or the file offset where there is none.
    #[serde(serialize_with = "in_hex")]
    pub address: u64,
    pub text: String,
    /// Executions for trace; the sum of periods for samples.
    pub count: u64,
    /// For a conditional branch in trace.
    pub taken: Option<u64>,
    pub not_taken: Option<u64>,
    /// Where an indirect branch led, most often first.
    pub targets: Vec<Target>,
    /// Of the blocks that end here, interpolated between the trace's cycle counts.
    pub cycles: Option<u64>,
    /// Its line, then the calls that were inlined to bring it here.
    pub source: Vec<Origin>,
}

#[derive(Debug, Serialize)]
pub struct Target {
    pub name: String,
    pub count: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Origin {
    pub file: String,
    pub line: u32,
    pub function: Option<String>,
}

#[derive(Debug, Serialize)]
pub struct Line {
    pub file: String,
    pub line: u32,
    /// The sum of the counts of its instructions.
    #[serde(rename = "self")]
    pub own: u64,
    /// For trace, the count of its most executed instruction.
    pub executions: Option<u64>,
    /// If the source file is at hand.
    pub text: Option<String>,
}

/// Kernel addresses do not fit a JSON number.
fn in_hex<S: serde::Serializer>(address: &u64, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(&format_args!("{address:#x}"))
}

impl Annotation {
    pub fn line(&self, origin: &Origin) -> Option<&Line> {
        let found = self
            .lines
            .binary_search_by_key(&(&origin.file, origin.line), |line| (&line.file, line.line));
        Some(&self.lines[found.ok()?])
    }
}

/// Counts an input once, and annotates any of its functions.
pub struct Annotator<'a> {
    input: &'a Input,
    metric: Metric,
    pub counts: Counts,
    /// Where to look for source files that are not at their recorded paths.
    pub source_dirs: Vec<PathBuf>,
}

impl<'a> Annotator<'a> {
    /// Makes a pass over the trace or the samples, whichever `metric` comes from.
    pub fn new(
        input: &'a Input,
        filter: &Filter,
        metric: Metric,
        progress: ProgressFn<'_>,
    ) -> Self {
        let counts = match metric {
            Metric::Instructions => {
                Counts::of_flow(input, FlowCounts::of_trace(input, filter, progress))
            }
            Metric::Event(event) => Counts::of_samples(input, filter, event, progress),
        };
        Self::with_counts(input, metric, counts)
    }

    pub fn with_counts(input: &'a Input, metric: Metric, counts: Counts) -> Self {
        Self { input, metric, counts, source_dirs: Vec::new() }
    }

    /// A function without a symbol stands for all such code of its image.
    pub fn annotate(&self, function: &Function) -> Annotation {
        let instructions =
            function.image.map_or_else(Vec::new, |id| self.instructions(function, id));
        Annotation {
            name: function.name.clone(),
            image: function.image_path.clone(),
            event: self.metric.event().map(|event| self.input.samples.event(event).name.clone()),
            own: instructions
                .iter()
                .fold(0, |sum, instruction| sum.saturating_add(instruction.count)),
            lines: self.lines(&instructions),
            instructions,
        }
    }

    fn instructions(&self, function: &Function, id: ImageId) -> Vec<Instruction> {
        let image = self.input.images.get(id);
        let extent = function.symbol.clone().unwrap_or(FileOffset(0)..FileOffset(u64::MAX));
        let counted = self.counts.within(id, extent.clone());
        let counted = counted.filter(|(offset, _)| {
            function.symbol.is_some() || image.symbols().at(*offset).is_none()
        });
        let counted: BTreeMap<FileOffset, &Count> = counted.collect();
        let whole = function.symbol.is_some() && extent.end.0 - extent.start.0 <= MAX_LISTED_BYTES;

        let disassembler = Disassembler::new(image, self.input);
        let (mut instructions, mut at) = (Vec::new(), extent.start);
        let mut isa = counted.values().find_map(|count| count.isa);
        while at < extent.end {
            let next_counted = |from| counted.range(from..).next().map(|(&offset, _)| offset);
            let count = counted.get(&at).copied();
            isa = count.and_then(|count| count.isa).or(isa);
            let decoded = disassembler.at(at, isa).filter(|_| whole || count.is_some());
            // What was counted is an instruction, whatever the bytes before it look like.
            let limit = next_counted(FileOffset(at.0 + 1)).unwrap_or(extent.end);
            let next = decoded
                .as_ref()
                .map_or(limit, |decoded| limit.min(FileOffset(at.0.saturating_add(decoded.len))));
            if decoded.is_some() || count.is_some() {
                let text = decoded.map_or("(code not found)".into(), |decoded| decoded.text);
                instructions.push(self.instruction(
                    image,
                    (id, at),
                    text,
                    count.copied().unwrap_or_default(),
                ));
            }
            at = next;
        }
        instructions
    }

    fn instruction(
        &self,
        image: &Image,
        location: Location,
        text: String,
        count: Count,
    ) -> Instruction {
        let origin = |frame: SourceFrame| {
            let function = frame.demangled().map(Into::into);
            Some(Origin { file: frame.file?, line: frame.line?, function })
        };
        let frames = image.lines().map(|lines| lines.frames(location.1)).unwrap_or_default();
        let targets = self.counts.targets(location).filter(|_| count.indirect);
        let mut targets: Vec<Target> =
            targets.map(|(to, count)| Target { name: self.name(to), count }).collect();
        targets.sort_by_key(|target| std::cmp::Reverse(target.count));
        Instruction {
            address: image.shown_address(location.1),
            text,
            count: count.count,
            taken: count.conditional.then_some(count.taken),
            not_taken: count.conditional.then_some(count.count - count.taken),
            targets,
            cycles: (count.cycles > 0).then_some(count.cycles),
            source: frames.into_iter().filter_map(origin).collect(),
        }
    }

    fn name(&self, (image, offset): Location) -> String {
        let image = self.input.images.get(image);
        disassembler::symbolic(image, offset)
            .unwrap_or_else(|| format!("{}+{offset}", image.name()))
    }

    fn lines(&self, instructions: &[Instruction]) -> Vec<Line> {
        let mut sums: BTreeMap<(&str, u32), (u64, u64)> = BTreeMap::new();
        for (origin, count) in
            instructions.iter().filter_map(|i| Some((i.source.first()?, i.count)))
        {
            let (own, most) = sums.entry((&origin.file, origin.line)).or_default();
            (*own, *most) = (own.saturating_add(count), count.max(*most));
        }
        let mut files = BTreeMap::new();
        let line = |((file, line), (own, most)): ((&str, u32), (u64, u64))| {
            let texts = files
                .entry(file.to_owned())
                .or_insert_with(|| source::read(file, &self.source_dirs));
            let text = (line as usize).checked_sub(1).and_then(|index| texts.get(index)).cloned();
            Line {
                file: file.into(),
                line,
                own,
                executions: self.metric.is_traced().then_some(most),
                text,
            }
        };
        sums.into_iter().map(line).collect()
    }
}
