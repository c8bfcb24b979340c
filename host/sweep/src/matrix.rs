//! The runs that a plan asks for.

use coretrail_device::{DeviceAddress, adb_devices};
use coretrail_format::Failure;
use coretrail_protocol::control::Frequency;

use crate::{
    RunKey, Shard, SweepPlan,
    manifest::{Manifest, RunDefinition},
    plan::{EventSet, MeasureMode, PlanWorkload, Stage, frequency_name},
    run::stable_hash,
};

/// The event name under which a traced run reports its exact number of instructions.
pub(crate) const TRACED_INSTRUCTIONS: &str = "traced-instructions";

/// The runs of one shard of a plan, on the devices that were found for it.
pub struct Matrix<'p> {
    pub(crate) plan: &'p SweepPlan,
    pub(crate) devices: Vec<MatrixDevice>,
    pub(crate) shard: Shard,
}

pub(crate) struct MatrixDevice {
    pub address: DeviceAddress,
    /// The index of the entry in the plan's `devices` that this device comes from.
    entry: usize,
    /// The reason, if this is an `adb:*` that matched no device.
    pub absent: Option<Failure>,
}

pub(crate) struct PlannedRun<'p> {
    pub key: RunKey,
    pub workload: &'p PlanWorkload,
    pub pin: Option<&'p str>,
    pub frequency: Option<Frequency>,
    pub events: &'p EventSet,
}

impl PlannedRun<'_> {
    pub fn definition(&self, plan: &SweepPlan) -> RunDefinition {
        let PlanWorkload { name, command, mode, flags, stage, .. } = self.workload;
        let staged = |Stage { push, setup, .. }: &Stage| {
            let files = push.iter().map(|file| format!("{:08x} {}", file.checksum, file.to));
            files.chain(setup.iter().flatten().cloned()).collect::<Vec<_>>()
        };
        let lists = [command, flags, &self.events.events, &staged(stage), &staged(&plan.stage)];
        let hashes = lists.map(|list| stable_hash(list.iter().map(String::as_str)));
        let traced = (*mode == MeasureMode::Trace).then(|| TRACED_INSTRUCTIONS.into());
        RunDefinition {
            workload: name.clone(),
            event_set: self.events.name.clone(),
            mode: *mode,
            command: command.clone(),
            flags: Some(flags.clone()),
            events: traced.into_iter().chain(self.events.events.iter().cloned()).collect(),
            fingerprint: stable_hash(hashes.iter().map(String::as_str).chain([mode.name()])),
        }
    }
}

impl<'p> Matrix<'p> {
    /// Builds the matrix, and asks adb which devices each `adb:*` matches. It also matches the adb
    /// devices of the `earlier` runs, so that a device which is unreachable when a sweep resumes
    /// stays in the results.
    pub async fn new(plan: &'p SweepPlan, shard: Shard, earlier: &[RunKey]) -> Self {
        let mut devices = Vec::<MatrixDevice>::new();
        for (entry, address) in plan.devices.iter().enumerate() {
            let mut found = vec![address.clone()];
            let mut absent = None;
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
                    devices.push(MatrixDevice { address, entry, absent: absent.clone() });
                }
            }
        }
        Self { plan, devices, shard }
    }

    /// Returns the runs of `device` in `shards`, in the order in which they are made. Repeats are
    /// the outer loop, so that slow drift of the device affects all settings equally.
    pub(crate) fn runs_of(&self, device: &MatrixDevice, shards: &[Shard]) -> Vec<PlannedRun<'p>> {
        let mut runs = Vec::new();
        let name = device.address.to_string();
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
                    // The repeats of a setting are numbered consecutively, so that they are spread
                    // over all shards.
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
                    runs.push(PlannedRun { key, workload, pin: pin.as_deref(), frequency, events });
                }
            }
            first += settings.len() * repeats;
        }
        runs
    }

    /// Lists this shard's runs, each with its mode and its command.
    pub fn runs(&self) -> impl Iterator<Item = (RunKey, &'static str, &'p [String])> {
        let runs = self.devices.iter().flat_map(|device| self.runs_of(device, &[self.shard]));
        runs.map(|run| (run.key, run.workload.mode.name(), &run.workload.command[..]))
    }

    /// Lists each `adb:*` that matched no device, with the reason.
    pub fn absences(&self) -> impl Iterator<Item = (&DeviceAddress, &Failure)> {
        self.devices.iter().filter_map(|device| Some((&device.address, device.absent.as_ref()?)))
    }

    fn layout(&self) -> String {
        let describe =
            |PlanWorkload { name, pins, frequencies, event_sets, repeats, .. }: &PlanWorkload| {
                let pins = pins.iter().map(|pin| pin.clone().unwrap_or_default());
                let frequencies = frequencies.iter().map(|&frequency| frequency_name(frequency));
                let sets = event_sets.iter().map(|set| set.name.clone());
                let axes: Vec<_> = pins.chain(frequencies).chain(sets).collect();
                format!("{name} {repeats} {}", axes.join(" "))
            };
        let workloads: Vec<_> = self.plan.workloads.iter().map(describe).collect();
        stable_hash(workloads.iter().map(String::as_str))
    }

    /// Returns the manifest for a folder that holds these `shards`.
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
