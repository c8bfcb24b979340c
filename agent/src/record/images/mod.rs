//! Puts the mapped code into the capture.
//!
//! A file is opened as soon as its map is seen, and sent later, in pieces, when the rings and the
//! link have time to spare.

mod announcer;
mod archive;
mod art;
mod changes;
mod container;
pub mod elf;
mod generated;
mod identity;
mod in_memory;
mod java;
mod jit_names;
mod kernel_code;
mod memory;

use std::{
    collections::{BTreeMap, VecDeque},
    ops::Range,
    rc::Rc,
};

use coretrail_format::{
    Finding, FindingCode,
    capture::MAX_DATA,
    records::{DistinctImage, Image, ImageData, Map},
};
use coretrail_protocol::options::record::RecordOptions;

use announcer::ImageAnnouncer;
use art::ArtRuntimes;
use changes::CodeChanges;
use elf::Elf;
use generated::GeneratedCode;
use identity::{FirstBuild, RunningChecksum, take_piece};
use in_memory::TextOrigins;
use jit_names::JitNames;

use super::{
    maps::{ExecMapping, mappings},
    time::{MILLISECOND, wall_time},
};
use crate::{
    counters::AddressHits,
    device::access,
    kernel::{FileStatus, Kernel, ReadableFile, tasks::process_folder},
    link::Link,
};

/// The size of a piece while a sink may need emptying at any moment.
const SMALL_PIECE: u64 = 16 << 10;
/// Code is sent only while this much of the link's queue stays free for trace and samples.
const HEADROOM: usize = 3 << 20;
/// Beyond this many waiting files, the newest are opened again when their turn comes.
const MOST_OPEN: usize = 512;

/// An image whose data is still to be sent.
struct PendingImage {
    image: u32,
    path: String,
    source: Option<Rc<dyn ReadableFile>>,
    /// How the file was when its build ID was read; `None` for memory.
    stat: Option<FileStatus>,
    /// Where the image begins in the source.
    base: u64,
    /// The ranges that are still to be sent, in reverse order.
    parts: Vec<Range<u64>>,
    sent: u32,
    /// Set while the image is compared with a file of the same build that the host has.
    comparison: Option<(Image, RunningChecksum)>,
}

impl PendingImage {
    /// `parts` are in rising order.
    fn new(
        link: &Link,
        image: &Image,
        path: String,
        source: Option<Rc<dyn ReadableFile>>,
        stat: Option<FileStatus>,
        base: u64,
        mut parts: Vec<Range<u64>>,
    ) -> Self {
        parts.reverse();
        let comparison = link
            .may_have_image(image)
            .then(|| (image.clone(), RunningChecksum::new(parts.clone())));
        Self { image: image.id, path, source, stat, base, parts, sent: 0, comparison }
    }
}

pub struct ImageEmbedder<'a> {
    kernel: &'a dyn Kernel,
    announcer: ImageAnnouncer<'a>,
    embeds: bool,
    /// Send no data before the recording is over.
    pub at_the_end: bool,
    /// Send code without waiting for spare time, because a live view cannot decode trace without
    /// it.
    urgent: bool,
    /// Each image's ID and its offset in the file, by a text that identifies it.
    known: BTreeMap<String, (u32, u64)>,
    pending: VecDeque<PendingImage>,
    /// The command's own file, which it may delete before its map is seen.
    program: Option<Rc<dyn ReadableFile>>,
    generated: GeneratedCode,
    jit_names: JitNames,
    art: ArtRuntimes,
    /// The addresses at which each file was mapped, if code waits until the end.
    places: Vec<(u32, Range<u64>)>,
    origins: TextOrigins,
    builds: BTreeMap<Vec<u8>, FirstBuild>,
    pub changes: CodeChanges,
    /// Trace is decoded wrongly if the code has changed, while samples need only names.
    traces: bool,
    /// Whether to look for code that was patched before the recording.
    checks_pages: bool,
    traces_kernel: bool,
    /// The paths of files that could not be read, or only some of them.
    unread: Vec<String>,
    /// How long the last piece took.
    piece_time: u64,
}

impl<'a> ImageEmbedder<'a> {
    pub fn new(kernel: &'a dyn Kernel, link: &'a Link, options: &RecordOptions) -> Self {
        Self {
            kernel,
            announcer: ImageAnnouncer { link, count: 0 },
            embeds: !options.no_embed,
            at_the_end: false,
            urgent: options.live,
            known: BTreeMap::new(),
            pending: VecDeque::new(),
            program: None,
            generated: GeneratedCode::new(options.trace.etm && !options.no_embed),
            jit_names: JitNames::default(),
            art: ArtRuntimes::default(),
            places: Vec::new(),
            origins: TextOrigins::default(),
            builds: BTreeMap::new(),
            changes: CodeChanges::default(),
            traces: options.trace.etm,
            // A trigger patches code itself, and whole CPUs have too many mappings to check.
            checks_pages: options.trace.etm
                && options.trace.trigger.is_none()
                && !options.target.is_cpu_wide(),
            traces_kernel: options.trace.traces_kernel(),
            unread: Vec::new(),
            piece_time: MILLISECOND,
        }
    }

    pub fn keep_open(&mut self, program: &str) {
        self.program = self.kernel.open(program).ok().map(Rc::from);
    }

    /// Announces the mapping's image if it is new, and returns the record of the map.
    pub fn map(&mut self, mapping: &ExecMapping) -> Map {
        let path = mapping.path.as_str();
        if matches!(path, "[vdso]" | "[sigpage]" | "[vectors]") {
            return mapping.record(self.special(mapping), 0);
        }
        let in_memory =
            ["//anon", "/memfd:", "/dev/ashmem", "/dev/zero", "/SYSV", "/anon_hugepage"];
        let is_file =
            path.starts_with('/') && !in_memory.iter().any(|start| path.starts_with(start));
        // A file on hugetlbfs that receives a program's text is deleted before it is mapped.
        let name = path.strip_suffix(" (deleted)").unwrap_or(path);
        if (!is_file || name != path)
            && let Some(map) = self.memfd_file(mapping).or_else(|| self.moved_text(mapping))
        {
            return map;
        }
        if is_file && jit_names::is_dump(name) && self.embeds {
            let file = self.open(mapping, name);
            if !file.is_some_and(|(file, _)| self.jit_names.watch_dump(mapping, name, file)) {
                self.note_unread(name);
            }
            // The file's records arrive with maps of their own, so this one only fills its place.
            return mapping.record(self.bare("//anon", 0), 0);
        }
        if is_file && self.is_code_buffer(mapping) {
            let named = ExecMapping { path: format!("[anon:{path}]"), ..*mapping };
            self.jit_names.watch_process(self.kernel, mapping.pid);
            self.generated.watch(self.kernel, &named);
            return mapping.record(self.bare(&named.path, 0), 0);
        }
        if is_file {
            self.origins.remember(mapping);
            let (image, base) = self.file(mapping);
            self.watch_runtime(mapping);
            if self.traces {
                self.changes.place(mapping, image);
            } else if self.at_the_end {
                self.places.push((image, mapping.start..mapping.start + mapping.len));
            }
            if self.checks_pages && mapping.time == 0 {
                self.changes.check_pages(self.kernel, mapping, image);
            }
            return mapping.record(image, mapping.file_offset - base);
        }
        if !matches!(path, "[vsyscall]" | "[uprobes]" | "[stack]") {
            self.jit_names.watch_process(self.kernel, mapping.pid);
            self.generated.watch(self.kernel, mapping);
        }
        mapping.record(self.bare(path, 0), 0)
    }

    /// Whether a mapping is of a file that a program writes its generated code to.
    fn is_code_buffer(&self, mapping: &ExecMapping) -> bool {
        let path = mapping.path.strip_suffix(" (deleted)").unwrap_or(&mapping.path);
        let is_elf = |(source, _): (Rc<dyn ReadableFile>, _)| {
            Elf::around(&*source, mapping.file_offset).is_some()
        };
        self.traces
            && (mapping.is_shared || mapping.is_writable)
            && !self.open(mapping, path).is_some_and(is_elf)
    }

    /// An image that has only a name.
    fn bare(&mut self, path: &str, size: u64) -> u32 {
        let announce = || (self.announcer.announce(path, Vec::new(), size).id, 0);
        self.known.entry(format!("bare {path}")).or_insert_with(announce).0
    }

    /// Sends code such as the vDSO, which is the same in every process of one word size.
    fn special(&mut self, mapping: &ExecMapping) -> u32 {
        let is_wide = |mapping: &ExecMapping| mapping.start >> 32 != 0;
        let key = format!("{} {} {}", mapping.path, mapping.len, is_wide(mapping));
        if let Some(&(image, _)) = self.known.get(&key) {
            return image;
        }
        let kernel = self.kernel;
        let len = mapping.len.min(MAX_DATA as u64) as usize;
        // The process may be gone already, or have run another program.
        let data = [std::process::id(), mapping.pid, 1].into_iter().find_map(|pid| {
            let mut start = None;
            mappings(kernel, pid, &mut |other| {
                let alike = (&other.path, other.len, is_wide(&other))
                    == (&mapping.path, mapping.len, is_wide(mapping));
                start = start.or(alike.then_some(other.start));
            });
            let data = kernel
                .open(&format!("{}/mem", process_folder(kernel, pid)))
                .ok()?
                .bytes(start?, len);
            (data.len() == len).then_some(data)
        });
        let Some(data) = data else { return self.bare(&mapping.path, mapping.len) };
        let copy = std::io::Cursor::new(data);
        let build_id = Elf::at(&copy, 0).map(|elf| elf.build_id()).unwrap_or_default();
        let data = self.embeds.then_some(&copy.get_ref()[..]);
        let image = self.announcer.send_whole(&mapping.path, build_id, data, mapping.len);
        self.known.insert(key, (image, 0));
        image
    }

    /// The file that was mapped, even if its name has since gone or passed to another.
    fn open(
        &self,
        mapping: &ExecMapping,
        path: &str,
    ) -> Option<(Rc<dyn ReadableFile>, FileStatus)> {
        let ExecMapping { pid, start, len, inode, time, .. } = *mapping;
        let is_named = path.len() == mapping.path.len();
        let age = self.kernel.now().saturating_sub(time);
        // A jitdump is meant to be written after it was mapped.
        let mapped_at = if time == 0 || jit_names::is_dump(path) {
            u64::MAX
        } else {
            wall_time().saturating_sub(age) + MILLISECOND
        };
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

    fn file(&mut self, mapping: &ExecMapping) -> (u32, u64) {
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

    fn note_unread(&mut self, path: &str) {
        if self.embeds && self.unread.len() < 8 && !self.unread.iter().any(|known| known == path) {
            self.unread.push(path.into());
        }
    }

    /// Sends one piece of the oldest job. An image that cannot be read whole gets no last part.
    fn send_piece(&mut self, most: u64) {
        let Some(pending) = self.pending.front_mut() else { return };
        if pending.source.is_none() {
            pending.source = self.kernel.open(&pending.path).ok().map(Rc::from);
        }
        if let (Some((image, running)), Some(source)) = (&mut pending.comparison, &pending.source) {
            let Some(checksum) = running.advance(&**source, pending.base) else { return };
            let is_unchanged = source
                .stat()
                .ok()
                .zip(pending.stat)
                .is_some_and(|(now, old)| now.has_content_of(&old));
            let is_reused = is_unchanged && self.announcer.link.reuse_image(image, checksum);
            pending.comparison = None;
            if is_reused {
                self.pending.pop_front();
            }
            return;
        }
        let part = take_piece(&mut pending.parts, most);
        let len = (part.end - part.start) as usize;
        let last = pending.parts.is_empty();

        let data = pending.source.as_ref().and_then(|source| {
            let data = source.bytes(pending.base + part.start, len);
            let same = !last
                || pending
                    .stat
                    .is_none_or(|old| source.stat().is_ok_and(|now| now.has_content_of(&old)));
            (same && data.len() == len).then_some(data)
        });
        if let Some(data) = &data {
            let record =
                ImageData { image: pending.image, part: pending.sent, offset: part.start, last };
            self.announcer.link.send(&record, data);
            pending.sent += 1;
        }
        if let Some(pending) = (last || data.is_none()).then(|| self.pending.pop_front()).flatten()
            && data.is_none()
        {
            self.note_unread(&pending.path);
        }
    }

    /// Does one small piece of work, if it fits in `spare` nanoseconds. Returns the time at which
    /// there is more to do.
    pub fn work(&mut self, spare: u64, maps: &mut Vec<Map>) -> u64 {
        let kernel = self.kernel;
        let link = self.announcer.link;
        let start = kernel.now();
        let has_pending = !self.at_the_end && !self.pending.is_empty();
        if !has_pending && start < self.next_look() {
            return self.next_look();
        }
        if !link.has_room(HEADROOM) {
            return start + 20 * MILLISECOND;
        }
        // Generated code cannot wait, because it disappears with its process.
        if start >= self.generated.next_look() {
            self.generated.look(kernel, &mut self.announcer, maps);
        } else if start >= self.art.next_look() {
            self.look_at_runtimes(maps);
        } else if start >= self.jit_names.next_look() {
            self.jit_names.look(kernel, &mut self.announcer, maps);
        } else if self.piece_time <= spare || self.urgent {
            self.send_piece(if spare == u64::MAX { 8 * SMALL_PIECE } else { SMALL_PIECE });
            self.piece_time = kernel.now() - start;
        } else {
            // Lower the estimate, so that one slow piece does not delay the rest for ever.
            self.piece_time -= self.piece_time / 64;
            return self.next_look().min(start + 20 * MILLISECOND);
        }
        0
    }

    pub fn is_due(&self, now: u64) -> bool {
        now >= self.next_look()
    }

    fn next_look(&self) -> u64 {
        self.generated.next_look().min(self.jit_names.next_look()).min(self.art.next_look())
    }

    pub fn last_look(&mut self, maps: &mut Vec<Map>) {
        self.generated.look_at_all(self.kernel, &mut self.announcer, maps);
        self.look_at_runtimes(maps);
        // A compiler that is still running could otherwise keep the recording from ending.
        for _ in 0..1024 {
            if !self.jit_names.look(self.kernel, &mut self.announcer, maps) {
                break;
            }
        }
    }

    /// Forgets the files that no sample can refer to.
    pub fn keep_only(&mut self, hits: &AddressHits) {
        self.pending.retain(|pending| {
            let mut own =
                self.places.iter().filter(|(image, _)| *image == pending.image).peekable();
            own.peek().is_none() || own.any(|(_, addresses)| hits.any_in(addresses))
        });
    }

    pub fn finish(&mut self, maps: &mut Vec<Map>) {
        let link = self.announcer.link;
        if self.traces_kernel && !link.is_lost() {
            self.add_kernel_code(maps);
        }
        while !self.pending.is_empty() && !link.is_lost() {
            self.send_piece(MAX_DATA as u64);
        }
        for finding in self.generated.finding().iter().chain(&self.changes.finding()) {
            link.send(finding, &[]);
        }
        if !self.unread.is_empty() {
            let message = format!(
                "these files are not embedded, because they were unreadable, deleted or rewritten: {}",
                self.unread.join(", ")
            );
            let fix = format!("give the files to analyze with --symfs, or {}", access::AS_ROOT);
            link.send(&Finding::new(FindingCode::ImageNotEmbedded, message, fix), &[]);
        }
    }
}
