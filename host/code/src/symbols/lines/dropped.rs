//! Removes from DWARF the code that the linker dropped.
//!
//! GNU ld and lld keep the debug information of such code, and give it address 0. In a
//! position-independent file, it can then overlap real code, and would give that code the wrong
//! lines and functions.

use gimli::{AttributeValue, Dwarf, Reader, constants};

/// Returns a copy of `.debug_line` in which each `DW_LNE_set_address` of 0 instead sets the address
/// that DWARF reserves for dropped code. Returns `None` if there is nothing to change.
pub(super) fn mark_sequences(lines: &[u8], address_size: u8) -> Option<Vec<u8>> {
    let size = usize::from(address_size);
    let pattern = [&[0, address_size + 1, constants::DW_LNE_set_address.0][..], &[0; 8][..size]];
    let mut copy = None;
    for at in memchr::memmem::find_iter(lines, &pattern.concat()) {
        copy.get_or_insert_with(|| lines.to_vec())[at + 3..][..size].fill(0xff);
    }
    copy
}

/// Sets the length of each function at address 0 to zero. The change is made in `info`, which is a
/// copy of the `.debug_info` section of `dwarf`.
pub(super) fn empty_functions<R: Reader<Offset = usize>>(
    dwarf: &Dwarf<R>,
    info: &mut [u8],
) -> gimli::Result<()> {
    let mut headers = dwarf.units();
    while let Some(header) = headers.next()? {
        let base = header.offset().as_debug_info_offset().map_or(0, |offset| offset.0);
        let unit = dwarf.unit(header)?;
        let mut entries = unit.entries_raw(None)?;
        while !entries.is_empty() {
            let Some(abbreviation) = entries.read_abbreviation()? else { continue };
            if abbreviation.tag() != constants::DW_TAG_subprogram {
                entries.skip_attributes(abbreviation.attributes())?;
                continue;
            }
            let mut is_dropped = false;
            for &specification in abbreviation.attributes() {
                let start = base + entries.next_offset().0;
                let attribute = entries.read_attribute(specification)?;
                match (attribute.name(), attribute.raw_value()) {
                    (constants::DW_AT_low_pc, value) => {
                        is_dropped = dwarf.attr_address(&unit, value)? == Some(0);
                    }
                    (
                        constants::DW_AT_high_pc,
                        AttributeValue::Data4(_) | AttributeValue::Data8(_),
                    ) if is_dropped => {
                        let length = info.get_mut(start..base + entries.next_offset().0);
                        length.into_iter().for_each(|bytes| bytes.fill(0));
                    }
                    _ => {}
                }
            }
        }
    }
    Ok(())
}
