//! Unwinds copied stacks with DWARF call frame information, for AArch64 and x86-64.
//!
//! Each image gets one table, at its link-time addresses, which every process that maps it shares.

mod signing;
mod tables;

use coretrail_decode::{Address, ImageId};
use coretrail_format::{
    Finding, FindingCode,
    records::StackCopy,
    text::{Count, counted},
};
use rustc_hash::FxHashMap;

use tables::{Caches, Registers, Table};

use crate::{
    elf::ElfMachine,
    images::Images,
    tasks::{MappingView, Tasks},
};

/// The call stack of one sample.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct SampledStack {
    /// The sampled instruction, then return addresses, outward. There are no context markers.
    pub frames: Vec<Address>,
    /// How many of the leading frames are the kernel's. The frame after them is where user code
    /// was interrupted, not a return address.
    pub kernel_frames: usize,
    /// Outer frames are missing.
    pub cut: bool,
}

/// Ends a walk that a wrong table sends in circles.
const MAX_UNWOUND: usize = 8192;
/// The widths of user addresses on AArch64. Pointer authentication signs the bits above.
const ADDRESS_BITS: [u32; 4] = [64, 48, 42, 39];

#[derive(Default)]
pub struct Unwinder {
    tables: FxHashMap<ImageId, Table>,
    caches: Caches,
}

impl Unwinder {
    /// Replaces the user frames of `stack` by those in `copy`, and marks it cut unless the walk
    /// reaches the outermost frame.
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
        let Some(mut registers) = Registers::new(machine, copy) else { return };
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
                // Without a table, a frame pointer of 0 proves nothing.
                Some(None) => return stack.cut = !table.has_rules(),
                None => return,
            }
            stack.frames.push(Address(address));
        }
    }

    /// On AArch64, a walk of frame pointers skips the caller of a function that has not stored a
    /// frame record. This puts it in, if the table says that the link register still holds it.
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
            let mut registers = Registers::new(ElfMachine::Aarch64, &leaf)?;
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

/// The table of the image at `address`, and the address as that table knows it.
fn table<'t>(
    tables: &'t mut FxHashMap<ImageId, Table>,
    images: &Images,
    tasks: &Tasks,
    view: MappingView,
    address: Address,
) -> Option<(&'t Table, u64)> {
    let mapping = tasks.resolve(view, address)?;
    let image = images.get(mapping.image);
    let linked = image.elf_address(mapping.offset_of(address)).map_or(address.0, |linked| linked.0);
    Some((tables.entry(mapping.image).or_insert_with(|| Table::of(image)), linked))
}

/// A return address without its signature, if it points into mapped code.
fn code_address(tasks: &Tasks, view: MappingView, signed: u64) -> Option<Address> {
    let mut candidates = ADDRESS_BITS.iter().map(|bits| signed & u64::MAX >> (64 - bits));
    candidates.find(|&to| to > 0 && tasks.resolve(view, Address(to - 1)).is_some()).map(Address)
}

/// Says how many stacks lack their outer frames, if any do.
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
