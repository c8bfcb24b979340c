//! Reads the records about mappings, threads and context switches.

use coretrail_code::{
    bytes::fields::FieldReader,
    images::{Images, KERNEL_IMAGE, is_anonymous},
    symbols::Symbol,
};
use coretrail_decode::{FileOffset, ImageId};
use coretrail_format::records::{
    Comm, Fork, KERNEL_PID, Map, Preemption, Sideband, Switch, ThreadExit,
};
use rustc_hash::FxHashMap;

use super::{
    events::SampleId,
    features::FeatureSections,
    named_map::NamedMap,
    simpleperf::Simpleperf,
    stream::{PerfRecord, kind},
};
use crate::model::FileIdentity;

/// A flag whose meaning depends on the type of record. It marks a mapping of data, an `exec`, a
/// fork that perf synthesized, or a switch out.
const MISC_VARIANT: u16 = 1 << 13;
const MISC_BUILD_ID: u16 = 1 << 14;
const MISC_PREEMPTED: u16 = 1 << 14;
const PROT_EXEC: u32 = 4;

#[derive(Default)]
pub(super) struct SidebandReader {
    sideband: Sideband,
    pub preemptions: Vec<Preemption>,
    maps: Vec<NamedMap>,
    /// BPF programs and trampolines, with their names.
    kernel_code: Vec<(Map, String)>,
    /// The kernel's own mapping, which has to be corrected before it is used.
    pub kernel: Option<NamedMap>,
}

impl SidebandReader {
    pub fn read(&mut self, record: &PerfRecord<'_>, sample_id: SampleId, time: u64) -> Option<()> {
        let mut body = record.body;
        let variant = record.misc & MISC_VARIANT != 0;
        match record.kind {
            kind::MMAP | kind::MMAP2 => self.map(record, body, time)?,
            kind::COMM => {
                let pid = body.u32()?;
                let tid = body.u32()?;
                let name = body.c_string()?;
                self.sideband.comms.push(Comm { time, pid, tid, name, exec: variant });
            }
            kind::FORK => {
                let pid = body.u32()?;
                let parent_pid = body.u32()?;
                let tid = body.u32()?;
                let parent_tid = body.u32()?;
                // perf synthesizes a fork for a process that was already running. Such a process
                // has its own mappings, and must not inherit its parent's.
                let parent_pid = if variant || time == 0 { pid } else { parent_pid };
                self.sideband.forks.push(Fork { time, pid, tid, parent_pid, parent_tid });
            }
            kind::EXIT => {
                let pid = body.u32()?;
                let _parent_pid = body.u32()?;
                let tid = body.u32()?;
                self.sideband.exits.push(ThreadExit { time, pid, tid });
            }
            kind::SWITCH | kind::SWITCH_CPU_WIDE => {
                // A thread that has exited no longer has an ID.
                if let (Some((pid, tid)), Some(cpu)) = (sample_id.thread, sample_id.cpu)
                    && tid != u32::MAX
                {
                    self.sideband.switches.push(Switch { time, cpu, pid, tid, out: variant });
                    let is_preempted = variant && record.misc & MISC_PREEMPTED != 0;
                    self.preemptions.extend(is_preempted.then_some(Preemption { time, cpu }));
                }
            }
            kind::KSYMBOL => {
                let start = body.u64()?;
                let len = body.u32()?;
                let _symbol_type = body.u16()?;
                let unregistered = body.u16()? & 1;
                let map = Map { time, pid: KERNEL_PID, start, len: len.into(), ..Map::default() };
                self.kernel_code.extend((unregistered == 0).then_some((map, body.c_string()?)));
            }
            _ => {}
        }
        Some(())
    }

    fn map(&mut self, record: &PerfRecord<'_>, mut body: FieldReader<'_>, time: u64) -> Option<()> {
        let pid = body.u32()?;
        let _tid = body.u32()?;
        let start = body.u64()?;
        let len = body.u64()?;
        let file_offset = body.u64()?;
        let mut protection = if record.misc & MISC_VARIANT == 0 { PROT_EXEC } else { 0 };
        let mut named = NamedMap::default();
        if record.kind == kind::MMAP2 {
            let mut file = body.part(24)?;
            if record.misc & MISC_BUILD_ID != 0 {
                named.build_id = file.rest[4..].get(..file.rest[0].into())?.to_vec();
            } else {
                let _device = file.u64()?;
                named.inode = file.u64()?;
                named.generation = file.u64()? as u32;
            }
            // Kernels before 3.16 leave this field 0.
            protection = body.u32().map(|given| if given == 0 { protection } else { given })?;
            body.skip(4)?;
        }
        let path = body.c_string()?;
        let pid = match record.misc & 7 {
            4 | 5 => return Some(()),
            1 => KERNEL_PID,
            _ => pid,
        };
        let map = Map { time, pid, start, len, file_offset, image: 0 };
        let is_kernel =
            pid == KERNEL_PID && (path.starts_with(KERNEL_IMAGE) || path.contains("vmlinux"));
        let named = NamedMap { map, path, protection, ..named };
        if is_kernel {
            self.kernel = Some(named)
        } else {
            self.maps.push(named)
        }
        Some(())
    }

    /// Assigns an image to each mapping. `kernel` is added first, because its range can include the
    /// modules. The files without a build ID are listed in `unproven`.
    pub fn finish(
        self,
        kernel: Option<Map>,
        features: &FeatureSections,
        simpleperf: &mut Simpleperf,
        images: &mut Images,
        unproven: &mut Vec<FileIdentity>,
    ) -> Sideband {
        let Self { mut sideband, maps, kernel_code, .. } = self;
        sideband.maps.extend(kernel);
        let mut known: FxHashMap<_, ImageId> = FxHashMap::default();
        for mut named in maps {
            let has_frames = named.protection & PROT_EXEC != 0 || named.map.pid == KERNEL_PID;
            let by_address = simpleperf.is_named_by_address(&named);
            if !has_frames && !by_address && !simpleperf.has_bytecode(&named.path) {
                continue;
            }
            let anonymous = is_anonymous(&named.path) && !simpleperf.has_bytecode(&named.path);
            if anonymous || by_address {
                named.map.file_offset = named.map.start;
            } else if named.map.pid == KERNEL_PID {
                named.map.file_offset = 0;
            }
            if named.build_id.is_empty() {
                named.build_id = features.build_ids.get(&named.path).cloned().unwrap_or_default();
            }
            // A 32-bit process has another vDSO than a 64-bit one, under the same name.
            let is_vdso = named.path == "[vdso]";
            let is_native = !is_vdso || (named.map.start >> 32 != 0) == (usize::BITS == 64);
            let is_unproven = named.build_id.iter().all(|&byte| byte == 0)
                && !anonymous
                && !by_address
                && named.map.pid != KERNEL_PID;
            // One path can stand for several files, such as those of different containers.
            let file = (is_unproven && !simpleperf.wrote_it).then_some((named.inode, is_native));
            let owner = anonymous.then_some(named.map.pid);
            let key = (owner, named.path.clone(), named.build_id.clone(), file);
            let image = *known.entry(key).or_insert_with(|| {
                let image = images.add(named.path.clone(), named.build_id.clone());
                simpleperf.give_symbols(&named, image, images);
                unproven.extend((is_unproven && is_native).then_some(FileIdentity {
                    image,
                    inode: Some(named.inode).filter(|&inode| inode != 0),
                    generation: Some(named.generation).filter(|&generation| generation != 0),
                    size: is_vdso.then_some(named.map.len),
                    mapped: Some(named.map.time),
                }));
                image
            });
            sideband.maps.push(Map { image: image.0, ..named.map });
        }
        for (map, name) in kernel_code {
            let image = images.add("[bpf]".into(), Vec::new());
            images.add_symbols(image, [Symbol::new(FileOffset(0), FileOffset(map.len), name)]);
            sideband.maps.push(Map { image: image.0, ..map });
        }
        sideband
    }
}
