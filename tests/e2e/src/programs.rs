//! The programs under test, the workloads, and the reading of reports.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{LazyLock, Mutex};

use serde_json::Value;

use crate::RunExt;

/// Compiler flags for a small static program with no C library, and no calls optimised away.
pub const FREESTANDING: &[&str] =
    &["-O1", "-g", "-static", "-nostdlib", "-ffreestanding", "-Wl,--build-id"];

/// The root of the checkout.
pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).unwrap()
}

/// Cargo's folder for the profile that the tests were built in.
fn build_folder() -> PathBuf {
    std::env::current_exe().unwrap().ancestors().nth(2).unwrap().to_owned()
}

/// The path in `CORETRAIL_PROGRAM`, or else that of a `coretrail` that is built on first use.
pub fn coretrail_path() -> &'static Path {
    static PATH: LazyLock<PathBuf> = LazyLock::new(|| {
        std::env::var_os("CORETRAIL_PROGRAM").map(PathBuf::from).unwrap_or_else(|| {
            let mut cargo = Command::new(env!("CARGO"));
            cargo.current_dir(repository()).args(["build", "--quiet", "-p", "coretrail"]);
            cargo.args((!cfg!(debug_assertions)).then_some("--release"));
            // Build scripts watch these variables, and would run again whenever they were set or
            // unset.
            for (name, _) in std::env::vars_os() {
                if ["CARGO_PKG_", "CARGO_MANIFEST_"]
                    .iter()
                    .any(|start| name.to_string_lossy().starts_with(start))
                {
                    cargo.env_remove(name);
                }
            }
            assert!(cargo.status().unwrap().success(), "coretrail does not build");
            build_folder().join("coretrail")
        })
    });
    &PATH
}

/// A `coretrail` command that ignores the user's `CORETRAIL_DEVICE` and `DEBUGINFOD_URLS`.
pub fn coretrail() -> Command {
    let mut command = Command::new(coretrail_path());
    command.env_remove("CORETRAIL_DEVICE").env("CORETRAIL_AGENT_DIR", agent_folder());
    command.env_remove("DEBUGINFOD_URLS");
    // A busy host can stall a device for so long that coretrail would take the link for dead.
    command.env("CORETRAIL_LINK_TIMEOUT", "5m");
    command
}

/// The agent for `aarch64` or `armv7`, as `scripts/build-agent` last built it.
pub fn agent(architecture: &str) -> PathBuf {
    agent_folder().join(format!("coretrail-agent-{architecture}"))
}

fn agent_folder() -> PathBuf {
    std::env::var_os("CORETRAIL_AGENT_DIR").map_or_else(|| repository().join("dist"), PathBuf::from)
}

/// Cross-compiles a C or C++ file below `tests/workloads` for the board. See [`compile`].
#[track_caller]
pub fn workload(source: &str, flags: &[&str]) -> PathBuf {
    let compiler =
        if source.ends_with(".c") { "aarch64-linux-gnu-gcc" } else { "aarch64-linux-gnu-g++" };
    compile(compiler, source, flags)
}

/// Compiles a file below `tests/workloads`, once for each test binary. The program is named
/// after the source, and is shared: copy it before changing or deleting it.
#[track_caller]
pub fn compile(compiler: &str, source: &str, flags: &[&str]) -> PathBuf {
    static BUILT: LazyLock<Mutex<HashMap<u64, PathBuf>>> = LazyLock::new(Mutex::default);

    let mut hasher = DefaultHasher::new();
    (std::env::current_exe().unwrap(), compiler, source, flags).hash(&mut hasher);
    let key = hasher.finish();
    let mut built = BUILT.lock().unwrap_or_else(|poisoned| poisoned.into_inner());
    let build = || {
        let (source, folder) = (
            repository().join("tests/workloads").join(source),
            build_folder().join(format!("workloads/{key:016x}")),
        );
        std::fs::create_dir_all(&folder).unwrap();
        let program = folder.join(source.file_stem().unwrap());
        Command::new(compiler).arg(source).args(flags).arg("-o").arg(&program).run().ok();
        program
    };
    built.entry(key).or_insert_with(build).clone()
}

/// The report of `coretrail analyze --format json`, which must exit 0.
#[track_caller]
pub fn analyze(input: &Path) -> Value {
    coretrail().arg("analyze").arg(input).args(["--format", "json"]).run().ok().json()
}

/// The entry of a report's `functions` that has this name.
#[track_caller]
pub fn function<'a>(report: &'a Value, name: &str) -> &'a Value {
    entry(report, "functions", "name", name)
}

/// The entry of a report's `findings` that has this code.
#[track_caller]
pub fn finding<'a>(report: &'a Value, code: &str) -> &'a Value {
    entry(report, "findings", "code", code)
}

/// The codes of a report's `findings`.
pub fn finding_codes(report: &Value) -> Vec<&str> {
    report["findings"]
        .as_array()
        .unwrap()
        .iter()
        .map(|finding| finding["code"].as_str().unwrap())
        .collect()
}

#[track_caller]
fn entry<'a>(report: &'a Value, list: &str, key: &str, value: &str) -> &'a Value {
    match report[list].as_array().into_iter().flatten().find(|entry| entry[key] == value) {
        Some(entry) => entry,
        None => panic!("{value} is not among the {list} of {:.6000}", format!("{report:#}")),
    }
}
