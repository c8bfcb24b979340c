//! A generated input, and the checking of what `analyze` says about it.

use std::{
    ffi::OsStr,
    fs::{self, File},
    io::{BufWriter, Write},
    path::{Path, PathBuf},
};

use anyhow::{Result, ensure};
use coretrail_scale::{Recipe, Truth, elf, path_of};
use serde_json::Value;
use tempfile::TempDir;

use crate::{
    Options,
    measure::{self, Cost},
};

pub struct Subject<'a> {
    options: &'a Options,
    folder: TempDir,
    path: PathBuf,
    recipe: Recipe,
    truth: Truth,
}

impl<'a> Subject<'a> {
    pub fn capture(options: &'a Options, recipe: Recipe) -> Result<Self> {
        let folder =
            tempfile::Builder::new().disable_cleanup(options.keep).tempdir_in(&options.scratch)?;
        let path = folder.path().join("capture.trail");
        let mut out = BufWriter::new(File::create(&path)?);
        let truth = recipe.write(&mut out)?;
        out.flush()?;
        if options.keep {
            eprintln!("{}: {recipe:?}", path.display());
        }
        Ok(Self { options, folder, path, recipe, truth })
    }

    /// Has coretrail export the samples, and puts the images where `--symfs` finds them.
    pub fn into_perf_data(self) -> Result<Self> {
        let path = self.folder.path().join("perf.data");
        self.run(&["export", "--to", "perf-data", "-o"], &path)?;
        for image in 0..self.recipe.images {
            let name = path_of(image);
            fs::write(self.folder.path().join(name.rsplit('/').next().unwrap_or(&name)), elf())?;
        }
        Ok(Self { path, ..self })
    }

    pub fn bytes(&self) -> Result<u64> {
        Ok(self.path.metadata()?.len())
    }

    /// Runs `analyze`, and fails unless its counts are the true ones.
    pub fn analyze(&self, flags: &[&str]) -> Result<Cost> {
        let args = [&["analyze", "--format", "json"], flags, &["--symfs"]].concat();
        let cost = self.run(&args, self.folder.path())?;
        self.check(&serde_json::from_slice(&fs::read(self.output())?)?)?;
        Ok(cost)
    }

    fn output(&self) -> PathBuf {
        self.folder.path().join("output")
    }

    /// `value` is that of the last flag.
    fn run(&self, args: &[&str], value: &Path) -> Result<Cost> {
        let mut args: Vec<&OsStr> = args.iter().map(OsStr::new).collect();
        args.extend([value.as_os_str(), self.path.as_os_str()]);
        measure::run(&self.options.coretrail, &args, self.options.heap << 20, &self.output())
    }

    fn check(&self, report: &Value) -> Result<()> {
        let sum = |list: &Value, key: &str| {
            list.as_array().into_iter().flatten().filter_map(|line| line[key].as_u64()).sum::<u64>()
        };
        let Truth { instructions, period, .. } = self.truth;
        let sampled = &report[if instructions > 0 { "sampled_functions" } else { "functions" }];
        let counted = Truth {
            instructions: report["trace"]["instructions"].as_u64().unwrap_or(0),
            calls: sum(&report["functions"], "calls"),
            samples: sum(sampled, "samples"),
            period: sum(sampled, "self"),
        };
        ensure!(counted == self.truth, "it counted {counted:?}, and not {:?}", self.truth);
        for finding in report["findings"].as_array().into_iter().flatten() {
            // Such a capture has losses, and timestamps of an unknown rate, which only a tree shows.
            let is_estimate =
                finding["code"] == "time-estimated" && report.get("call_tree").is_some();
            let is_expected =
                self.recipe.by_cluster && (finding["code"] == "trace-lost" || is_estimate);
            ensure!(is_expected, "it found {finding}");
        }
        if let Some(rows) = report.get("rows") {
            ensure!(sum(rows, "self") == instructions + period, "its rows do not add up");
        }
        if let Some(tree) = report.get("call_tree") {
            let whole = if instructions > 0 { instructions } else { period };
            ensure!(tree["total"] == whole, "its tree holds {}, and not {whole}", tree["total"]);
        }
        Ok(())
    }
}
