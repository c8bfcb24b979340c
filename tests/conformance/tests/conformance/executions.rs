//! Random executions decode to the truth.

use coretrail_conformance::opencsd;
use coretrail_conformance::ours::Target;
use coretrail_encoder::{Config, Random};

use crate::seeds::{check, is_the_truth, pieces};

#[test]
fn the_reference_is_opencsd_1_8() {
    assert!(opencsd::version().starts_with("1.8."), "{}", opencsd::version());
}

/// This is what shows that the encoder and the decoder do not merely share a mistake.
#[test]
fn opencsd_decodes_raw_trace_to_the_truth() {
    check(500, false, |case| {
        let code = case.program.code();
        case.sources.iter().try_for_each(|source| {
            is_the_truth(source, &opencsd::decode(&source.unit, &code, None, &source.trace))
        })
    });
}

#[test]
fn opencsd_decodes_frames_to_the_truth() {
    check(100, false, |case| {
        let (code, (framing, frames)) = (case.program.code(), case.frames());
        case.sources.iter().try_for_each(|source| {
            is_the_truth(source, &opencsd::decode(&source.unit, &code, Some(framing), &frames))
        })
    });
}

#[test]
fn we_decode_raw_trace_to_the_truth() {
    check(500, false, |case| {
        let mut target = Target::new(&case.program.code());
        case.sources.iter().try_for_each(|source| {
            is_the_truth(source, &target.decode(&source.unit.config(), &[&source.trace]).flow)
        })
    });
}

#[test]
fn we_decode_frames_to_the_truth_however_they_are_split() {
    check(100, false, |case| {
        let mut target = Target::new(&case.program.code());
        let mut random = Random::new(case.seed);
        let (framing, frames) = case.frames();
        for source in &case.sources {
            let (config, id) = (source.unit.config(), source.unit.trace_id);
            for pieces in [vec![&frames[..]], pieces(&mut random, &frames, 40)] {
                is_the_truth(source, &target.decode_frames(&config, id, framing, &pieces).flow)?;
            }
        }
        Ok(())
    });
}

#[test]
fn we_decode_raw_trace_to_the_truth_however_it_is_split() {
    check(150, false, |case| {
        let mut target = Target::new(&case.program.code());
        let mut random = Random::new(case.seed);
        for source in &case.sources {
            for longest in [1, 7, 100] {
                let pieces = pieces(&mut random, &source.trace, longest);
                is_the_truth(source, &target.decode(&source.unit.config(), &pieces).flow)?;
            }
        }
        Ok(())
    });
}

#[test]
fn we_follow_code_across_mappings() {
    check(200, false, |case| {
        let mut target = Target::new(&case.program.split_code());
        // A Q element that crosses mappings is reported as an unknown path, which is true enough.
        case.sources
            .iter()
            .filter(|source| source.config.trcconfigr & Config::Q_ELEMENTS == 0)
            .try_for_each(|source| {
                is_the_truth(source, &target.decode(&source.unit.config(), &[&source.trace]).flow)
            })
    });
}

#[test]
fn our_code_checks_never_fire_on_the_right_code() {
    check(300, true, |case| {
        let mut target = Target::new(&case.program.code());
        case.sources.iter().try_for_each(|source| {
            let config = source.unit.config().with_code_checks(true);
            is_the_truth(source, &target.decode(&config, &[&source.trace]).flow)
        })
    });
}

/// `examples` shows each of them going wrong in OpenCSD.
#[test]
fn we_decode_the_sequences_that_opencsd_gets_wrong() {
    check(300, true, |case| {
        let mut target = Target::new(&case.program.code());
        case.sources.iter().try_for_each(|source| {
            is_the_truth(source, &target.decode(&source.unit.config(), &[&source.trace]).flow)
        })
    });
}
