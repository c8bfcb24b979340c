//! Reads `sweep.json`, which says what a folder is meant to hold.

use std::{fs, io, path::Path};

use coretrail_format::Failure;
use serde::{Deserialize, Serialize};

use crate::{RunKey, Shard, SweepRun, plan::MeasureMode, run::CounterValue};

pub(crate) const MANIFEST: &str = "sweep.json";
/// The version of the folder's format. It increases only for a change that an older release would
/// misread.
const FORMAT: u32 = 1;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Manifest {
    format: u32,
    pub shards: Vec<Shard>,
    /// A hash of everything that decides which shard a run belongs to.
    #[serde(default)]
    pub layout: String,
    pub definitions: Vec<RunDefinition>,
    pub runs: Vec<RunKey>,
}

/// What the runs of one workload and event set measure.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct RunDefinition {
    pub workload: String,
    pub event_set: String,
    pub mode: MeasureMode,
    pub command: Vec<String>,
    pub events: Vec<String>,
    /// The flags of `stat` or `record`. Folders of early releases do not list them.
    #[serde(default)]
    pub flags: Option<Vec<String>>,
    /// A hash of the fields above, and also of the flags, the set-up and the contents of pushed
    /// files.
    pub fingerprint: String,
}

impl RunDefinition {
    /// Returns whether this is the definition of the run with this key.
    pub fn defines(&self, key: &RunKey) -> bool {
        self.workload == key.workload && self.event_set == key.event_set
    }

    /// Says how this workload differs from an `earlier` one, if their values cannot be compared.
    /// Pushed files may differ, because a new build is what a comparison is for.
    pub fn change_from(&self, earlier: &Self) -> Option<String> {
        let lists = [
            ("command", Some(&earlier.command), Some(&self.command)),
            ("flags", earlier.flags.as_ref(), self.flags.as_ref()),
        ];
        let changed = lists.into_iter().find_map(|(what, old, new)| {
            let (old, new) = old.zip(new).filter(|(old, new)| old != new)?;
            Some(format!("its {what} changed from {old:?} to {new:?}"))
        });
        changed.or_else(|| {
            let [old, new] = [earlier.mode, self.mode].map(MeasureMode::name);
            (old != new).then(|| format!("its mode changed from {old} to {new}"))
        })
    }
}

impl Manifest {
    pub fn new(shards: Vec<Shard>, layout: String) -> Self {
        Self { format: FORMAT, shards, layout, definitions: Vec::new(), runs: Vec::new() }
    }

    pub fn definition(&self, key: &RunKey) -> Option<&RunDefinition> {
        self.definitions.iter().find(|definition| definition.defines(key))
    }

    /// Returns whether `run` was made with the current definition of its workload and event set.
    pub fn is_current(&self, run: &SweepRun) -> bool {
        self.definition(&run.key).is_none_or(|it| it.fingerprint == run.fingerprint)
    }

    /// Returns the record of a run that has not been made yet.
    pub fn blank(&self, key: &RunKey) -> SweepRun {
        let mut run = SweepRun { key: key.clone(), ..SweepRun::default() };
        if let Some(definition) = self.definition(key) {
            run.mode = definition.mode;
            run.fingerprint = definition.fingerprint.clone();
            let events = definition.events.iter().flat_map(|list| split_events(list));
            run.counters = events.map(|event| CounterValue { event, value: None }).collect();
        }
        run
    }

    /// Adds `definition`, and returns false if it replaces a different one.
    pub fn define(&mut self, definition: &RunDefinition) -> bool {
        let same_name = |known: &&mut RunDefinition| {
            known.workload == definition.workload && known.event_set == definition.event_set
        };
        match self.definitions.iter_mut().find(same_name) {
            Some(known) => {
                std::mem::replace(known, definition.clone()).fingerprint == definition.fingerprint
            }
            None => {
                self.definitions.push(definition.clone());
                true
            }
        }
    }
}

/// Splits a list such as `{cycles,instructions},cpu/event=1,long=1/` into single events.
fn split_events(list: &str) -> Vec<String> {
    let mut in_terms = false;
    let events = list.split(|c| {
        in_terms ^= c == '/';
        c == ',' && !in_terms
    });
    events.map(|event| event.replace(['{', '}'], "").trim().into()).collect()
}

/// Reads the manifest of `folder`. Returns `None` if the folder has none.
pub(crate) fn read_manifest(folder: &Path) -> Result<Option<Manifest>, Failure> {
    #[derive(Deserialize)]
    struct Version {
        format: u32,
    }

    let path = folder.join(MANIFEST);
    let bytes = match read_file(&path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        read => read.map_err(|error| Failure::file("read", &path, &error))?,
    };
    let damaged = |error| {
        let cause = format!("{} is damaged: {error}", path.display());
        Failure::new(
            cause,
            "delete it and results.csv, and run the sweep again; finished runs are kept",
        )
    };
    let Version { format } = serde_json::from_slice(&bytes).map_err(damaged)?;
    if format > FORMAT {
        let cause = format!("{} is in the newer sweep format {format}", folder.display());
        return Err(Failure::new(cause, "update coretrail"));
    }
    serde_json::from_slice(&bytes).map(Some).map_err(damaged)
}

pub(crate) fn read_file(path: &Path) -> io::Result<Vec<u8>> {
    match fs::metadata(path)?.is_file() {
        true => fs::read(path),
        false => Err(io::Error::other("it is not a regular file")),
    }
}
