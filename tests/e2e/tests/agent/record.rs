use coretrail_e2e::*;
use serde_json::Value;

fn record(board: &Board, flags: &str, command: &[&str]) -> Value {
    let mut record = board.coretrail();
    record.args(["record", "--etm"]).args(flags.split_whitespace()).arg("--").args(command);
    record.run().ok();
    analyze(&board.path("capture.trail"))
}

fn push_agent(board: &Board) -> String {
    board.push_as(&agent("aarch64"), "agent")
}

#[test]
fn a_long_run_whose_trace_fits_its_sink_is_never_paused() {
    let Some(board) = Board::shared() else { return };
    let program = board.push(&workload("agent/patient.c", FREESTANDING));
    let report = record(&board, "--sink tmc_etf0 --pin 0 --filter step", &[&program]);
    assert!(!finding_codes(&report).contains(&"trace-lost"), "{:#}", report["findings"]);
    // Each call runs the same straight line.
    let instructions = function(&report, "step")["self"].as_u64().unwrap();
    assert!(instructions > 0 && instructions.is_multiple_of(10), "{instructions}");
}

#[test]
fn generated_code_is_decoded_and_named() {
    let Some(board) = Board::shared() else { return };
    let program = board.push(&workload("agent/generated.c", &["-O1", "-static"]));
    let mut running = board.coretrail().args(["record", "--etm", "--", &program, "500"]).start();
    wait_until("the calls are made", || running.stderr().contains("ready"));
    running.signal(libc::SIGINT);
    running.wait().ok();
    board.shell("rm /tmp/perf-*.map").ok();
    let report = analyze(&board.path("capture.trail"));
    let generated = function(&report, "add_two");
    assert_eq!((&generated["calls"], &generated["self"]), (&500.into(), &1500.into()));
    finding(&report, "generated-code");
}

#[test]
fn trace_and_samples_share_one_capture() {
    let Some(board) = Board::shared() else { return };
    let program = board.push(&workload("trace/calls.c", FREESTANDING));
    let report = record(&board, "-e page-faults:u -c 1", &[&program, "1", "50000"]);
    assert_eq!(function(&report, "leaf")["calls"], 50000);
    assert!(report["samples"].as_u64().unwrap() > 0);
}

#[test]
fn a_user_with_little_locked_memory_gets_smaller_rings() {
    let Some(board) = Board::shared() else { return };
    let (agent, program) =
        (push_agent(&board), board.push(&workload("trace/calls.c", FREESTANDING)));
    let paranoid = "/proc/sys/kernel/perf_event_paranoid";
    let record =
        format!("ulimit -l 64; {agent} record --etm -o /tmp/small.trail -- {program} 0 1000");
    let script = format!(
        "old=$(cat {paranoid}); echo 2 >{paranoid}; su shell -c '{record}'; echo $old >{paranoid}"
    );
    board.shell(&script).says(&["ring-shrunk"]);
    let report = analyze(&board.pull("/tmp/small.trail"));
    board.shell("rm /tmp/small.trail").ok();
    assert_eq!(function(&report, "leaf")["calls"], 1000);
}

#[test]
fn no_signal_leaves_the_commands_children_running() {
    let Some(board) = Board::shared() else { return };
    let (agent, pid_file) = (push_agent(&board), board.remote("child"));
    let (capture, sources) = (board.remote("run.trail"), "/sys/bus/coresight/devices/etm*");
    for (signal, mode) in [("HUP", "--sysfs"), ("PIPE", "--sysfs"), ("KILL", "")] {
        let script = format!(
            "rm -f {pid_file}
             {agent} record --etm {mode} --no-embed -o {capture} -- sh -c 'sleep 1000 & echo $! >{pid_file}; wait' &
             until [ -s {pid_file} ]; do sleep 0.1; done
             kill -{signal} $!; wait $!
             while grep -qs '(sleep) [RS]' /proc/$(cat {pid_file})/stat; do sleep 0.1; done
             cat {sources}/enable_source"
        );
        assert_eq!(board.shell(&script).stdout, "0\n".repeat(4), "after SIG{signal}");
    }
}
