//! Tests of adb devices. A script stands in for adb's device states; everything else uses the real
//! adb and the board.

use coretrail_e2e::{
    AdbServer, Board, FREESTANDING, RunExt, agent, analyze, coretrail_path, finding_codes,
    function, have, wait_until, workload,
};

use crate::support::*;

#[test]
fn each_reason_for_having_no_device_gets_its_message() {
    let lab = Lab::new();
    let record = || {
        let mut command = lab.coretrail("record -- true");
        command.env_remove("ANDROID_SERIAL");
        command
    };
    record()
        .env("PATH", lab.path("bin"))
        .run()
        .exits(1)
        .says(&["cannot run adb", "platform-tools"]);
    if have("adb") {
        let server = AdbServer::start().unwrap();
        let run = record().env("ANDROID_ADB_SERVER_PORT", server.port().to_string()).run();
        run.exits(1).says(&["adb sees no device", "--device local"]);
    }
    for (devices, phrases) in [
        (r"A1\tdevice\nB2\tdevice", ["2 devices: A1, B2", "--device adb:A1"]),
        (r"A1\tunauthorized", ["A1 as: unauthorized", "allow USB debugging"]),
        (r"A1\toffline", ["A1 as: offline", "adb reconnect"]),
        (r"A1\tno permissions (user in plugdev group)", ["no permissions", "udev"]),
    ] {
        lab.stand_in("adb", &format!(r"printf 'List of devices attached\n{devices}\n\n'"));
        assert_eq!(record().run().exits(1).says(&phrases).stderr.lines().count(), 2);
    }
    record().env("ANDROID_SERIAL", "C3").run().exits(1).says(&["no device C3; it sees A1"]);
    assert!(!lab.path("capture.trail").exists());
}

#[test]
fn root_comes_through_adb_root_or_su() {
    for (adb_root, su, outcome) in [
        ("touch rooted; echo restarting adbd as root", "false", "ran cd /data/local/tmp; exec"),
        ("echo adbd cannot run as root in production builds", r#"[ "$1" = 0 ]"#, "ran su 0 sh -c"),
        ("echo adbd cannot run as root in production builds", r#"[ "$1" = -c ]"#, "ran su -c"),
        ("echo adbd cannot run as root in production builds", "false", "does not grant root"),
    ] {
        let lab = Lab::new();
        lab.write("agent", "\x7fELF\x02\x01\x01\0\0\0\0\0\0\0\0\0\x02\0\x28\0");
        lab.stand_in("su", &format!("{su} && echo 'uid=0(root)'"));
        let phone = format!(
            r#"[ "$1" = -s ] && shift 2
            [ -e rooted ] && id='uid=0(root)' || id='uid=2000(shell)'
            case $* in
            devices) printf 'A1\tdevice\n' ;;
            features) echo shell_v2 ;;
            root) {adb_root} ;;
            'shell id') echo "$id" ;;
            'shell su '*) $2 ;;
            'shell -T '*) echo "ran $3" >&2 ;;
            shell*) printf '@machine armv7l\n@id %s\n@folder /data/local/tmp\n@done\n' "$id" ;;
            esac"#
        );
        lab.stand_in("adb", &phone);
        lab.coretrail("stat --device adb:A1 --root --agent agent -- true")
            .run()
            .exits(1)
            .says(&[outcome]);
    }
}

#[test]
fn the_agent_is_chosen_by_abi_and_pushed_once() {
    let Some(board) = Board::shared() else { return };
    let stat = |flags: &[&str]| {
        board.coretrail().args(["stat", "-e", CLOCK]).args(flags).args(["--", "true"]).run()
    };
    board.shell("rm -f /data/local/tmp/coretrail-agent-aarch64-*; touch /data/local/tmp/coretrail-agent-aarch64-0123456789");
    board.shell("chmod +x /data/local/tmp/coretrail-agent-aarch64-0123456789");
    stat(&[]).ok().says(&["Pushing the aarch64 agent"]);
    assert!(!stat(&["--root"]).ok().stderr.contains("Pushing"));
    assert_eq!(
        board.shell("ls /data/local/tmp/coretrail-agent-aarch64-*").stdout.lines().count(),
        1
    );
    let mut through_server = board.coretrail();
    through_server.env("ANDROID_ADB_SERVER_PORT", coretrail_e2e::free_port().unwrap().to_string());
    through_server.args([
        "stat",
        "--device",
        &format!("adb:{}@127.0.0.1:{}", board.serial(), board.adb_port()),
    ]);
    assert_arguments_arrive(through_server);

    if cfg!(target_arch = "x86_64") {
        stat(&["--agent", coretrail_path().to_str().unwrap()])
            .exits(1)
            .says(&["is for x86_64, and the device is aarch64"]);
    }
    // Run a copy outside the checkout, where it finds no agent.
    let (mut copy, mut alone) =
        (std::process::Command::new("cp"), std::process::Command::new(board.path("coretrail")));
    copy.arg(coretrail_path()).arg(board.path("coretrail")).run().ok();
    alone
        .args(["stat", "-e", CLOCK, "--", "true"])
        .env_remove("CORETRAIL_AGENT_DIR")
        .env_remove("CORETRAIL_DEVICE");
    let mut alone = board.aim(alone);
    alone
        .run()
        .exits(1)
        .says(&["there is no coretrail-agent-aarch64", "coretrail build-agent aarch64`"]);
    std::fs::copy(agent("aarch64"), board.path("coretrail-agent-aarch64")).unwrap();
    alone.run().ok();
}

#[test]
fn without_shell_v2_trace_comes_through_a_socket() {
    let Some(board) = Board::shared() else { return };
    let lab = Lab::new();
    // This wraps the real adb. It hides the shell v2 feature and uses the old shell protocol.
    let old = r#"PATH=${PATH#*:}
        case $3 in features) echo cmd ;; shell) exec adb "$1" "$2" shell -x "$4" ;; *) exec adb "$@" ;; esac"#;
    lab.stand_in("adb", old);
    let calls = board.push(&workload("trace/calls.c", FREESTANDING));
    let host = |words| lab.aim(board.aim(lab.coretrail(words)));
    host("record --etm --filter leaf --").args([&calls, "0", "100"]).run().ok();
    let report = analyze(&lab.path("capture.trail"));
    assert!(function(&report, "leaf")["self"].as_u64() > Some(0));
    assert_arguments_arrive(host("stat"));
    host("record --etm --filter lea --")
        .arg(&calls)
        .run()
        .exits(1)
        .says(&["has no function lea", "it has leaf"]);
}

#[test]
fn a_cut_adb_link_leaves_a_truncated_capture_and_the_device_as_it_was() {
    let Some(board) = Board::shared() else { return };
    let settings = || board.shell("grep . /sys/bus/coresight/devices/*/enable_s*").ok().stdout;
    let before = settings();
    let mut record = board.coretrail();
    let host = record
        .args(["record", "--etm", "--sysfs", "--", "sh", "-c", "echo $$; exec sleep 1000"])
        .start();
    let command = printed_pid(&host);
    assert_ne!(settings(), before);
    board.connect(board.adb_port());
    host.wait().exits(1).says(&["lost the link", "[capture-truncated]"]);
    wait_until("the device to be restored", || {
        settings() == before && board.shell(&format!("[ -d /proc/{command} ]")).code == Some(1)
    });
    let run = board.coretrail().args(["analyze", "capture.trail", "--format", "json"]).run();
    assert!(finding_codes(&run.json()).contains(&"capture-truncated"));
}
