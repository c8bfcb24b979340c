//! Resolves and counts samples.

use std::{hash::BuildHasher, ops::Range};

use coretrail_code::{
    elf::ElfMachine,
    symbols::JavaRole,
    tasks::{Mapping, MappingView},
    unwind::{SampledStack, StackFaults},
};
use coretrail_decode::{Address, FileOffset, ImageId};
use coretrail_input::{
    Input,
    model::{Filter, Metric, Sample, Scope},
    progress::ProgressFn,
};
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::{Counts, FunctionId, Functions, Location, Profile, Row};

/// How many mappings a resolver remembers, as a power of two.
const MAPPING_BITS: u32 = 12;
/// It also remembers the last function in this many pieces of code, and the pieces have this size.
const PIECE_BITS: u32 = 15;
const PIECE_SIZE: u64 = 128;

/// Some bytes of an image, which all belong to one function.
#[derive(Clone)]
struct KnownCode {
    image: ImageId,
    offsets: Range<FileOffset>,
    function: FunctionId,
}

/// One frame of a sample's stack.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SampledFrame {
    /// The function, in [`Resolver::functions`].
    pub function: FunctionId,
    /// The sampled instruction, or a byte of the call instruction.
    pub location: Option<Location>,
}

/// Turns the addresses of samples into functions.
pub struct Resolver<'a> {
    input: &'a Input,
    /// The functions that have been found so far.
    pub functions: Functions,
    mappings: Vec<Option<(MappingView, Mapping)>>,
    /// These are keyed by image, so that processes share them.
    code: Vec<Option<KnownCode>>,
    /// The inlined functions at each location, innermost first.
    inlined: FxHashMap<Location, Vec<FunctionId>>,
    hides_runtime: bool,
    /// The role of each function that has been found, if the runtime is hidden.
    roles: Vec<JavaRole>,
    frames: Vec<SampledFrame>,
}

impl<'a> Resolver<'a> {
    /// Makes a resolver that has found nothing yet.
    pub fn new(input: &'a Input) -> Self {
        Self {
            input,
            functions: Functions::default(),
            mappings: Vec::new(),
            code: Vec::new(),
            inlined: FxHashMap::default(),
            hides_runtime: input.images.java.hides_runtime
                && input.images.iter().any(|(_, it)| JavaRole::of(&it.path) == JavaRole::Runtime),
            roles: Vec::new(),
            frames: Vec::new(),
        }
    }

    /// Returns the CPU and the thread of a sample, and the mappings that the thread had at that
    /// time.
    pub fn place(&self, sample: &Sample) -> (Scope, MappingView) {
        let tasks = &self.input.tasks;
        let thread = tasks.thread_at(sample.tid, sample.time);
        let owner = thread.or_else(|| tasks.thread_at(sample.pid, sample.time));
        let is_outside_window = self.input.is_outside_window(sample.time);
        (Scope { cpu: sample.cpu, thread, is_outside_window }, tasks.view(owner, sample.time))
    }

    /// Whether `later` has the place that `earlier` had. This is quicker than finding its place.
    #[inline]
    fn stays(&self, earlier: &Sample, (scope, view): (Scope, MappingView), later: &Sample) -> bool {
        (earlier.tid, earlier.pid, earlier.cpu) == (later.tid, later.pid, later.cpu)
            && (earlier.time..=view.last_time()).contains(&later.time)
            && scope.is_outside_window == self.input.is_outside_window(later.time)
            && !self.input.tasks.has_handover(&(earlier.time..=later.time))
    }

    /// Returns the frames of a stack, innermost first. There is always at least one.
    pub fn frames(&mut self, view: MappingView, stack: &SampledStack) -> &[SampledFrame] {
        if self.mappings.is_empty() {
            self.mappings.resize(1 << MAPPING_BITS, None);
            self.code.resize(1 << PIECE_BITS, None);
        }
        self.frames.clear();
        for (depth, &address) in stack.frames.iter().enumerate() {
            // A return address can lie past the end of its function, and can carry the Thumb bit.
            let address = match stack.is_return(depth) {
                true if self.is_thumb(view, address) => Address(address.0.saturating_sub(2)),
                true => Address(address.0.saturating_sub(1)),
                false => address,
            };
            let frame = self.frame(view, address, depth < stack.kernel_frames);
            if self.input.shows_inlined {
                self.push_inlined(frame);
            }
            self.frames.push(frame);
        }
        if self.hides_runtime {
            self.hide_runtime();
        }
        if self.frames.is_empty() {
            let frame = self.frame(view, Address(0), false);
            self.frames.push(frame);
        }
        &self.frames
    }

    /// Removes each run of the runtime's frames that touches a method, as simpleperf does. The cost of
    /// interpreting a method is then that method's own.
    fn hide_runtime(&mut self) {
        let Self { functions, roles, frames, .. } = self;
        let new = (roles.len() as u32..).map(FunctionId).take(functions.count() - roles.len());
        roles.extend(new.map(|id| match functions[id].name.as_str() {
            "art_jni_trampoline" => JavaRole::Runtime,
            _ => JavaRole::of(&functions[id].image_path),
        }));
        let role = |frame: &SampledFrame| roles[frame.function.0 as usize];
        let runs: Vec<&[SampledFrame]> = frames.chunk_by(|a, b| role(a) == role(b)).collect();
        let is_method =
            |at: usize| runs.get(at).is_some_and(|run| role(&run[0]) == JavaRole::Methods);
        let is_hidden = |at: usize| {
            role(&runs[at][0]) == JavaRole::Runtime
                && (is_method(at.wrapping_sub(1)) || is_method(at + 1))
        };
        *frames =
            (0..runs.len()).filter(|&at| !is_hidden(at)).flat_map(|at| runs[at]).copied().collect();
    }

    /// Adds a frame for each inlined function that the instruction of `frame` is in.
    fn push_inlined(&mut self, frame: SampledFrame) {
        let Self { input, functions, inlined, frames, .. } = self;
        let Some((image, offset)) = frame.location else { return };
        let chain = inlined.entry((image, offset)).or_insert_with(|| {
            let chain = input.inline_chain(image, offset).unwrap_or_default();
            chain.iter().rev().map(|name| functions.inlined(&input.images, image, name)).collect()
        });
        frames.extend(chain.iter().map(|&function| SampledFrame { function, ..frame }));
    }

    /// An odd return address means Thumb on Arm, but it is an ordinary address on x86.
    fn is_thumb(&self, view: MappingView, address: Address) -> bool {
        let Input { device, tasks, images, .. } = self.input;
        let by_image = || images.get(tasks.resolve(view, address)?.image).machine();
        address.0 & 1 == 1
            && address.0 >> 32 == 0
            && matches!(
                ElfMachine::named(&device.machine).or_else(by_image),
                None | Some(ElfMachine::Arm | ElfMachine::Aarch64)
            )
    }

    fn frame(&mut self, view: MappingView, address: Address, kernel: bool) -> SampledFrame {
        let Self { input, mappings, .. } = self;
        let hash = FxBuildHasher.hash_one((view, address.0 >> 16));
        let slot = &mut mappings[hash as usize % (1 << MAPPING_BITS)];
        if !slot.is_some_and(|(of, mapping)| of == view && mapping.contains(address)) {
            *slot = input.tasks.resolve(view, address).map(|mapping| (view, mapping));
        }
        let location = slot
            .filter(|_| address != SampledStack::UNRECORDED)
            .map(|(_, mapping)| (mapping.image, mapping.offset_of(address)));
        let function = match location {
            Some(location) => self.function_at(location),
            None => self.functions.unmapped(address, kernel),
        };
        SampledFrame { function, location }
    }

    fn function_at(&mut self, (image, offset): Location) -> FunctionId {
        let Self { input, functions, code, .. } = self;
        // Neighbouring pieces get neighbouring slots, so one image's code does not evict itself.
        let piece = FxBuildHasher.hash_one(image).wrapping_add(offset.0 / PIECE_SIZE);
        let slot = &mut code[piece as usize % (1 << PIECE_BITS)];
        if let Some(known) = slot
            && known.image == image
            && known.offsets.contains(&offset)
        {
            return known.function;
        }
        let function = functions.sampled(&input.images, image, offset);
        let alone = offset..FileOffset(offset.0.saturating_add(1));
        let offsets = input.images.get(image).symbols().extent_at(offset).unwrap_or(alone);
        *slot = Some(KnownCode { image, offsets, function });
        function
    }

    /// Calls `each` for the samples that share an event, a scope and a stack, in order of first
    /// appearance within each batch. SPE's samples seldom repeat, so they come one by one.
    pub fn for_each_stack(
        &mut self,
        filter: &Filter,
        progress: ProgressFn<'_>,
        each: impl FnMut(Row, &SampledStack, &[SampledFrame]),
    ) {
        let input = self.input;
        self.for_each_admitted_stack(|scope| filter.admits(input, scope), progress, each);
    }

    fn for_each_admitted_stack(
        &mut self,
        admits: impl Fn(Scope) -> bool,
        progress: ProgressFn<'_>,
        mut each: impl FnMut(Row, &SampledStack, &[SampledFrame]),
    ) {
        let mut index = FxHashMap::default();
        let mut distinct = Vec::<(_, Counts)>::new();
        for batch in self.input.sample_batches(progress) {
            let mut report = |resolver: &mut Self, (event, (scope, view), stack), counts| {
                if admits(scope) {
                    let stack = batch.stack(stack);
                    let frames = resolver.frames(view, stack);
                    let function = frames[0].function;
                    each(
                        Row { function, scope, metric: Metric::Event(event), counts, detail: None },
                        stack,
                        frames,
                    );
                }
            };
            index.clear();
            let mut previous: Option<(&Sample, (Scope, MappingView))> = None;
            for sample in &batch.list {
                let kept = previous.filter(|&(earlier, place)| self.stays(earlier, place, sample));
                let place = kept.map_or_else(|| self.place(sample), |(_, place)| place);
                previous = Some((sample, place));
                let key = (sample.event, place, sample.stack);
                if sample.operation.is_some() {
                    report(self, key, Counts::of(sample));
                    continue;
                }
                let at = *index.entry(key).or_insert_with(|| {
                    distinct.push((key, Counts::default()));
                    distinct.len() - 1
                });
                distinct[at].1 += Counts::of(sample);
            }
            distinct.drain(..).for_each(|(key, counts)| report(self, key, counts));
        }
    }
}

impl Profile {
    /// Counts all the samples of all events, weighted by period, whatever their scope.
    pub fn of_samples(input: &Input, progress: ProgressFn<'_>) -> Self {
        let mut resolver = Resolver::new(input);
        let mut rows = Vec::<Row>::new();
        // The rows of each scope and metric, by function. Those in use are kept outside the table.
        let mut tables: FxHashMap<_, FxHashMap<FunctionId, u32>> = FxHashMap::default();
        let (mut current, mut places) = (None, FxHashMap::default());
        // The number of the last stack that added to each row's total, so that recursion adds once.
        let mut lasts = Vec::new();
        let mut number = 0_u64;
        let mut stack_faults = StackFaults::default();
        resolver.for_each_admitted_stack(
            |_| true,
            progress,
            |row, stack, frames| {
                number += 1;
                if !row.metric.event().is_some_and(|event| input.samples.is_derived(event)) {
                    stack_faults.add(stack, row.counts.samples);
                }
                let key = Some((row.scope, row.metric));
                if key != current {
                    let next = std::mem::take(tables.entry(key).or_default());
                    tables.insert(current, std::mem::replace(&mut places, next));
                    current = key;
                }
                for (depth, &SampledFrame { function, .. }) in frames.iter().enumerate() {
                    let at = *places.entry(function).or_insert_with(|| {
                        rows.push(Row { function, counts: Counts::default(), ..row });
                        lasts.push(0);
                        rows.len() as u32 - 1
                    }) as usize;
                    let sum = &mut rows[at].counts;
                    let last = std::mem::replace(&mut lasts[at], number);
                    if depth == 0 {
                        *sum += row.counts;
                    } else if last != number {
                        sum.total = sum.total.saturating_add(row.counts.total);
                    }
                }
            },
        );
        let has_totals = input.samples.has_stacks();
        Self { functions: resolver.functions, rows, has_totals, stack_faults, ..Self::default() }
    }
}
