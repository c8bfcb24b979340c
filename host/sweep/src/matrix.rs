//! The runs that a plan asks for.

use std::str::FromStr;

use coretrail_device::{DeviceAddress, adb_devices};
use coretrail_format::Failure;
use coretrail_protocol::control::Frequency;
use serde::{Deserialize, Serialize};

use crate::{
    RunKey, SweepPlan,
    manifest::{Definition, Manifest},
    plan::{EventSet, Mode, Stage, Workload, frequency_name},
    run::stable_hash,
};

/// The event under which a trace recording reports its exact count of instructions.
pub(crate) const TRACED_INSTRUCTIONS: &str = "traced-instructions";

/// Part `index` of `of`, counted from 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Shard {
    pub index: u32,
    pub of: u32,
}

impl Shard {
    pub const WHOLE: Self = Self { index: 1, of: 1 };
}

impl FromStr for Shard {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parsed = text.split_once('/').and_then(|(i, n)| i.parse().ok().zip(n.parse().ok()));
        let sound = parsed.filter(|&(index, of)| (1..=of).contains(&index) && of <= 10_000);
        sound
            .map(|(index, of)| Self { index, of })
            .ok_or("expected I/N with I from 1 to N, such as 2/4")
    }
}

pub struct Matrix<'p> {
    pub(crate) plan: &'p SweepPlan,
    pub(crate) devices: Vec<Device>,
    pub(crate) shard: Shard,
}

pub(crate) struct Device {
    pub address: DeviceAddress,
    /// Which of the plan's `devices` it comes from.
    entry: usize,
    /// Set for an `adb:*` that stands for no device.
    pub absent: Option<Failure>,
}

pub(crate) struct Planned<'p> {
    pub key: RunKey,
    pub workload: &'p Workload,
    pub pin: Option<&'p str>,
    pub frequency: Option<Frequency>,
    pub events: &'p EventSet,
}

impl Planned<'_> {
    pub fn definition(&self, plan: &SweepPlan) -> Definition {
        let Workload { name, command, mode, flags, stage, .. } = self.workload;
        let staged = |Stage { push, setup, .. }: &Stage| {
            let files = push.iter().map(|file| format!("{:08x} {}", file.checksum, file.to));
            files.chain(setup.iter().flatten().cloned()).collect::<Vec<_>>()
        };
        let lists = [command, flags, &self.events.events, &staged(stage), &staged(&plan.stage)];
        let hashes = lists.map(|list| stable_hash(list.iter().map(String::as_str)));
        let traced = (*mode == Mode::Trace).then(|| TRACED_INSTRUCTIONS.into());
        Definition {
            workload: name.clone(),
            event_set: self.events.name.clone(),
            mode: *mode,
            command: command.clone(),
            events: traced.into_iter().chain(self.events.events.iter().cloned()).collect(),
            fingerprint: stable_hash(hashes.iter().map(String::as_str).chain([mode.name()])),
        }
    }
}

impl<'p> Matrix<'p> {
    /// Asks adb what each `adb:*` stands for. It keeps standing for the adb devices among `earlier`
    /// runs, so that one which is away when a sweep resumes stays in the results.
    pub async fn new(plan: &'p SweepPlan, shard: Shard, earlier: &[RunKey]) -> Self {
        let mut devices = Vec::<Device>::new();
        for (entry, address) in plan.devices.iter().enumerate() {
            let (mut found, mut absent) = (vec![address.clone()], None);
            if let DeviceAddress::Adb { serial: Some(serial), server } = address
                && serial == "*"
            {
                let listed = adb_devices(server.as_ref()).await;
                let mut names: Vec<_> = earlier.iter().map(|key| &key.device).collect();
                names.dedup();
                let known = names.into_iter().filter_map(|name| name.parse().ok()).filter(|known| {
                    matches!(known, DeviceAddress::Adb { serial: Some(s), server: at } if s != "*" && at == server)
                });
                let mut all: Vec<_> = listed.iter().flatten().cloned().chain(known).collect();
                all.retain(|found| !plan.devices.contains(found));
                all.sort_by_key(DeviceAddress::to_string);
                if all.is_empty() && !listed.as_ref().is_ok_and(|listed| !listed.is_empty()) {
                    let none =
                        Failure::new("adb sees no device", "attach one, and run the sweep again");
                    absent = Some(listed.err().unwrap_or(none));
                } else {
                    found = all;
                }
            }
            for address in found {
                if devices.iter().all(|device| device.address != address) {
                    devices.push(Device { address, entry, absent: absent.clone() });
                }
            }
        }
        Self { plan, devices, shard }
    }

    /// The runs of `device` in `shards`, in the order they are made. Repeats are the outer loop, so
    /// that drift falls on all settings alike.
    pub(crate) fn runs_of(&self, device: &Device, shards: &[Shard]) -> Vec<Planned<'p>> {
        let (mut runs, name) = (Vec::new(), device.address.to_string());
        // A run's shard must not depend on which other devices a host happens to see.
        let mut first = device.entry;
        for workload in &self.plan.workloads {
            let repeats = workload.repeats as usize;
            let mut settings = Vec::new();
            for pin in &workload.pins {
                for &frequency in &workload.frequencies {
                    settings.extend(workload.event_sets.iter().map(|set| (pin, frequency, set)));
                }
            }
            for repeat in 0..repeats {
                for (i, &(pin, frequency, events)) in settings.iter().enumerate() {
                    // Counted repeat by repeat, so that every shard gets some of each setting.
                    let place = first + i * repeats + repeat;
                    if !shards.iter().any(|s| place % s.of as usize + 1 == s.index as usize) {
                        continue;
                    }
                    let key = RunKey {
                        device: name.clone(),
                        workload: workload.name.clone(),
                        pin: pin.clone().unwrap_or_default(),
                        frequency: frequency_name(frequency),
                        event_set: events.name.clone(),
                        repeat: repeat as u32 + 1,
                    };
                    runs.push(Planned { key, workload, pin: pin.as_deref(), frequency, events });
                }
            }
            first += settings.len() * repeats;
        }
        runs
    }

    /// This shard's runs, with their mode and command.
    pub fn runs(&self) -> impl Iterator<Item = (RunKey, &'static str, &'p [String])> {
        let runs = self.devices.iter().flat_map(|device| self.runs_of(device, &[self.shard]));
        runs.map(|run| (run.key, run.workload.mode.name(), &run.workload.command[..]))
    }

    /// Each `adb:*` that stands for no device, and why.
    pub fn absences(&self) -> impl Iterator<Item = (&DeviceAddress, &Failure)> {
        self.devices.iter().filter_map(|device| Some((&device.address, device.absent.as_ref()?)))
    }

    fn layout(&self) -> String {
        let describe =
            |Workload { name, pins, frequencies, event_sets, repeats, .. }: &Workload| {
                let pins = pins.iter().map(|pin| pin.clone().unwrap_or_default());
                let frequencies = frequencies.iter().map(|&frequency| frequency_name(frequency));
                let sets = event_sets.iter().map(|set| set.name.clone());
                let axes: Vec<_> = pins.chain(frequencies).chain(sets).collect();
                format!("{name} {repeats} {}", axes.join(" "))
            };
        let workloads: Vec<_> = self.plan.workloads.iter().map(describe).collect();
        stable_hash(workloads.iter().map(String::as_str))
    }

    /// Describes a folder that holds these `shards`.
    pub(crate) fn manifest(&self, shards: Vec<Shard>) -> Manifest {
        let mut manifest = Manifest::new(shards, self.layout());
        for device in &self.devices {
            for run in self.runs_of(device, &manifest.shards) {
                if manifest.definition(&run.key).is_none() {
                    manifest.definitions.push(run.definition(self.plan));
                }
                manifest.runs.push(run.key);
            }
        }
        manifest
    }
}
