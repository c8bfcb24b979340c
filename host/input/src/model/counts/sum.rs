//! Adds counts up.
//!
//! Every field is combined by a sum, a union, a minimum or a maximum. The result therefore does not
//! depend on the order of the recordings, or on how they are grouped.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use super::{
    CodeOffset, CountedFlow, CountedImage, MergedCounts, StackCounts, StackKey, StackSite, Stacks,
    TraceCounts,
};

/// The counts keep this many names of failed runs, so that their size does not follow the inputs.
const MAX_NAMES: usize = 100;
/// They keep this many paths of an image. Android installs an app at a new path each time.
const MAX_PATHS: usize = 8;

fn add(sum: &mut u64, more: u64) {
    *sum = sum.saturating_add(more);
}

fn add_each<K: Ord, const N: usize>(sums: &mut BTreeMap<K, [u64; N]>, key: K, more: [u64; N]) {
    let sums = sums.entry(key).or_insert([0; N]);
    sums.iter_mut().zip(more).for_each(|(sum, more)| add(sum, more));
}

fn keep_first(names: &mut BTreeSet<String>, more: &BTreeSet<String>, limit: usize) {
    names.extend(more.iter().cloned());
    while names.len() > limit {
        names.pop_last();
    }
}

/// Maps the image numbers of the counts that are being added to those of the sum.
struct Numbers(Vec<u32>);

impl Numbers {
    fn of(&self, (image, offset): CodeOffset) -> CodeOffset {
        (self.0[image as usize], offset)
    }
}

impl MergedCounts {
    /// Adds `other`. Adding to empty counts gives a canonical form, in which the numbers of images
    /// and frames depend only on what was counted.
    pub fn add(&mut self, other: &Self) {
        add(&mut self.inputs, other.inputs);
        add(&mut self.left_out, other.left_out);
        keep_first(&mut self.left_out_names, &other.left_out_names, MAX_NAMES);
        if let Some(theirs) = &other.command {
            let ours = self.command.get_or_insert_with(|| theirs.clone());
            ours.truncate(ours.iter().zip(theirs).take_while(|(a, b)| a == b).count());
        }
        for (code, theirs) in &other.findings {
            let known = self.findings.entry(code.clone()).and_modify(|ours| {
                add(&mut ours.inputs, theirs.inputs);
                ours.example = std::cmp::min(&ours.example, &theirs.example).clone();
            });
            known.or_insert_with(|| theirs.clone());
        }

        let mut numbers = Numbers(vec![0; other.images.len()]);
        for (identity, theirs) in &other.images {
            let blank =
                CountedImage { number: self.images.len() as u32, ..CountedImage::default() };
            let ours = self.images.entry(identity.clone()).or_insert(blank);
            ours.add(theirs);
            numbers.0[theirs.number as usize] = ours.number;
        }
        if let Some(theirs) = &other.trace {
            self.trace.get_or_insert_default().add(theirs, &numbers);
        }
        for (name, theirs) in &other.events {
            let ours = self.events.entry(name.clone()).or_default();
            add(&mut ours.lost, theirs.lost);
            add(&mut ours.throttled, theirs.throttled);
            for (&at, &period) in &theirs.instructions {
                add(ours.instructions.entry(numbers.of(at)).or_default(), period);
            }
            ours.stacks.add(&theirs.stacks, &numbers);
        }
        self.sampled_flow.add(&other.sampled_flow, &numbers);
    }
}

impl CountedImage {
    /// Adds what another recording knows about the same image.
    pub fn add(&mut self, other: &Self) {
        keep_first(&mut self.paths, &other.paths, MAX_PATHS);
        self.bare |= other.bare;
        self.anchor = self.anchor.take().max(other.anchor.clone());
        for (&start, theirs) in &other.symbols {
            if self.symbols.get(&start).is_none_or(|ours| ours < theirs) {
                self.symbols.insert(start, theirs.clone());
            }
        }
        // The longer of two files with the same code is the one that was not stripped. It is
        // copied, so that the sum keeps no input in memory.
        if (other.content.len(), &*other.content) > (self.content.len(), &*self.content) {
            self.content = other.content.to_vec().into();
        }
    }
}

impl TraceCounts {
    fn add(&mut self, other: &Self, numbers: &Numbers) {
        add(&mut self.bytes, other.bytes);
        add(&mut self.packets, other.packets);
        add(&mut self.assumed_instructions, other.assumed_instructions);
        add(&mut self.unknown_path_instructions, other.unknown_path_instructions);
        other.gaps.iter().for_each(|(why, &n)| add(self.gaps.entry(why.clone()).or_default(), n));
        self.omissions.extend(other.omissions.iter().cloned());
        self.doubts.extend(other.doubts.iter().cloned());
        self.flow.add(&other.flow, numbers);
        self.stacks.add(&other.stacks, numbers);
    }
}

impl CountedFlow {
    fn add(&mut self, other: &Self, numbers: &Numbers) {
        for (&(at, shape), &counts) in &other.blocks {
            add_each(&mut self.blocks, (numbers.of(at), shape), counts);
        }
        for (&(first, last), &count) in &other.ranges {
            add(self.ranges.entry((numbers.of(first), last)).or_default(), count);
        }
        for (&(from, to), &counts) in &other.branches {
            add_each(&mut self.branches, (numbers.of(from), numbers.of(to)), counts);
        }
    }
}

impl Stacks {
    /// Adds `counts` to a frame, and returns that frame's number. The number in `counts` is
    /// ignored.
    pub fn count(&mut self, key: StackKey, counts: StackCounts) -> u32 {
        let number = self.0.len() as u32 + 1;
        let sum = self.0.entry(key).or_insert(StackCounts { number, ..StackCounts::default() });
        add(&mut sum.weight, counts.weight);
        add(&mut sum.samples, counts.samples);
        add(&mut sum.calls, counts.calls);
        add(&mut sum.cycles, counts.cycles);
        sum.inferred |= counts.inferred;
        sum.number
    }

    /// Adds the frames breadth first and in the order of their keys, which makes new numbers
    /// canonical.
    fn add(&mut self, other: &Self, numbers: &Numbers) {
        let mut parents = VecDeque::from([(0, 0)]);
        while let Some((theirs, ours)) = parents.pop_front() {
            let first = StackKey { parent: theirs, site: StackSite::Code((0, 0)), link: 0 };
            let children = other.0.range(first..).take_while(|(key, _)| key.parent == theirs);
            let children = children.map(|(key, &counts)| {
                let site = match key.site {
                    StackSite::Code(at) => StackSite::Code(numbers.of(at)),
                    unmapped => unmapped,
                };
                (StackKey { parent: ours, site, link: key.link }, counts)
            });
            let mut children: Vec<_> = children.collect();
            children.sort_unstable_by_key(|&(key, _)| key);
            for (key, counts) in children {
                parents.push_back((counts.number, self.count(key, counts)));
            }
        }
    }
}
