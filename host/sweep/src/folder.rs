//! The folder of a sweep: `sweep.json` says what was planned, and `runs/` holds a file for each run
//! that has ended. Every other file is derived from these.

use std::{
    collections::HashSet,
    fs::{self, File},
    path::{Path, PathBuf},
};

use coretrail_format::Failure;
use fs4::fs_std::FileExt;

use crate::{
    Matrix, RunKey, RunStatus, SweepRun,
    manifest::{MANIFEST, Manifest, read_file, read_manifest},
    plan::MeasureMode,
};

/// A sweep's folder that has been opened for reading or for writing.
pub struct Folder {
    path: PathBuf,
    pub(crate) manifest: Manifest,
    _lock: Option<File>,
}

impl Folder {
    /// Opens a sweep to read it.
    pub fn open(path: &Path) -> Result<Self, Failure> {
        let manifest = read_manifest(path)?.ok_or_else(|| {
            let cause =
                format!("{} is not the folder of a sweep: it has no {MANIFEST}", path.display());
            Failure::new(cause, "name a folder that `coretrail sweep -o` made")
        })?;
        Ok(Self { path: path.into(), manifest, _lock: None })
    }

    /// Opens or creates a folder for writing, and locks it against other sweeps.
    pub fn claim(path: &Path) -> Result<Self, Failure> {
        let failed = |error| Failure::file("create", path, &error);
        if !path.join(MANIFEST).exists() && path.join("results.csv").exists() {
            let cause = format!("{} holds a results.csv that no sweep made", path.display());
            return Err(Failure::new(cause, "choose another folder with -o"));
        }
        fs::create_dir_all(path.join("runs")).map_err(failed)?;
        let lock = File::create(path.join("runs/.lock")).map_err(failed)?;
        // If the file system does not support locks, the sweep runs without one.
        if let Ok(false) = FileExt::try_lock_exclusive(&lock) {
            let cause = format!("another sweep is writing to {}", path.display());
            return Err(Failure::new(cause, "wait for it, or choose another folder with -o"));
        }
        let manifest = read_manifest(path)?.unwrap_or(Manifest::new(Vec::new(), String::new()));
        Ok(Self { path: path.into(), manifest, _lock: Some(lock) })
    }

    /// Returns the path with which the folder was opened.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Returns the runs that the folder's latest plan asks for.
    pub fn planned(&self) -> &[RunKey] {
        &self.manifest.runs
    }

    /// Makes `matrix` the folder's plan. It fails if that would mix different measurements under
    /// one name.
    pub fn adopt(&mut self, matrix: &Matrix<'_>) -> Result<(), Failure> {
        let mut shards = self.manifest.shards.clone();
        shards.retain(|&shard| shard.of == matrix.shard.of && shard != matrix.shard);
        shards.push(matrix.shard);
        shards.sort();
        let mut manifest = matrix.manifest(shards);
        // Earlier definitions are kept, because the files of their runs are kept too.
        let new = std::mem::replace(&mut manifest.definitions, self.manifest.definitions.clone());
        new.iter().for_each(|definition| _ = manifest.define(definition));
        // A run that failed holds no value, and is simply made again.
        let mut runs = manifest.runs.iter().chain(self.planned()).filter_map(|key| self.read(key));
        if let Some(run) = runs.find(|run| run.status == RunStatus::Ok && !manifest.is_current(run))
        {
            let folder = self.path.display();
            let name = &run.key.workload;
            let cause = format!(
                "{folder} holds runs of {name} with another command, events, flags, set-up or pushed file"
            );
            return Err(Failure::new(cause, "choose a new folder with -o, or rename the workload"));
        }
        self.manifest = manifest;
        self.write_manifest()
    }

    fn write_manifest(&self) -> Result<(), Failure> {
        let text = serde_json::to_string_pretty(&self.manifest).expect("it is plain data");
        self.write(MANIFEST, (text + "\n").as_bytes())
    }

    /// Replaces a file in one step, so that a killed sweep leaves none half written.
    pub(crate) fn write(&self, name: &str, bytes: &[u8]) -> Result<(), Failure> {
        let path = self.path.join(name);
        let draft = self.path.join(format!("{name}.part"));
        let written = fs::write(&draft, bytes).and_then(|()| fs::rename(&draft, &path));
        written.map_err(|error| Failure::file("write", &path, &error))
    }

    /// Returns the path for a file that belongs to a run. It creates the file's folder, and removes
    /// any earlier file of that name.
    pub(crate) fn make_room(&self, name: &str) -> Result<PathBuf, Failure> {
        let path = self.path.join(name);
        let made = fs::create_dir_all(path.parent().unwrap_or(&path));
        made.map_err(|error| Failure::file("create", &path, &error))?;
        let _ = fs::remove_file(&path);
        Ok(path)
    }

    /// Loads the result of a run. Returns `None` if the run has not ended, or if its file is
    /// damaged or outdated. Such a run is made again.
    pub fn load(&self, key: &RunKey) -> Option<SweepRun> {
        self.read(key).filter(|run| self.manifest.is_current(run))
    }

    fn read(&self, key: &RunKey) -> Option<SweepRun> {
        let bytes = read_file(&self.path.join(format!("runs/{}.json", key.id()))).ok()?;
        let mut run =
            serde_json::from_slice(&bytes).ok().filter(|run: &SweepRun| run.key == *key)?;
        // A run without a fingerprint is assumed to match the folder's definition.
        if let Some(definition) =
            self.manifest.definition(key).filter(|_| run.fingerprint.is_empty())
        {
            run.fingerprint.clone_from(&definition.fingerprint);
        }
        Some(run)
    }

    pub(crate) fn save(&self, run: &SweepRun) -> Result<(), Failure> {
        let text = serde_json::to_string(run).expect("it is plain data") + "\n";
        self.write(&format!("runs/{}.json", run.key.id()), text.as_bytes())
    }

    /// Returns every planned run exactly once, including those that have not been made.
    pub fn runs(&self) -> Vec<SweepRun> {
        let run = |key| self.load(key).unwrap_or_else(|| self.manifest.blank(key));
        self.planned().iter().map(run).collect()
    }

    /// Returns whether `path` is the folder of a sweep.
    pub fn is_at(path: &Path) -> bool {
        path.join(MANIFEST).exists()
    }

    /// Returns the planned runs that trace or sample, each with the path of its capture if it made
    /// one.
    pub fn recorded_runs(&self) -> Vec<(SweepRun, Option<PathBuf>)> {
        let runs = self.runs().into_iter().filter(|run| run.mode != MeasureMode::Stat);
        let with_capture = |run: SweepRun| {
            let capture = run.capture.as_ref().map(|_| self.path.join(capture_name(&run.key)));
            (run, capture)
        };
        runs.map(with_capture).collect()
    }

    /// Adds the runs of `other`, with their captures and logs. If both folders have a result for a
    /// run, this folder keeps its own, unless only the other one is finished. Returns the number of
    /// runs for which both had different finished results.
    pub fn merge(&mut self, other: &Self) -> Result<usize, Failure> {
        let mut manifest = self.manifest.clone();
        if let Some(changed) = other.manifest.definitions.iter().find(|d| !manifest.define(d)) {
            let folder = other.path.display();
            let name = &changed.workload;
            let cause = format!("{folder} measured something else under the name {name}");
            return Err(Failure::new(cause, "merge only folders of one plan and one build"));
        }
        let mut shards = manifest.shards.iter().chain(&other.manifest.shards);
        let theirs = &other.manifest.layout;
        if manifest.layout.is_empty() {
            manifest.layout.clone_from(theirs);
        } else if !theirs.is_empty()
            && manifest.layout != *theirs
            && shards.any(|shard| shard.of > 1)
        {
            let cause = format!(
                "{} was planned with other workloads, settings or repeats, so the shards do not add up",
                other.path.display()
            );
            return Err(Failure::new(
                cause,
                "resume every shard with one plan, and merge into a new folder",
            ));
        }
        let mut known: HashSet<_> = manifest.runs.iter().cloned().collect();
        let mut clashes = 0;
        for key in other.planned() {
            if known.insert(key.clone()) {
                manifest.runs.push(key.clone());
            }
            let Some(theirs) = other.load(key) else { continue };
            match self.load(key) {
                Some(ours) if ours == theirs => {}
                Some(ours) if ours.status.is_finished() => {
                    clashes += usize::from(theirs.status.is_finished());
                }
                _ => {
                    // The names come from the run's ID. A path in the run's file could point
                    // anywhere, so it is never used.
                    for name in [capture_name(key), log_name(key)] {
                        self.copy_from(other, &name)?;
                    }
                    self.save(&theirs)?;
                }
            }
        }
        manifest.shards.extend(&other.manifest.shards);
        manifest.shards.sort();
        manifest.shards.dedup();
        self.manifest = manifest;
        self.write_manifest().map(|()| clashes)
    }

    fn copy_from(&self, other: &Self, name: &str) -> Result<(), Failure> {
        let from = other.path.join(name);
        if fs::symlink_metadata(&from).is_ok_and(|found| found.is_file()) {
            let to = self.make_room(name)?;
            fs::copy(&from, &to).map_err(|error| Failure::file("write", &to, &error))?;
        }
        Ok(())
    }
}

pub(crate) fn capture_name(key: &RunKey) -> String {
    format!("captures/{}.trail", key.id())
}

pub(crate) fn log_name(key: &RunKey) -> String {
    format!("logs/{}.log", key.id())
}
