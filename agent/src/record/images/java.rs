//! Puts what Android's runtime describes into the capture.

use std::rc::Rc;

use coretrail_format::records::{JitSymbols, Map};

use super::{
    ImageEmbedder, PendingImage, archive,
    art::{self, ArtContent, ArtEntry},
    elf::Elf,
};
use crate::{
    kernel::ReadableFile,
    record::{
        maps::{ExecMapping, file_mappings},
        time::monotonic_time,
    },
};

/// The runtime's own name for the memory of its JIT code. The host takes it for anonymous memory.
const JIT_CODE: &str = "[anon:dalvik-jit-code-cache]";

impl ImageEmbedder<'_> {
    /// Starts to follow the runtime's lists, if this is a mapping of the runtime.
    pub(super) fn watch_runtime(&mut self, mapping: &ExecMapping) -> Option<()> {
        let (file, _) = (self.embeds && art::is_runtime(&mapping.path))
            .then(|| self.open(mapping, &mapping.path))??;
        self.art.watch(self.kernel, mapping, &Elf::at(&*file, 0)?)
    }

    pub(super) fn look_at_runtimes(&mut self, maps: &mut Vec<Map>) {
        let skew = self.kernel.now().wrapping_sub(monotonic_time());
        let mut files = (0, Vec::new());
        for ArtEntry { pid, since, added, address, content } in self.art.look(self.kernel) {
            match content {
                ArtContent::JitSymbols(elf) => {
                    let image = self.announcer.send_whole(
                        JIT_CODE,
                        Vec::new(),
                        Some(&elf),
                        elf.len() as u64,
                    );
                    let time = added.wrapping_add(skew).max(since);
                    self.announcer.link.send(&JitSymbols { pid, image, time, since }, &[]);
                }
                ArtContent::Dex(len) => {
                    if files.0 != pid {
                        files = (pid, file_mappings(self.kernel, pid));
                    }
                    let holds_it =
                        |it: &&ExecMapping| (it.start..it.start + it.len).contains(&address);
                    if let Some(image) =
                        self.dex_file(pid, address, len, files.1.iter().find(holds_it))
                    {
                        self.places.push((image, address..address + len));
                        maps.push(Map {
                            time: since,
                            pid,
                            start: address,
                            len,
                            file_offset: 0,
                            image,
                        });
                    }
                }
            }
        }
    }

    /// Announces the dex file at `address`. It is sent later, like any other file.
    fn dex_file(
        &mut self,
        pid: u32,
        address: u64,
        size: u64,
        mapping: Option<&ExecMapping>,
    ) -> Option<u32> {
        let in_file = mapping.and_then(|mapping| {
            let (source, stat) = self.open(mapping, &mapping.path)?;
            let base = mapping.file_offset + (address - mapping.start);
            Some((archive::name_of_part(&mapping.path, &*source, stat.size, base), source, base))
        });
        let in_memory = || {
            let copy: Rc<dyn ReadableFile> = Rc::new(self.art.copy(pid, address, size)?);
            Some((format!("/[memory]/classes-{address:x}.dex"), copy, 0))
        };
        let (path, source, base) = in_file.or_else(in_memory)?;
        // The header has a hash of the rest, which serves as a build ID.
        let build_id = source.bytes(base + 12, 20);
        let key = format!("dex {}", coretrail_format::text::hex(&build_id));
        if let Some(&(image, _)) = self.known.get(&key) {
            return Some(image);
        }
        let image = self.announcer.announce(&path, build_id, size);
        self.known.insert(key, (image.id, 0));
        let stat = source.stat().ok();
        let parts = std::iter::once(0..size).collect();
        self.pending.push_back(PendingImage::new(
            self.announcer.link,
            &image,
            path,
            Some(source),
            stat,
            base,
            parts,
        ));
        Some(image.id)
    }
}
