//! Downloads binaries and debug files by build ID, from debuginfod servers.

use std::{
    io::Read,
    sync::{Arc, OnceLock},
    time::Duration,
};

use coretrail_format::text::hex;
use ureq::{Agent, tls::TlsConfig};

use crate::elf::{Binary, same_build_id};

/// The largest file that is downloaded.
const MAX_DOWNLOAD: u64 = 16 << 30;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

/// The two files that a server can have for one build ID.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Artifact {
    Executable,
    DebugInfo,
}

#[derive(Clone, Debug)]
struct Server {
    url: String,
    /// Why a request failed. After that the server is not asked again, so that one which is down
    /// costs only one timeout.
    failure: OnceLock<String>,
}

/// The debuginfod servers to ask for files that the host does not have.
#[derive(Clone, Debug)]
pub struct Debuginfod {
    servers: Vec<Server>,
    timeout: Duration,
    agent: OnceLock<Agent>,
}

impl Debuginfod {
    /// How long a server may be silent by default. It is the same as in elfutils.
    pub const DEFAULT_TIMEOUT: Duration = Duration::from_secs(90);

    /// Takes a list of URLs in the form of `DEBUGINFOD_URLS`. Returns `None` if it has none.
    pub fn new(urls: &str, timeout: Duration) -> Option<Self> {
        // Words such as `ima:enforcing` are policies for elfutils' own client.
        let urls = urls.split_whitespace().filter(|word| !word.starts_with("ima:"));
        let server = |url: &str| {
            let scheme = if url.contains("://") { "" } else { "http://" };
            let url = format!("{scheme}{}", url.trim_end_matches('/'));
            Server { url, failure: OnceLock::new() }
        };
        let servers: Vec<Server> = urls.map(server).collect();
        (!servers.is_empty()).then(|| Self { servers, timeout, agent: OnceLock::new() })
    }

    /// Returns the file from the first server that has it.
    pub(super) fn download(&self, build_id: &[u8], artifact: Artifact) -> Option<Binary> {
        let mut working = self.servers.iter().filter(|server| server.failure.get().is_none());
        working.find_map(|server| {
            let answer = self.ask(server, build_id, artifact);
            answer.map_err(|why| server.failure.set(why)).ok()?
        })
    }

    /// Describes each server that failed. A server that only lacks a file has not failed.
    pub(super) fn failures(&self) -> impl Iterator<Item = String> {
        self.servers.iter().filter_map(|server| {
            // A URL can hold a password, which must not appear in a report.
            let shown = server.url.rsplit_once('@').map_or(&*server.url, |(_, host)| host);
            Some(format!("{shown} ({})", server.failure.get()?))
        })
    }

    fn ask(
        &self,
        server: &Server,
        build_id: &[u8],
        artifact: Artifact,
    ) -> Result<Option<Binary>, String> {
        let kind = match artifact {
            Artifact::Executable => "executable",
            Artifact::DebugInfo => "debuginfo",
        };
        let name = format!("buildid/{}/{kind}", hex(build_id));
        let response = match self.agent().get(format!("{}/{name}", server.url)).call() {
            Err(ureq::Error::StatusCode(404)) => return Ok(None),
            response => response.map_err(|error| error.to_string())?,
        };
        let mut bytes = Vec::new();
        let mut body = response.into_body().into_with_config().limit(MAX_DOWNLOAD).reader();
        body.read_to_end(&mut bytes).map_err(|error| error.to_string())?;
        let file = Binary::parse(bytes.into(), name.as_str().into());
        // A supplementary file of DWARF 5 has no build ID of its own.
        let is_right = |file: &Binary| {
            same_build_id(&file.build_id, build_id) || file.is_supplementary(build_id)
        };
        file.filter(is_right).map(Some).ok_or(format!("its answer for {name} is not that file"))
    }

    fn agent(&self) -> &Agent {
        self.agent.get_or_init(|| {
            // ring lacks post-quantum key exchange, but it builds quickly with only a C compiler.
            #[allow(deprecated)]
            let cryptography = Arc::new(rustls::crypto::ring::default_provider());
            let tls = TlsConfig::builder().unversioned_rustls_crypto_provider(cryptography);
            let config = Agent::config_builder()
                .tls_config(tls.build())
                .user_agent(concat!("coretrail/", env!("CARGO_PKG_VERSION")))
                .timeout_connect(Some(CONNECT_TIMEOUT.min(self.timeout)))
                .timeout_per_read(Some(self.timeout));
            config.build().into()
        })
    }
}
