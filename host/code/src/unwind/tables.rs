//! Unwinds one stack frame at a time, using `framehop`.

use coretrail_format::records::StackCopy;
use framehop::{
    ExplicitModuleSectionInfo, FrameAddress, Module, Unwinder,
    aarch64::{CacheAarch64, UnwindRegsAarch64, UnwinderAarch64},
    x86_64::{CacheX86_64, UnwindRegsX86_64, UnwinderX86_64},
};

use super::signing::without_signing;
use crate::{bytes::Bytes, elf::ElfMachine, images::Image};

pub enum UnwindRegisters {
    Aarch64(UnwindRegsAarch64),
    X86_64(UnwindRegsX86_64),
}

impl UnwindRegisters {
    pub fn new(
        machine: ElfMachine,
        &StackCopy { pc, sp, fp, lr, .. }: &StackCopy<'_>,
    ) -> Option<Self> {
        match machine {
            ElfMachine::Aarch64 => Some(Self::Aarch64(UnwindRegsAarch64::new(lr, sp, fp))),
            ElfMachine::X86_64 => Some(Self::X86_64(UnwindRegsX86_64::new(pc, sp, fp))),
            _ => None,
        }
    }
}

/// The unwind rules that were used recently. All tables share these caches.
#[derive(Default)]
pub struct Caches {
    aarch64: CacheAarch64,
    x86_64: CacheX86_64,
}

/// An image's call frame information. For code that has none, frame pointers are followed.
#[derive(Default)]
pub struct UnwindTable {
    aarch64: UnwinderAarch64<Bytes>,
    x86_64: UnwinderX86_64<Bytes>,
    has_rules: bool,
}

impl UnwindTable {
    pub fn of(image: &Image) -> Self {
        let mut table = Self::default();
        let find = |name| {
            let (start, bytes) = image.section(name)?;
            let is_aarch64 = image.machine() == Some(ElfMachine::Aarch64);
            let bytes = if is_aarch64 && name != ".eh_frame_hdr" {
                without_signing(bytes, name == ".eh_frame")
            } else {
                bytes
            };
            Some((start.0..start.0.checked_add(bytes.len() as u64)?, bytes))
        };
        let mut info = ExplicitModuleSectionInfo::default();
        let eh_frame = find(".eh_frame");
        let debug_frame = find(".debug_frame");
        // Code built without unwind tables still has a few entries in `.eh_frame`, so the larger of
        // the two sections is used.
        let size = |section: &Option<(_, Bytes)>| section.as_ref().map(|(_, bytes)| bytes.len());
        if size(&debug_frame) > size(&eh_frame) {
            info.debug_frame = debug_frame.map(|(_, bytes)| bytes);
        } else if eh_frame.is_some() {
            (info.eh_frame_svma, info.eh_frame) = eh_frame.unzip();
            (info.eh_frame_hdr_svma, info.eh_frame_hdr) = find(".eh_frame_hdr").unzip();
        } else {
            return table;
        }
        let module = Module::new(image.path.clone(), 0..u64::from(u32::MAX), 0, info);
        match image.machine() {
            Some(ElfMachine::Aarch64) => table.aarch64.add_module(module),
            Some(ElfMachine::X86_64) => table.x86_64.add_module(module),
            _ => return table,
        }
        Self { has_rules: true, ..table }
    }

    pub fn has_rules(&self) -> bool {
        self.has_rules
    }

    /// Changes `registers` from those of the frame at the link-time `address` to those of its
    /// caller. If `is_caller` is set, `address` lies within a call instruction.
    ///
    /// Returns the return address, `Some(None)` for the outermost frame, or `None` if unwinding
    /// cannot continue.
    pub fn step(
        &self,
        address: u64,
        is_caller: bool,
        registers: &mut UnwindRegisters,
        caches: &mut Caches,
        read: &mut dyn FnMut(u64) -> Option<u64>,
    ) -> Option<Option<u64>> {
        let frame = match is_caller {
            true => FrameAddress::from_return_address(address.wrapping_add(1))?,
            false => FrameAddress::from_instruction_pointer(address),
        };
        let read = &mut |address| read(address).ok_or(());
        match registers {
            UnwindRegisters::Aarch64(all) => {
                self.aarch64.unwind_frame(frame, all, &mut caches.aarch64, read)
            }
            UnwindRegisters::X86_64(all) => {
                self.x86_64.unwind_frame(frame, all, &mut caches.x86_64, read)
            }
        }
        .ok()
    }
}
