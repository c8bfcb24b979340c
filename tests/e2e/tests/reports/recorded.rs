//! Recordings that several tests share, so that the board makes each once.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
    sync::OnceLock,
};

use coretrail_e2e::*;

/// The flags under which `tally.c` keeps its calls and branches. AutoFDO 0.19 cannot read DWARF 5.
pub const TALLY: &[&str] = &["-O1", "-gdwarf-4", "-Wl,--emit-relocs"];

/// How often `tally.c` calls each of its two busy functions.
pub const COMMON_CALLS: u64 = 900 + 750;
pub const RARE_CALLS: u64 = 100 + 250;

pub struct Recorded {
    pub program: PathBuf,
    pub capture: PathBuf,
    /// The program's path on the board.
    pub remote: String,
}

impl Recorded {
    pub fn of(program: PathBuf, arguments: &[&str]) -> Option<Self> {
        let board = Board::shared()?;
        let remote = board.push(&program);
        let capture = program.with_extension(format!("{}.trail", arguments.len()));
        let mut record = board.coretrail();
        record
            .args(["record", "--etm", "--stall", "-o"])
            .arg(&capture)
            .args(["--", &remote])
            .args(arguments)
            .run()
            .ok();
        Some(Self { program, capture, remote })
    }

    /// `coretrail COMMAND CAPTURE`.
    pub fn command(&self, command: &str) -> Command {
        let mut coretrail = coretrail();
        coretrail.arg(command).arg(&self.capture);
        coretrail
    }

    pub fn export(&self, format: &str, options: &[&str], folder: &Path) -> PathBuf {
        let file = folder.join(format);
        self.command("export").args(["--to", format, "-o"]).arg(&file).args(options).run().ok();
        file
    }
}

fn once(
    cell: &'static OnceLock<Option<Recorded>>,
    record: impl FnOnce() -> Option<Recorded>,
) -> Option<&'static Recorded> {
    let recorded = cell.get_or_init(record).as_ref();
    if recorded.is_none() {
        skip("there is no board");
    }
    recorded
}

/// A position-independent build, whose addresses equal its file offsets.
pub fn tally() -> Option<&'static Recorded> {
    static CELL: OnceLock<Option<Recorded>> = OnceLock::new();
    once(&CELL, || Recorded::of(workload("reports/tally.c", TALLY), &[]))
}

/// A build whose addresses, file offsets and segment offsets all differ.
pub fn tally_at_a_fixed_address() -> Option<&'static Recorded> {
    static CELL: OnceLock<Option<Recorded>> = OnceLock::new();
    let flags = [TALLY, &["-no-pie", "-Wl,-z,separate-code"]].concat();
    once(&CELL, || Recorded::of(workload("reports/tally.c", &flags), &[]))
}

pub fn hostile_names() -> Option<&'static Recorded> {
    static CELL: OnceLock<Option<Recorded>> = OnceLock::new();
    once(&CELL, || Recorded::of(workload("reports/names.c", &["-O1", "-g"]), &[]))
}

/// The number of the line of `tally.c` that holds `text`.
pub fn line_of(text: &str) -> u64 {
    let source = fs::read_to_string(repository().join("tests/workloads/reports/tally.c")).unwrap();
    source.lines().position(|line| line.contains(text)).unwrap() as u64 + 1
}

/// A program of LLVM 19. It is run without the suffix `-19`, because some of them choose what to do
/// by their name.
pub fn llvm(program: &str) -> Option<Command> {
    let path = Path::new("/usr/lib/llvm-19/bin").join(program);
    if !path.exists() {
        skip(&format!("{} is not installed", path.display()));
    }
    path.exists().then(|| Command::new(path))
}

/// Samples of a shell loop on this machine: an input without branches.
pub fn samples_only(folder: &Path) -> PathBuf {
    let capture = folder.join("samples.trail");
    let mut record = coretrail();
    record.args(["record", "--device", "local", "-e", "cpu-clock:u", "-g", "-o"]).arg(&capture);
    record.args(["--", "sh", "-c", "i=0; while [ $i -lt 50000 ]; do i=$((i+1)); done"]).run().ok();
    capture
}

/// Builds `interpreter.rs` with optimization and debug information, as `name` in `folder`.
pub fn rust_interpreter(folder: &Path, name: &str, options: &[&str]) -> PathBuf {
    let script = "source scripts/lib/common.sh; require_rust; source scripts/lib/debian.sh
        source scripts/lib/rust-target.sh
        sysroot=$(target_sysroot $0)
        RUSTC_BOOTSTRAP=1 rustc --edition 2024 --target $0 --sysroot \"$sysroot\" -O -g \
            -Clinker=\"$rust_sysroot/lib/rustlib/$(rustc --print host-tuple)/bin/rust-lld\" \
            -Clink-self-contained=yes -Cpanic=abort -Zdebug-info-for-profiling \
            tests/workloads/reports/interpreter.rs \"$@\"";
    let mut rustc = Command::new("bash");
    rustc.current_dir(repository()).args(["-ec", script, "aarch64-unknown-linux-musl"]);
    rustc.args(options).arg("-o").arg(folder.join(name)).run().ok();
    folder.join(name)
}
