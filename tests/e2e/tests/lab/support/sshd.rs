//! Debian's sshd on loopback, with its configuration, keys and only user in the test's folder.

use std::{
    fs,
    os::unix::{
        fs::{MetadataExt, chown},
        process::CommandExt,
    },
    process::Command,
};

use coretrail_e2e::{RunExt, Running, free_port, have, repository, skip, wait_until};

use super::Lab;

const NOBODY: u32 = 65534;

impl Lab {
    /// Starts the server, and makes `ssh:lab` reach it. It prints a greeting at each login.
    pub fn sshd(&self) -> Option<Running> {
        self.start_sshd("ForceCommand echo Welcome to the lab; eval \"$SSH_ORIGINAL_COMMAND\"")
    }

    /// Starts the server for tools that cannot ignore a greeting.
    pub fn sshd_without_greeting(&self) -> Option<Running> {
        self.start_sshd("")
    }

    fn start_sshd(&self, more_settings: &str) -> Option<Running> {
        let wrapper = format!("/usr/lib/{}-linux-gnu/libnss_wrapper.so", std::env::consts::ARCH);
        if !have("ssh") || !have("ssh-keygen") {
            return None;
        }
        if !fs::exists(&wrapper).unwrap() {
            skip("libnss-wrapper is not installed; scripts/test installs it");
            return None;
        }
        let fetched = Command::new(repository().join("tests/e2e/tests/lab/fetch-sshd")).run().ok();
        let home = self.path("home");
        fs::create_dir(&home).unwrap();
        Command::new("cp").arg(fetched.stdout.trim()).arg(&home).run().ok();
        for key in ["home/host", "user"] {
            Command::new("ssh-keygen")
                .args(["-q", "-N", "", "-t", "ed25519", "-f"])
                .arg(self.path(key))
                .run()
                .ok();
        }
        // As root, sshd would need an account and a folder of the system's.
        let own = fs::metadata(&home).unwrap();
        let (uid, gid) = if own.uid() == 0 { (NOBODY, NOBODY) } else { (own.uid(), own.gid()) };
        for path in [&home, &home.join("host")] {
            chown(path, Some(uid), Some(gid)).unwrap();
        }

        let lab = self.0.path().display();
        self.write("passwd", &format!("lab:x:{uid}:{gid}::{lab}/home:/bin/sh\n"));
        self.write("group", &format!("lab:x:{gid}:\n"));
        self.write("known_hosts", &format!("lab {}", self.read("home/host.pub")));
        let port = free_port().unwrap();
        let settings = format!(
            "ListenAddress 127.0.0.1:{port}\nHostKey {lab}/home/host\nAuthorizedKeysFile {lab}/user.pub\n\
             StrictModes no\nPasswordAuthentication no\nKbdInteractiveAuthentication no\nPidFile none\n\
             DisableForwarding yes\n{more_settings}\n"
        );
        self.write("sshd_config", &settings);
        let settings = format!(
            "HostName 127.0.0.1\nPort {port}\nUser lab\nIdentityFile {lab}/user\nIdentitiesOnly yes\n\
             IdentityAgent none\nHostKeyAlias lab\nUserKnownHostsFile {lab}/known_hosts\n\
             KexAlgorithms curve25519-sha256\n"
        );
        self.write("ssh_config", &settings);
        self.stand_in("ssh", &format!("PATH=${{PATH#*:}}; exec ssh -F '{lab}/ssh_config' \"$@\""));

        let mut command = Command::new(home.join("sshd"));
        command.args(["-D", "-e", "-r", "-f"]).arg(self.path("sshd_config")).uid(uid).gid(gid);
        command.env("LD_PRELOAD", wrapper).env("NSS_WRAPPER_PASSWD", self.path("passwd"));
        let mut server = command.env("NSS_WRAPPER_GROUP", self.path("group")).start();
        wait_until("sshd to listen", || {
            server.stderr().contains("listening") || server.has_ended()
        });
        assert!(!server.has_ended(), "{}", server.stderr());
        Some(server)
    }
}
