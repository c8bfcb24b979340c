use coretrail_e2e::*;
use serde_json::{Value, json};

fn checks<'a>(report: &'a Value, name: &str) -> Vec<&'a Value> {
    report["checks"].as_array().unwrap().iter().filter(|check| check["name"] == name).collect()
}

#[test]
fn the_board_is_described_and_each_cluster_is_tried_on_each_sink() {
    let Some(board) = Board::shared() else { return };
    let report = board.coretrail().args(["doctor", "--etm", "--format", "json"]).run().ok().json();
    assert_eq!(report["clusters"][1]["name"], "big");
    assert_eq!(report["clusters"][1]["cpus"], json!([2, 3]));
    assert_eq!(report["trace_units"][3]["speculation_depth"], 6);
    for (cluster, etf) in [("trace-little", "tmc_etf0"), ("trace-big", "tmc_etf1")] {
        let trials = checks(&report, cluster);
        assert_eq!(trials.len(), 2, "{report:#}");
        for (trial, sink) in trials.into_iter().zip(["tmc_etr0", etf]) {
            assert_eq!(trial["status"], "ok", "{trial}");
            assert!(trial["message"].as_str().unwrap().ends_with(sink), "{trial}");
        }
    }
    let text = board.coretrail().arg("doctor").run().ok().stdout;
    assert!(text.contains("└─ etm3 (CPU 3)"), "{text}");
}

#[test]
fn every_check_that_does_not_pass_on_this_machine_has_a_fix() {
    let run = coretrail().args(["doctor", "--etm", "--device", "local", "--format", "json"]).run();
    let report = run.json();
    assert_eq!(checks(&report, "coresight").len(), 1);
    for check in report["checks"].as_array().unwrap() {
        assert_eq!(check["status"] == "ok", check["fix"].is_null(), "{check}");
    }
    run.exits(if report["can_trace"] == true { 0 } else { 1 });
}
