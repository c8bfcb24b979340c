//! Builds an agent from this program's sources, which `cargo install` leaves on the machine.

use std::{
    fs, io,
    path::{Path, PathBuf},
    process::Stdio,
    time::Duration,
};

use coretrail_format::Failure;
use tokio::{process::Command, time::timeout};

use crate::{
    Abi, HostSettings,
    locations::{destination, remedy, sources},
};

/// How long to wait for rustup, which hangs if it cannot reach its server.
const RUSTUP_LIMIT: Duration = Duration::from_secs(60);
/// These flags select Rust's own linker and its own copy of musl, so that no host needs a cross
/// compiler.
const RUSTFLAGS: &str = "-Clinker=rust-lld -Clink-self-contained=yes -Ctarget-feature=+crt-static -Clink-arg=--build-id \
    -Clink-arg=-zmax-page-size=65536";

/// What [`build_agent`] needs from the program that calls it.
pub struct BuildOptions<'a> {
    /// Decides where the finished agent is put.
    pub host: &'a HostSettings,
    /// Cargo's target folder. Without one, the build uses a temporary folder.
    pub target_dir: Option<PathBuf>,
    /// Receives a line of text for each step that the user should know about.
    pub note: &'a dyn Fn(&str),
    /// Returns the stream to which cargo and rustup write their output.
    pub tool_output: &'a dyn Fn() -> Stdio,
}

/// Builds the agent for `abi`, puts it where the search for agents finds it, and returns its path.
pub async fn build_agent(abi: Abi, options: &BuildOptions<'_>) -> Result<PathBuf, Failure> {
    let BuildOptions { host, target_dir, note, tool_output } = options;
    let sources = sources().ok_or_else(|| {
        let cause = "the sources that this program was built from are not on this machine";
        Failure::new(cause, format!("install it again with cargo, or {}", remedy(abi, host)))
    })?;
    let to = destination(abi, host);
    let unwritable = |error: io::Error| Failure {
        remedy: "set CORETRAIL_AGENT_DIR to a folder of your own, for every use of coretrail"
            .into(),
        ..Failure::file("write", &to, &error.kind().into())
    };
    let folder = to.parent().unwrap_or(&to);
    fs::create_dir_all(folder).map_err(unwritable)?;
    // The draft is created first, beside the result, so that a folder which cannot be written is
    // noticed before the long build.
    let draft = tempfile::NamedTempFile::new_in(folder).map_err(unwritable)?.into_temp_path();
    let scratch = tempfile::tempdir();
    let scratch = scratch
        .map_err(|error| Failure::file("write to", "the temporary folder".as_ref(), &error))?;

    let target = match abi {
        Abi::Armv7 => "armv7-unknown-linux-musleabihf".into(),
        _ => format!("{}-unknown-linux-musl", abi.name()),
    };
    let built = target_dir.clone().unwrap_or(scratch.path().into());
    let (mut command, result) = if has_target(&target).await? || add_target(&target, options).await
    {
        let mut cargo = Command::new("cargo");
        cargo.args(["build", "--locked", "-p", "coretrail-agent", "--profile", "agent"]);
        cargo.args(["--target", &target, "--manifest-path"]).arg(sources.join("Cargo.toml"));
        cargo.env("CARGO_ENCODED_RUSTFLAGS", RUSTFLAGS.replace(' ', "\x1f"));
        (cargo, built.join(&target).join("agent/coretrail-agent"))
    } else if Path::new("/etc/debian_version").exists() {
        note("Building Rust's standard library for that target instead");
        let mut script = Command::new(sources.join("scripts/build-agent"));
        script.arg(abi.name()).env("CORETRAIL_STD", "source").env("CORETRAIL_DIST", scratch.path());
        script.env_remove("CORETRAIL_QUICK");
        (script, scratch.path().join(abi.file_name()))
    } else {
        let remedy = format!("run `rustup target add {target}`, and then this command again");
        return Err(Failure::new(format!("Rust's target {target} is not installed"), remedy));
    };
    command.env("CARGO_TARGET_DIR", &built).stdout(tool_output()).stderr(tool_output());
    if !command.status().await.map_err(no_rust)?.success() {
        let remedy =
            format!("fix the errors shown above, or take {} from a release", abi.file_name());
        return Err(Failure::new("the agent did not build", remedy));
    }
    fs::copy(&result, &draft).map_err(|error| Failure::file("copy", &result, &error))?;
    draft.persist(&to).map_err(|failed| unwritable(failed.error))?;
    Ok(to)
}

fn no_rust(error: io::Error) -> Failure {
    Failure::new(format!("cannot run Rust's tools: {error}"), "put cargo and rustc in PATH")
}

async fn has_target(target: &str) -> Result<bool, Failure> {
    let mut rustc = Command::new("rustc");
    let said = rustc.args(["--print", "target-libdir", "--target", target]).output().await;
    Ok(Path::new(String::from_utf8_lossy(&said.map_err(no_rust)?.stdout).trim()).is_dir())
}

async fn add_target(target: &str, options: &BuildOptions<'_>) -> bool {
    let BuildOptions { note, tool_output, .. } = options;
    note(&format!("Running: rustup target add {target}"));
    let mut rustup = Command::new("rustup");
    rustup
        .args(["target", "add", target])
        .stdin(Stdio::null())
        .stdout(tool_output())
        .stderr(tool_output());
    let status = timeout(RUSTUP_LIMIT, rustup.kill_on_drop(true).status()).await;
    matches!(status, Ok(Ok(status)) if status.success())
}
