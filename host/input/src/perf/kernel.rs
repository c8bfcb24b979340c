//! Works out the kernel's mapping, and finds its symbols and its code.

use std::path::Path;

use coretrail_code::{
    bytes::Bytes,
    elf::{Anchor, Binary},
    images::{Images, KERNEL_IMAGE},
};
use coretrail_decode::{FileOffset, ImageId};
use coretrail_format::records::{KERNEL_PID, Map};

use super::{features::FeatureSections, named_map::NamedMap};
use crate::host::Host;

/// No kernel has this much text before `_stext`.
const MAX_HEAD: u64 = 16 << 20;

/// Returns the kernel's mapping in one form, although recorders write it in different ways. perf
/// appends a symbol's name to the path, and puts that symbol's address in the offset field. Before
/// Linux 3.10, the start address is wrong. Without privilege, all values are 0.
///
/// If nothing else gives the start, `lowest_sampled` does, so that the mapping covers no user
/// address.
pub(super) fn map(
    recorded: Option<NamedMap>,
    lowest_sampled: Option<u64>,
    features: &FeatureSections,
    images: &mut Images,
) -> Option<Map> {
    let NamedMap { map, path, build_id, .. } = recorded.or_else(|| {
        lowest_sampled.map(|_| NamedMap { path: KERNEL_IMAGE.into(), ..NamedMap::default() })
    })?;
    let symbol = path.strip_prefix(KERNEL_IMAGE).unwrap_or_default();
    let reference = if map.file_offset >= map.start { map.file_offset } else { map.start };
    let start = match reference {
        0 => lowest_sampled? & !0xfff,
        _ if reference - map.start > MAX_HEAD => reference & !0xf_ffff,
        _ => map.start,
    };
    let end = map.start.checked_add(map.len).filter(|&end| end > start).unwrap_or(u64::MAX);

    let listed = || features.build_ids.get(KERNEL_IMAGE).cloned().unwrap_or_default();
    let image =
        images.add(KERNEL_IMAGE.into(), if build_id.is_empty() { listed() } else { build_id });
    let anchor = match reference {
        _ if reference == 0 || symbol.is_empty() => Anchor::Unknown,
        _ => Anchor::Symbol(FileOffset(reference - start), symbol.into()),
    };
    images.anchor(image, anchor);
    Some(Map { time: 0, pid: KERNEL_PID, start, len: end - start, file_offset: 0, image: image.0 })
}

/// Looks for the kernel's symbols in perf's cache, then under `--symfs`, and then in the host's
/// running kernel if that is the one that was recorded.
pub(super) fn find_kallsyms(
    kernel: ImageId,
    features: &FeatureSections,
    host: Option<Host<'_>>,
    images: &mut Images,
) {
    let search = images.search();
    let build_id = &images.get(kernel).build_id;
    let running = || host?.kallsyms(build_id, &features.device);
    let saved = search.saved(build_id, "kallsyms");
    let copied = || search.file("/proc/kallsyms").filter(|text| !text.is_empty());
    if let Some(text) = saved.or_else(copied).or_else(running) {
        images.add_symbol_text(KERNEL_PID, &text);
    }
}

/// Reads the kernel's text and symbols that `perf record --kcore` saved beside the records.
pub(super) fn read_kcore(folder: &Path, maps: &[Map], images: &mut Images) {
    if let Ok(text) = Bytes::map(&folder.join("kallsyms")) {
        images.add_symbol_text(KERNEL_PID, &text);
    }
    let path = folder.join("kcore");
    let Some(core) = Bytes::map(&path).ok().and_then(|bytes| Binary::parse(bytes, path)) else {
        return;
    };
    for map in maps.iter().filter(|map| map.pid == KERNEL_PID) {
        let code = core.segments.iter().find_map(|segment| {
            let inside =
                map.start.checked_sub(segment.address.0).filter(|&at| at < segment.size)?;
            let start = usize::try_from(segment.offset.0.checked_add(inside)?).ok()?;
            let len = usize::try_from(map.len.min(segment.size - inside)).ok()?;
            core.bytes.slice(start..start.checked_add(len)?)
        });
        if let Some(code) = code {
            images.embed(ImageId(map.image), code);
        }
    }
}
