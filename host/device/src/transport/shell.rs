//! Installs and starts the agent on a device that offers a shell.
//!
//! Only paths that this program chose pass through that shell. The measured command never does.

use std::{fs::File, process::Stdio};

use coretrail_format::{Failure, text::Size};
use coretrail_protocol::control::App;

use super::{
    AgentStream,
    adb::Adb,
    adb_socket,
    process::{self, CommandOutput, QUICK, SLOW, quote},
    ssh::Ssh,
};
use crate::{DeviceAddress, Settings, binary::AgentBinary};

/// A script that prints what the host needs to know about a device. Old versions of adbd return no
/// exit status, so each answer is a line that starts with a marker. A folder under /tmp must belong
/// to our user, or another user could put a false agent there.
const PROBE: &str = "\
    echo \"@machine $(uname -m 2>/dev/null || getprop ro.product.cpu.abi)\"; echo \"@id $(id)\"; \
    for d in /data/local/tmp \"${HOME:-/dev/null}/.cache/coretrail\" \"/tmp/coretrail-$(id -u)\"; do \
    case $d in /data/*) [ -w $d ];; *) (umask 77; mkdir -p \"$d\") 2>/dev/null; \
    [ -O \"$d\" ] && [ -w \"$d\" ] && [ ! -L \"$d\" ];; esac || continue; echo \"@folder $d\"; \
    for f in \"$d\"/coretrail-agent-*; do [ -x \"$f\" ] && echo \"@agent ${f##*/}\"; done; \
    break; done; true";

pub(crate) enum Shell {
    Adb(Adb),
    Ssh(Ssh),
}

/// Returns a random string, which differs between runs and between hosts.
pub fn unique() -> String {
    use std::hash::BuildHasher;
    format!("{:016x}", std::hash::RandomState::new().hash_one(std::process::id()))
}

impl Shell {
    pub fn address(&self) -> DeviceAddress {
        match self {
            Self::Adb(adb) => adb.address(),
            Self::Ssh(ssh) => DeviceAddress::Ssh(ssh.0.clone()),
        }
    }

    async fn run(&self, script: &str) -> Result<CommandOutput, Failure> {
        let mut command = match self {
            Self::Adb(adb) => adb.command(&["shell", script]),
            Self::Ssh(ssh) => ssh.command(script),
        };
        process::run(&mut command, Stdio::null(), QUICK).await
    }

    async fn probe(&self) -> Result<Probe, Failure> {
        let said = self.run(PROBE).await?;
        let probe = Probe(said.stdout.clone());
        if probe.first("@machine").is_some() {
            return Ok(probe);
        }
        let cause = format!("cannot run a shell on {}: {}", self.address(), said.complaint());
        let remedy = match self {
            Self::Adb(_) => "check that `adb shell` works".into(),
            Self::Ssh(ssh) => ssh.remedy(),
        };
        Err(Failure::new(cause, remedy))
    }

    /// Returns the command to put before a quoted script so that the script runs as root.
    async fn way_to_root(&self, note: &dyn Fn(&str)) -> Result<&'static str, Failure> {
        let (ways, remedy) = match self {
            Self::Adb(_) => (
                &["su 0 sh -c", "su -c"][..],
                "use a userdebug or rooted build and grant the shell root, or leave --root out",
            ),
            Self::Ssh(_) => (
                &["sudo -n sh -c"][..],
                "log in as root, or let this user run sudo without a password",
            ),
        };
        if matches!(self, Self::Adb(_)) {
            note("Asking for root; if the phone's screen shows a request, allow it");
        }
        for way in ways {
            if self.run(&format!("{way} id")).await?.stdout.contains("uid=0(") {
                return Ok(way);
            }
        }
        Err(Failure::new(format!("{} does not grant root", self.address()), remedy))
    }
}

/// The output of [`PROBE`].
struct Probe(String);

impl Probe {
    fn all(&self, mark: &str) -> impl Iterator<Item = &str> {
        self.0.lines().filter_map(move |line| Some(line.split_once(mark)?.1.trim()))
    }

    fn first(&self, mark: &str) -> Option<&str> {
        self.all(mark).next()
    }

    fn is_root(&self) -> bool {
        self.first("@id")
            .is_some_and(|id| id == "uid=0" || id.starts_with("uid=0(") || id.starts_with("uid=0 "))
    }
}

/// An agent that has been installed on a device.
pub(crate) struct Installed {
    pub shell: Shell,
    pub binary: AgentBinary,
    /// Whether the agent was pushed during this connection, instead of being found on the device.
    pub fresh: bool,
    folder: String,
    /// The other builds for this ABI that the device holds.
    stale: Vec<String>,
    way_to_root: Option<&'static str>,
    run_as: Option<(App, String)>,
}

impl Installed {
    pub async fn on(
        shell: Shell,
        settings: &Settings,
        note: &dyn Fn(&str),
    ) -> Result<Self, Failure> {
        let mut probe = shell.probe().await?;
        if let Shell::Adb(adb) = &shell
            && settings.root
            && !probe.is_root()
            && adb.restart_as_root(note).await?
        {
            probe = shell.probe().await?;
        }
        let needs_su = settings.root && !probe.is_root();
        let way_to_root = if needs_su { Some(shell.way_to_root(note).await?) } else { None };
        let machine = probe.first("@machine").unwrap_or_default();
        let binary = AgentBinary::find(machine, settings, matches!(shell, Shell::Ssh(_)))?;
        let folder = probe.first("@folder").map(String::from).ok_or_else(|| {
            let cause = format!("{} has no folder that the agent can be put in", shell.address());
            Failure::new(cause, "make /data/local/tmp, the home folder or /tmp writable")
        })?;
        let is_build = |name: &&str| {
            let tag = name.strip_prefix(&binary.prefix());
            tag.is_some_and(|tag| tag.len() > 8 && tag.bytes().all(|b| b.is_ascii_hexdigit()))
        };
        let builds = probe.all("@agent").filter(is_build).map(String::from);
        let (same, stale): (Vec<_>, _) = builds.partition(|name| *name == binary.name());
        // An app's copy is made from the agent that runs already, so pushing again could not mend it.
        let run_as = settings.run_as.clone();
        let mut installed =
            Self { shell, binary, fresh: run_as.is_some(), folder, stale, way_to_root, run_as };
        if same.is_empty() {
            installed.push(note).await?;
        }
        Ok(installed)
    }

    fn quoted(&self, name: &str) -> String {
        quote(&format!("{}/{name}", self.folder))
    }

    /// Copies the agent to the device. The file gets its final name only when it is complete, so a
    /// broken link never leaves a partial agent.
    pub async fn push(&mut self, note: &dyn Fn(&str)) -> Result<(), Failure> {
        let AgentBinary { path, abi, size, .. } = &self.binary;
        let address = self.shell.address();
        note(&format!("Pushing the {} agent ({}) to {address}", abi.name(), Size(*size)));
        let partial_name = format!("coretrail-push-{}", unique());
        let partial = self.quoted(&partial_name);
        let whole = self.quoted(&self.binary.name());
        let stale: String =
            self.stale.iter().take(8).map(|n| format!(" {}", self.quoted(n))).collect();
        let name_it = format!("chmod 755 {partial} && mv {partial} {whole} && echo @done");
        let tidy = format!("rm {partial}{stale} 2>/dev/null");
        let said = match &self.shell {
            Shell::Adb(adb) => {
                let mut push = adb.command(&["push"]);
                push.arg(std::path::absolute(path).unwrap_or(path.clone()));
                push.arg(format!("{}/{partial_name}", self.folder));
                match process::run(&mut push, Stdio::null(), SLOW).await? {
                    said if said.success => self.shell.run(&format!("{name_it}; {tidy}")).await?,
                    said => said,
                }
            }
            Shell::Ssh(ssh) => {
                let file = File::open(path).map_err(|error| Failure::file("read", path, &error))?;
                let copy = format!("cat >{partial} && [ $(wc -c <{partial}) = {size} ]");
                let script = format!("{copy} && {name_it}; {tidy}");
                process::run(&mut ssh.command(&script), file.into(), SLOW).await?
            }
        };
        self.fresh = true;
        if said.stdout.contains("@done") {
            return Ok(());
        }
        let cause = format!("cannot push the agent to {address}: {}", said.complaint());
        Err(Failure::new(cause, format!("check that {} is writable and has room", self.folder)))
    }

    pub async fn start(&self) -> Result<AgentStream, Failure> {
        let script = |more: &str| {
            let agent = self.quoted(&self.binary.name());
            let arguments = self.binary.arguments;
            if let Some((App { package, user }, name)) = &self.run_as {
                let agent = quote(&format!("./{name}"));
                return format!(
                    "exec run-as {} --user {user} {agent} {arguments}{more}",
                    quote(package)
                );
            }
            // adb's shell starts in `/`, which is not writable.
            let home = matches!(self.shell, Shell::Adb(_)) && self.folder == "/data/local/tmp";
            let cd = if home { "cd /data/local/tmp; " } else { "" };
            let script = format!("{cd}exec {agent} {arguments}{more}");
            self.way_to_root.map_or(script.clone(), |way| format!("{way} {}", quote(&script)))
        };
        match &self.shell {
            Shell::Ssh(ssh) => AgentStream::of_command(&mut ssh.command(&script(""))),
            Shell::Adb(adb) if adb.has_raw_shell().await? => {
                AgentStream::of_command(&mut adb.command(&["shell", "-T", &script("")]))
            }
            Shell::Adb(adb) => {
                let socket = format!("coretrail-{}", unique());
                adb_socket::connect(adb, &script(&format!(" --socket {socket}")), &socket).await
            }
        }
    }
}
