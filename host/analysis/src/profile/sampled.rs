//! Resolves and counts samples.

use coretrail_decode::{Address, FileOffset, ImageId};
use rustc_hash::FxHashMap;

use super::{Counts, Filter, FunctionId, Functions, Profile, Row, Scope};
use crate::{
    Input,
    model::{Sample, StackId},
    tasks::View,
};

/// One frame of a sample's stack.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Frame {
    pub function: FunctionId,
    /// The sampled instruction, or a byte of the call instruction.
    pub location: Option<(ImageId, FileOffset)>,
}

/// Turns the addresses of samples into functions, looking each up once.
pub struct Resolver<'a> {
    input: &'a Input,
    pub functions: Functions,
    addresses: FxHashMap<(View, Address), Frame>,
    frames: Vec<Frame>,
}

impl<'a> Resolver<'a> {
    pub fn new(input: &'a Input) -> Self {
        Self {
            input,
            functions: Functions::default(),
            addresses: FxHashMap::default(),
            frames: Vec::new(),
        }
    }

    /// Where a sample was taken, and the mappings then in force.
    pub fn place(&self, sample: &Sample) -> (Scope, View) {
        let tasks = &self.input.tasks;
        let thread = tasks.thread_at(sample.tid, sample.time);
        let owner = thread.or_else(|| tasks.thread_at(sample.pid, sample.time));
        (Scope { cpu: sample.cpu, thread }, tasks.view(owner, sample.time))
    }

    /// The frames of a stack, innermost first; never empty.
    pub fn frames(&mut self, view: View, stack: StackId) -> &[Frame] {
        let stack = self.input.samples.stack(stack);
        self.frames.clear();
        for (depth, &address) in stack.frames.iter().enumerate() {
            // A return address can lie past the end of its function, and can carry the Thumb bit.
            let is_return = depth != 0 && depth != stack.kernel_frames;
            let address =
                if is_return { Address((address.0 & !1).saturating_sub(1)) } else { address };
            let frame = self.frame(view, address, depth < stack.kernel_frames);
            self.frames.push(frame);
        }
        if self.frames.is_empty() {
            let frame = self.frame(view, Address(0), false);
            self.frames.push(frame);
        }
        &self.frames
    }

    fn frame(&mut self, view: View, address: Address, kernel: bool) -> Frame {
        let Self { input, functions, addresses, .. } = self;
        *addresses.entry((view, address)).or_insert_with(|| {
            let mapping = input.tasks.resolve(view, address);
            let location = mapping.map(|mapping| (mapping.image, mapping.offset_of(address)));
            let function = match location {
                Some((image, offset)) => functions.sampled(&input.images, image, offset),
                None => functions.unmapped(address, kernel),
            };
            Frame { function, location }
        })
    }

    /// Calls `each` once for every distinct event, scope and stack, in order of first appearance.
    pub fn for_each_stack(
        &mut self,
        filter: &Filter,
        mut each: impl FnMut(Row, StackId, &[Frame]),
    ) {
        let mut index = FxHashMap::default();
        let mut distinct: Vec<(_, Counts)> = Vec::new();
        for sample in &self.input.samples.list {
            let key = (sample.event, self.place(sample), sample.stack);
            let at = *index.entry(key).or_insert_with(|| {
                distinct.push((key, Counts::default()));
                distinct.len() - 1
            });
            distinct[at].1 +=
                Counts { own: sample.period, total: sample.period, calls: 0, samples: 1 };
        }
        for ((event, (scope, view), stack), counts) in distinct {
            if filter.admits(self.input, scope) {
                let frames = self.frames(view, stack);
                each(
                    Row { function: frames[0].function, scope, event: Some(event), counts },
                    stack,
                    frames,
                );
            }
        }
    }
}

impl Profile {
    /// The samples of all events, weighted by period.
    pub fn of_samples(input: &Input, filter: &Filter) -> Self {
        let mut resolver = Resolver::new(input);
        // The number of the last stack that added to each total, so that recursion adds once.
        let mut sums: FxHashMap<_, (Counts, usize)> = FxHashMap::default();
        let mut number = 0;
        resolver.for_each_stack(filter, |row, _, frames| {
            number += 1;
            for (depth, frame) in frames.iter().enumerate() {
                let (sum, last) = sums.entry((frame.function, row.scope, row.event)).or_default();
                if depth == 0 {
                    *sum += row.counts;
                } else if *last != number {
                    *sum += Counts { total: row.counts.total, ..Counts::default() };
                }
                *last = number;
            }
        });
        let row = |((function, scope, event), (counts, _))| Row { function, scope, event, counts };
        Self {
            functions: resolver.functions,
            rows: sums.into_iter().map(row).collect(),
            has_totals: input.samples.has_stacks(),
        }
    }
}
