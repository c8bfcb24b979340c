//! Runs the user's own `ssh` program.

use tokio::process::Command;

use super::process::quote;
use crate::address::host_and_port;

/// An ssh destination, written as `[USER@]HOST[:PORT]`.
pub(crate) struct Ssh(pub String);

impl Ssh {
    fn target(&self) -> Vec<String> {
        let (user, place) = self.0.split_at(self.0.rfind('@').map_or(0, |at| at + 1));
        match host_and_port(place) {
            Some((host, port)) => vec![format!("-p{port}"), "--".into(), format!("{user}{host}")],
            None => vec!["--".into(), self.0.clone()],
        }
    }

    /// Runs `script` in `sh`, whatever the login shell is.
    pub fn command(&self, script: &str) -> Command {
        let mut command = Command::new("ssh");
        // ssh runs in the background, where it cannot ask for a password.
        command.args(["-T", "-oBatchMode=yes", "-oConnectTimeout=10"]);
        command.args(self.target()).arg(format!("exec sh -c {}", quote(script)));
        command
    }

    pub fn remedy(&self) -> String {
        let target = self.target().join(" ").replacen("-- ", "", 1);
        format!("make `ssh {target} true` work without a prompt; ssh-copy-id installs a key")
    }
}
