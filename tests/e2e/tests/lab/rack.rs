//! A sweep over a small rack: two boards on one real adb, a TCP agent, and an agent behind sshd.

use std::collections::BTreeSet;

use coretrail_e2e::{Board, FREESTANDING, Options, RunExt, wait_until, workload};

use crate::support::*;

#[test]
fn every_planned_run_is_in_the_results_once_after_a_board_and_the_sweep_were_killed() {
    let lab = Lab::new();
    let Some(mut victim) = Board::boot(Options { cpus: 2, ..Options::default() }) else { return };
    let Some(_sshd) = lab.sshd() else { return };
    let (_server, port) = lab.serve();
    let Some(steady) = Board::shared() else { return };
    victim.connect(steady.adb_port());

    // This file makes the second run hang, on this board only. A reboot removes the file.
    victim.shell("touch /victim").ok();
    let script = "if [ -e /victim ]; then [ -e /ran ] && touch /hangs && sleep 1000; touch /ran; fi; sleep 0.1";
    let devices = ["adb:*".into(), tcp(port), "ssh:lab".into()];
    let plan = format!(
        "devices = {devices:?}\nrepeats = 3\nevents = ['{CLOCK}']\nreconnect = '1h'\n[[workload]]\nname = 'w'\ncommand = '{script}'"
    );
    lab.write("plan.toml", &plan);
    let sweep = || lab.aim(steady.aim(lab.coretrail("sweep plan.toml -o out")));
    let statuses = || columns(&lab.ended_runs("out"), &["status"]);

    let first = sweep().start();
    wait_until("the victim's second run", || victim.shell("[ -e /hangs ]").code == Some(0));
    victim.power_off();
    wait_until("the sweep to notice", || statuses().contains(&"lost".into()));
    drop(first);
    let finished: Vec<_> =
        lab.ended_runs("out").into_iter().filter(|run| run["status"] == "ok").collect();
    victim.power_on();
    victim.connect(steady.adb_port());
    let second = sweep().run();
    steady.adb().args(["disconnect", victim.serial()]).run();
    second.ok();

    let rows = lab.rows("out");
    assert_eq!(columns(&rows, &["status"]), ["ok"; 12]);
    assert_eq!(BTreeSet::from_iter(columns(&rows, &["device", "repeat"])).len(), 12);
    let retried: Vec<_> = rows.iter().filter(|row| row["attempts"] == 2).cloned().collect();
    assert_eq!(columns(&retried, &["device", "repeat"]), [format!("adb:{} 2", victim.serial())]);
    let now = lab.ended_runs("out");
    assert!(
        !finished.is_empty() && finished.iter().all(|run| now.contains(run)),
        "a finished run was repeated"
    );
}

#[test]
fn a_traced_sweep_counts_instructions_exactly_on_each_cluster() {
    let Some(board) = Board::shared() else { return };
    let (lab, program) = (Lab::new(), workload("trace/calls.c", FREESTANDING));
    let (serial, there) = (board.serial(), board.remote("calls"));
    let plan = format!(
        "devices = ['adb:{serial}']\nrepeats = 2\npush = {{ from = {program:?}, to = '{there}' }}\n\
         [[workload]]\nname = 'calls'\ncommand = ['{there}']\nmode = 'trace'\npins = ['little', 'big']\n\
         [[workload]]\nname = 'fixed'\ncommand = ['true']\nfrequencies = ['max']\nrepeats = 1"
    );
    lab.write("plan.toml", &plan);
    lab.aim(board.aim(lab.coretrail("sweep plan.toml -o out"))).run().exits(1);
    let rows = lab.rows("out");
    let count = rows[0]["value"].as_u64().unwrap();
    assert_eq!(
        columns(&rows[..4], &["status", "event", "value"]),
        vec![format!("ok traced-instructions {count}"); 4]
    );
    let report =
        coretrail_e2e::analyze(&lab.path("out").join(rows[0]["capture"].as_str().unwrap()));
    assert_eq!(report["trace"]["instructions"], count);
    assert!(rows[4]["reason"].as_str().unwrap().contains("no cpufreq driver"), "{}", rows[4]);
}
