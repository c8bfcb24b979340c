//! Hides pointer authentication from `framehop`, which cannot unwind a function whose call frame
//! information mentions it. The unwinder removes signatures from return addresses itself.

use gimli::{
    BaseAddresses, CieOrFde, DebugFrame, EhFrame, EndianSlice, LittleEndian, Reader, UnwindSection,
    constants::{DW_EH_PE_sdata4, DW_EH_PE_udata4},
};

use crate::bytes::Bytes;

type Slice<'a> = EndianSlice<'a, LittleEndian>;

/// Returns an AArch64 `.eh_frame` or `.debug_frame` section in which `DW_CFA_nop` replaces each
/// instruction that says whether the return address is signed.
pub(super) fn without_signing(bytes: Bytes, is_eh_frame: bool) -> Bytes {
    let places = match is_eh_frame {
        true => places(EhFrame::new(&bytes, LittleEndian), &bytes),
        false => places(DebugFrame::new(&bytes, LittleEndian), &bytes),
    };
    if places.is_empty() {
        return bytes;
    }
    let mut copy = bytes.to_vec();
    places.into_iter().for_each(|at| copy[at] = 0);
    copy.into()
}

fn places<'a, S: UnwindSection<Slice<'a>>>(section: S, bytes: &'a [u8]) -> Vec<usize> {
    let bases = BaseAddresses::default().set_eh_frame(0);
    let whole = Slice::new(bytes, LittleEndian);
    let mut entries = section.entries(&bases);
    let mut places = Vec::new();
    while let Ok(Some(entry)) = entries.next() {
        let CieOrFde::Fde(partial) = entry else { continue };
        let Ok(fde) = partial.parse(S::cie_from_offset) else { continue };
        // If a part of an entry cannot be read, the rest of that entry is left unchanged.
        let mut scan = || {
            let mut rest = whole;
            rest.skip(fde.offset())?;
            let (len, format) = rest.read_initial_length()?;
            rest.truncate(len)?;
            let encoding = fde.cie().fde_address_encoding().map(|it| it.format());
            let is_short =
                encoding.is_some_and(|it| [DW_EH_PE_sdata4, DW_EH_PE_udata4].contains(&it));
            rest.skip(usize::from(format.word_size()) + if is_short { 8 } else { 16 })?;
            if fde.cie().augmentation().is_some() {
                skip_block(&mut rest)?;
            }
            while !rest.is_empty() {
                let at = rest.offset_from(whole);
                places.extend(next_is_signing(&mut rest)?.then_some(at));
            }
            gimli::Result::Ok(())
        };
        let _ = scan();
    }
    places
}

fn skip_block(rest: &mut Slice<'_>) -> gimli::Result<()> {
    let len = rest.read_uleb128()?;
    rest.skip(usize::try_from(len).unwrap_or(usize::MAX))
}

/// Reads one call frame instruction, and returns whether it is about signing. The operands are
/// those in section 7.24 of DWARF 5.
fn next_is_signing(rest: &mut Slice<'_>) -> gimli::Result<bool> {
    let opcode = rest.read_u8()?;
    let (bytes, numbers, has_block) = match opcode {
        // These are DW_CFA_AARCH64_negate_ra_state_with_pc and DW_CFA_AARCH64_negate_ra_state.
        0x2c | 0x2d => return Ok(true),
        0x00 | 0x0a | 0x0b | 0x40..=0x7f | 0xc0..=0xff => (0, 0, false),
        0x02..=0x04 => (1 << (opcode - 2), 0, false),
        0x06..=0x08 | 0x0d | 0x0e | 0x13 | 0x2e | 0x80..=0xbf => (0, 1, false),
        0x05 | 0x09 | 0x0c | 0x11 | 0x12 | 0x14 | 0x15 | 0x2f => (0, 2, false),
        0x0f => (0, 0, true),
        0x10 | 0x16 => (0, 1, true),
        _ => return Err(gimli::Error::UnknownCallFrameInstruction(gimli::DwCfa(opcode))),
    };
    rest.skip(bytes)?;
    (0..numbers).try_for_each(|_| rest.skip_leb128())?;
    if has_block {
        skip_block(rest)?;
    }
    Ok(false)
}
