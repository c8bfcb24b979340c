//! How `record` ends, and what is then on the disk.

use std::{
    fs,
    io::Read,
    os::unix::process::CommandExt,
    process::{Command, Stdio},
};

use coretrail_e2e::{RunExt, analyze, coretrail_path, finding_codes, wait_until};

use crate::support::*;

#[test]
fn exit_codes_tell_success_nothing_and_a_failed_command() {
    let lab = Lab::new();
    let run = lab.record("local", &format!("echo out; echo err >&2; {BUSY}")).run().ok();
    assert_eq!(run.says(&["err\n", " samples in run.trail"]).stdout, "out\n");
    lab.record("local", &format!("{BUSY}; kill -SEGV $$"))
        .run()
        .exits(4)
        .says(&["[workload-killed]", "SIGSEGV"]);
    assert!(finding_codes(&analyze(&lab.path("run.trail"))).contains(&"workload-killed"));
    let rare = format!("record --device local -e {CLOCK} -c 100000000000 -- true");
    lab.coretrail(&rare).run().exits(3).says(&["no trace and no samples", "[no-samples]"]);
    lab.coretrail("record --device usb -- true").run().exits(2).says(&["tcp:HOST:PORT"]);
}

#[test]
fn failed_recordings_destroy_no_earlier_capture() {
    for program in ["record --device local", "agent record"] {
        let lab = Lab::new();
        let record = |flags: &str, script: &str| {
            let mut command = lab.coretrail(&format!("{program} -o run.trail -e {CLOCK} {flags}"));
            command.args(["--", "sh", "-c", script]).run()
        };
        let bytes = |name: &str| fs::read(lab.path(name)).unwrap();
        record("", BUSY).ok();
        let first = bytes("run.trail");
        record("", BUSY).ok();
        let second = bytes("run.trail");
        assert!(bytes("run.trail.old") == first && first != second);

        record("-e no-such-event", BUSY);
        assert!(bytes("run.trail") == second && bytes("run.trail.old") == first);
        for _ in 0..2 {
            record("-c 100000000000", "true").exits(3);
            assert!(bytes("run.trail.old") == second && bytes("run.trail.old.1") == first);
        }
    }
}

#[test]
fn a_path_that_cannot_be_written_is_refused_before_the_command_runs() {
    let lab = Lab::new();
    for (path, phrase) in [("missing/run.trail", "check the path"), ("bin", "not a folder")] {
        lab.coretrail(&format!("record --device local -o {path} -- touch ran"))
            .run()
            .exits(1)
            .says(&[phrase]);
    }
    assert!(!lab.path("ran").exists());
}

#[test]
fn a_full_disk_keeps_what_was_written() {
    for program in ["record --device local", "agent record"] {
        let lab = Lab::new();
        // A limit on file size fails a write half way, as a full disk does.
        let script = format!(
            "trap '' XFSZ; ulimit -f 8; exec \"$0\" {program} -e {CLOCK} --no-embed -- sh -c \"$1\""
        );
        let mut host = lab.aim(Command::new("sh"));
        let run = host.args(["-c", &script]).arg(coretrail_path()).arg(ENDLESS).run();
        let run = run.exits(1).says(&["what was written before is kept", "free some space"]);
        wait_for_end_of(run.stdout.trim().parse().unwrap());
        let report = lab.coretrail("analyze capture.trail --format json").run().json();
        assert!(finding_codes(&report).contains(&"capture-truncated"));
        assert_eq!(fs::metadata(lab.path("capture.trail")).unwrap().len(), 4096);
    }
}

#[test]
fn ctrl_c_ends_the_capture_in_good_order() {
    let lab = Lab::new();
    let host = lab.record("local", ENDLESS).process_group(0).start();
    let command = printed_pid(&host);
    coretrail_e2e::wait_until("the command to get some CPU time", || {
        fs::read_to_string(format!("/proc/{command}/stat")).unwrap().split(' ').nth(13) != Some("0")
    });
    // A terminal signals the whole group.
    Command::new("sh").args(["-c", &format!("kill -INT -{}", host.id())]).run().ok();
    host.wait().ok();
    wait_for_end_of(command);
    let report = analyze(&lab.path("run.trail"));
    assert!(report["samples"].as_u64() > Some(0));
    assert!(!finding_codes(&report).contains(&"capture-truncated"));
}

#[test]
fn sigkill_of_either_side_leaves_a_capture_that_opens() {
    for kills_agent in [false, true] {
        let lab = Lab::new();
        let (host, command) = lab.start_recording("local");
        let agent = agent_of(command);
        kill(if kills_agent { agent } else { host.id() }, "KILL");
        let run = host.wait();
        if kills_agent {
            run.exits(1).says(&["lost the link to local", "SIGKILL", "[capture-truncated]"]);
        }
        wait_for_end_of(command);
        wait_for_end_of(agent);
        let report = analyze(&lab.path("run.trail"));
        assert!(report["samples"].as_u64() > Some(0));
        assert!(finding_codes(&report).contains(&"capture-truncated"));
    }
}

/// Starts a recording that goes on until it is stopped, and waits until its command runs.
fn start_endless(lab: &Lab, program: &str) -> coretrail_e2e::Running {
    let mut command = lab.coretrail(&format!("{program} -o run.trail -e {CLOCK} -- sh -c"));
    let recorder = command.arg(format!("{BUSY}; echo running; sleep 1000")).start();
    wait_until("the command", || recorder.stdout().contains("running"));
    recorder
}

#[test]
fn a_capture_that_is_being_written_is_not_replaced() {
    for program in ["record --device local", "agent record"] {
        let lab = Lab::new();
        let mut first = start_endless(&lab, program);
        let second =
            lab.coretrail(&format!("{program} -o run.trail -e {CLOCK} -- touch ran")).run();
        second.exits(1).says(&["another recording is writing run.trail", "-o"]);
        first.signal(libc::SIGINT);
        first.wait().ok();
        assert!(!lab.path("ran").exists() && !lab.path("run.trail.old").exists());
        assert!(analyze(&lab.path("run.trail"))["samples"].as_u64().unwrap() > 0);
    }
}

#[test]
fn a_hangup_ends_the_recording_with_a_whole_capture() {
    let lab = Lab::new();
    let mut recorder = start_endless(&lab, "record --device local");
    recorder.signal(libc::SIGHUP);
    recorder.wait().ok();
    assert!(!finding_codes(&analyze(&lab.path("run.trail"))).contains(&"capture-truncated"));
}

#[test]
fn a_closed_pipe_changes_no_exit_code_and_ends_endless_intervals() {
    let lab = Lab::new();
    for (arguments, code) in [("-- false", 4), ("-I 10 -- sleep 1000", 0)] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let mut stat = lab.coretrail(&format!("stat --device local -e task-clock {arguments}"));
        assert_eq!(stat.stdout(writer).status().unwrap().code(), Some(code), "{arguments}");
    }
}

#[test]
fn an_input_that_shrinks_while_it_is_read_gives_a_message() {
    let lab = Lab::new();
    let capture = lab.path("shrinks.trail");
    fs::copy(coretrail_e2e::repository().join("examples/board.trail"), &capture).unwrap();
    let mut dump = lab.coretrail("dump shrinks.trail --ranges");
    let mut dump = dump.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    // The pipe holds far less than the ranges of one chunk, so the program waits before the next.
    dump.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
    fs::write(&capture, "").unwrap();
    let output = dump.wait_with_output().unwrap();
    assert_eq!(output.status.code(), Some(1));
    assert!(String::from_utf8_lossy(&output.stderr).contains("became shorter"));
}
