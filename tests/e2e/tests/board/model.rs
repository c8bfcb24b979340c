//! Checks the board itself, with tools that are not ours.

use std::process::Command;

use coretrail_e2e::{Board, RunExt, have};

use crate::support::*;

#[test]
fn the_ground_truth_is_what_qemu_user_steps_through() {
    let Some(board) = Board::shared().filter(|_| have("qemu-aarch64")) else { return };
    let binary = program("walk");
    board.push(&binary);
    let truth = executed(&board, "", "./walk 2 200 0");

    let mut stepper = Command::new("qemu-aarch64");
    // The option's name changed in QEMU 8.1; setting both variables is harmless.
    stepper.env("QEMU_SINGLESTEP", "1").env("QEMU_ONE_INSN_PER_TB", "1");
    let log =
        stepper.args(["-d", "exec,nochain"]).arg(binary).args(["2", "200", "0"]).run().ok().stderr;
    let stepped: Vec<_> = log
        .lines()
        .filter_map(|line| u64::from_str_radix(line.split('/').nth(1)?, 16).ok())
        .collect();
    assert!(truth.len() > 4000 && truth == stepped, "{} against {}", truth.len(), stepped.len());
}

#[test]
fn perf_decodes_the_speculating_cluster_to_the_ground_truth() {
    let Some(board) = Board::shared() else { return };
    board.push(&program("exceptions"));
    let perf = "taskset 8 perf record -q -B -N --no-bpf-event -e cs_etm/@tmc_etr0/u --per-thread -o perf.data --";
    let truth = executed(&board, perf, "./exceptions 30");

    let decoded = addresses(
        &board.shell("perf script -i perf.data --itrace=i1i -F ip --comms exceptions").ok().stdout,
    );
    assert!(
        truth.len() > 1000 && decoded.ends_with(&truth),
        "{} against {}",
        decoded.len(),
        truth.len()
    );
}

#[test]
fn the_clusters_have_the_id_registers_of_a_real_phone() {
    let Some(board) = Board::shared() else { return };
    let script = "cd /sys/bus/event_source/devices/cs_etm; echo $(cat cpu[03]/trcidr/trcidr[0128])";
    let expected = "0x28000ea1 0x4100f420 0x20001088 0x0 0x8000ca1 0x5300f400 0x10000488 0x6";
    assert_eq!(board.shell(script).ok().stdout.trim(), expected);
}
