//! Reads the bounds of functions from unwind tables.

use gimli::{
    BaseAddresses, CieOrFde, CommonInformationEntry, DebugFrame, EhFrame, EhFrameHdr, EndianSlice,
    LittleEndian, UnwindOffset, UnwindSection,
};
use object::{Object, ObjectSection, elf};

use crate::{
    elf::{Binary, ElfAddress},
    symbols::SymbolKind,
};

/// The link-time address and the length of a function.
pub(super) struct Bounds {
    pub start: u64,
    pub len: u64,
    pub kind: SymbolKind,
}

pub(super) fn eh_frame(binary: &Binary) -> Vec<Bounds> {
    let Some(file) = binary.elf() else { return Vec::new() };
    let address_size = address_size(&file);
    // A file without section headers still says where the index of the table is.
    let through_index = || {
        let (address, index) = binary.segment_of_type(elf::PT_GNU_EH_FRAME)?;
        let bases = BaseAddresses::default().set_eh_frame_hdr(address.0);
        let index = EhFrameHdr::new(index, LittleEndian).parse(&bases, address_size).ok()?;
        let address = index.eh_frame_ptr().direct().ok()?;
        Some((address, binary.bytes_from(ElfAddress(address))?))
    };
    let section = file.section_by_name(".eh_frame");
    let section = section.and_then(|section| Some((section.address(), section.data().ok()?)));
    let Some((address, bytes)) = section.or_else(through_index) else { return Vec::new() };
    let mut table = EhFrame::new(bytes, LittleEndian);
    table.set_address_size(address_size);
    frame_bounds(&table, &BaseAddresses::default().set_eh_frame(address))
}

pub(super) fn debug_frame(binary: &Binary) -> Vec<Bounds> {
    let Some(file) = binary.elf() else { return Vec::new() };
    let Some((_, bytes)) = binary.section(&file, ".debug_frame") else { return Vec::new() };
    let mut table = DebugFrame::new(&bytes, LittleEndian);
    table.set_address_size(address_size(&file));
    frame_bounds(&table, &BaseAddresses::default())
}

/// Reads `.ARM.exidx`. Its entries have no length, and the linker merges neighbors that unwind in
/// the same way. One entry can therefore cover several functions.
pub(super) fn exception_index(binary: &Binary) -> Vec<Bounds> {
    let Some((address, index)) = binary.segment_of_type(elf::PT_ARM_EXIDX) else {
        return Vec::new();
    };
    let start = |(number, &[a, b, c, d, ..]): (usize, &[u8; 8])| {
        let distance = i32::from_le_bytes([a, b, c, d]) << 1 >> 1;
        let entry = address.0.wrapping_add(number as u64 * 8);
        entry.wrapping_add_signed(distance.into()) & !1
    };
    let starts: Vec<u64> = index.as_chunks().0.iter().enumerate().map(start).collect();
    let ends = starts.iter().skip(1).chain(starts.last());
    let bounds = starts.iter().zip(ends).map(|(&start, end)| Bounds {
        start,
        len: end.saturating_sub(start),
        kind: SymbolKind::Estimated,
    });
    bounds.collect()
}

fn address_size(file: &object::File<'_>) -> u8 {
    if file.is_64() { 8 } else { 4 }
}

fn frame_bounds<'a, T: UnwindSection<EndianSlice<'a, LittleEndian>>>(
    table: &T,
    bases: &BaseAddresses,
) -> Vec<Bounds> {
    let mut bounds = Vec::new();
    let mut entries = table.entries(bases);
    // Nearly every entry refers to the same common entry as the one before it.
    let mut last_common: Option<CommonInformationEntry<_>> = None;
    let mut common = |table: &T, bases: &BaseAddresses, offset: T::Offset| match last_common
        .as_ref()
        .filter(|last| last.offset() == UnwindOffset::into(offset))
    {
        Some(last) => Ok(last.clone()),
        None => Ok(last_common.insert(table.cie_from_offset(bases, offset)?).clone()),
    };
    while let Ok(Some(entry)) = entries.next() {
        // The linker gives address 0 to the entries of functions that it dropped.
        if let CieOrFde::Fde(partial) = entry
            && let Ok(entry) = partial.parse(&mut common)
            && entry.initial_address() != 0
        {
            // The entry of a signal trampoline begins one byte early, for the sake of unwinders.
            let early = u64::from(entry.is_signal_trampoline() && entry.initial_address() & 1 == 1);
            bounds.push(Bounds {
                start: entry.initial_address().wrapping_add(early),
                len: entry.len().saturating_sub(early),
                kind: SymbolKind::Unnamed,
            });
        }
    }
    bounds
}
