//! Reads what a recording left behind on the machine that it was made on.

use std::{
    collections::BTreeSet,
    fs,
    io::{Read, Seek, SeekFrom},
    path::Path,
};

use coretrail_code::{bytes::Bytes, images::Images};
use coretrail_decode::ImageId;
use coretrail_format::records::{Device, Sideband};

use crate::model::FileIdentity;

/// The file system of the machine that is reading the recording.
#[derive(Clone, Copy)]
pub(crate) struct Host<'a> {
    pub root: &'a Path,
}

impl Host<'_> {
    /// Returns the running kernel's symbols, if that kernel is the one that was recorded.
    pub fn kallsyms(self, kernel_build_id: &[u8], device: &Device) -> Option<Bytes> {
        let read = |path| fs::read(self.root.join(path)).ok();
        let is_running = match kernel_build_id.get(..8) {
            Some(id) => read("sys/kernel/notes")?.windows(8).any(|note| note == id),
            None => self.is(device),
        };
        is_running.then(|| read("proc/kallsyms").map(Bytes::from))?
    }

    /// Adds the JIT maps that are still in `/tmp`, if the recording was made on this machine.
    pub fn add_jit_maps(self, device: &Device, sideband: &Sideband, images: &mut Images) {
        let anonymous =
            sideband.maps.iter().filter(|map| images.get(ImageId(map.image)).is_anonymous());
        let pids: BTreeSet<u32> = anonymous.map(|map| map.pid).collect();
        if !pids.is_empty() && self.is(device) {
            for pid in pids {
                if let Ok(text) = Bytes::map(&self.root.join(format!("tmp/perf-{pid}.map"))) {
                    images.add_symbol_text(pid, &text);
                }
            }
        }
    }

    /// Gives an image the running kernel's vDSO, if its mapping could have been of that one.
    pub fn offer_vdso(self, mapped: &FileIdentity, images: &mut Images) {
        let read = || {
            let maps = fs::read_to_string(self.root.join("proc/self/maps")).ok()?;
            let line = maps.lines().find(|line| line.ends_with("[vdso]"))?;
            let (start, end) = line.split(' ').next()?.split_once('-')?;
            let start = u64::from_str_radix(start, 16).ok()?;
            let len = u64::from_str_radix(end, 16).ok()?.checked_sub(start)?;
            let mut code = vec![0; mapped.size.filter(|&size| size == len)? as usize];
            let mut memory = fs::File::open(self.root.join("proc/self/mem")).ok()?;
            memory.seek(SeekFrom::Start(start)).ok()?;
            memory.read_exact(&mut code).ok()?;
            Some(code)
        };
        if let Some(code) = read().filter(|_| !images.get(mapped.image).has_content()) {
            images.embed(mapped.image, code.into());
        }
    }

    /// Returns whether this machine has the name and the kernel release of `device`. The name is the
    /// host name, but a capture prefers the model in the device tree.
    pub fn is(self, device: &Device) -> bool {
        let has = |name: &str, value: &str| {
            fs::read_to_string(self.root.join("proc").join(name))
                .is_ok_and(|own| own.trim_end_matches(['\n', '\0']) == value)
        };
        has("sys/kernel/osrelease", &device.kernel)
            && (has("sys/kernel/hostname", &device.model)
                || has("device-tree/model", &device.model))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_recorded_kernel_lends_its_symbols() {
        let root = tempfile::tempdir().unwrap();
        let files = [
            ("proc/kallsyms", "symbols"),
            ("proc/sys/kernel/hostname", "pi\n"),
            ("proc/sys/kernel/osrelease", "6.1\n"),
            ("sys/kernel/notes", "GNU 0123456789"),
        ];
        for (name, text) in files {
            let path = root.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        let lends = |build_id: &str, kernel: &str| {
            let device = Device { model: "pi".into(), kernel: kernel.into(), ..Device::default() };
            Host { root: root.path() }.kallsyms(build_id.as_bytes(), &device).is_some()
        };
        assert!(lends("0123456789", "6.2") && lends("", "6.1"));
        assert!(!lends("9876543210", "6.1") && !lends("", "6.2"));
    }
}
