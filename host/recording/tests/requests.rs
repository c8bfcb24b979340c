//! Makes requests of the example capture.

use std::{io::Cursor, path::Path};

use coretrail_format::FailureKind;
use coretrail_recording::*;

fn example() -> Recording {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../examples/board.trail");
    Recording::open(&path, &OpenOptions::default(), NO_PROGRESS).unwrap()
}

#[test]
fn one_request_gives_the_same_results_as_separate_requests() {
    let recording = example();
    let none = AnalysisRequest::default;
    let request =
        AnalysisRequest { tree: true, ending: true, blocks: true, timeline: true, ..none() };
    let all = recording.analyze(&request, NO_PROGRESS).unwrap();
    let instructions = all.report.traced.sum(Metric::Instructions).own;
    assert!(instructions > 0);
    assert_eq!(all.tree.unwrap().total().weight, instructions);
    assert_eq!(all.timeline.unwrap().instructions, instructions);

    let request = AnalysisRequest { blocks: true, ..none() };
    let alone = recording.analyze(&request, NO_PROGRESS).unwrap();
    assert!(alone.tree.is_none() && alone.timeline.is_none() && alone.ending.is_none());
    let [shared, alone] = [all.blocks, alone.blocks].map(Option::unwrap);
    assert!(!alone.blocks.is_empty());
    assert_eq!(shared.blocks, alone.blocks);
    assert_eq!(shared.branches, alone.branches);

    let request = AnalysisRequest { ending: true, ..none() };
    let alone = recording.analyze(&request, NO_PROGRESS).unwrap();
    let [shared, alone] = [all.ending, alone.ending]
        .map(|ending| Vec::from_iter(ending.unwrap().branches.iter().map(|branch| branch.address)));
    assert!(!alone.is_empty());
    assert_eq!(shared, alone);
}

#[test]
fn a_filter_that_matches_nothing_gives_a_finding() {
    let recording = example();
    let request = AnalysisRequest {
        functions: vec!["no such name".into()],
        tree: true,
        ..Default::default()
    };
    let analysis = recording.analyze(&request, NO_PROGRESS).unwrap();
    assert!(analysis.report.is_empty() && analysis.tree.is_none());
    assert_eq!(analysis.report.findings.last().unwrap().code, FindingCode::NoMatch);
}

#[test]
fn totals_of_trace_cannot_be_divided_by_cpu() {
    let grouping = Grouping { keys: vec![Key::Cpu, Key::Function], order: LineOrder::Total };
    let request = AnalysisRequest { grouping, totals: true, ..Default::default() };
    let failure = example().analyze(&request, NO_PROGRESS).err().unwrap();
    assert_eq!(failure.kind, FailureKind::Usage);
}

#[test]
fn an_export_and_a_listing_hold_every_instruction() {
    let recording = example();
    let mut listed = 0;
    let end = recording.ranges(|item| {
        if let FlowItem::Range(range) = item {
            listed += u64::from(range.block.instructions);
        }
        Ok(())
    });
    assert!(!end.unwrap().is_empty);

    let request = ExportRequest::new(ExportFormat::Folded);
    let mut out = Cursor::new(Vec::new());
    recording.export(&request, NO_PROGRESS).unwrap().write(&mut out, NO_PROGRESS).unwrap();
    let text = String::from_utf8(out.into_inner()).unwrap();
    let weight = |line: &str| line.rsplit(' ').next().unwrap().parse::<u64>().unwrap();
    assert_eq!(text.lines().map(weight).sum::<u64>(), listed);
}
