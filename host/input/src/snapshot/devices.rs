//! The cores and trace sources that a snapshot lists.

use std::path::Path;

use coretrail_decode::{Config, Profile, Protocol};
use coretrail_format::{Failure, records::Cpu};
use rustc_hash::{FxHashMap, FxHashSet};

use super::ini::{Ini, locate};
use crate::trace_unit;

pub(super) struct SnapshotDevice {
    pub name: String,
    /// The device's type, such as `Cortex-A53` or `ETM4.2`.
    pub kind: String,
    /// The CPU number, if the device is a core.
    pub cpu: Option<u32>,
    pub ini: Ini,
}

pub(super) struct SnapshotDevices {
    pub list: Vec<SnapshotDevice>,
    /// The index of the first device that each name can refer to.
    by_name: FxHashMap<String, usize>,
}

impl SnapshotDevices {
    /// Reads the device files. A file that is absent or empty is noted in `absent` and skipped.
    pub fn read(
        folder: &Path,
        snapshot: &Ini,
        read_so_far: &mut usize,
        absent: &mut Vec<String>,
    ) -> Result<Self, Failure> {
        let mut devices = Vec::new();
        for name in snapshot.listed(snapshot.entries("device_list"), "devices")? {
            let path = locate(folder, name).filter(|path| path.is_file());
            let ini = path.map(|path| Ini::read(&path, read_so_far)).transpose()?;
            let Some(ini) = ini.filter(|ini| !ini.sections.is_empty()) else {
                absent.push(format!("device file {name} is absent or empty"));
                continue;
            };
            let text =
                |key| ini.get("device", key).map_or(String::new(), |entry| entry.value.clone());
            let name = ini.require("device", "name")?.value.clone();
            let cpu = text("class").eq_ignore_ascii_case("core").then_some(0);
            devices.push(SnapshotDevice { name, kind: text("type"), cpu, ini });
        }
        number_cores(&mut devices);
        // An exact name takes priority over a location, or a name in another letter case.
        let exact = devices.iter().map(|device| device.name.clone()).zip(0..);
        let loose = devices.iter().zip(0..).flat_map(|(device, index)| {
            let location = device.ini.get("device", "location").map(|at| format!("@{}", at.value));
            location.into_iter().chain([device.name.to_ascii_lowercase()]).zip([index; 2])
        });
        let mut by_name = FxHashMap::default();
        for (name, index) in exact.chain(loose) {
            by_name.entry(name).or_insert(index);
        }
        Ok(Self { list: devices, by_name })
    }

    /// Finds a device by its name, or by its location written as `@location`.
    pub fn get(&self, name: &str) -> Option<&SnapshotDevice> {
        let loose = || match name.strip_prefix('@') {
            Some(location) => format!("@{}", location.trim()),
            None => name.to_ascii_lowercase(),
        };
        Some(&self.list[*self.by_name.get(name).or_else(|| self.by_name.get(&loose()))?])
    }

    pub fn cpus(&self, snapshot: &Ini) -> Vec<Cpu> {
        let mut clusters = FxHashMap::default();
        for cluster in snapshot.entries("clusters") {
            for cpu in cluster.list().filter_map(|name| self.get(name)?.cpu) {
                clusters.entry(cpu).or_insert(&cluster.key);
            }
        }
        let cpu = |device: &SnapshotDevice| {
            let cluster = clusters.get(&device.cpu?).map_or(String::new(), |&name| name.clone());
            Some(Cpu { cpu: device.cpu?, cluster, core: device.kind.clone() })
        };
        self.list.iter().filter_map(cpu).collect()
    }
}

/// Numbers the cores. If their names all end in different numbers, those are used. Otherwise the
/// cores are numbered in the order of the list.
fn number_cores(devices: &mut [SnapshotDevice]) {
    let mut cores: Vec<&mut SnapshotDevice> =
        devices.iter_mut().filter(|device| device.cpu.is_some()).collect();
    let number =
        |core: &&mut SnapshotDevice| core.name.rsplit(['_', ' ', '.']).next()?.parse::<u32>().ok();
    let numbers: Option<Vec<u32>> = cores.iter().map(number).collect();
    let distinct = |numbers: &Vec<u32>| FxHashSet::from_iter(numbers).len() == numbers.len();
    let numbers = numbers.filter(distinct).unwrap_or_else(|| (0..cores.len() as u32).collect());
    for (core, number) in cores.iter_mut().zip(numbers) {
        core.cpu = Some(number);
    }
}

impl SnapshotDevice {
    /// Returns the trace protocol, or `None` for a device that does not trace instructions.
    pub fn protocol(&self) -> Option<Protocol> {
        match self.kind.to_ascii_uppercase().replace("ETMV", "ETM").split(['.', '_', ' ']).next()? {
            "ETM4" => Some(Protocol::Etm4),
            "ETE" | "ETE1" => Some(Protocol::Ete),
            "ETM3" => Some(Protocol::Etm3),
            "PTM" | "PTM1" | "PFT" | "PFT1" => Some(Protocol::Ptm),
            _ => None,
        }
    }

    /// Returns the unit's configuration or the reason why it has none, together with its trace ID.
    pub fn unit(
        &self,
        protocol: Protocol,
        core: &Self,
    ) -> Result<(Result<Config, String>, Option<u8>), Failure> {
        let mut values = Vec::new();
        for name in trace_unit::NAMES {
            if let Some(entry) = self.ini.get("regs", name) {
                values.push((name, self.ini.number(entry)? as u32));
            }
        }
        let value =
            |name: &str| values.iter().find(|(known, _)| *known == name).map(|&(_, value)| value);
        let config =
            trace_unit::config(protocol, value).map(|config| config.with_profile(core.profile()));
        Ok((config, trace_unit::trace_id(value)))
    }

    /// Returns the trace ID of an STM or an ITM, which keep it in bits 22:16 of their control
    /// register.
    pub fn software_trace_id(&self) -> Option<u8> {
        let control = ["STMTCSR", "ITMTCR", "ITM_TCR"]
            .into_iter()
            .find_map(|name| self.ini.get("regs", name))?;
        Some((self.ini.number(control).ok()? >> 16) as u8 & 0x7f)
    }

    fn profile(&self) -> Profile {
        let kind = self.kind.to_ascii_uppercase();
        let is = |letter| {
            kind.starts_with(&format!("CORTEX-{letter}"))
                || kind.starts_with("ARM") && kind.contains(&format!("-{letter}"))
        };
        match () {
            () if is('M') => Profile::M,
            () if is('R') => Profile::R,
            () => Profile::A,
        }
    }
}
