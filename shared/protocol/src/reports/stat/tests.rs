use serde_json::{Value, json};

use super::*;
use crate::options::Format;

/// Events as name, group and value.
fn run(events: &[(&str, u32, Option<u64>)], signal: Option<&str>) -> StatRun {
    let reading =
        |(&(event, group, value), position): (&(&str, u32, Option<u64>), u32)| CounterReading {
            position,
            event: event.into(),
            group,
            status: if value.is_some() { CountStatus::Counted } else { CountStatus::NotCounted },
            value: value.unwrap_or(0),
            raw: value.unwrap_or(0),
            running_fraction: 1.0,
            ..CounterReading::default()
        };
    let workload = WorkloadEnd {
        exit_code: signal.is_none().then_some(0),
        signal: signal.map(Into::into),
        ..WorkloadEnd::default()
    };
    let readings = events.iter().zip(0..).map(reading).collect();
    StatRun { elapsed_ns: 1_999_999_900, workload: Some(workload), readings, cpu_time: None }
}

fn print(runs: Vec<StatRun>, format: Format) -> (String, Outcome) {
    let report = StatReport { target: "`work`".into(), runs, findings: Vec::new() };
    let mut out = Vec::new();
    let outcome = StatPrinter::new(format).finish(&report, &mut out, &mut std::io::sink()).unwrap();
    (String::from_utf8(out).unwrap(), outcome)
}

fn json_of(runs: Vec<StatRun>) -> Value {
    serde_json::from_str(&print(runs, Format::Json).0).unwrap()
}

#[test]
fn groups_print_apart_and_ratios_stay_within_their_group() {
    let events = [
        ("cycles", 0, Some(1000)),
        ("cycles", 1, Some(4000)),
        ("instructions", 1, Some(6000)),
        ("instructions:u", 2, Some(10)),
        ("branches", 3, None),
    ];
    let expected = "\
Counts for `work`

 group 0
               1,000     cycles
 group 1
               4,000     cycles
               6,000     instructions    # 1.50 instructions per cycle
 group 2
                  10     instructions:u
 group 3
       <not counted>     branches

            2.000000 s   elapsed
";
    assert_eq!(print(vec![run(&events, None)], Format::Text), (expected.into(), Outcome::Done));
}

#[test]
fn an_event_that_was_not_counted_is_never_zero() {
    let runs = || vec![run(&[("cpu/event=1,umask=2/", 0, None), ("cs", 1, Some(0))], None)];
    let document = json_of(runs());
    assert_eq!(document["counters"][0]["value"], Value::Null);
    assert_eq!(document["counters"][1]["value"], 0);
    let csv = print(runs(), Format::Csv).0;
    assert_eq!(csv.lines().nth(1), Some("\"cpu/event=1,umask=2/\",0,,,0.0000,not counted,,,,,"));
}

#[test]
fn failed_runs_stay_out_of_the_statistics() {
    let one = |value, signal| run(&[("cs", 0, Some(value))], signal);
    let runs = || vec![one(90, None), one(5, Some("SIGSEGV")), one(100, None), one(110, None)];
    let document = json_of(runs());
    assert_eq!(document["counters"][0]["value"], 100);
    assert_eq!(document["counters"][0]["stddev"], 10.0);
    assert_eq!(document["counters"][0]["values"], json!([90, 100, 110]));
    assert_eq!(document["workload"]["signal"], "SIGSEGV");
    let (text, outcome) = print(runs(), Format::Text);
    assert!(text.contains("3 of 4 runs") && text.contains("+- 10.00%"), "{text}");
    assert_eq!(outcome, Outcome::WorkloadFailed);

    let document = json_of(vec![one(5, Some("SIGKILL")), one(7, Some("SIGKILL"))]);
    assert_eq!(document["partial"], true);
    assert_eq!(document["counters"][0]["status"], "partial");
    assert_eq!(document["counters"][0]["stddev"], Value::Null);
}

#[test]
fn a_run_that_never_came_to_a_cpu_counts_there_as_zero() {
    let one = |value, absent| {
        let mut run = run(&[("cs", 0, value)], None);
        run.readings[0].absent = absent;
        run
    };
    let value = |runs| json_of(runs)["counters"][0]["value"].clone();
    assert_eq!(value(vec![one(None, true), one(Some(100), false), one(None, false)]), 50);
    assert_eq!(value(vec![one(None, true), one(None, true)]), Value::Null);
}
