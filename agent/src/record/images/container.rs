//! Looks into the container of a process. The host cannot do that later, so the agent brings the
//! debug files that it finds there.

use std::rc::Rc;

use coretrail_format::{capture::MAX_DATA, records::DebugFile, text::hex};

use super::{ImageEmbedder, PendingImage, elf::Elf};
use crate::kernel::{FieldReader, FileStatus, Kernel, ReadableFile, tasks::process_folder};

/// A larger debug file is taken only by its build ID, because its checksum would take too long.
const MOST_CHECKED: u64 = 256 << 20;

/// Returns the path of a process's root folder, if it sees other files than the agent does.
pub fn root(kernel: &dyn Kernel, pid: u32) -> Option<String> {
    let folder = process_folder(kernel, pid);
    let differs = |name: &&str| {
        let theirs = kernel.read_link(&format!("{folder}/{name}"));
        theirs.is_some() && theirs != kernel.read_link(&format!("/proc/self/{name}"))
    };
    ["ns/mnt", "root"].iter().any(differs).then(|| format!("{folder}/root"))
}

/// Returns the ID that a process has in its own PID namespace.
pub fn own_pid(kernel: &dyn Kernel, pid: u32) -> u32 {
    let status = kernel.text(&format!("/proc/{pid}/status")).unwrap_or_default();
    let ids = status.lines().find_map(|line| line.strip_prefix("NSpid:"));
    ids.and_then(|ids| ids.rsplit('\t').next()?.parse().ok()).unwrap_or(pid)
}

impl ImageEmbedder<'_> {
    /// Queues the debug file of `image`, which process `pid` mapped from `path`, if only the
    /// process's container has one.
    pub(super) fn add_debug_file(&mut self, pid: u32, path: &str, image: u32, elf: &Elf<'_>) {
        let kernel = self.kernel;
        let Some(root) = root(kernel, pid).filter(|_| self.embeds) else { return };
        let build_id = elf.build_id();
        let link = elf.section(".gnu_debuglink");
        let name = FieldReader(&link).text();
        let checksum =
            FieldReader(link.get(link.len().saturating_sub(4)..).unwrap_or_default()).u32();

        let mut candidates = Vec::new();
        if let Some((first, rest)) = build_id.split_at_checked(1) {
            candidates.push(format!("/usr/lib/debug/.build-id/{}/{}.debug", hex(first), hex(rest)));
        }
        if !name.is_empty() && !name.contains('/') {
            let folder = path.rsplit_once('/').map_or("", |(folder, _)| folder);
            candidates.push(format!("{folder}/{name}"));
            candidates.push(format!("{folder}/.debug/{name}"));
            candidates.push(format!("/usr/lib/debug{folder}/{name}"));
        }
        let status = |file: &dyn ReadableFile| file.stat().ok().filter(|stat| stat.is_file);
        for candidate in candidates.into_iter().filter(|candidate| candidate != path) {
            let Ok(file) = kernel.open(&format!("{root}{candidate}")) else { continue };
            let (Some(stat), Some(debug)) = (status(&*file), Elf::at(&*file, 0)) else { continue };
            // The host has the system's own debug files, or can be given them.
            let is_shared = kernel.open(&candidate).is_ok_and(|own| status(&*own) == Some(stat));
            let fits = match build_id.is_empty() {
                true => crc32(&*file, stat) == Some(checksum),
                false => debug.build_id() == build_id,
            };
            if fits && !is_shared {
                let mut parts = debug.needed(stat.size);
                parts.reverse();
                let id = self.announcer.next_id();
                self.announcer.link.send(&DebugFile { id, image, size: stat.size }, &[]);
                return self.pending.push_back(PendingImage {
                    image: id,
                    path: candidate,
                    source: Some(Rc::from(file)),
                    stat: Some(stat),
                    base: 0,
                    parts,
                    sent: 0,
                    comparison: None,
                });
            }
        }
    }
}

fn crc32(file: &(dyn ReadableFile + 'static), stat: FileStatus) -> Option<u32> {
    (stat.size <= MOST_CHECKED).then(|| {
        let mut hasher = crc32fast::Hasher::new();
        (0..stat.size).step_by(MAX_DATA).for_each(|at| hasher.update(&file.bytes(at, MAX_DATA)));
        hasher.finalize()
    })
}
