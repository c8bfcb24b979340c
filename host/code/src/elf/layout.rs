//! Relates the offsets of the device's file to link-time addresses.

use coretrail_decode::FileOffset;
use memmap2::MmapMut;
use object::{Object, ObjectSymbol, SectionIndex};
use rustc_hash::FxHashMap;

use super::{Binary, ElfAddress, Segment};
use crate::{bytes::Bytes, tasks::Mapping};

/// One offset in the device's file whose link-time address the input gives.
#[derive(Clone, Debug)]
pub enum Anchor {
    /// The offset has this link-time address.
    Address(FileOffset, ElfAddress),
    /// The offset is where the symbol of this name begins.
    Symbol(FileOffset, String),
    /// The input does not say which part of the kernel is at offset 0.
    Unknown,
}

/// Converts between the offsets of the device's file and link-time addresses.
#[derive(Clone, Debug, Default)]
pub(crate) struct ImageLayout {
    /// The executable segments come first, because a `.bss` can appear to cover later offsets.
    segments: Vec<Segment>,
    /// For a kernel module, the offset of each text section, by section index. The values of a
    /// module's symbols are relative to their section.
    sections: FxHashMap<usize, u64>,
}

/// Code is moved up by at most this much to match the device's offsets. An input that needs more is
/// damaged.
const MAX_PADDING: u64 = 256 << 20;

impl ImageLayout {
    /// Returns the layout that the file's own headers describe.
    pub(crate) fn of_file(binary: &Binary) -> Self {
        let mut segments = binary.segments.clone();
        segments.sort_by_key(|segment| !segment.executable);
        Self { segments, ..Self::default() }
    }

    /// Returns the layout of the device's file, of which `binary` is an unstripped or debug copy.
    /// Stripping and packing move segments within the file, but keep their addresses.
    pub(crate) fn of_copy(binary: &Binary, anchor: Option<&Anchor>, map: Option<&Mapping>) -> Self {
        let mut layout = Self::of_file(binary);
        let shift = match anchor {
            Some(&Anchor::Address(offset, address)) => {
                let own = layout.offset(address).map(|own| offset.0.wrapping_sub(own.0));
                // Android's relocation packing changes the addresses too. The first text segment
                // still comes first, so that one is matched.
                own.or_else(|| Some(offset.0.wrapping_sub(layout.segments.first()?.offset.0)))
            }
            _ => map.and_then(|mapping| layout.shift_to_fit(mapping)),
        };
        if let Some(shift) = shift.filter(|&shift| shift != 0) {
            layout.segments.retain(|segment| segment.executable);
            for segment in &mut layout.segments {
                segment.offset.0 = segment.offset.0.wrapping_add(shift);
            }
        }
        layout
    }

    /// Returns how far the text segment is shifted in the device's file, compared with this one.
    /// That is known only if there is one text segment, and `mapping` covers exactly that.
    fn shift_to_fit(&self, mapping: &Mapping) -> Option<u64> {
        let mut text = self.segments.iter().filter(|segment| segment.executable);
        let text = text.next().filter(|_| text.next().is_none())?;
        let len = mapping.end.0.checked_sub(mapping.start.0)?;
        [0x1000, 0x4000, 0x10000].into_iter().find_map(|page: u64| {
            let inside = text.address.0 % page;
            let whole = inside.checked_add(text.size)?.checked_next_multiple_of(page)? == len;
            let offset = mapping.file_offset.0.wrapping_add(inside);
            (whole && mapping.file_offset.0.is_multiple_of(page))
                .then(|| offset.wrapping_sub(text.offset.0))
        })
    }

    /// Returns the layout of the running kernel. It is one range of memory, which KASLR has moved
    /// as a whole.
    pub(crate) fn of_kernel<'a>(
        vmlinux: &Binary,
        anchor: Option<&Anchor>,
        kallsyms: impl Iterator<Item = (FileOffset, &'a str)>,
    ) -> Option<Self> {
        let file = vmlinux.elf()?;
        let base = |offset: FileOffset, name: &str| {
            let mut named = file.symbols().filter(|symbol| symbol.name() == Ok(name));
            let only = named.next().filter(|_| named.next().is_none())?;
            (only.address() & !1).checked_sub(offset.0)
        };
        // A symbol at offset 0 may really begin before the mapping, so its offset proves nothing.
        let known = kallsyms.filter(|(start, _)| start.0 > 0);
        let base = match anchor {
            Some(Anchor::Symbol(offset, name)) => base(*offset, name),
            _ => None,
        }
        .or_else(|| known.take(16).find_map(|(start, name)| base(start, name)))
        .or_else(|| base(FileOffset(0), "_stext").filter(|_| anchor.is_none()))?;
        let text = vmlinux.segments.iter().filter(|segment| segment.executable);
        let end = text.map(|segment| segment.address.0.saturating_add(segment.size)).max()?;
        Some(Self::linear(FileOffset(0), ElfAddress(base), end.checked_sub(base)?))
    }

    /// Returns as much of the layout as the anchor alone gives, for an image that has no file on
    /// the host.
    pub(crate) fn from_anchor(anchor: &Anchor) -> Option<Self> {
        match *anchor {
            Anchor::Address(offset, address) => {
                let below = offset.0.min(address.0);
                let offset = offset.0 - below;
                let address = address.0 - below;
                Some(Self::linear(FileOffset(offset), ElfAddress(address), 1 << 48))
            }
            Anchor::Symbol(..) | Anchor::Unknown => None,
        }
    }

    /// Returns the layout for a file that describes JIT code. It has no segments, and its addresses
    /// are those of the running process, so they serve as offsets too.
    pub(crate) fn of_generated_code() -> Self {
        Self::linear(FileOffset(0), ElfAddress(0), 1 << 56)
    }

    pub(crate) fn of_module(sections: FxHashMap<usize, u64>, size: u64) -> Self {
        Self { sections, ..Self::linear(FileOffset(0), ElfAddress(0), size) }
    }

    fn linear(offset: FileOffset, address: ElfAddress, size: u64) -> Self {
        let segments = vec![Segment { offset, address, size, executable: true }];
        Self { segments, ..Self::default() }
    }

    pub(crate) fn segments(&self) -> &[Segment] {
        &self.segments
    }

    pub(crate) fn is_code(&self, offset: FileOffset) -> bool {
        let mut text = self.segments.iter().filter(|segment| segment.executable);
        text.any(|segment| segment.address_of(offset).is_some())
    }

    pub(crate) fn address(&self, offset: FileOffset) -> Option<ElfAddress> {
        self.segments.iter().find_map(|segment| segment.address_of(offset))
    }

    pub(crate) fn offset(&self, address: ElfAddress) -> Option<FileOffset> {
        self.segments.iter().find_map(|segment| segment.offset_of(address))
    }

    /// Returns what to add to the value of a symbol in `section`, or `None` if that section is not
    /// loaded.
    pub(crate) fn section_base(&self, section: SectionIndex) -> Option<u64> {
        if self.sections.is_empty() { Some(0) } else { self.sections.get(&section.0).copied() }
    }

    /// Returns the bytes of `binary`, moved to the offsets that they have in this layout.
    pub(crate) fn code_from(&self, binary: &Binary) -> Option<Bytes> {
        let own = Self::of_file(binary);
        if !binary.has_code {
            return None;
        } else if own.segments == self.segments {
            return Some(binary.bytes.clone());
        }
        let text = own.segments.iter().filter(|segment| segment.executable);
        let (text, wanted) = text.into_iter().find_map(|text| {
            let start = ElfAddress(text.address.0.max(self.segments.first()?.address.0));
            Some((text, (text.offset_of(start)?.0, self.offset(start)?.0)))
        })?;
        let end = text.offset.0.saturating_add(text.size).min(binary.bytes.len() as u64) as usize;
        match wanted {
            (from, to) if from >= to => binary.bytes.slice(usize::try_from(from - to).ok()?..end),
            (from, to) if to - from <= MAX_PADDING => {
                let padding = (to - from) as usize;
                let mut code = MmapMut::map_anon(padding + end).ok()?;
                code[padding..].copy_from_slice(&binary.bytes[..end]);
                Some(code.make_read_only().ok()?.into())
            }
            _ => None,
        }
    }
}
