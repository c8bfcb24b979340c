//! `sweep.json`, which says what a folder is meant to hold.

use std::{io, path::Path};

use coretrail_format::Failure;
use serde::{Deserialize, Serialize};

use crate::{RunKey, Shard, SweepRun, folder::read_file, plan::Mode, run::Counter};

pub(crate) const MANIFEST: &str = "sweep.json";
/// Rises only with a change that an older release would misread.
const FORMAT: u32 = 1;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Manifest {
    format: u32,
    pub shards: Vec<Shard>,
    /// A hash of all that decides which shard a run falls in.
    #[serde(default)]
    pub layout: String,
    pub definitions: Vec<Definition>,
    pub runs: Vec<RunKey>,
}

/// What the runs of one workload and event set measure.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Definition {
    pub workload: String,
    pub event_set: String,
    pub mode: Mode,
    pub command: Vec<String>,
    pub events: Vec<String>,
    /// Covers the flags, the set-up and the contents of pushed files too.
    pub fingerprint: String,
}

impl Manifest {
    pub fn new(shards: Vec<Shard>, layout: String) -> Self {
        Self { format: FORMAT, shards, layout, definitions: Vec::new(), runs: Vec::new() }
    }

    pub fn definition(&self, key: &RunKey) -> Option<&Definition> {
        self.definitions.iter().find(|d| d.workload == key.workload && d.event_set == key.event_set)
    }

    /// Whether `run` measured what its name stands for now.
    pub fn is_current(&self, run: &SweepRun) -> bool {
        self.definition(&run.key).is_none_or(|it| it.fingerprint == run.fingerprint)
    }

    /// A run that has not been made.
    pub fn blank(&self, key: &RunKey) -> SweepRun {
        let mut run = SweepRun { key: key.clone(), ..SweepRun::default() };
        if let Some(definition) = self.definition(key) {
            (run.mode, run.fingerprint) = (definition.mode, definition.fingerprint.clone());
            let events = definition.events.iter().flat_map(|list| split_events(list));
            run.counters = events.map(|event| Counter { event, value: None }).collect();
        }
        run
    }

    /// Adds `definition`, and returns false if it replaces a different one.
    pub fn define(&mut self, definition: &Definition) -> bool {
        let same_name = |known: &&mut Definition| {
            known.workload == definition.workload && known.event_set == definition.event_set
        };
        match self.definitions.iter_mut().find(same_name) {
            Some(known) => std::mem::replace(known, definition.clone()) == *definition,
            None => {
                self.definitions.push(definition.clone());
                true
            }
        }
    }
}

/// The single events of a list such as `{cycles,instructions},cpu/event=1,long=1/`.
fn split_events(list: &str) -> Vec<String> {
    let mut in_terms = false;
    let events = list.split(|c| {
        in_terms ^= c == '/';
        c == ',' && !in_terms
    });
    events.map(|event| event.replace(['{', '}'], "").trim().into()).collect()
}

/// `None` if the folder has none.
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
