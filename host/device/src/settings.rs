//! What the calling program decides about reaching devices.

use std::{path::PathBuf, time::Duration};

use coretrail_protocol::control::App;

use crate::AdbServer;

/// How to reach and start agents.
#[derive(Clone, Debug, Default)]
pub struct Settings {
    /// The agent to push. Without one, the agent for the device's CPU is searched for.
    pub agent: Option<PathBuf>,
    /// Whether to run the agent as root.
    pub root: bool,
    /// Starts the agent of this name in an Android app's folder, as that app.
    pub run_as: Option<(App, String)>,
    /// The file that holds the key of `tcp:` devices, which cannot be reached without one.
    pub key_file: Option<PathBuf>,
    /// The host's folders and defaults.
    pub host: HostSettings,
}

/// The host's folders and defaults, which a program usually takes from its environment variables.
#[derive(Clone, Debug, Default)]
pub struct HostSettings {
    /// The folder that is searched for agents first, and into which a newly built agent is put.
    pub agent_dir: Option<PathBuf>,
    /// The folder that keeps images received from devices. Without one, nothing is kept.
    pub cache_dir: Option<PathBuf>,
    /// perf's build-ID cache, which is searched for symbols and never written.
    pub perf_cache_dir: Option<PathBuf>,
    /// How long an agent may be silent before its link counts as lost, if not the protocol's default.
    pub link_timeout: Option<Duration>,
    /// The serial of the device that the address `adb` means when it names none.
    pub adb_serial: Option<String>,
    /// Where the `adb` program finds its server when an address names none.
    pub adb_server: AdbServer,
    /// The name under which the user started this program, for advice that says to run it again.
    pub invoked_as: Option<PathBuf>,
}
