//! Where agents are kept on the host, and how a user gets one that is missing.

use std::{
    env,
    path::{Path, PathBuf},
};

use crate::{Abi, HostSettings};

/// Returns the path of the host program, with symbolic links resolved.
pub(crate) fn own_path() -> PathBuf {
    // `fs::canonicalize` would return a `\\?\` path on Windows, which many programs there refuse.
    env::current_exe().and_then(dunce::canonicalize).unwrap_or_default()
}

/// Returns the checkout of coretrail's sources that contains `path`, if there is one.
fn checkout_of(path: &Path) -> Option<&Path> {
    path.ancestors().skip(1).find(|dir| dir.join("scripts/build-agent").is_file())
}

/// Lists the folders that may hold agents, in the order in which they are searched.
pub(crate) fn search_path(own: &Path, host: &HostSettings) -> Vec<PathBuf> {
    let dist = checkout_of(own).map(|checkout| checkout.join("dist"));
    let folders = [host.agent_dir.clone(), own.parent().map(PathBuf::from), dist];
    folders.into_iter().flatten().collect()
}

/// Returns the sources that this program was built from, if they are still on this machine.
pub(crate) fn sources() -> Option<&'static Path> {
    checkout_of(Path::new(env!("CARGO_MANIFEST_DIR")))
}

/// Returns the path for a newly built agent. It is in the first folder of the search, so that the
/// new agent is found before any older one.
pub(crate) fn destination(abi: Abi, host: &HostSettings) -> PathBuf {
    search_path(&own_path(), host).into_iter().next().unwrap_or_default().join(abi.file_name())
}

/// Tells the user how to get the agent that belongs to this build of the host program.
pub(crate) fn remedy(abi: Abi, host: &HostSettings) -> String {
    let own = own_path();
    match checkout_of(&own) {
        Some(checkout) if cfg!(target_os = "linux") => {
            format!("run `{}/scripts/build-agent {}`", checkout.display(), abi.name())
        }
        _ if sources().is_some() => {
            let program = host.invoked_as.clone().unwrap_or(own);
            format!("run `{} build-agent {}`", program.display(), abi.name())
        }
        _ => format!(
            "copy {} from the release archive of coretrail {} to {}",
            abi.file_name(),
            env!("CARGO_PKG_VERSION"),
            destination(abi, host).display()
        ),
    }
}
