//! Captures that are cut, damaged or empty.

use std::{collections::BTreeMap, sync::LazyLock};

use coretrail_code::images::Images;
use coretrail_encoder::{Config, Formatter};
use coretrail_format::{
    capture::Record,
    records::{LossReason, TraceData, TraceLoss},
};
use coretrail_input::capture;

use crate::{
    counting::{LOOPS, loops},
    recording::*,
};

/// Asserts that a damaged capture reports no instruction that did not run.
fn nothing_false(analysis: &Analysis, what: &str) {
    static WHOLE: LazyLock<BTreeMap<String, (u64, u64)>> =
        LazyLock::new(|| Analysis::of(loops().finish()).counts());
    for (name, (own, _)) in analysis.counts() {
        assert!(WHOLE.get(&name).is_some_and(|&(truth, _)| own <= truth), "{what}: {name} {own}");
    }
}

#[test]
fn every_cut_opens_as_truncated() {
    let bytes = loops().finish();
    for cut in 8..bytes.len() {
        let analysis = Analysis::of(bytes[..cut].to_vec());
        assert!(analysis.codes().contains(&"capture-truncated"), "{cut}");
        nothing_false(&analysis, &format!("cut at {cut}"));
    }
    assert_eq!(
        Analysis::of(bytes[..bytes.len() - 1].to_vec()).counts(),
        Analysis::of(bytes).counts()
    );
}

#[test]
fn every_flipped_byte_is_reported() {
    let bytes = loops().finish();
    for at in 0..bytes.len() {
        let mut damaged = bytes.clone();
        damaged[at] ^= 0x10;
        let analysis = Analysis::of(damaged);
        assert!(analysis.codes().contains(&"capture-damaged"), "{at}");
        nothing_false(&analysis, &format!("flip at {at}"));
    }
}

#[test]
fn a_final_loss_is_a_gap_on_each_cpu_that_ran_during_it() {
    for earlier_chunk in [true, false] {
        let mut recording = Recording::new(Config::CONTEXT_ID);
        recording.exec(1, &LOOPS);
        if earlier_chunk {
            recording.run(0, 1, &LOOPS, &[5, 0], 1);
            recording.chunk(false);
        }
        recording.switch(1, 1, false);
        let (reason, sink, time) = (LossReason::SLOW_LINK, "etr".into(), recording.time);
        recording.push(
            &TraceLoss { reason, sink, cpus: vec![1], bytes: None, nanoseconds: None, time },
            &[],
        );
        let analysis = Analysis::of(recording.finish());
        let gaps = analysis.report.health.sources.iter().map(|source| source.gap_count());
        assert_eq!(gaps.collect::<Vec<_>>(), [earlier_chunk.into(), 1]);
        assert_eq!(analysis.codes()[0], "trace-lost");
    }
}

#[test]
fn a_run_that_ended_while_the_sink_was_copied_out_gets_its_gap() {
    for (reason, gaps) in
        [(LossReason::SINK_STOPPED, 1), (LossReason::FLUSH_PAUSE, 1), (LossReason::WRAP, 0)]
    {
        let mut recording = Recording::new(Config::CONTEXT_ID);
        recording.exec(1, &LOOPS);
        recording.switch(0, 1, false);
        recording.run(0, 1, &LOOPS, &[5, 0], 1);
        recording.switch(1, 2, false);
        recording.switch(1, 2, true);
        recording.chunk(false);
        let (sink, cpus, time) = ("etr".into(), vec![0, 1], recording.time);
        recording
            .push(&TraceLoss { reason, sink, cpus, bytes: None, nanoseconds: None, time }, &[]);
        recording.run(0, 1, &LOOPS, &[1, 2], 3);
        let analysis = Analysis::of(recording.finish());
        assert_eq!(analysis.report.health.sources[1].gap_count(), gaps, "{reason:?}");
    }
}

#[test]
fn an_unknown_record_is_skipped_unless_it_is_required() {
    #[derive(serde::Serialize, serde::Deserialize)]
    struct Future<const REQUIRED: bool>;
    impl<const REQUIRED: bool> Record for Future<REQUIRED> {
        const KIND: u16 = 0x7fff;
        const REQUIRED: bool = REQUIRED;
    }
    let (mut optional, mut required) = (loops(), loops());
    optional.push(&Future::<false>, b"data");
    required.push(&Future::<true>, b"data");
    assert_eq!(Analysis::of(optional.finish()).codes(), [""; 0]);
    let failure = capture::read(required.finish().into(), Images::default()).err().unwrap();
    assert_eq!(failure.remedy, "open it with a newer coretrail");
}

#[test]
fn an_empty_result_names_the_first_empty_stage() {
    let framed = |id: u8, bytes: &[u8]| {
        let mut formatter = Formatter::new();
        formatter.push(id, bytes);
        formatter.flush();
        formatter.output().clone()
    };
    let sync = [&[0; 11][..], &[0x80, 0x01, 0x00]].concat();
    let mut unmapped = Recording::new(Config::CONTEXT_ID);
    unmapped.run(0, 1, &LOOPS, &[5, 0], 1);
    let cases = [
        ("recording", Vec::new()),
        ("deframing", framed(0x33, &sync)),
        ("synchronization", framed(0x10, &[0xf7; 40])),
        ("packet decoding", framed(0x10, &sync)),
        ("code lookup", unmapped.drain()),
    ];
    for (stage, trace) in cases {
        let mut recording = Recording::new(Config::CONTEXT_ID);
        recording.push(
            &TraceData {
                sink: "etr".into(),
                chunk_len: trace.len() as u64,
                ..TraceData::default()
            },
            &trace,
        );
        let report = Analysis::of(recording.finish()).report;
        let message = &report.findings.last().unwrap().message;
        assert!(message.contains(&format!("(stage: {stage})")), "{message}");
        assert!(report.is_empty());
    }
}
