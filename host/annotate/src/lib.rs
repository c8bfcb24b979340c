//! Lists the source lines and instructions of a function, with the counts of each.
//!
//! [`InstructionCounts`] holds the counts of a whole recording, and an [`Annotator`] makes an
//! [`Annotation`] of any function from them.

#![warn(missing_docs)]

mod counts;
mod disassembler;
mod source;

use std::{
    collections::{BTreeMap, BTreeSet},
    path::PathBuf,
};

use coretrail_analysis::profile::{Function, Location, OperationCounts};
use coretrail_code::{images::Image, symbols::SourceFrame};
use coretrail_decode::{FileOffset, ImageId};
use coretrail_input::{Input, model::Metric};
use serde::Serialize;

pub use counts::{InstructionCount, InstructionCounts};
pub use disassembler::{Disassembled, Disassembler, KnownInstructions, Shape};

/// If a symbol is longer than this, only its instructions that have a count are listed.
const MAX_LISTED_BYTES: u64 = 1 << 20;

/// This many instructions are kept on each side of a hot one.
const HOT_CONTEXT: usize = 2;

/// The counts of one function, for each instruction and for each source line.
#[derive(Debug, Serialize)]
pub struct Annotation {
    /// The demangled name of the function.
    pub name: String,
    /// The path of the image that holds the function.
    pub image: String,
    /// The name of the sampled event. It is `None` for trace.
    pub event: Option<String>,
    /// What the weights count.
    #[serde(skip)]
    pub metric: Metric,
    /// The name of what the weights count, such as `instructions` or `cycles`.
    pub weight: String,
    /// Whether the weights are spread over the instructions between two readings.
    pub interpolated: bool,
    /// The function's instructions per cycle, if the trace has cycle counts. It is interpolated.
    pub ipc: Option<f64>,
    /// The sum of the instructions' weights.
    #[serde(rename = "self")]
    pub own: u64,
    /// The instructions, in the order of their addresses.
    pub instructions: Vec<AnnotatedInstruction>,
    /// The number of instructions that were left out because they are not hot.
    pub omitted: usize,
    /// The source lines, ordered by file and line number.
    pub lines: Vec<AnnotatedLine>,
}

/// One instruction and its counts.
#[derive(Debug, Serialize)]
pub struct AnnotatedInstruction {
    /// The link-time address, or the file offset if the image has no link-time addresses.
    #[serde(serialize_with = "in_hex")]
    pub address: u64,
    /// The position in the image.
    #[serde(skip)]
    pub offset: FileOffset,
    /// The disassembly.
    pub text: String,
    /// For trace this is the number of executions. For samples it is the sum of their periods.
    pub count: u64,
    /// The count of the annotation's metric. For instructions and for samples, it equals `count`.
    pub weight: u64,
    /// How often the branch was taken. Only a conditional branch in trace has this.
    pub taken: Option<u64>,
    /// How often the branch was not taken. Only a conditional branch in trace has this.
    pub not_taken: Option<u64>,
    /// The targets of an indirect branch, with the most frequent first.
    pub targets: Vec<BranchTarget>,
    /// The cycles of the blocks that end at this instruction. They are interpolated between the
    /// cycle counts in the trace.
    pub cycles: Option<u64>,
    /// What SPE has sampled of the instruction.
    #[serde(flatten)]
    pub sampled: Option<SampledOperations>,
    /// The instruction's own source line comes first. The rest are the call sites at which that
    /// code was inlined, from the innermost outwards.
    pub source: Vec<SourcePosition>,
    /// Whether the instruction before this one was left out because it is not hot.
    #[serde(skip)]
    pub follows_omission: bool,
}

/// The samples that Arm SPE took of an instruction or of a line.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct SampledOperations {
    /// The number of samples.
    pub samples: u64,
    /// Their latency, misses and mispredictions.
    #[serde(flatten)]
    pub counts: OperationCounts,
}

/// One place that an indirect branch went to.
#[derive(Debug, Serialize)]
pub struct BranchTarget {
    /// The target, written as `function` or `function+0x10`.
    pub name: String,
    /// How often the branch went there.
    pub count: u64,
}

/// A position in the source code.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct SourcePosition {
    /// The path of the source file, as the debug information records it.
    pub file: String,
    /// The line number, which starts at 1.
    pub line: u32,
    /// The demangled name of the function that the line belongs to.
    pub function: Option<String>,
}

/// One source line and its counts.
#[derive(Debug, Serialize)]
pub struct AnnotatedLine {
    /// The path of the source file, as the debug information records it.
    pub file: String,
    /// The line number, which starts at 1.
    pub line: u32,
    /// The sum of the weights of its instructions.
    #[serde(rename = "self")]
    pub own: u64,
    /// The count of the line's most executed instruction. Only trace has this.
    pub executions: Option<u64>,
    /// What SPE has sampled of the line's instructions.
    #[serde(flatten)]
    pub sampled: Option<SampledOperations>,
    /// The text of the line, if the source file was found.
    pub text: Option<String>,
}

/// Writes an address as a string, because a JSON number cannot hold a kernel address exactly.
fn in_hex<S: serde::Serializer>(address: &u64, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(&format_args!("{address:#x}"))
}

impl Annotation {
    /// Keeps the instructions that have at least `percent` of the function's count, or that ran for
    /// a source line which has that share. It also keeps their neighbours, and the lines of all
    /// those.
    pub fn keep_hot_parts(&mut self, percent: f64) {
        let is_hot = |count: u64| count as f64 * 100.0 >= percent * self.own as f64;
        let hot = self.instructions.iter().map(|instruction| {
            let line = instruction.source.first().and_then(|origin| self.line(origin));
            // A hot line can also have copies on cold paths, such as an epilogue.
            let runs_often =
                |line: &AnnotatedLine| instruction.count > line.executions.unwrap_or(0) / 20;
            is_hot(instruction.weight)
                || line.is_some_and(|line| is_hot(line.own) && runs_often(line))
        });
        let hot: Vec<bool> = hot.collect();
        let is_kept = |at: usize| {
            hot[at.saturating_sub(HOT_CONTEXT)..hot.len().min(at + HOT_CONTEXT + 1)].contains(&true)
        };
        let all = std::mem::take(&mut self.instructions).into_iter().enumerate();
        for (at, mut instruction) in all.filter(|&(at, _)| is_kept(at)) {
            instruction.follows_omission = at > 0 && !is_kept(at - 1);
            self.instructions.push(instruction);
        }
        self.omitted += hot.len() - self.instructions.len();
        let origins = self.instructions.iter().filter_map(|it| it.source.first());
        let shown: BTreeSet<_> = origins.map(|origin| (&origin.file, origin.line)).collect();
        self.lines.retain(|line| shown.contains(&(&line.file, line.line)));
    }

    /// Returns the counts of the source line at `origin`.
    pub fn line(&self, origin: &SourcePosition) -> Option<&AnnotatedLine> {
        let found = self
            .lines
            .binary_search_by_key(&(&origin.file, origin.line), |line| (&line.file, line.line));
        Some(&self.lines[found.ok()?])
    }
}

/// Annotates any number of functions from one set of counts.
pub struct Annotator<'a> {
    input: &'a Input,
    metric: Metric,
    counts: InstructionCounts,
    known: KnownInstructions,
    /// The folders in which to look for source files that are not at their recorded paths.
    pub source_dirs: Vec<PathBuf>,
}

impl<'a> Annotator<'a> {
    /// Makes an annotator for `counts`, which must be counts of `metric` in `input`.
    pub fn new(input: &'a Input, metric: Metric, counts: InstructionCounts) -> Self {
        Self { input, metric, counts, known: KnownInstructions::default(), source_dirs: Vec::new() }
    }

    /// Annotates `function`. A function without a symbol stands for all the code of its image that
    /// has no symbol.
    pub fn annotate(&self, function: &Function) -> Annotation {
        self.annotate_from(&self.counts, function)
    }

    /// Does the same as [`Self::annotate`] with other counts of the same metric.
    pub fn annotate_from(&self, counts: &InstructionCounts, function: &Function) -> Annotation {
        let instructions =
            function.image.map_or_else(Vec::new, |id| self.instructions(counts, function, id));
        let sum = |of: fn(&AnnotatedInstruction) -> u64| {
            instructions.iter().map(of).fold(0, u64::saturating_add)
        };
        let cycles = sum(|instruction| instruction.cycles.unwrap_or(0));
        Annotation {
            name: function.name.clone(),
            image: function.image_path.clone(),
            event: self.metric.event().map(|event| self.input.samples.event(event).name.clone()),
            metric: self.metric,
            weight: self.metric.name(self.input).into(),
            interpolated: self.metric.is_interpolated(),
            ipc: (cycles > 0).then(|| sum(|instruction| instruction.count) as f64 / cycles as f64),
            own: sum(|instruction| instruction.weight),
            lines: self.lines(&instructions),
            omitted: 0,
            instructions,
        }
    }

    fn instructions(
        &self,
        counts: &InstructionCounts,
        function: &Function,
        id: ImageId,
    ) -> Vec<AnnotatedInstruction> {
        let image = self.input.images.get(id);
        let extent = function.symbol.clone().unwrap_or(FileOffset(0)..FileOffset(u64::MAX));
        let counted = counts.within(id, extent.clone());
        let counted = counted.filter(|(offset, _)| {
            function.symbol.is_some() || image.symbols().at(*offset).is_none()
        });
        let mut counted = counted.peekable();
        let whole = function.symbol.is_some() && extent.end.0 - extent.start.0 <= MAX_LISTED_BYTES;

        let disassembler = Disassembler::new(image, self.input).sharing(&self.known);
        let words = if whole { (extent.end.0 - extent.start.0) / 4 } else { 0 };
        let mut instructions = Vec::with_capacity(words as usize);
        let mut at = extent.start;
        let mut isa = counted.clone().find_map(|(_, count)| count.isa);
        while at < extent.end {
            let count = counted.next_if(|&(offset, _)| offset == at).map(|(_, count)| count);
            isa = count.and_then(|count| count.isa).or(isa);
            let decoded = disassembler.at(at, isa).filter(|_| whole || count.is_some());
            // An offset with a count is always the start of an instruction, even if the disassembly
            // of the bytes before it runs past it.
            let limit = counted.peek().map_or(extent.end, |&(offset, _)| offset);
            let next = decoded
                .as_ref()
                .map_or(limit, |decoded| limit.min(FileOffset(at.0.saturating_add(decoded.len))));
            if decoded.is_some() || count.is_some() {
                let text = decoded.map_or("(code not found)".into(), |decoded| decoded.text);
                instructions.push(self.instruction(
                    counts,
                    image,
                    (id, at),
                    text,
                    count.cloned().unwrap_or_default(),
                ));
            }
            at = next;
        }
        instructions
    }

    fn instruction(
        &self,
        counts: &InstructionCounts,
        image: &Image,
        location: Location,
        text: String,
        count: InstructionCount,
    ) -> AnnotatedInstruction {
        let origin = |frame: SourceFrame| {
            let function = frame.demangled().map(Into::into);
            Some(SourcePosition { file: frame.file?, line: frame.line?, function })
        };
        let frames = image.lines().map(|lines| lines.frames(location.1)).unwrap_or_default();
        let targets = count.indirect.then(|| counts.targets(location)).into_iter().flatten();
        let mut targets: Vec<BranchTarget> =
            targets.map(|(to, count)| BranchTarget { name: self.name(to), count }).collect();
        targets.sort_by_key(|target| std::cmp::Reverse(target.count));
        AnnotatedInstruction {
            address: image.shown_address(location.1),
            offset: location.1,
            text,
            count: count.count,
            weight: count.weight,
            taken: count.conditional.then_some(count.taken),
            not_taken: count.conditional.then_some(count.count - count.taken),
            targets,
            cycles: (count.cycles > 0).then_some(count.cycles),
            sampled: count
                .operations
                .as_deref()
                .map(|&(samples, counts)| SampledOperations { samples, counts }),
            source: frames.into_iter().filter_map(origin).collect(),
            follows_omission: false,
        }
    }

    fn name(&self, (image, offset): Location) -> String {
        let image = self.input.images.get(image);
        self.known.symbolic(image, offset).unwrap_or_else(|| format!("{}+{offset}", image.name()))
    }

    fn lines(&self, instructions: &[AnnotatedInstruction]) -> Vec<AnnotatedLine> {
        let mut sums: BTreeMap<(&str, u32), (u64, u64, Option<SampledOperations>)> =
            BTreeMap::new();
        let placed = instructions.iter().filter_map(|it| Some((it.source.first()?, it)));
        for (origin, &AnnotatedInstruction { count, weight, sampled, .. }) in placed {
            let (own, most, sum) = sums.entry((&origin.file, origin.line)).or_default();
            *own = own.saturating_add(weight);
            *most = count.max(*most);
            if let Some(SampledOperations { samples, counts }) = sampled {
                let sum = sum.get_or_insert_default();
                sum.samples += samples;
                sum.counts += counts;
            }
        }
        let mut files = BTreeMap::new();
        let line = |((file, line), (own, most, sampled)): ((&str, u32), _)| {
            let texts = files
                .entry(file.to_owned())
                .or_insert_with(|| source::read(file, &self.source_dirs));
            let text = (line as usize).checked_sub(1).and_then(|index| texts.get(index)).cloned();
            AnnotatedLine {
                file: file.into(),
                line,
                own,
                executions: self.metric.is_traced().then_some(most),
                sampled,
                text,
            }
        };
        sums.into_iter().map(line).collect()
    }
}
