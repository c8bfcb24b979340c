//! Maps the methods that Android's runtime compiled while an app ran.

use std::collections::BTreeMap;

use coretrail_format::records::{JitSymbols, Map};
use rustc_hash::FxHashMap;

use super::{Images, jitdump::uncover};

impl Images {
    /// Adds a mapping for each method that `files` describe. They must be in the order of their times.
    /// Such a file has no segments, so its offsets are the run-time addresses.
    pub fn map_jit_symbols(&mut self, files: &[JitSymbols], maps: &mut Vec<Map>) {
        let mut methods = Vec::new();
        for &JitSymbols { pid, image, time, since } in files {
            let used = self.jit_ranges.entry(pid).or_default();
            for symbol in self.list[image as usize].symbols().iter() {
                let (start, end) = (symbol.start.0, symbol.end.0);
                // The runtime packs old methods into new files, whose times are too late for them.
                let is_reused =
                    used.range(..end).next_back().is_some_and(|(_, &until)| until > start);
                used.insert(start, end);
                let time = if is_reused { time } else { since };
                methods.push(Map { time, pid, start, len: end - start, file_offset: start, image });
            }
        }
        let since: FxHashMap<u32, u64> = files.iter().map(|file| (file.pid, file.since)).collect();
        uncover(self, &since, maps);
        maps.extend(methods);
    }
}

/// For each process, the end of each range of addresses that a method has had, by its start.
pub(super) type JitRanges = FxHashMap<u32, BTreeMap<u64, u64>>;
