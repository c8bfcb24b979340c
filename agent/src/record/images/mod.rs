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
mod files;
mod generated;
mod identity;
mod in_memory;
mod java;
mod jit_names;
mod kernel_code;
mod memory;
mod pending;
mod trampoline;

use std::{
    collections::{BTreeMap, VecDeque},
    ops::Range,
    rc::Rc,
};

use coretrail_format::{Finding, FindingCode, capture::MAX_DATA, records::Map};
use coretrail_protocol::options::record::RecordOptions;

use announcer::ImageAnnouncer;
use art::ArtRuntimes;
use changes::CodeChanges;
use elf::Elf;
use generated::GeneratedCode;
use identity::FirstBuild;
use in_memory::TextOrigins;
use jit_names::JitNames;
use pending::PendingImage;

use super::{
    maps::{ExecMapping, mappings},
    time::MILLISECOND,
};
use crate::{
    counters::AddressHits,
    device::access,
    kernel::{Kernel, ReadableFile, tasks::process_folder},
    link::Link,
};

/// The size of a piece while a sink may need emptying at any moment.
const SMALL_PIECE: u64 = 16 << 10;
/// Code is sent only while this much of the link's queue stays free for trace and samples.
const HEADROOM: usize = 3 << 20;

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
        let image = if self.embeds && self.at_the_end {
            let image = self.announcer.announce(&mapping.path, build_id, mapping.len);
            let (link, path) = (self.announcer.link, mapping.path.clone());
            let parts = std::iter::once(0..len as u64).collect();
            let source = Some(Rc::new(copy) as _);
            self.pending.push_back(PendingImage::new(link, &image, path, source, None, 0, parts));
            image.id
        } else {
            self.announcer.send_whole(&mapping.path, build_id, data, mapping.len)
        };
        self.known.insert(key, (image, 0));
        image
    }

    fn note_unread(&mut self, path: &str) {
        if self.embeds && self.unread.len() < 8 && !self.unread.iter().any(|known| known == path) {
            self.unread.push(path.into());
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
