//! Reads the environment variables on behalf of the libraries, which take them as options.

use std::{env, path::PathBuf, time::Duration};

use coretrail_code::images::Debuginfod;
use coretrail_device::{AdbServer, HostSettings};
use coretrail_format::Failure;
use coretrail_protocol::options::target::parse_duration;

/// Returns the path in the environment variable `name`. An empty variable counts as unset.
pub fn path_in_env(name: &str) -> Option<PathBuf> {
    env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from)
}

/// Returns `CORETRAIL_CACHE_DIR`, or else `coretrail` in the user's cache folder.
pub fn cache_dir() -> Option<PathBuf> {
    path_in_env("CORETRAIL_CACHE_DIR").or_else(|| {
        let base = path_in_env("XDG_CACHE_HOME").or_else(|| path_in_env("LOCALAPPDATA"));
        Some(base.or_else(|| Some(path_in_env("HOME")?.join(".cache")))?.join("coretrail"))
    })
}

/// Returns perf's build-ID cache: `PERF_BUILDID_DIR`, or else `.debug` in the user's home folder.
pub fn perf_cache_dir() -> Option<PathBuf> {
    path_in_env("PERF_BUILDID_DIR").or_else(|| Some(path_in_env("HOME")?.join(".debug")))
}

/// Returns the servers in `DEBUGINFOD_URLS`. As in elfutils, `DEBUGINFOD_TIMEOUT` is in seconds.
pub fn debuginfod() -> Option<Debuginfod> {
    let seconds = text_in_env("DEBUGINFOD_TIMEOUT").and_then(|text| text.trim().parse().ok());
    let timeout =
        seconds.filter(|&seconds: &u32| seconds > 0).map(|it| Duration::from_secs(it.into()));
    Debuginfod::new(
        &text_in_env("DEBUGINFOD_URLS")?,
        timeout.unwrap_or(Debuginfod::DEFAULT_TIMEOUT),
    )
}

/// Returns the host's folders and defaults. The link timeout is read by [`link_timeout`] instead,
/// because an invalid value should fail only the commands that use a device.
pub fn host_settings() -> HostSettings {
    HostSettings {
        agent_dir: path_in_env("CORETRAIL_AGENT_DIR"),
        cache_dir: cache_dir(),
        perf_cache_dir: perf_cache_dir(),
        link_timeout: None,
        adb_serial: text_in_env("ANDROID_SERIAL"),
        adb_server: adb_server(),
        invoked_as: env::args_os().next().map(PathBuf::from),
    }
}

/// Reads `CORETRAIL_LINK_TIMEOUT`: how long an agent may be silent before its link counts as lost.
pub fn link_timeout() -> Result<Option<Duration>, Failure> {
    let Some(text) = text_in_env("CORETRAIL_LINK_TIMEOUT") else { return Ok(None) };
    let valid = parse_duration(&text).ok().filter(|time| (2..=86_400).contains(&time.as_secs()));
    let cause = format!("CORETRAIL_LINK_TIMEOUT is '{text}'");
    let remedy = "set it to a time from 2s to 24h, such as 60s";
    valid.map(Some).ok_or_else(|| Failure::usage(cause, remedy))
}

/// Returns the place where the `adb` program looks for its server.
fn adb_server() -> AdbServer {
    let socket = env::var("ADB_SERVER_SOCKET").unwrap_or_default();
    let socket = socket.strip_prefix("tcp:").unwrap_or_default();
    AdbServer::parse(socket).unwrap_or_else(|| {
        let usual = AdbServer::default();
        let port = socket.parse().ok();
        let port = port.or_else(|| env::var("ANDROID_ADB_SERVER_PORT").ok()?.parse().ok());
        AdbServer {
            host: env::var("ANDROID_ADB_SERVER_ADDRESS").unwrap_or(usual.host),
            port: port.unwrap_or(usual.port),
        }
    })
}

/// Returns the value of a variable. An empty one counts as unset.
fn text_in_env(name: &str) -> Option<String> {
    env::var(name).ok().filter(|text| !text.is_empty())
}
