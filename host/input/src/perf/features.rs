//! Reads the feature sections, in which the recorder describes the machine and the recording.

use coretrail_code::{bytes::fields::FieldReader, images::KERNEL_IMAGE};
use coretrail_format::{
    cpus::parse_cpu_list,
    records::{Cpu, Device, Session},
};
use rustc_hash::FxHashMap;

use super::events::Events;

const BUILD_ID: u64 = 2;
pub(super) const HOSTNAME: u64 = 3;
const OS_RELEASE: u64 = 4;
const ARCH: u64 = 6;
const CPU_COUNT: u64 = 7;
const COMMAND_LINE: u64 = 11;
const EVENT_DESC: u64 = 12;
const CLOCK_DATA: u64 = 29;
const HYBRID_TOPOLOGY: u64 = 30;

/// The most CPUs that Linux can be configured for.
pub(super) const MAX_CPUS: u32 = 8192;
/// The longest name of a PMU or a sink, which is a file name in sysfs. It needs a limit because
/// each CPU gets a copy.
pub(super) const MAX_NAME: usize = 255;

#[derive(Default)]
pub(super) struct FeatureSections {
    pub device: Device,
    pub session: Session,
    pub command_line: Vec<String>,
    pub build_ids: FxHashMap<String, Vec<u8>>,
    /// Whether simpleperf recorded with `--trace-offcpu`.
    pub traces_off_cpu: bool,
    /// The name and the IDs of each event. They are kept for later, because in the pipe form they
    /// can come before the events.
    descriptions: Vec<(String, Vec<u64>)>,
}

impl FeatureSections {
    /// Reads one section. Returns `None` if it is malformed.
    pub fn read(&mut self, feature: u64, mut section: FieldReader<'_>) -> Option<()> {
        match feature {
            _ if section.rest.is_empty() => {}
            BUILD_ID => {
                while !section.rest.is_empty() {
                    let _type = section.u32()?;
                    let misc = section.u16()?;
                    let len = section.u16()?;
                    self.build_id(misc, section.part(u64::from(len).checked_sub(8)?)?)?;
                }
            }
            HOSTNAME => self.device.model = string(&mut section)?,
            OS_RELEASE => self.device.kernel = string(&mut section)?,
            ARCH => self.device.machine = string(&mut section)?,
            CPU_COUNT => {
                let cpus = 0..section.u32().filter(|&count| count <= MAX_CPUS)?;
                self.device.cpus = cpus.map(|cpu| Cpu { cpu, ..Cpu::default() }).collect();
            }
            COMMAND_LINE => {
                let words = (0..section.u32()?).map(|_| string(&mut section));
                self.command_line = words.collect::<Option<_>>()?;
                let command = self.command_line.iter().skip_while(|word| *word != "--").skip(1);
                self.session.command = command.cloned().collect();
                // When simpleperf profiles an app, the words after `--` are flags for its copy
                // inside the app, not a command.
                if self.session.command.first().is_some_and(|word| word.starts_with('-')) {
                    self.session.command.clear();
                }
            }
            EVENT_DESC => {
                let count = section.u32()?;
                let attr_len = section.u32()?;
                for _ in 0..count {
                    section.skip(attr_len.into())?;
                    let ids = section.u32()?;
                    let name = string(&mut section)?;
                    let ids = (0..ids).map(|_| section.u64()).collect::<Option<_>>()?;
                    self.descriptions.push((name, ids));
                }
            }
            CLOCK_DATA => self.session.wall_time = section.skip(8).and_then(|()| section.u64())?,
            HYBRID_TOPOLOGY => {
                for _ in 0..section.u32()? {
                    let pmu = string(&mut section).filter(|name| name.len() <= MAX_NAME)?;
                    for cpu in parse_cpu_list(&string(&mut section)?).unwrap_or_default() {
                        if let Some(cpu) = self.device.cpus.get_mut(cpu as usize) {
                            cpu.cluster.clone_from(&pmu);
                        }
                    }
                }
            }
            _ => {}
        }
        Some(())
    }

    pub fn build_id(&mut self, misc: u16, mut record: FieldReader<'_>) -> Option<()> {
        const HAS_SIZE: u16 = 1 << 15;
        let _pid = record.u32()?;
        let id = record.bytes(24)?;
        let path = record.c_string()?;
        let id = id.get(..if misc & HAS_SIZE != 0 { usize::from(id[20]).min(20) } else { 20 })?;
        // perf lists the kernel's build ID under the path of its vmlinux, if it found one.
        let is_vmlinux = misc & 7 == 1 && path.rsplit('/').next()?.starts_with("vmlinux");
        let path =
            if is_vmlinux || path.starts_with(KERNEL_IMAGE) { KERNEL_IMAGE.into() } else { path };
        self.build_ids.insert(path, id.to_vec());
        Some(())
    }

    pub fn kernel_is_at_least(&self, version: [u32; 2]) -> bool {
        let numbers = self.device.kernel.split(['.', '-']).take(2);
        numbers.map(|number| number.parse().unwrap_or(0)).ge(version)
    }

    /// Names the events, and adds the IDs that appear only in their descriptions.
    pub fn describe(&self, events: &mut Events) {
        let in_order = self.descriptions.len() == events.attrs.len();
        for (index, (name, ids)) in self.descriptions.iter().enumerate() {
            let by_id = ids.first().and_then(|id| events.by_id.get(id)).copied();
            let Some(attr) = by_id.or(in_order.then_some(index)) else { continue };
            events.attrs[attr].name = Some(name.clone()).filter(|name| !name.is_empty());
            events.by_id.extend(ids.iter().map(|&id| (id, attr)));
        }
    }
}

fn string(section: &mut FieldReader<'_>) -> Option<String> {
    let len = section.u32()?;
    section.part(len.into())?.c_string()
}
