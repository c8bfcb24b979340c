//! Finds the file that was mapped, announces it once, and queues its code.

use std::rc::Rc;

use coretrail_format::records::DistinctImage;

use super::{
    ImageEmbedder, archive,
    elf::{self, Elf},
    identity::FirstBuild,
    jit_names,
    pending::PendingImage,
};
use crate::{
    kernel::{FileStatus, ReadableFile, tasks::process_folder},
    record::{
        maps::ExecMapping,
        time::{MILLISECOND, wall_time},
    },
};

/// Beyond this many waiting files, the newest are opened again when their turn comes.
const MOST_OPEN: usize = 512;

/// A file's times come from a clock that moves only at the kernel's tick, so they can be this early.
const LONGEST_TICK: u64 = 10 * MILLISECOND;

impl ImageEmbedder<'_> {
    /// The wall time of a mapping. It is `u64::MAX` for one that was made before the recording.
    fn wall_time_of(&self, mapping: &ExecMapping) -> u64 {
        match mapping.time {
            0 => u64::MAX,
            time => {
                wall_time().saturating_sub(self.kernel.now().saturating_sub(time)) + MILLISECOND
            }
        }
    }

    /// The file that was mapped, even if its name has since gone or passed to another.
    pub(super) fn open(
        &self,
        mapping: &ExecMapping,
        path: &str,
    ) -> Option<(Rc<dyn ReadableFile>, FileStatus)> {
        let ExecMapping { pid, start, len, inode, .. } = *mapping;
        let is_named = path.len() == mapping.path.len();
        // A jitdump is meant to be written after it was mapped.
        let mapped_at =
            if jit_names::is_dump(path) { u64::MAX } else { self.wall_time_of(mapping) };
        let folder = process_folder(self.kernel, pid);
        let mut names = vec![
            format!("{folder}/root{path}"),
            path.into(),
            format!("{folder}/map_files/{start:x}-{:x}", start.wrapping_add(len)),
            format!("{folder}/exe"),
        ];
        if path.starts_with("memfd:") {
            let descriptors = self.kernel.list(&format!("{folder}/fd")).into_iter();
            let is_it = |name: &String| {
                self.kernel.read_link(name).is_some_and(|link| link.ends_with(&mapping.path))
            };
            names.extend(descriptors.map(|fd| format!("{folder}/fd/{fd}")).filter(is_it));
        }
        let opened = names.iter().map(|name| self.kernel.open(name).ok().map(Rc::from));
        let mut unchanged = None;
        for (index, source) in opened.chain([self.program.clone()]).enumerate() {
            let Some((stat, source)) =
                source.and_then(|s: Rc<dyn ReadableFile>| Some((s.stat().ok()?, s)))
            else {
                continue;
            };
            // A pushed file's time of modification may be from a clock that is ahead of the device's.
            let rewritten = stat.modified.min(stat.changed) > mapped_at;
            if stat.is_file && stat.inode == inode && !rewritten {
                return Some((source, stat));
            }
            // Overlay file systems report a different inode. There, the name identifies the file if
            // the file has not changed since it was mapped.
            let by_name =
                index == 0 || index == 1 && !self.kernel.exists(&format!("{folder}/root"));
            if stat.is_file && by_name && is_named && stat.changed <= mapped_at {
                unchanged = unchanged.or(Some((source, stat)));
            }
        }
        unchanged
    }

    pub(super) fn file(&mut self, mapping: &ExecMapping) -> (u32, u64) {
        let path = mapping.path.strip_suffix(" (deleted)").unwrap_or(&mapping.path);
        // Files that were mapped before the start are so many that each is opened only once.
        let old_key = format!("old {} {} {path}", mapping.inode, mapping.file_offset);
        if let Some(&found) = self.known.get(&old_key).filter(|_| mapping.time == 0) {
            return found;
        }
        let Some((source, stat)) = self.open(mapping, path) else {
            self.note_unread(path);
            return (self.bare(path, 0), 0);
        };
        if self.traces {
            let written_by = stat.modified.min(stat.changed).saturating_add(LONGEST_TICK);
            let is_fresh = written_by > self.wall_time_of(mapping);
            self.changes.note_load(self.kernel, mapping, stat, is_fresh);
        }
        let whole = Elf::at(&*source, 0);
        let place = if whole.is_some() { 0 } else { mapping.file_offset };
        let key = format!("{} {} {} {place} {path}", stat.inode, stat.size, stat.modified);
        let found = match self.known.get(&key) {
            Some(&found) => found,
            None => {
                let elf = whole.or_else(|| Elf::around(&*source, place));
                let base = elf.as_ref().map_or(0, Elf::base);
                let size = elf
                    .as_ref()
                    .filter(|_| base > 0)
                    .map_or(stat.size, |elf| elf.size().min(stat.size - base));
                let name = archive::name_of_part(path, &*source, stat.size, base);
                let mut build_id = elf.as_ref().map(Elf::build_id).unwrap_or_default();
                let is_copy = self.equals_first_build(&build_id, &*source, base);
                let id = self.announcer.count;
                match is_copy {
                    None if !build_id.is_empty() => {
                        let first = FirstBuild {
                            image: id,
                            path: path.into(),
                            status: stat,
                            base,
                            checksum: None,
                        };
                        self.builds.insert(build_id.clone(), first);
                    }
                    Some(false) if self.embeds => {
                        self.announcer.link.send(&DistinctImage { id }, &[])
                    }
                    // The host would look the file up by its build ID, and might find the other one.
                    Some(false) => build_id.clear(),
                    _ => {}
                }
                let image = self.announcer.announce(&name, build_id, size);
                if let Some(elf) = &elf {
                    self.add_debug_file(mapping.pid, path, image.id, elf);
                }
                let code = elf.iter().flat_map(Elf::segments).filter(|segment| segment.is_code);
                let code = code.map(|it| {
                    it.bytes.start.saturating_add(base)..it.bytes.end.saturating_add(base)
                });
                self.changes.segments.insert(id, code.collect());
                if self.embeds && is_copy != Some(true) {
                    let mut parts = elf.map(|elf| elf.needed(size)).unwrap_or_default();
                    let start = mapping.file_offset - base;
                    elf::add_range(&mut parts, start..size.min(start.saturating_add(mapping.len)));
                    let source = (self.pending.len() < MOST_OPEN || mapping.path != path)
                        .then(|| source.clone());
                    let link = self.announcer.link;
                    self.pending.push_back(PendingImage::new(
                        link,
                        &image,
                        path.into(),
                        source,
                        Some(stat),
                        base,
                        parts,
                    ));
                }
                self.known.insert(key, (image.id, base));
                (image.id, base)
            }
        };
        if mapping.time == 0 {
            self.known.insert(old_key, found);
        }
        found
    }
}
