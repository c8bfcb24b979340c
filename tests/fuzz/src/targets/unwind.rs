//! Fuzzes the unwinder: DWARF call frame information, `.ARM.exidx`, and the code that is read where
//! neither applies.
//!
//! The first byte chooses one of `MACHINES`. The parts are the code, `.eh_frame`, `.debug_frame`,
//! `.ARM.exidx`, the registers and the stack. They are wrapped in a sound ELF file, so that the
//! fuzzer spends its time on the tables.

use coretrail_code::{
    elf::ElfMachine,
    images::Images,
    tasks::Tasks,
    unwind::{AddressSpaceView, Registers, SampledStack, StackFaults, Unwinder},
};
use coretrail_format::records::{CopiedRegisters, Map, Sideband};

use crate::{
    Target,
    parts::{self, longs, take, words},
    program::PID,
};

pub const TARGET: Target = Target { name: "unwind", run, seeds };

/// Each architecture, with its `e_machine`, and perf's numbers for its PC and its stack pointer.
const MACHINES: [(ElfMachine, u32, usize, usize); 4] = [
    (ElfMachine::Aarch64, 183, 32, 31),
    (ElfMachine::X86_64, 62, 8, 7),
    (ElfMachine::Arm, 40, 32, 13),
    (ElfMachine::X86, 3, 8, 7),
];
/// The address and the file offset of the code.
const TEXT: u32 = 0x200;
const NAMES: &[u8] = b"\0.text\0.eh_frame\0.debug_frame\0.ARM.exidx\0.shstrtab\0";

fn run(mut input: &[u8]) -> bool {
    let [kind] = take(&mut input);
    let (machine, number, ..) = MACHINES[usize::from(kind) % MACHINES.len()];
    let [code, exceptions, debug, index, values, copy] = parts::first(input);

    let mut images = Images::default();
    let image = images.add("/nonexistent/program".into(), Vec::new());
    images.embed(image, elf(number, [code, exceptions, debug, index, NAMES]).into());
    let map = Map { time: 1, pid: PID, start: 0, len: 1 << 20, file_offset: 0, image: image.0 };
    let tasks = Tasks::new(&Sideband { maps: vec![map], ..Sideband::default() });
    let view = tasks.view(tasks.thread_at(PID, 2), 2);
    let space = AddressSpaceView { images: &images, tasks: &tasks, view };

    let is_64_bit = matches!(machine, ElfMachine::Aarch64 | ElfMachine::X86_64);
    let copied = CopiedRegisters::All { is_64_bit, mask: u64::MAX, values };
    let registers = Registers::new(machine, &copied).unwrap();
    let mut unwinder = Unwinder::default();
    let mut stack = SampledStack::default();
    unwinder.unwind(space, &registers, copy, &mut stack);
    assert!(stack.marks.is_sorted_by(|a, b| a.0 < b.0));
    assert!(stack.marks.iter().all(|&(index, _)| index < stack.frames.len()));

    // What the unwinder remembers must not change its answer.
    let mut again = SampledStack::default();
    unwinder.unwind(space, &registers, copy, &mut again);
    assert_eq!(stack, again);

    let mut faults = StackFaults::default();
    faults.add(&stack, 1);
    assert!(stack.cut.is_none() || !faults.findings(&images, 1).is_empty());
    stack.frames.len() > 1
}

/// Returns a 32-bit ELF file with these sections, in the order of `NAMES`. The unwinder takes the
/// width of addresses from the machine, so one class serves for all of them.
fn elf(machine: u32, sections: [&[u8]; 5]) -> Vec<u8> {
    let mut headers = vec![0; 40];
    let mut body = Vec::new();
    for (bytes, name) in sections.into_iter().zip([1, 7, 17, 30, 41]) {
        let place = TEXT + body.len() as u32;
        let kind = if name == 41 { 3 } else { 1 };
        headers.extend(words(&[name, kind, 6, place, place, bytes.len() as u32, 0, 0, 1, 0]));
        body.extend(bytes);
    }
    let len = TEXT + body.len() as u32;
    let fields = [machine << 16 | 3, 1, 0, 52, 84, 0, 32 << 16 | 52, 40 << 16 | 1, 5 << 16 | 6];
    let segment = [1, 0, 0, 0, len, len, 5, 1];
    let mut file = b"\x7fELF\x01\x01\x01\0\0\0\0\0\0\0\0\0".to_vec();
    file.extend([words(&fields), words(&segment), headers].concat());
    file.resize(TEXT as usize, 0);
    [file, body].concat()
}

/// Returns call frame information for 64 bytes of code, whose return address is at the top of the
/// stack. It uses an expression, and a state that is remembered and restored.
fn frames(machine: ElfMachine, is_debug: bool) -> Vec<u8> {
    let (sp, column, word) = match machine {
        ElfMachine::Aarch64 => (31, 30, 8),
        ElfMachine::X86_64 => (7, 16, 8),
        ElfMachine::Arm => (13, 14, 4),
        _ => (4, 8, 4),
    };
    let entry = |id: u32, body: &[u8]| [&words(&[body.len() as u32 + 4, id]), body].concat();
    let initial = [1, 0x7f, column, 0x0c, sp, word, 0x80 | column, word];
    let program = [0x0a, 0x0f, 2, 0x70 + sp, word, 0x50, 0x0b];
    if is_debug {
        let extent = [TEXT, 64].map(|it| longs(&[it.into()])[..word.into()].to_vec()).concat();
        let common = entry(u32::MAX, &[&[1, 0], &initial[..]].concat());
        return [common, entry(0, &[&extent, &program[..]].concat())].concat();
    }
    let common = entry(0, &[b"\x01zR\0", &initial[..3], &[1, 3], &initial[3..]].concat());
    let body = [&words(&[TEXT, 64]), &[0][..], &program].concat();
    let own = entry(common.len() as u32 + 4, &body);
    [common, own].concat()
}

fn seeds() -> Vec<Vec<u8>> {
    let mut seeds = Vec::new();
    for (kind, (machine, _, pc, sp)) in (0..).zip(MACHINES) {
        let mut values = [0x8000; 33];
        values[pc] = u64::from(TEXT);
        values[sp] = 0x8000;
        let mut add = |code: &[u8], [exceptions, debug, index]: [&[u8]; 3], stack: &[u8]| {
            let parts = parts::join([code, exceptions, debug, index, &longs(&values), stack]);
            seeds.push([vec![kind], parts].concat());
        };
        let stack = longs(&[u64::from(TEXT) + 32, 0]);
        add(&[0; 64], [&frames(machine, false), &[], &[]], &stack);
        add(&[0; 64], [&[], &frames(machine, true), &[]], &stack);
        if machine == ElfMachine::Arm {
            // The code calls itself, and its entry pops R4 and LR.
            let index = words(&[8_u32.wrapping_neg() & !(1 << 31), 0x80a8_b0b0]);
            let stack = words(&[0, TEXT + 5, 0, 0]);
            add(b"\xff\xf7\xfe\xff\x10\xbd\x00\xbf", [&[], &[], &index], &stack);
        }
    }
    seeds
}
