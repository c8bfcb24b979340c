//! Fuzzes the records of Arm SPE. The input is a profiling buffer, which is also read inside a
//! capture.

use coretrail_format::{
    capture::{CaptureItem, CaptureReader, Framer},
    records::{SampledEvent, SpeData, SpeEvent, SpeRecords, TraceClock},
};

use crate::Target;

pub const TARGET: Target = Target { name: "spe", run, seeds };

fn run(input: &[u8]) -> bool {
    let mut records = SpeRecords::new(input);
    let count = records.by_ref().count();
    assert!(count as u64 + records.damaged <= input.len() as u64);

    let mut capture = Vec::new();
    let mut framer = Framer::start([0; 16], &mut capture);
    let clock = TraceClock { time_mult: 16, time_mask: u64::MAX, ..TraceClock::default() };
    framer.push(&SampledEvent { period: 1024, ..SampledEvent::default() }, &[], &mut capture);
    framer.push(&SpeEvent { event: 0, clock: Some(clock) }, &[], &mut capture);
    framer.push(&SpeData::default(), input, &mut capture);
    (super::capture::TARGET.run)(&capture);
    count > 0
}

fn seeds() -> Vec<Vec<u8>> {
    let golden = include_bytes!("../../../../shared/format/tests/golden/1.2-spe.trail");
    let piece = |item| match item {
        CaptureItem::Frame(frame) if frame.is::<SpeData>() => {
            Some(frame.stored_data().chunks(1024).next()?.into())
        }
        _ => None,
    };
    CaptureReader::new(golden).expect("it is a capture").filter_map(piece).collect()
}
