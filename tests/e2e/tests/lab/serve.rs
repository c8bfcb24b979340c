//! `serve` lets no one in without the key.

use std::{
    fs,
    io::{Read, Write},
    net::TcpStream,
    os::unix::fs::PermissionsExt,
    time::Duration,
};

use coretrail_e2e::{RunExt, analyze, finding_codes};

use crate::support::*;

/// Sends `bytes` to the test's own server, and returns all that it says before it hangs up.
fn answer_to(port: u16, bytes: &[u8]) -> Vec<u8> {
    let mut stream = TcpStream::connect(("127.0.0.1", port)).unwrap();
    stream.set_read_timeout(Some(Duration::from_secs(120))).unwrap();
    let _ = stream.write_all(bytes);
    let mut answer = Vec::new();
    let ended = stream.read_to_end(&mut answer);
    assert!(
        !ended.is_err_and(|error| error.kind() == std::io::ErrorKind::WouldBlock),
        "it kept us"
    );
    answer
}

#[test]
fn the_key_is_made_private_and_must_stay_so() {
    let lab = Lab::new();
    let stat =
        |port| lab.coretrail(&format!("stat -e {CLOCK} --device {} -- true", tcp(port))).run();
    let (server, port) = lab.serve();
    let key = lab.read("key");
    assert_eq!(fs::metadata(lab.path("key")).unwrap().permissions().mode() & 0o777, 0o600);
    assert!(key.len() == 65 && !server.stderr().contains(key.trim()));
    stat(port).ok();

    set_mode(&lab.path("key"), 0o644);
    stat(port).exits(1).says(&["other users can open the key", "chmod 600"]);
    lab.coretrail("agent serve --listen 0").run().exits(1).says(&["chmod 600"]);
    fs::remove_file(lab.path("key")).unwrap();
    stat(port).exits(1).says(&["there is no key at"]);
}

#[test]
fn strangers_are_dropped_without_disturbing_a_recording() {
    let lab = Lab::new();
    let (_server, port) = lab.serve();
    let relay = Relay::to(port);
    let count =
        |port| lab.coretrail(&format!("stat -e {CLOCK} --device {} -- mkdir once", tcp(port)));
    count(relay.port).run().ok();
    let overheard = relay.state().from_host.clone();
    assert!(!overheard.windows(5).any(|bytes| bytes == b"mkdir"), "the link is not encrypted");
    fs::remove_dir(lab.path("once")).unwrap();

    let (mut recording, command) = lab.start_recording(&tcp(port));
    kill(command, "STOP");
    // A replay gets the 48 bytes of a handshake that it cannot complete.
    assert!(answer_to(port, &overheard).len() <= 48);
    assert_eq!(answer_to(port, b"GET / HTTP/1.1\r\nHost: localhost\r\nAccept: */*\r\n\r\n"), b"");
    assert_eq!(answer_to(port, &vec![0xff; 20 << 20]), b"");
    lab.write("other-key", &"ab".repeat(32));
    set_mode(&lab.path("other-key"), 0o600);
    count(port)
        .env("CORETRAIL_KEY_FILE", "other-key")
        .run()
        .exits(1)
        .says(&["does not accept the key"]);
    assert!(!lab.path("once").exists());

    let idle: Vec<_> = (0..200).map(|_| TcpStream::connect(("127.0.0.1", port)).unwrap()).collect();
    count(port).run().ok();
    assert_eq!(answer_to(port, b""), b"");
    drop(idle);

    assert!(!recording.has_ended());
    recording.signal(libc::SIGINT);
    recording.wait().ok();
    assert!(!finding_codes(&analyze(&lab.path("run.trail"))).contains(&"capture-truncated"));
}

#[test]
fn a_session_ends_with_its_server() {
    let lab = Lab::new();
    let (server, port) = lab.serve();
    let (recording, command) = lab.start_recording(&tcp(port));
    drop(server);
    recording.wait().exits(1).says(&["a signal on the device ended the agent"]);
    wait_for_end_of(command);
}
