//! The folder of a sweep: `sweep.json` says what was planned, and `runs/` holds a file for each run
//! that has ended. Every other file is derived from these.

use std::{
    collections::HashSet,
    fs::{self, File},
    io,
    path::{Path, PathBuf},
};

use coretrail_format::Failure;
use fs4::fs_std::FileExt;

use crate::{
    Matrix, Results, RunKey, RunStatus, SweepRun,
    manifest::{MANIFEST, Manifest, read_manifest},
};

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

    /// Opens or makes a folder to write to, which no other sweep may do meanwhile.
    pub fn claim(path: &Path) -> Result<Self, Failure> {
        let failed = |error| Failure::file("create", path, &error);
        if !path.join(MANIFEST).exists() && path.join("results.csv").exists() {
            let cause = format!("{} holds a results.csv that no sweep made", path.display());
            return Err(Failure::new(cause, "choose another folder with -o"));
        }
        fs::create_dir_all(path.join("runs")).map_err(failed)?;
        let lock = File::create(path.join("runs/.lock")).map_err(failed)?;
        // A file system without locks is no reason to refuse.
        if let Ok(false) = FileExt::try_lock_exclusive(&lock) {
            let cause = format!("another sweep is writing to {}", path.display());
            return Err(Failure::new(cause, "wait for it, or choose another folder with -o"));
        }
        let manifest = read_manifest(path)?.unwrap_or(Manifest::new(Vec::new(), String::new()));
        Ok(Self { path: path.into(), manifest, _lock: Some(lock) })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The runs that the folder was last meant to hold.
    pub fn planned(&self) -> &[RunKey] {
        &self.manifest.runs
    }

    /// Makes `matrix` the folder's plan, unless that would mix different measurements under one name.
    pub fn adopt(&mut self, matrix: &Matrix<'_>) -> Result<(), Failure> {
        let mut shards = self.manifest.shards.clone();
        shards.retain(|&shard| shard.of == matrix.shard.of && shard != matrix.shard);
        shards.push(matrix.shard);
        shards.sort();
        let mut manifest = matrix.manifest(shards);
        // Earlier definitions stay, since their runs do.
        let new = std::mem::replace(&mut manifest.definitions, self.manifest.definitions.clone());
        new.iter().for_each(|definition| _ = manifest.define(definition));
        // A run that failed holds no value, and is simply made again.
        let mut runs = manifest.runs.iter().chain(self.planned()).filter_map(|key| self.read(key));
        if let Some(run) = runs.find(|run| run.status == RunStatus::Ok && !manifest.is_current(run))
        {
            let (folder, name) = (self.path.display(), &run.key.workload);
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
        let (path, draft) = (self.path.join(name), self.path.join(format!("{name}.part")));
        let written = fs::write(&draft, bytes).and_then(|()| fs::rename(&draft, &path));
        written.map_err(|error| Failure::file("write", &path, &error))
    }

    /// A path for a file that belongs to a run, with its folder made and no earlier file there.
    pub(crate) fn make_room(&self, name: &str) -> Result<PathBuf, Failure> {
        let path = self.path.join(name);
        let made = fs::create_dir_all(path.parent().unwrap_or(&path));
        made.map_err(|error| Failure::file("create", &path, &error))?;
        let _ = fs::remove_file(&path);
        Ok(path)
    }

    /// `None` if the run has not ended, or its file is damaged or outdated, so that it is made again.
    pub fn load(&self, key: &RunKey) -> Option<SweepRun> {
        self.read(key).filter(|run| self.manifest.is_current(run))
    }

    fn read(&self, key: &RunKey) -> Option<SweepRun> {
        let bytes = read_file(&self.path.join(format!("runs/{}.json", key.id()))).ok()?;
        let mut run =
            serde_json::from_slice(&bytes).ok().filter(|run: &SweepRun| run.key == *key)?;
        // A run without a fingerprint is taken to be of the folder's definition.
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

    /// Every planned run, exactly once.
    pub fn runs(&self) -> Vec<SweepRun> {
        let run = |key| self.load(key).unwrap_or_else(|| self.manifest.blank(key));
        self.planned().iter().map(run).collect()
    }

    /// Adds the runs of `other`, with their captures and logs. Of two results for one run the
    /// folder keeps its own, unless only the other is finished; such clashes are counted.
    pub fn merge(&mut self, other: &Self) -> Result<usize, Failure> {
        let mut manifest = self.manifest.clone();
        if let Some(changed) = other.manifest.definitions.iter().find(|d| !manifest.define(d)) {
            let (folder, name) = (other.path.display(), &changed.workload);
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
                    // By the run's ID, never by a path that the file gives.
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

    pub fn results(&self) -> Results {
        Results::new(self.runs(), self.manifest.shards.clone())
    }
}

pub(crate) fn capture_name(key: &RunKey) -> String {
    format!("captures/{}.trail", key.id())
}

pub(crate) fn log_name(key: &RunKey) -> String {
    format!("logs/{}.log", key.id())
}

pub(crate) fn read_file(path: &Path) -> io::Result<Vec<u8>> {
    match fs::metadata(path)?.is_file() {
        true => fs::read(path),
        false => Err(io::Error::other("it is not a regular file")),
    }
}
