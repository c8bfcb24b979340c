//! Unwinds copied stacks with DWARF call frame information, for AArch64 and x86-64.
//!
//! Each image gets one unwind table, which uses link-time addresses. All processes that map the
//! image share that table.

mod signing;
mod tables;

use coretrail_decode::{Address, ImageId};
use coretrail_format::{
    Finding, FindingCode,
    records::StackCopy,
    text::{Count, counted},
};
use rustc_hash::FxHashMap;

use tables::{Caches, UnwindRegisters, UnwindTable};

use crate::{
    elf::ElfMachine,
    images::Images,
    tasks::{MappingView, Tasks},
};

/// The call stack of one sample.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct SampledStack {
    /// The sampled instruction, followed by the return addresses from the innermost to the
    /// outermost. perf's context markers are not included.
    pub frames: Vec<Address>,
    /// How many of the leading entries are in the kernel. The entry after them is the address at
    /// which user code was interrupted, not a return address.
    pub kernel_frames: usize,
    /// Whether the outermost callers are missing.
    pub cut: bool,
}

/// The most frames that are unwound, because a wrong table can make unwinding loop forever.
const MAX_UNWOUND: usize = 8192;
/// The possible widths of user addresses on AArch64. Pointer authentication puts its signature in
/// the bits above the address.
const ADDRESS_BITS: [u32; 4] = [64, 48, 42, 39];

/// Completes the stacks of samples. It keeps the unwind table of each image that it has used.
#[derive(Default)]
pub struct Unwinder {
    tables: FxHashMap<ImageId, UnwindTable>,
    caches: Caches,
}

impl Unwinder {
    /// Replaces the user frames of `stack` with those found in `copy`. The stack is marked as cut
    /// unless unwinding reaches the outermost frame.
    pub fn unwind(
        &mut self,
        images: &Images,
        tasks: &Tasks,
        view: MappingView,
        machine: ElfMachine,
        copy: &StackCopy<'_>,
        stack: &mut SampledStack,
    ) {
        let sampled = stack.frames.first().copied().filter(|_| stack.kernel_frames == 0);
        stack.frames.truncate(stack.kernel_frames);
        stack.frames.push(sampled.unwrap_or(Address(copy.pc)));
        stack.cut = true;
        let Some(mut registers) = UnwindRegisters::new(machine, copy) else { return };
        let mut read = |address: u64| {
            let offset = usize::try_from(address.checked_sub(copy.sp)?).ok()?;
            Some(u64::from_le_bytes(*copy.bytes.get(offset..)?.first_chunk()?))
        };
        let mut address = copy.pc;
        for depth in 0..MAX_UNWOUND {
            // A return address can lie just past the end of its mapping.
            let within = Address(address.wrapping_sub(u64::from(depth > 0)));
            let Some((table, linked)) = table(&mut self.tables, images, tasks, view, within) else {
                return;
            };
            match table.step(linked, depth > 0, &mut registers, &mut self.caches, &mut read) {
                Some(Some(caller)) => match code_address(tasks, view, caller) {
                    Some(caller) => address = caller.0,
                    None => return,
                },
                // Without unwind rules, a frame pointer of 0 does not prove that this is the
                // outermost frame.
                Some(None) => return stack.cut = !table.has_rules(),
                None => return,
            }
            stack.frames.push(Address(address));
        }
    }

    /// Inserts the caller of the sampled function, if the unwind table says that the link register
    /// still holds it. On AArch64, following frame pointers misses the caller of a function that
    /// has not stored a frame record.
    pub fn add_leaf_caller(
        &mut self,
        images: &Images,
        tasks: &Tasks,
        view: MappingView,
        link: u64,
        stack: &mut SampledStack,
    ) {
        let mut caller = || {
            let pc = *stack.frames.get(stack.kernel_frames)?;
            let (table, linked) = table(&mut self.tables, images, tasks, view, pc)?;
            let leaf = StackCopy { pc: pc.0, lr: link, ..StackCopy::default() };
            let mut registers = UnwindRegisters::new(ElfMachine::Aarch64, &leaf)?;
            let mut on_stack = false;
            let caller = table.step(linked, false, &mut registers, &mut self.caches, &mut |_| {
                on_stack = true;
                None
            });
            code_address(tasks, view, caller??).filter(|_| !on_stack)
        };
        let place = stack.kernel_frames + 1;
        if let Some(caller) = caller().filter(|caller| stack.frames.get(place) != Some(caller)) {
            stack.frames.insert(place, caller);
        }
    }
}

/// Returns the unwind table of the image at `address`, and the link-time form of that address.
fn table<'t>(
    tables: &'t mut FxHashMap<ImageId, UnwindTable>,
    images: &Images,
    tasks: &Tasks,
    view: MappingView,
    address: Address,
) -> Option<(&'t UnwindTable, u64)> {
    let mapping = tasks.resolve(view, address)?;
    let image = images.get(mapping.image);
    let linked = image.elf_address(mapping.offset_of(address)).map_or(address.0, |linked| linked.0);
    Some((tables.entry(mapping.image).or_insert_with(|| UnwindTable::of(image)), linked))
}

/// Removes the signature from a return address. Returns `None` unless the result points into mapped
/// code.
fn code_address(tasks: &Tasks, view: MappingView, signed: u64) -> Option<Address> {
    let mut candidates = ADDRESS_BITS.iter().map(|bits| signed & u64::MAX >> (64 - bits));
    candidates.find(|&to| to > 0 && tasks.resolve(view, Address(to - 1)).is_some()).map(Address)
}

/// Reports how many stacks lack their outer frames, if any do.
pub fn cut_finding(cut: u64, all: u64) -> Option<Finding> {
    (cut > 0).then(|| {
        let all = counted(all, "stack");
        let message = format!(
            "{} of {all} stop short of their outermost frame, so outer functions' totals are too low",
            Count(cut)
        );
        let fix = "for deep stacks, copy more (--call-graph dwarf,32K) or raise \
                   kernel.perf_event_max_stack; for code without unwind tables, give --symfs; a \
                   signal handler's stack needs -g";
        Finding::new(FindingCode::StacksCut, message, fix)
    })
}
