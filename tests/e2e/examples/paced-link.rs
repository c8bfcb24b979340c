//! Records 256 MiB of trace on the board, through a link that carries an eighth of the trace's rate.
//! The same run without a spool is the peer. `scripts/bench spool` runs it.

#[allow(dead_code)]
#[path = "../tests/lab/support/relay.rs"]
mod relay;

use std::time::Instant;

use coretrail_e2e::{Board, FREESTANDING, RunExt, analyze, wait_until, workload};

const WANTED: f64 = 256.0 * 1024.0 * 1024.0;
const TRIAL_STEPS: f64 = 3e6;

fn main() -> std::process::ExitCode {
    let board = Board::shared().expect("run this with scripts/bench spool");
    let walk = board.push(&workload("trace/walk.c", FREESTANDING));
    let relay = relay::Relay::to(board.serial().rsplit(':').next().unwrap().parse().unwrap());
    let paced = format!("127.0.0.1:{}", relay.port);
    board.adb().args(["connect", &paced]).run().ok();
    board.adb().args(["-s", &paced, "wait-for-device"]).run().ok();

    // Returns the trace's rate, the bytes that were kept, and whether any were lost to the link.
    let record = |steps: f64, rate: Option<f64>, flags: &[&str]| {
        relay.state().rate = rate.map(|rate| rate as usize);
        let mut command = board.coretrail();
        command.args([
            "record",
            "--etm",
            "--branch-broadcast",
            "--device",
            &format!("adb:{paced}"),
        ]);
        let script = format!("echo begun; exec {walk} 1 {steps:.0} 0 0");
        let mut recorder = command.args(flags).args(["--", "sh", "-c", &script]).start();
        wait_until("the command", || recorder.stdout().contains("begun"));
        let start = Instant::now();
        wait_until("the run's end", || {
            recorder.stderr().contains("run is over") || recorder.has_ended()
        });
        let seconds = start.elapsed().as_secs_f64();
        // Nothing can be lost any more, so the rest may take less time.
        relay.state().rate = None;
        recorder.wait().ok();
        let report = analyze(&board.path("capture.trail"));
        let kept = report["trace"]["bytes"].as_f64().unwrap();
        (kept / seconds, kept, report["findings"].to_string().contains("link was too slow"))
    };
    let (rate, bytes, _) = record(TRIAL_STEPS, None, &[]);
    let (steps, link) = (TRIAL_STEPS * 1.03 * WANTED / bytes, rate / 8.0);
    let (rate, kept, lost) = record(steps, Some(link), &[]);
    let (_, without, _) = record(steps, Some(link), &["--spool-memory", "0", "--spool-disk", "0"]);
    board.adb().args(["disconnect", &paced]).run();

    println!("trace {:.2} MB/s, link {:.2} MB/s", rate / 1e6, link / 1e6);
    println!("with the default spool  {:.0} MiB kept, slow-link losses: {lost}", kept / 1048576.0);
    println!("without a spool         {:.0} MiB kept", without / 1048576.0);
    u8::from(lost || kept < WANTED).into()
}
