//! Tests the runner against stand-in agents whose answers are written beforehand. This covers what
//! no test machine does on demand: heating up, changing its frequency, and rebooting.

use std::{fs, process::Command};

use coretrail_device::Settings;
use coretrail_format::capture::{Record, push_control};
use coretrail_protocol::{
    control::{Conditions, FrameSplitter, Frequency, Hello, HoldFrequency, Reply},
    reports::stat::{self, CounterReading, StatReport},
};
use tempfile::TempDir;
use tokio::sync::watch;

use super::*;
use crate::{Shard, SweepPlan, SweepRun};

fn frame(message: &impl Record) -> Vec<u8> {
    let mut bytes = Vec::new();
    push_control(message, &[], &mut bytes);
    bytes
}

fn hello() -> Vec<u8> {
    frame(&Hello::of_this_build())
}

fn observed(boot: &str, celsius: i64) -> Vec<u8> {
    let boot_id = boot.into();
    let millicelsius = Some(celsius * 1000);
    frame(&Reply(Ok(Conditions {
        boot_id,
        millicelsius,
        khz: Some(900_000),
        ..Default::default()
    })))
}

fn counted(value: u64) -> Vec<u8> {
    let readings = vec![CounterReading {
        value,
        status: stat::CountStatus::Counted,
        ..CounterReading::default()
    }];
    let runs = vec![stat::StatRun { readings, ..Default::default() }];
    frame(&Reply(Ok(StatReport { runs, ..StatReport::default() })))
}

/// Runs `plan` on a stand-in agent. Each time that agent starts, it gives the answers of the next
/// of `sessions`.
async fn sweep(plan: &str, sessions: &[&[Vec<u8>]]) -> (Vec<SweepRun>, TempDir) {
    let dir = TempDir::new().unwrap();
    for (i, answers) in sessions.iter().enumerate() {
        fs::write(dir.path().join(format!("answers{i}")), answers.concat()).unwrap();
    }
    let agent = dir.path().join("agent");
    let script = "#!/bin/sh\ncd \"${0%/*}\"; set -- answers*; cat $1; rm $1; exec cat >>asked";
    // A child process writes the script. If this process did, a fork in another test could inherit
    // the open file, and the script could then not be executed.
    let mut write = Command::new("sh");
    write
        .args(["-c", r#"echo "$1" >"$0"; chmod +x "$0""#])
        .arg(&agent)
        .arg(script)
        .status()
        .unwrap();

    let plan = format!("devices = 'local'\nworkload = {{ name = 'w', command = 'w' }}\n{plan}");
    let plan = SweepPlan::parse(plan.as_bytes(), "plan.toml".as_ref()).unwrap();
    let matrix = Matrix::new(&plan, Shard::WHOLE, &[]).await;
    let mut folder = Folder::claim(&dir.path().join("out")).unwrap();
    folder.adopt(&matrix).unwrap();
    let options = RunnerOptions {
        settings: Settings { agent: Some(agent), ..Settings::default() },
        retry_failed: false,
        progress: &|_, _| {},
        stop: watch::Sender::new(false),
    };
    run(&matrix, &folder, &options).await.unwrap();
    (folder.runs(), dir)
}

#[tokio::test]
async fn a_run_waits_for_the_cool_down_and_has_its_frequency_held() {
    let done = || frame(&Reply(Ok(())));
    let at = |celsius| observed("a", celsius);
    let answers = [
        [hello(), at(50)].concat(),
        [at(39), done(), counted(1), at(55)].concat(),
        [at(55), done(), at(40), done(), counted(2), at(45)].concat(),
        done(),
    ];
    let (runs, dir) =
        sweep("cooldown.celsius = 40\nfrequencies = ['min', 'max']", &[&answers]).await;
    let seen =
        |run: &SweepRun| (run.status, run.temperature_c, run.end_temperature_c, run.frequency_khz);
    assert_eq!(seen(&runs[0]), (RunStatus::Ok, Some(39.0), Some(55.0), Some(900_000)));
    assert_eq!(seen(&runs[1]), (RunStatus::Ok, Some(40.0), Some(45.0), Some(900_000)));

    let asked = fs::read(dir.path().join("asked")).unwrap();
    let mut splitter = FrameSplitter::default();
    splitter.space()[..asked.len()].copy_from_slice(&asked);
    splitter.filled(asked.len());
    let mut held = Vec::new();
    while let Some((frame, _)) = splitter.next_frame().unwrap() {
        held.extend(frame.record::<HoldFrequency>().map(|job| job.frequency));
    }
    assert_eq!(held, [Some(Frequency::Lowest), None, Some(Frequency::Highest), None]);
}

#[tokio::test]
async fn a_device_that_stays_hot_gives_no_value() {
    let answers = [hello(), observed("a", 50).repeat(3)];
    let (runs, _) = sweep("cooldown = { celsius = 40, timeout = '100ms' }", &[&answers]).await;
    assert_eq!(runs[0].status, RunStatus::TooHot);
    assert_eq!(runs[0].reason, "the device stayed at 50 °C, above 40 °C");
}

#[tokio::test]
async fn a_reboot_marks_its_run_and_the_sweep_goes_on() {
    let before = [hello(), observed("a", 30).repeat(2)];
    let after = [hello(), observed("b", 30).repeat(2), counted(7), observed("b", 30)];
    let (runs, _) = sweep("retries = 0\nrepeats = 2", &[&before, &after]).await;
    assert_eq!([runs[0].status, runs[1].status], [RunStatus::Rebooted, RunStatus::Ok]);

    let (runs, _) = sweep("", &[&before, &after]).await;
    assert_eq!(
        (runs[0].counters[0].value, &runs[0].earlier_attempts[..]),
        (Some(7), &[RunStatus::Rebooted][..])
    );
}

#[tokio::test]
async fn an_agent_of_another_build_is_refused() {
    let other = Hello { layout: 1, version: "9.9.9".into(), ..Hello::of_this_build() };
    let (runs, _) = sweep("", &[&[frame(&other)]]).await;
    assert_eq!(runs[0].status, RunStatus::Unreachable);
    assert!(runs[0].reason.starts_with("the agent on local is 9.9.9"), "{}", runs[0].reason);
}
