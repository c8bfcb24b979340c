//! Finds the ELF files behind code that the kernel reports as plain memory: a file in a memfd, and
//! text that a program has copied to huge pages at its own address.

use std::collections::VecDeque;

use coretrail_format::records::Map;

use super::{ImageEmbedder, elf::Elf};
use crate::{
    kernel::{ReadableFile, tasks::process_folder},
    record::maps::{ExecMapping, file_mappings},
};

/// How many mappings of files are remembered. A program moves its text soon after it starts.
const MOST_REMEMBERED: usize = 1024;
/// The largest gap between the segments of one file, which is that for the alignment of huge pages.
const LARGEST_GAP: u64 = 4 << 20;
/// How many bytes are compared at each of a few places.
const SAMPLE: u64 = 512;

/// What is needed to tell where copied text came from.
#[derive(Default)]
pub struct TextOrigins {
    /// The latest executable mappings of files.
    recent: VecDeque<ExecMapping>,
    /// All mappings of files in the process that was last found already running.
    existing: Option<(u32, Vec<ExecMapping>)>,
}

impl TextOrigins {
    pub fn remember(&mut self, mapping: &ExecMapping) {
        if self.recent.len() == MOST_REMEMBERED {
            self.recent.pop_front();
        }
        self.recent.push_back(mapping.clone());
    }
}

impl ImageEmbedder<'_> {
    /// Returns the map of an ELF file that is run or loaded from a memfd. JIT compilers map memfds
    /// too, but theirs do not hold such a file.
    pub(super) fn memfd_file(&mut self, mapping: &ExecMapping) -> Option<Map> {
        // Without its slash, the name is no longer taken for that of generated code.
        let path = mapping.path.strip_prefix('/').filter(|path| path.starts_with("memfd:"))?;
        let mapping = ExecMapping { path: path.into(), ..mapping.clone() };
        let name = path.strip_suffix(" (deleted)").unwrap_or(path);
        let key = format!("memfd {} {}", mapping.pid, mapping.inode);
        if self.known.contains_key(&key) {
            return None;
        }
        let image = match self.open(&mapping, name) {
            Some((file, _)) => Elf::at(&*file, 0).map(|_| self.file(&mapping).0),
            None => self.by_loaded_header(&mapping, name),
        };
        if image.is_none() {
            self.known.insert(key, (0, 0));
        }
        Some(mapping.record(image?, mapping.file_offset))
    }

    /// Only root can open a memfd that its process has closed. The headers in memory still give the
    /// build ID, by which the host can find a copy.
    fn by_loaded_header(&mut self, mapping: &ExecMapping, name: &str) -> Option<u32> {
        let mappings = file_mappings(self.kernel, mapping.pid);
        let is_first = |it: &&ExecMapping| it.inode == mapping.inode && it.file_offset == 0;
        let first = mappings.iter().find(is_first)?;
        let memory = self.memory_of(mapping.pid)?;
        let build_id = Elf::at(&*memory, first.start)?.build_id();
        self.note_unread(name);
        Some(self.announcer.announce(name, build_id, 0).id)
    }

    /// If `mapping` holds the same bytes as the file that was at its address, this returns a map of
    /// that file. Any part beyond the file's text is left out.
    pub(super) fn moved_text(&mut self, mapping: &ExecMapping) -> Option<Map> {
        let end = mapping.start.saturating_add(mapping.len);
        let mut origins = if mapping.time == 0 { self.beside(mapping) } else { Vec::new() };
        let recent = self.origins.recent.iter().rev();
        let overlaps = |old: &&ExecMapping| {
            old.pid == mapping.pid
                && old.start < end
                && mapping.start < old.start.saturating_add(old.len)
        };
        origins.extend(recent.filter(overlaps).take(4).cloned());
        origins.iter().filter(overlaps).filter(|old| old.inode != mapping.inode).find_map(|old| {
            let start = mapping.start.max(old.start);
            let file_offset = old.file_offset + (start - old.start);
            let len = end.min(old.start.saturating_add(old.len)) - start;
            let path = old.path.strip_suffix(" (deleted)").unwrap_or(&old.path);
            let (file, stat) = self.open(old, path)?;
            let memory = self.memory_of(mapping.pid)?;
            let last = len.min(stat.size.checked_sub(file_offset)?).saturating_sub(SAMPLE);
            let mut is_blank = true;
            let is_copy = [0, last / 3, last / 3 * 2, last].iter().all(|at| {
                let theirs = file.bytes(file_offset + at, SAMPLE as usize);
                is_blank &= theirs.iter().all(|&byte| byte == 0);
                memory.bytes(start + at, theirs.len()) == theirs
            });
            (is_copy && !is_blank).then(|| {
                let (image, base) = self.file(old);
                self.generated.forget(mapping.pid, mapping.start..end);
                Map { start, len, ..mapping.record(image, file_offset - base) }
            })
        })
    }

    /// A process that moved its text before the recording still has the other segments of the file
    /// mapped on either side. This returns the mappings that their text would have had.
    fn beside(&mut self, mapping: &ExecMapping) -> Vec<ExecMapping> {
        let existing = self.origins.existing.take().filter(|(pid, _)| *pid == mapping.pid);
        let mut files = existing.map_or_else(|| file_mappings(self.kernel, mapping.pid), |it| it.1);
        files.retain(|file| file.start != mapping.start);
        let above = files.partition_point(|file| file.start < mapping.start);
        let mut found = Vec::new();
        for near in files[above.saturating_sub(1)..].iter().take(2) {
            let gap = (mapping.start.saturating_sub(near.start + near.len))
                .max(near.start.saturating_sub(mapping.start + mapping.len));
            let path = near.path.strip_suffix(" (deleted)").unwrap_or(&near.path);
            let file = (gap <= LARGEST_GAP).then(|| self.open(near, path)).flatten();
            let elf = file.as_ref().and_then(|(file, _)| Elf::at(&**file, 0));
            let segments = elf.map(|elf| elf.segments()).unwrap_or_default();
            let page = self.kernel.system().page_size as u64;
            // Two segments can share a page of the file, so the neighbour may be either of them.
            for own in segments.iter().filter(|segment| segment.is_load) {
                if !(own.bytes.start & !(page - 1)..own.bytes.end).contains(&near.file_offset) {
                    continue;
                }
                let linked =
                    own.address.wrapping_add(near.file_offset).wrapping_sub(own.bytes.start);
                for text in segments.iter().filter(|segment| segment.is_load && segment.is_code) {
                    let file_offset = text.bytes.start & !(page - 1);
                    found.push(ExecMapping {
                        start: near
                            .start
                            .wrapping_sub(linked)
                            .wrapping_add(text.address & !(page - 1)),
                        len: (text.bytes.end - file_offset).saturating_add(page - 1) & !(page - 1),
                        file_offset,
                        ..near.clone()
                    });
                }
            }
        }
        self.origins.existing = Some((mapping.pid, files));
        found
    }

    fn memory_of(&self, pid: u32) -> Option<Box<dyn ReadableFile>> {
        self.kernel.open(&format!("{}/mem", process_folder(self.kernel, pid))).ok()
    }
}
