//! Writes the record of each thread and mapping just before the first sample that needs it.

use std::{
    collections::BTreeMap,
    io::{self, Seek, Write},
};

use coretrail_code::{
    images::KERNEL_IMAGE,
    tasks::{Mapping, ProcessId, ThreadId},
};
use coretrail_decode::{Address, FileOffset, ImageId};
use coretrail_format::records::KERNEL_PID;
use coretrail_input::Input;
use rustc_hash::{FxHashMap, FxHashSet};

use super::file::PerfDataWriter;

/// Remembers which threads, mappings and build IDs the file already describes.
pub(super) struct Announcer<'a, W> {
    input: &'a Input,
    pub writer: PerfDataWriter<W>,
    threads: FxHashMap<u32, Option<ThreadId>>,
    processes: FxHashMap<u32, (Option<ProcessId>, BTreeMap<Address, Mapping>)>,
    images: FxHashSet<ImageId>,
}

impl<'a, W: Write + Seek> Announcer<'a, W> {
    pub fn new(input: &'a Input, writer: PerfDataWriter<W>) -> Self {
        Self {
            input,
            writer,
            threads: FxHashMap::default(),
            processes: FxHashMap::default(),
            images: FxHashSet::default(),
        }
    }

    /// Describes a thread, unless the file already does. `name` is used if `id` is `None`.
    pub fn thread(
        &mut self,
        (pid, tid): (u32, u32),
        id: Option<ThreadId>,
        name: &str,
    ) -> io::Result<()> {
        if self.threads.insert(tid, id) == Some(id) {
            return Ok(());
        }
        let thread = id.map(|id| self.input.tasks.thread(id));
        let process = thread.map(|thread| thread.process);
        let known = self.processes.entry(pid).or_insert_with(|| (process, BTreeMap::new()));
        let exec = known.0 != process;
        if exec {
            *known = (process, BTreeMap::new());
        }
        self.writer.comm(pid, tid, thread.map_or(name, |thread| &thread.name), exec)
    }

    /// Describes a mapping, unless the file already does.
    pub fn mapping(&mut self, pid: u32, mapping: Mapping) -> io::Result<()> {
        let image = self.input.images.get(mapping.image);
        let kernel = image.is_kernel();
        let pid = if kernel { KERNEL_PID } else { pid };
        let (_, known) = self.processes.entry(pid).or_default();
        if known.get(&mapping.start) == Some(&mapping) {
            return Ok(());
        }
        let covered =
            known.range(..mapping.end).rev().take_while(|(_, old)| old.end > mapping.start);
        for start in covered.map(|(&start, _)| start).collect::<Vec<_>>() {
            known.remove(&start);
        }
        known.insert(mapping.start, mapping);
        if self.images.insert(mapping.image) {
            self.writer.build_id(&image.path, &image.build_id, kernel);
        }
        if image.path.starts_with(KERNEL_IMAGE) {
            // The kernel's mapping is named after a symbol, and perf reads its file offset as the
            // address of that symbol.
            let (symbol, address) = image.kernel_reference().unwrap_or(("", 0));
            let mapping = Mapping { file_offset: FileOffset(address), ..mapping };
            return self.writer.map(pid, &mapping, &format!("{KERNEL_IMAGE}{symbol}"));
        }
        self.writer.map(pid, &mapping, &image.path)
    }

    pub fn finish(self) -> io::Result<()> {
        let machine =
            Some(self.input.device.machine.as_str()).filter(|machine| !machine.is_empty());
        self.writer.finish(machine.unwrap_or("aarch64"))
    }
}
