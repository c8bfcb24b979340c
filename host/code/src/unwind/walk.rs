//! Walks up the stack of one sample.

use std::hash::BuildHasher;

use coretrail_decode::{Address, ImageId};
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::{
    Cut, FrameMark, Registers, SampledStack, arm,
    dwarf::{Base, Caller, Rule},
    instructions::{Call, call_before},
    memory::StackMemory,
    signal,
    step::{Site, Step, Unframed, within},
    tables::UnwindTables,
};
use crate::{
    elf::ElfMachine,
    images::Images,
    tasks::{Mapping, MappingView, Tasks},
};

/// The most frames that are unwound, because a wrong table can make unwinding loop forever.
const MAX_UNWOUND: usize = 8192;
/// The most steps that are remembered. Each takes a few hundred bytes.
const MAX_STEPS: usize = 1 << 18;
/// How many mappings are remembered.
const MAPPING_SLOTS: usize = 1 << 12;
/// The widths that user addresses can have on AArch64, with pages of 4, 16 or 64 KiB. Pointer
/// authentication puts its signature in the bits above the address.
const ADDRESS_BITS: [u32; 6] = [52, 48, 47, 42, 39, 36];

/// The code that a thread could run when it was sampled.
#[derive(Clone, Copy)]
pub struct AddressSpaceView<'a> {
    /// The images of the recording.
    pub images: &'a Images,
    /// The threads and mappings of the recording.
    pub tasks: &'a Tasks,
    /// The mappings of the thread at the time of the sample.
    pub view: MappingView,
}

/// Completes the stacks of samples. It remembers what it has learned about each image.
#[derive(Default)]
pub struct Unwinder {
    steps: StepCache,
    mappings: MappingCache,
    is_idle: bool,
}

#[derive(Default)]
struct StepCache {
    tables: FxHashMap<ImageId, UnwindTables>,
    /// The key is an image, an offset in it, and whether that is a return address.
    steps: FxHashMap<(ImageId, u64, bool), Step>,
}

#[derive(Default)]
struct MappingCache(Vec<Option<(MappingView, Mapping)>>);

/// A frame whose address lies in mapped code.
#[derive(Clone, Copy)]
struct MappedFrame {
    address: u64,
    is_return: bool,
    mapping: Mapping,
}

/// The state of the walk up one stack.
struct Walk<'a> {
    space: AddressSpaceView<'a>,
    mappings: &'a mut MappingCache,
    memory: StackMemory<'a>,
    registers: Registers,
}

impl Unwinder {
    /// Returns an unwinder that leaves every stack as it is, for a pass that needs no stacks.
    pub fn idle() -> Self {
        Self { is_idle: true, ..Self::default() }
    }

    /// Replaces the user frames of `stack` with those that are found in `copy`, which is the memory
    /// from the stack pointer upwards. The stack is cut unless the outermost frame is reached.
    pub fn unwind(
        &mut self,
        space: AddressSpaceView<'_>,
        registers: &Registers,
        copy: &[u8],
        stack: &mut SampledStack,
    ) {
        if self.is_idle {
            return;
        }
        let roles = registers.roles;
        let (Some(pc), Some(sp)) = (registers.get(roles.pc), registers.get(roles.sp)) else {
            return stack.cut = Some(Cut::MissingRegister);
        };
        // With precise sampling, the sampled address is a little before that in the registers.
        let sampled = stack.frames.first().copied().filter(|_| stack.kernel_frames == 0);
        stack.frames.truncate(stack.kernel_frames);
        stack.marks.clear();
        stack.frames.push(sampled.unwrap_or(Address(pc)));
        let memory = StackMemory { start: sp, bytes: copy };
        let mut walk = Walk { space, mappings: &mut self.mappings, memory, registers: *registers };
        stack.cut = match walk.run(&mut self.steps, pc, stack) {
            // During `exec`, the registers are still those of a program that is gone.
            Err(Cut::Unmapped) if copy.is_empty() && stack.kernel_frames > 0 => {
                stack.frames.truncate(stack.kernel_frames);
                None
            }
            result => result.err(),
        };
    }

    /// Inserts the caller of the sampled function, if the unwind table says that the link register
    /// still holds it. On AArch64, following frame pointers misses the caller of a function that
    /// has not stored a frame record.
    pub fn add_leaf_caller(
        &mut self,
        space: AddressSpaceView<'_>,
        link: u64,
        stack: &mut SampledStack,
    ) {
        if self.is_idle {
            return;
        }
        let machine = ElfMachine::Aarch64;
        let mut caller = || {
            let pc = stack.frames.get(stack.kernel_frames)?.0;
            let frame = self.mappings.frame(space, machine, pc, false)?;
            let is_in_register = match self.steps.get(space.images, machine, frame) {
                Step::Rules(rules) => rules.return_column == 30 && rules.of(30).is_none(),
                _ => false,
            };
            self.mappings.signed_frame(space, link, 0).filter(|_| is_in_register)
        };
        let place = stack.kernel_frames + 1;
        let caller = caller().map(|frame| Address(frame.address));
        if let Some(caller) = caller.filter(|caller| stack.frames.get(place) != Some(caller)) {
            stack.frames.insert(place, caller);
        }
    }

    /// Forgets all that may have changed. A live view calls this after it has rebuilt its tasks,
    /// when more images may have arrived too.
    pub fn refresh(&mut self) {
        self.mappings.0.clear();
        let StepCache { tables, steps } = &mut self.steps;
        tables.retain(|_, tables| tables.has_file);
        steps.retain(|_, step| !matches!(step, Step::Guess(_)));
    }
}

impl StepCache {
    #[inline]
    fn get(&mut self, images: &Images, machine: ElfMachine, frame: MappedFrame) -> &Step {
        let MappedFrame { address, is_return, mapping } = frame;
        let offset = mapping.offset_of(Address(address)).0;
        if self.steps.len() >= MAX_STEPS {
            self.steps.clear();
        }
        self.steps.entry((mapping.image, offset, is_return)).or_insert_with(|| {
            let image = images.get(mapping.image);
            let tables =
                self.tables.entry(mapping.image).or_insert_with(|| UnwindTables::of(image));
            Site { image, tables, machine, mapping, offset, is_return }.step()
        })
    }
}

impl MappingCache {
    #[inline]
    fn resolve(&mut self, space: AddressSpaceView<'_>, address: u64) -> Option<Mapping> {
        self.0.resize(MAPPING_SLOTS, None);
        let hash = FxBuildHasher.hash_one((space.view, address >> 12));
        let slot = &mut self.0[hash as usize % MAPPING_SLOTS];
        let address = Address(address);
        if !slot.is_some_and(|(view, mapping)| view == space.view && mapping.contains(address)) {
            let mapping = space.tasks.resolve(space.view, address)?;
            // The kernel's mapping can claim every address that the process has not mapped.
            if space.images.get(mapping.image).is_kernel() {
                return None;
            }
            *slot = Some((space.view, mapping));
        }
        slot.map(|(_, mapping)| mapping)
    }

    #[inline]
    fn frame(
        &mut self,
        space: AddressSpaceView<'_>,
        machine: ElfMachine,
        address: u64,
        is_return: bool,
    ) -> Option<MappedFrame> {
        // A signal handler can return to the very first byte of a mapping.
        let mapping = self.resolve(space, within(machine, address, is_return));
        let mapping = mapping.or_else(|| self.resolve(space, address))?;
        Some(MappedFrame { address, is_return, mapping })
    }

    /// Removes the signature from an AArch64 return address. The width of addresses is not
    /// recorded, so this takes the widest that gives mapped code and that `sp` fits in.
    #[inline]
    fn signed_frame(
        &mut self,
        space: AddressSpaceView<'_>,
        signed: u64,
        sp: u64,
    ) -> Option<MappedFrame> {
        let masks = ADDRESS_BITS.iter().map(|bits| u64::MAX >> (64 - bits));
        let mut last = None;
        masks
            .filter(|mask| sp << 8 >> 8 <= *mask)
            .map(|mask| signed & mask)
            .filter(|&address| last.replace(address) != Some(address))
            .find_map(|address| self.frame(space, ElfMachine::Aarch64, address, true))
    }
}

impl Walk<'_> {
    /// Adds the callers of the code at `pc` to `stack`, or as many of them as can be found.
    fn run(&mut self, steps: &mut StepCache, pc: u64, stack: &mut SampledStack) -> Result<(), Cut> {
        let Registers { machine, roles, .. } = self.registers;
        let mut frame = self.frame(pc, false).ok_or(Cut::Unmapped)?;
        // The image of the last frame that was left without a table.
        let mut guessed_in = None;
        loop {
            let image = frame.mapping.image;
            let sp = self.registers.get(roles.sp);
            let signal_frame;
            let mut step = steps.get(self.space.images, machine, frame);
            if let Step::Guess(_) = step
                && let path = &self.space.images.get(image).path
                && let Some(rules) = signal::by_stack(path, &self.registers, &self.memory)
            {
                signal_frame = Step::Rules(rules);
                step = &signal_frame;
            }
            let mut mark = None;
            let caller = match step {
                Step::Outermost => Caller::None,
                Step::Rules(rules) => {
                    if rules.is_signal {
                        mark = Some(FrameMark::Exact);
                        // No call comes before the address to which a handler returns.
                        let last = stack.frames.len() - 1;
                        if stack.is_return(last) && stack.mark(last).is_none() {
                            stack.marks.push((last, FrameMark::Exact));
                        }
                    }
                    if let Some(method) = rules.bytecode.as_ref().and_then(|it| self.bytecode(it)) {
                        stack.push(method, Some(FrameMark::Exact));
                    }
                    rules.apply(&mut self.registers, &self.memory)
                }
                Step::Arm { operations, guessed } => {
                    mark = guessed.then_some(FrameMark::Guessed(image));
                    arm::apply(operations, &mut self.registers, &self.memory)
                }
                Step::Guess(unframed) => {
                    mark = Some(FrameMark::Guessed(image));
                    self.guess(frame, *unframed)
                }
            };
            let is_guess = matches!(mark, Some(FrameMark::Guessed(_)));
            let is_interrupted = mark == Some(FrameMark::Exact);
            // After a guess, it is more likely that the guess was wrong than a later table.
            let blamed = if is_guess { Some(image) } else { guessed_in };
            let wrong = blamed.map_or(Cut::WrongTable(image), Cut::NoTable);
            // Without a table for this very instruction, the result has to be checked.
            let is_doubtful = blamed.is_some() && (is_guess || sp.is_none())
                || !frame.is_return && matches!(step, Step::Arm { .. });
            let address = match caller {
                Caller::None => return Ok(()),
                Caller::At(0) if !is_interrupted => {
                    return if is_doubtful { Err(wrong) } else { Ok(()) };
                }
                Caller::At(address) => address,
                Caller::Lost(Cut::CopyEnded) if !is_guess || guessed_in.is_some() => {
                    return Err(Cut::CopyEnded);
                }
                Caller::Lost(why) if blamed.is_none() => return Err(why),
                Caller::Lost(_) | Caller::Unknown => return Err(wrong),
            };
            let next = match self.frame(address, !is_interrupted) {
                // The signal came from a call through a bad pointer.
                None if is_interrupted => {
                    stack.push(Address(address), mark);
                    mark = Some(FrameMark::Guessed(image));
                    self.leave(0).and_then(|to| self.after_call(to)).ok_or(Cut::Unmapped)?.0
                }
                next => next.ok_or(wrong)?,
            };
            if is_doubtful && !is_interrupted && !self.is_return_address(next) {
                return Err(wrong);
            }
            let is_stuck = match sp.zip(self.registers.get(roles.sp)) {
                Some((old, new)) => new < old || new == old && next.address == frame.address,
                None => false,
            };
            if is_stuck && !is_interrupted || stack.frames.len() >= MAX_UNWOUND {
                return Err(wrong);
            }
            // A call between the two frames is not in doubt, so later faults are their own.
            guessed_in = blamed.filter(|_| is_guess || sp.is_none());
            self.registers.set(roles.pc, Some(next.address));
            stack.push(Address(next.address), mark);
            frame = next;
        }
    }

    #[inline]
    fn frame(&mut self, address: u64, is_return: bool) -> Option<MappedFrame> {
        match self.registers.machine {
            ElfMachine::Aarch64 if is_return => {
                self.mappings.signed_frame(self.space, address, self.memory.start)
            }
            machine => self.mappings.frame(self.space, machine, address, is_return),
        }
    }

    /// Returns the address of the bytecode that an interpreter runs, if its file is mapped.
    fn bytecode(&mut self, rule: &Rule) -> Option<Address> {
        let address = rule.value(Some(0), &self.registers, &self.memory).ok()?;
        self.mappings.resolve(self.space, address).map(|_| Address(address))
    }

    /// Returns the frame at `address`, with the call that returns to it, if the code shows one.
    fn after_call(&mut self, address: u64) -> Option<(MappedFrame, Call)> {
        let frame = self.frame(address, true)?;
        let code = self.space.images.get(frame.mapping.image).code()?;
        let offset = frame.mapping.offset_of(Address(frame.address)).0.try_into().ok()?;
        Some((frame, call_before(self.registers.machine, code, offset)?))
    }

    /// Returns whether a function can return to this frame. If its code is missing, that has to be
    /// assumed.
    fn is_return_address(&mut self, frame: MappedFrame) -> bool {
        let machine = self.registers.machine;
        let offset = frame.mapping.offset_of(Address(within(machine, frame.address, false))).0;
        let image = self.space.images.get(frame.mapping.image);
        // An ELF file without segments only describes its code.
        let is_description = image.machine().is_some() && image.segments().is_empty();
        image.code().filter(|_| !is_description).is_none_or(|code| {
            self.after_call(frame.address).is_some()
                || signal::by_code(machine, code, offset as usize, true).is_some()
        })
    }

    /// Finds the caller of a frame that has no table.
    fn guess(&mut self, frame: MappedFrame, unframed: Unframed) -> Caller {
        if !frame.is_return {
            let before = self.registers;
            if let Some(caller) = self.leave_unframed(frame, unframed) {
                return Caller::At(caller);
            }
            self.registers = before;
        }
        let own = self.registers;
        let roles = own.roles;
        // The frame records of 32-bit Arm differ between compilers and instruction sets.
        let Some(record) = own.get(roles.fp).filter(|_| own.machine != ElfMachine::Arm) else {
            return Caller::Unknown;
        };
        let word = u64::from(roles.word);
        if !record.is_multiple_of(word) || own.get(roles.sp).is_some_and(|sp| record < sp) {
            return Caller::Unknown;
        }
        let field = |index: i64| {
            let rule = Rule::Saved(Base::Register(roles.fp), index * word as i64);
            rule.value(None, &own, &self.memory)
        };
        let (outer, caller) = match (field(0), field(1)) {
            (Ok(outer), Ok(caller)) => (outer, caller),
            (Err(why), _) | (_, Err(why)) => return why,
        };
        self.registers.forget();
        // A record that points downwards would make the walk go round in a circle.
        let is_usable = roles.lr.is_none() || outer > record;
        self.registers.set(roles.fp, is_usable.then_some(outer));
        self.registers.set(roles.sp, roles.lr.is_none().then(|| record.wrapping_add(2 * word)));
        Caller::At(caller)
    }

    /// Leaves an interrupted function that has no frame record of its own, so that following the
    /// frame pointer would skip its caller. Returns `None` unless there is evidence for that.
    fn leave_unframed(&mut self, frame: MappedFrame, unframed: Unframed) -> Option<u64> {
        let own = self.registers;
        let address = self.leave(unframed.pushed.unwrap_or(0))?;
        if unframed.pushed.is_some() {
            return Some(address);
        }
        let (caller, call) = self.after_call(address)?;
        let (before, after) = unframed.extent?;
        let function = frame.address.wrapping_sub(before)..frame.address.wrapping_add(after);
        if own.roles.lr.is_none() {
            // The top of the stack holds the return address of a call to this very function.
            let distance = function.start.wrapping_sub(caller.address) as i64;
            return (call == Call::Direct(distance)).then_some(address);
        }
        // After a call of its own, a function's link register points into the function itself.
        let recorded = own.get(own.roles.fp).map(|fp| self.memory.read(fp.wrapping_add(8), 8));
        self.registers.set(own.roles.sp, None);
        let is_own = function.contains(&caller.address.wrapping_sub(1));
        (!is_own && recorded != Some(Ok(address))).then_some(address)
    }

    /// Undoes the call of a function that has put only `pushed` bytes on the stack so far, and
    /// returns its return address.
    fn leave(&mut self, pushed: u64) -> Option<u64> {
        let roles = self.registers.roles;
        let sp = self.registers.get(roles.sp)?.wrapping_add(pushed);
        let (address, sp) = match roles.lr {
            Some(lr) => (self.registers.get(lr)?, sp),
            None => (self.memory.read(sp, roles.word).ok()?, sp.wrapping_add(roles.word.into())),
        };
        self.registers.set(roles.sp, Some(sp));
        Some(address)
    }
}
