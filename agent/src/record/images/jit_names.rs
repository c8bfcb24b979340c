//! Follows the files in which JIT compilers name their code: `perf-PID.map` and `jit-PID.dump`.
//! Both grow while the compiler runs, and may disappear with its container.

use std::rc::Rc;

use coretrail_format::{
    capture::MAX_DATA,
    records::{Map, SymbolText},
};

use super::{announcer::ImageAnnouncer, container};
use crate::{
    kernel::{FieldReader, Kernel, LineReader, ReadableFile, tasks::process_folder},
    record::{maps::ExecMapping, time::MILLISECOND},
};

const PAUSE: u64 = 500 * MILLISECOND;
const MOST_PROCESSES: usize = 256;
const DUMP_MAGIC: u32 = 0x4a69_5444;
/// The most bytes of a jitdump that are read at once, which is also the longest record that is
/// sent.
const LONGEST_STRETCH: usize = 4 * MAX_DATA;

/// A process that generates code, and may write a `perf-PID.map`.
struct SymbolMap {
    pid: u32,
    /// The paths at which the file may appear.
    paths: Vec<String>,
    /// The `/tmp` of the process's container. It is kept open, because a runtime may write its map
    /// as it exits, and the container's mounts go with its last process.
    _folder: Option<Box<dyn ReadableFile>>,
    file: Option<LineReader>,
}

struct JitDump {
    /// The map that the runtime made of the file, and the file's path and inode.
    marker: Map,
    path: String,
    inode: u64,
    file: Rc<dyn ReadableFile>,
    /// Where the first record begins that has not been sent.
    sent: u64,
}

#[derive(Default)]
pub struct JitNames {
    maps: Vec<SymbolMap>,
    dumps: Vec<JitDump>,
    next_look: u64,
}

/// Returns whether a runtime mapped this file only to announce its jitdump.
pub fn is_dump(path: &str) -> bool {
    let name = path.rsplit('/').next().unwrap_or(path);
    name.starts_with("jit-") && name.ends_with(".dump")
}

impl JitNames {
    /// Starts to look for the `perf-PID.map` of a process.
    pub fn watch_process(&mut self, kernel: &dyn Kernel, pid: u32) {
        if self.maps.len() >= MOST_PROCESSES || self.maps.iter().any(|known| known.pid == pid) {
            return;
        }
        let tmp = format!("{}/root/tmp", process_folder(kernel, pid));
        let folder = container::root(kernel, pid).and_then(|_| kernel.open(&tmp).ok());
        let tmp = folder.as_ref().and_then(|folder| folder.lasting_path()).unwrap_or(tmp);
        // A process names the file after the ID that it has in its own namespace.
        let places = [
            (tmp.as_str(), container::own_pid(kernel, pid)),
            (tmp.as_str(), pid),
            ("/tmp", pid),
            ("/data/local/tmp", pid),
        ];
        let paths = places.iter().map(|(tmp, pid)| format!("{tmp}/perf-{pid}.map")).collect();
        self.maps.push(SymbolMap { pid, paths, _folder: folder, file: None });
    }

    /// Starts to follow a jitdump. Returns false if too many are followed already.
    pub fn watch_dump(
        &mut self,
        mapping: &ExecMapping,
        path: &str,
        file: Rc<dyn ReadableFile>,
    ) -> bool {
        let ExecMapping { time, pid, start, inode, .. } = *mapping;
        let is_known = self.dumps.iter().any(|dump| (dump.marker.pid, dump.inode) == (pid, inode));
        let has_room = self.dumps.len() < MOST_PROCESSES;
        if !is_known && has_room {
            let marker = Map { time, pid, start, len: 1, file_offset: 0, image: 0 };
            self.dumps.push(JitDump { marker, path: path.into(), inode, file, sent: 0 });
        }
        is_known || has_room
    }

    pub fn next_look(&self) -> u64 {
        if self.maps.is_empty() && self.dumps.is_empty() { u64::MAX } else { self.next_look }
    }

    /// Sends what the files have gained. Of a jitdump, it sends only one stretch; the result says
    /// whether there may be more.
    pub fn look(
        &mut self,
        kernel: &dyn Kernel,
        announcer: &mut ImageAnnouncer<'_>,
        maps: &mut Vec<Map>,
    ) -> bool {
        // Whether a process lives is asked first, so that nothing that it wrote is missed.
        let lives = |pid| kernel.exists(&format!("/proc/{pid}"));
        self.maps.retain_mut(|map| {
            let lives = lives(map.pid);
            map.send(kernel, announcer);
            lives
        });
        let mut is_behind = false;
        self.dumps.retain_mut(|dump| {
            let lives = lives(dump.marker.pid);
            let has_more = dump.send(announcer, maps);
            is_behind |= has_more;
            lives || has_more
        });
        self.next_look = kernel.now() + if is_behind { MILLISECOND } else { PAUSE };
        is_behind
    }
}

impl SymbolMap {
    fn send(&mut self, kernel: &dyn Kernel, announcer: &ImageAnnouncer<'_>) {
        if self.file.is_none() {
            let source = self.paths.iter().find_map(|path| kernel.open(path).ok());
            let source = source.filter(|source| source.stat().is_ok_and(|stat| stat.is_file));
            self.file = source.map(LineReader::new);
        }
        let record = SymbolText { pid: self.pid };
        let mut text = Vec::new();
        while let Some(line) = self.file.as_mut().and_then(LineReader::next_line) {
            if text.len() + line.len() >= MAX_DATA {
                announcer.link.send(&record, &std::mem::take(&mut text));
            }
            // Anyone can put a link to any file under that name, so only symbol lines are taken.
            let is_hex =
                |word: &&str| u64::from_str_radix(word.trim_start_matches("0x"), 16).is_ok();
            if line.split(' ').take(2).filter(is_hex).count() == 2 {
                text.extend(line.as_bytes().iter().chain(b"\n"));
            }
        }
        if !text.is_empty() {
            announcer.link.send(&record, &text);
        }
    }
}

impl JitDump {
    /// Sends the next whole records as an image of their own, so that a capture which is cut short
    /// keeps the earlier ones. Returns whether the file may hold more.
    fn send(&mut self, announcer: &mut ImageAnnouncer<'_>, maps: &mut Vec<Map>) -> bool {
        let unsent = self.file.stat().map_or(0, |stat| stat.size.saturating_sub(self.sent));
        let data = self.file.bytes(self.sent, unsent.min(LONGEST_STRETCH as u64) as usize);
        let field = |at: usize| FieldReader(data.get(at..).unwrap_or_default()).u32() as usize;
        if self.sent == 0 && field(0) != DUMP_MAGIC as usize {
            return false;
        }
        // The header has its length in its third word, and a record in its second.
        let length = |at: usize| field(at + if self.sent == 0 && at == 0 { 8 } else { 4 });
        let mut end = 0;
        while (16..=data.len() - end).contains(&length(end)) {
            end += length(end);
        }
        if end == 0 {
            let is_too_long =
                self.sent > 0 && (LONGEST_STRETCH as u64..=unsent).contains(&(length(0) as u64));
            self.sent += if is_too_long { length(0) as u64 } else { 0 };
            return is_too_long;
        }
        let image = announcer.send_whole(&self.path, Vec::new(), Some(&data[..end]), end as u64);
        maps.push(Map { file_offset: self.sent, image, ..self.marker });
        self.sent += end as u64;
        data.len() == LONGEST_STRETCH
    }
}
