//! Chooses how the caller of the code at one address is found. The choice depends only on the
//! image, so it is made once and used for every sample.

use coretrail_decode::FileOffset;

use super::{
    arm::{self, IndexEntry, Operation, Route},
    dwarf::{Base, Rule, Rules},
    instructions::{a64_moves_stack, arm_exits_thread, word},
    registers::Roles,
    signal,
    tables::UnwindTables,
};
use crate::{elf::ElfMachine, images::Image, symbols::CodeEncoding, tasks::Mapping};

/// The code at a program's entry point makes its last call within this many bytes.
const ENTRY_CODE: u64 = 128;
/// The most bytes of a function that are searched for changes to the stack pointer.
const LONGEST_LEAF: u64 = 4096;

/// How to get from a frame to its caller.
pub(super) enum Step {
    /// The frame has no caller.
    Outermost,
    Rules(Rules),
    /// Operations on 32-bit Arm registers. They are `guessed` if no table confirms them.
    Arm {
        operations: Vec<Operation>,
        guessed: bool,
    },
    /// There is no table, so frame pointers have to be followed.
    Guess(Unframed),
}

/// What is known about an interrupted function without a table, which may have no frame record.
#[derive(Clone, Copy, Default)]
pub(super) struct Unframed {
    /// How far the instruction is from the start and from the end of its function.
    pub extent: Option<(u64, u64)>,
    /// How many bytes the function has put on the stack, if that is known.
    pub pushed: Option<u64>,
}

/// One frame's place in an image.
pub(super) struct Site<'a> {
    pub image: &'a Image,
    pub tables: &'a UnwindTables,
    pub machine: ElfMachine,
    pub mapping: Mapping,
    /// The file offset of the frame's address. A return address still has its Thumb bit.
    pub offset: u64,
    pub is_return: bool,
}

/// Returns a byte of the instruction that a frame is executing. For a return address that is the
/// call, because a function can end with a call.
pub(super) fn within(machine: ElfMachine, address: u64, is_return: bool) -> u64 {
    (address & !u64::from(machine == ElfMachine::Arm)).wrapping_sub(is_return.into())
}

impl Site<'_> {
    pub fn step(&self) -> Step {
        let code = self.image.code().unwrap_or_default();
        let place = within(self.machine, self.offset, false) as usize;
        if let Some(rules) = signal::by_code(self.machine, code, place, self.is_return) {
            return Step::Rules(rules);
        }
        if let Some(linked) = self.linked(self.within()) {
            // Some tables mark `_start` as the outermost frame only after its first instruction.
            if self.image.entry() == Some(FileOffset(self.offset)) && self.is_start() {
                return Step::Outermost;
            }
            let mut all = self.tables.rules_at(self.image, linked);
            if let Some(rules) = all.find(|rules| self.leads_to_caller(rules)) {
                return self.arm_step_by_rules(code, &rules).unwrap_or(Step::Rules(rules));
            }
            if self.is_entry_code(linked) {
                return Step::Outermost;
            }
            if let Some(rules) = self.stub_rules(linked) {
                return Step::Rules(rules);
            }
        }
        match self.machine {
            ElfMachine::Arm => self.arm_step(code).unwrap_or(Step::Guess(Unframed::default())),
            _ if self.is_return => Step::Guess(Unframed::default()),
            _ => Step::Guess(self.unframed(code)),
        }
    }

    fn within(&self) -> u64 {
        within(self.machine, self.offset, self.is_return)
    }

    /// A file of another architecture can be found by its name, but says nothing about this code.
    fn linked(&self, offset: u64) -> Option<u64> {
        if self.image.machine() != Some(self.machine) {
            return None;
        }
        // The ELF files that describe JIT code use run-time addresses, and hold no code whose file
        // offsets could be used.
        let Mapping { start, file_offset, .. } = self.mapping;
        let segments = self.image.segments();
        if segments.is_empty() || segments.iter().any(|it| it.executable && it.address.0 == start.0)
        {
            return Some(start.0.wrapping_add(offset.wrapping_sub(file_offset.0)));
        }
        Some(self.image.elf_address(FileOffset(offset))?.0)
    }

    /// A function that has made a call cannot have left its own return address in the link
    /// register. Rules that say so come from assembly that has no annotations.
    fn leads_to_caller(&self, rules: &Rules) -> bool {
        let Roles { lr, pc, .. } = Roles::of(self.machine);
        let is_overwritten =
            rules.return_column == pc || self.is_return && Some(rules.return_column) == lr;
        !is_overwritten || rules.of(rules.return_column).or(rules.of(pc)).is_some()
    }

    fn is_start(&self) -> bool {
        let symbol = self.image.symbols().at(FileOffset(self.within()));
        symbol.is_some_and(|symbol| symbol.name == "_start")
    }

    /// Nothing calls the code at the entry point. It often has no table that could say so: in the
    /// dynamic loader, and in every 32-bit Arm program.
    fn is_entry_code(&self, linked: u64) -> bool {
        let Some(entry) = self.image.entry() else { return false };
        let Some(distance @ ..ENTRY_CODE) = self.within().checked_sub(entry.0) else {
            return false;
        };
        // A library's entry point is often just the start of its code.
        let symbol = self.image.symbols().at(FileOffset(self.within()));
        let is_own = match symbol {
            Some(symbol) => symbol.name == "_dl_start_user" || symbol.start <= entry,
            None => true,
        };
        is_own
            && self.tables.index_entry_at(linked).is_none()
            && !self.tables.has_entry_between(linked.saturating_sub(distance), linked)
    }

    /// A stub of the procedure linkage table only jumps, unless it is binding its function.
    fn stub_rules(&self, linked: u64) -> Option<Rules> {
        let stubs = self.tables.stubs.iter().find(|stubs| stubs.contains(&linked))?;
        let code = self.image.code().filter(|_| !self.is_return)?;
        let roles = Roles::of(self.machine);
        let inside = linked - stubs.start;
        let start = self.offset.checked_sub(inside)? as usize;
        let words = match self.machine {
            ElfMachine::Arm => return None,
            // Only the first stub, which is 32 bytes long, pushes anything.
            ElfMachine::Aarch64 if inside >= 32 => 0,
            ElfMachine::Aarch64 => 2 * u64::from(moves_stack(code, start, self.offset as usize)?),
            _ => {
                // The first stub begins with the push of a word in memory, and the others push a
                // constant before they jump to it.
                let is_first = inside < 16 && code.get(start..)?.starts_with(&[0xff, 0x35]);
                let before = code.get(..self.offset as usize)?;
                let has_pushed = matches!(before.last_chunk(), Some([0x68, _, _, _, 0]));
                if is_first { 2 + u64::from(inside > 0) } else { 1 + u64::from(has_pushed) }
            }
        };
        let word = i64::from(roles.word);
        let pushed_return = roles.lr.is_none().then_some((roles.pc, Rule::Saved(Base::Cfa, -word)));
        Some(Rules {
            cfa: Rule::Value(Base::Register(roles.sp), words as i64 * word),
            registers: pushed_return.into_iter().collect(),
            return_column: roles.lr.unwrap_or(roles.pc),
            is_signal: false,
            bytecode: None,
        })
    }

    /// For 32-bit Arm, the rules from Clang and GCC are exact at calls, but not at every instruction
    /// of a prologue or an epilogue. So the code is followed, if a call or a return is near.
    fn arm_step_by_rules(&self, code: &[u8], rules: &Rules) -> Option<Step> {
        if self.machine != ElfMachine::Arm || self.is_return {
            return None;
        }
        arm::operations_of(rules)?;
        let entry_at = |offset: usize| {
            let rules = self.tables.rules_at(self.image, self.linked(offset as u64)?).next()?;
            let operations = arm::operations_of(&rules).filter(|it| arm::restores_return(it));
            operations.map(IndexEntry::Unwind)
        };
        let start = self.offset as usize & !1;
        let operations = arm::follow_briefly(code, start, self.is_thumb(code), entry_at)?;
        Some(Step::Arm { operations, guessed: false })
    }

    fn arm_step(&self, code: &[u8]) -> Option<Step> {
        let entry_at = |offset: usize| self.tables.index_entry_at(self.linked(offset as u64)?);
        let by_table = || match entry_at(self.within() as usize)? {
            IndexEntry::Unwind(operations) => Some(Route::Certain(operations)),
            IndexEntry::Outermost => Some(Route::Outermost),
        };
        let symbols = self.image.symbols();
        let begins_function = |offset: usize| {
            symbols.at(FileOffset(offset as u64)).is_some_and(|it| it.start.0 == offset as u64)
        };
        let start = self.offset as usize & !1;
        let by_code = || arm::follow(code, start, self.is_thumb(code), entry_at, begins_function);
        let route = if !self.is_return {
            by_code().or_else(by_table)?
        } else if arm_exits_thread(code, start) {
            Route::Outermost
        } else if let Some(route) = by_table() {
            route
        } else {
            match by_code().filter(|_| !begins_function(start))? {
                Route::Certain(operations) => Route::Likely(operations),
                other => other,
            }
        };
        let guessed = matches!(route, Route::Likely(_));
        match route {
            Route::Outermost => Some(Step::Outermost),
            Route::Certain(mut operations) | Route::Likely(mut operations) => {
                if self.is_return {
                    // The call has overwritten the link register.
                    operations.insert(0, Operation::Forget(Roles::of(self.machine).lr?));
                }
                let has_caller = !self.is_return || arm::restores_return(&operations);
                has_caller.then_some(Step::Arm { operations, guessed })
            }
        }
    }

    /// Samples do not hold the status register, so the instruction set has to be worked out.
    fn is_thumb(&self, code: &[u8]) -> bool {
        if self.is_return || !self.offset.is_multiple_of(4) {
            return !self.offset.is_multiple_of(4);
        }
        if let Some(encoding) = self.image.symbols().encoding_at(FileOffset(self.offset)) {
            return encoding == CodeEncoding::T32;
        }
        // Most A32 instructions have the condition "always" in their top four bits.
        let start = self.offset as usize;
        let words = (0..4).map(|index| word(code, start.saturating_add(index * 4)));
        let before = (1..5).map(|index| word(code, start.wrapping_sub(index * 4)));
        let always = |word: &Option<u32>| word.is_some_and(|word| word >> 28 == 0xe);
        words.chain(before).filter(always).count() < 4
    }

    fn unframed(&self, code: &[u8]) -> Unframed {
        let symbol = self.image.symbols().at(FileOffset(self.offset));
        let extent = symbol.map(|it| (self.offset - it.start.0, it.end.0 - self.offset));
        let place = self.offset as usize;
        let pushed = match (self.machine, extent, code.get(place..).unwrap_or_default()) {
            (_, Some((0, _)), _) => Some(0),
            (ElfMachine::Aarch64, _, [0xc0, 0x03, 0x5f, 0xd6, ..]) => Some(0),
            (ElfMachine::Aarch64, Some((before, after)), _) if before + after < LONGEST_LEAF => {
                let moves = moves_stack(code, place - before as usize, place);
                let moves_later = moves_stack(code, place, place + after as usize);
                // The prologue comes first, so a function that has not moved the stack pointer yet
                // has no frame. Code that jumps backwards into its epilogue is the exception.
                (moves == Some(false) && (before < 32 || moves_later == Some(false))).then_some(0)
            }
            (ElfMachine::Aarch64, ..) => None,
            // These are `RET`, and the two instructions that set up a frame pointer.
            (_, _, [0xc3, ..] | [0x55, 0x48, 0x89, 0xe5, ..] | [0x55, 0x48, 0x8b, 0xec, ..]) => {
                Some(0)
            }
            (_, _, [0x48, 0x89, 0xe5, ..] | [0x48, 0x8b, 0xec, ..]) => Some(8),
            _ => None,
        };
        Unframed { extent, pushed }
    }
}

/// Returns whether any A64 instruction between two offsets may change the stack pointer.
fn moves_stack(code: &[u8], start: usize, end: usize) -> Option<bool> {
    let words = code.get(start..end)?.as_chunks().0.iter();
    Some(words.map(|&bytes| u32::from_le_bytes(bytes)).any(a64_moves_stack))
}
