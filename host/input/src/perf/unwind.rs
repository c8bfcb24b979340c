//! Unwinds the user stacks that were copied, together with registers, when samples were taken.

use coretrail_code::{
    bytes::fields::Endian,
    elf::ElfMachine,
    unwind::{Cut, Registers, SampledStack, Unwinder},
};
use coretrail_format::records::CopiedRegisters;

use super::samples::SampleReader;
use crate::model::UnwindContext;

pub(super) fn copied_stacks(
    reader: &mut SampleReader,
    context: UnwindContext<'_>,
    unwinder: &mut Unwinder,
    endian: Endian,
) {
    let mut stack = SampledStack::default();
    for copied in std::mem::take(&mut reader.copied) {
        let samples = &mut reader.batch;
        let Some(sample) = samples.list[copied.samples.clone()].first() else { continue };
        let space = context.space(sample.pid, sample.tid, sample.time);
        stack.clone_from(samples.stack(sample.stack));
        let mask = copied.register_mask;
        let all =
            CopiedRegisters::All { is_64_bit: copied.is_64_bit, mask, values: &copied.registers };
        let by_image = || {
            let mapping =
                space.tasks.resolve(space.view, *stack.frames.get(stack.kernel_frames)?)?;
            space.images.get(mapping.image).machine()
        };
        let machine = match context.device.machine.as_str() {
            "" => by_mask(mask).or_else(by_image),
            name => ElfMachine::named(name),
        };
        let registers = machine.and_then(|machine| Registers::new(machine, &all));
        match (&copied.stack, registers.filter(|_| endian == Endian::Little)) {
            (Some(bytes), Some(registers)) => unwinder.unwind(space, &registers, bytes, &mut stack),
            (Some(_), None) => stack.cut = Some(Cut::Unsupported),
            (None, registers) => {
                let Some(link) = registers.and_then(|it| it.link()) else { continue };
                unwinder.add_leaf_caller(space, link, &mut stack);
            }
        }
        let stack = samples.intern(&stack);
        samples.list[copied.samples].iter_mut().for_each(|sample| sample.stack = stack);
    }
}

/// A file that was cut short has lost the machine's name. The recorders ask for all registers, so
/// their mask tells the architecture.
fn by_mask(mask: u64) -> Option<ElfMachine> {
    match mask {
        0x1_ffff_ffff | 0x4001_ffff_ffff => Some(ElfMachine::Aarch64),
        0xffff => Some(ElfMachine::Arm),
        0xff_0fff => Some(ElfMachine::X86_64),
        _ => None,
    }
}
