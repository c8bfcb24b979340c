//! Stacks that were copied with their samples, for the host to unwind.

use super::samples::SampleReader;
use crate::{input::fields::Endian, model::Input};

pub(super) fn copied_stacks(reader: &mut SampleReader, _input: &mut Input, _endian: Endian) {
    for copied in std::mem::take(&mut reader.copied) {
        let Some(sample) = reader.samples.list.get(copied.sample) else { continue };
        let mut stack = reader.samples.stack(sample.stack).clone();
        stack.cut = true;
        reader.samples.list[copied.sample].stack = reader.samples.intern(&stack);
    }
}
