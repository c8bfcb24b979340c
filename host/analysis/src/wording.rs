//! Pieces of messages.

use coretrail_shared::text::hex;

use crate::{images::Image, model::InputKind};

/// The first few of `items`, and how many more there are.
pub fn some_of(items: impl IntoIterator<Item = String>) -> String {
    const SHOWN: usize = 8;
    let mut items = items.into_iter();
    let shown = items.by_ref().take(SHOWN).collect::<Vec<_>>().join(", ");
    match items.count() {
        0 if shown.is_empty() => "none".into(),
        0 => shown,
        more => format!("{shown} and {more} more"),
    }
}

/// An image's path, with its build ID if it has one.
pub fn image(image: &Image) -> String {
    match image.build_id.as_slice() {
        [] => image.path.clone(),
        id => format!("{} with build ID {}", image.path, hex(id)),
    }
}

/// The remedy for code that was not found.
pub fn supply_code(kind: InputKind) -> &'static str {
    match kind {
        InputKind::Capture => {
            "pass a folder that holds the binaries with --symfs, or record without --no-embed; for the kernel, pass --kallsyms"
        }
        InputKind::PerfData => {
            "pass a folder that holds the binaries with --symfs (/ to trust this host's files without build IDs), or pull them with --device; for the kernel, pass --vmlinux or --kallsyms"
        }
        InputKind::Snapshot => "add dumps of that memory to the snapshot's core files",
        InputKind::RawDump => "pass the program that ran with --elf",
    }
}
