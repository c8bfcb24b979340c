//! Tests the unwinding of copied stacks, through perf.data files that hold them.

mod debugger;
mod tables;

use std::{fs, path::Path};

use coretrail_code::elf::Binary;
use coretrail_input::Input;

use crate::{support::*, writer::*};

/// perf's masks of all registers, by which a file without a machine's name is recognized.
const AARCH64: u64 = (1 << 33) - 1;
const ARM: u64 = 0xffff;
const X86_64: u64 = 0xff_0fff;

/// A perf.data file with copied stacks of one program, which is not position-independent.
struct Recording(Writer);

impl Recording {
    fn of(program: &Path, user_registers: u64) -> Self {
        let sample_type = IP_TID | REGS_USER | STACK_USER;
        let mut writer = Writer { sample_type, user_registers, ..Writer::new() };
        let binary = Binary::parse(fs::read(program).unwrap().into(), program.into()).unwrap();
        for segment in binary.segments.iter().filter(|segment| segment.executable) {
            writer.map(USER, [segment.address.0, segment.size, segment.offset.0], "/program");
        }
        Self(writer)
    }

    /// Adds a sample. `abi` is 1 for a 32-bit program and 2 for a 64-bit one.
    fn sample(&mut self, abi: u64, pc: u64, registers: &[u64], stack: &[u8]) {
        let mut room = stack.to_vec();
        room.resize(stack.len().next_multiple_of(8), 0);
        let words = room.as_chunks().0.iter().map(|&word| u64::from_le_bytes(word));
        let mut rest = [&[abi], registers, &[room.len() as u64]].concat();
        rest.extend(words.chain([stack.len() as u64]));
        self.0.sample(USER, pc, &rest);
    }

    /// Opens the recording, with the file `program` in `folder` as its program.
    fn open(&self, folder: &Path) -> Input {
        open_bytes(&self.0.file(), &with_symfs(folder)).unwrap()
    }
}
