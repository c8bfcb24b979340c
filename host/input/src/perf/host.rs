//! Reads what a recording left behind on the machine that it was made on.

use std::{collections::BTreeSet, fs, path::Path};

use coretrail_code::{bytes::Bytes, images::Images};
use coretrail_decode::ImageId;
use coretrail_format::records::{Device, Sideband};

/// The file system of the machine that is reading the recording.
#[derive(Clone, Copy)]
pub(super) struct Host<'a> {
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

    /// Returns whether this machine has the host name and the kernel release of `device`.
    fn is(self, device: &Device) -> bool {
        let has = |name: &str, value: &str| {
            fs::read_to_string(self.root.join("proc/sys/kernel").join(name))
                .is_ok_and(|own| own.trim() == value)
        };
        has("hostname", &device.model) && has("osrelease", &device.kernel)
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
