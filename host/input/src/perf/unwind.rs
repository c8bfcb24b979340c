//! Unwinds the user stacks that were copied, together with registers, when samples were taken.

use coretrail_code::{
    bytes::fields::{Endian, FieldReader},
    elf::ElfMachine,
    unwind::Unwinder,
};
use coretrail_format::records::StackCopy;

use super::samples::{CopiedStack, SampleReader};
use crate::model::UnwindContext;

/// perf's register numbers for the program counter, the stack pointer and the frame pointer.
const AARCH64: [u32; 3] = [32, 31, 29];
const X86_64: [u32; 3] = [8, 7, 6];
const LINK_REGISTER: u32 = 30;

pub(super) fn copied_stacks(
    reader: &mut SampleReader,
    context: UnwindContext<'_>,
    unwinder: &mut Unwinder,
    endian: Endian,
) {
    let UnwindContext { images, tasks, device } = context;
    for copied in std::mem::take(&mut reader.copied) {
        let samples = &mut reader.batch;
        let Some(sample) = samples.list[copied.samples.clone()].first() else { continue };
        let view = tasks.view(tasks.thread_at(sample.tid, sample.time), sample.time);
        let mut stack = samples.stack(sample.stack).clone();
        let register = |number: u32| {
            let index = (copied.register_mask & ((1 << number) - 1)).count_ones() as usize;
            let present = copied.register_mask >> number & 1 == 1;
            FieldReader::new(copied.registers.get(index * 8..).filter(|_| present)?, endian).u64()
        };
        let machine = machine(&device.machine, &copied).filter(|_| endian == Endian::Little);
        let link = register(LINK_REGISTER).filter(|_| machine == Some(ElfMachine::Aarch64));
        let numbers = if machine == Some(ElfMachine::Aarch64) { AARCH64 } else { X86_64 };
        match (&copied.stack, machine, numbers.map(register), link) {
            (Some(bytes), Some(machine), [Some(pc), Some(sp), Some(fp)], link) => {
                let copy = StackCopy { pc, sp, fp, lr: link.unwrap_or(0), bytes };
                unwinder.unwind(images, tasks, view, machine, &copy, &mut stack);
            }
            (Some(_), ..) => stack.cut = true,
            (None, _, _, Some(link)) => {
                unwinder.add_leaf_caller(images, tasks, view, link, &mut stack)
            }
            (None, ..) => continue,
        }
        let stack = samples.intern(&stack);
        samples.list[copied.samples].iter_mut().for_each(|sample| sample.stack = stack);
    }
}

/// Returns the architecture of a copied stack, or `None` if it cannot be unwound. A file that was
/// cut short has lost the machine's name, so the register mask decides then.
fn machine(name: &str, copied: &CopiedStack) -> Option<ElfMachine> {
    let machine = match name {
        "aarch64" | "arm64" | "armv8l" => ElfMachine::Aarch64,
        "x86_64" => ElfMachine::X86_64,
        "" if copied.register_mask == (1 << 33) - 1 => ElfMachine::Aarch64,
        "" if copied.register_mask == 0xff_0fff => ElfMachine::X86_64,
        _ => return None,
    };
    copied.is_64_bit.then_some(machine)
}
