//! Damage costs the trace up to the next sync point, and no more.

use coretrail_conformance::ours::Target;
use coretrail_conformance::{Flow, Source, Step, opencsd};
use coretrail_decode::{Framing, GapReason};
use coretrail_encoder::{Formatter, Random};

use crate::seeds::{Verdict, check, describe, pieces};

const ASYNC: [u8; 12] = [0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0x80];
const RESERVED_HEADER: u8 = 0x8F;

fn sync_points(source: &Source) -> Vec<usize> {
    let packets = opencsd::packets(&source.unit, &source.trace);
    packets.iter().filter(|packet| packet.bytes == ASYNC).map(|packet| packet.offset).collect()
}

fn ensure(source: &Source, holds: bool, problem: impl FnOnce() -> String) -> Verdict {
    if holds { Ok(()) } else { Err(describe(source, &problem())) }
}

/// Checks that `decoded` is a true beginning, a gap for `reason`, and then the ranges of `tail`.
fn resumes(source: &Source, decoded: &Flow, reason: GapReason, tail: &Flow) -> Verdict {
    let steps = decoded.steps();
    let Some(gap) = steps.iter().position(|&step| step == Step::Gap(reason)) else {
        return Err(describe(source, &format!("no {reason} gap")));
    };
    let [before, after] = [&steps[..gap], &steps[gap..]].map(|part| part.iter().copied().collect());
    ensure(source, Flow::starts(&before, &source.truth), || "false flow before the gap".into())?;
    let difference = Flow::ranges(&after).difference(&tail.ranges());
    difference.map_or(Ok(()), |text| Err(describe(source, &format!("after the gap, {text}"))))
}

#[test]
fn decoding_can_start_at_any_sync_point() {
    check(100, false, |case| {
        let code = case.program.code();
        let mut target = Target::new(&code);
        let mut random = Random::new(case.seed);
        for source in &case.sources {
            let sync_points = sync_points(source);
            for start in [(); 4].map(|()| random.pick(&sync_points)) {
                let tail = &source.trace[start..];
                let theirs = opencsd::decode(&source.unit, &code, None, tail).ranges();
                let ours = target.decode(&source.unit.config(), &[tail]).flow.ranges();
                ensure(source, ours.ends(&source.truth), || format!("false flow from {start}"))?;
                if let Some(difference) = ours.difference(&theirs) {
                    return Err(describe(source, &format!("from byte {start}, {difference}")));
                }
            }
        }
        Ok(())
    });
}

#[test]
fn a_reserved_header_is_a_gap_until_the_next_sync_point() {
    check(200, false, |case| {
        let mut target = Target::new(&case.program.code());
        let mut random = Random::new(case.seed);
        for source in &case.sources {
            let config = source.unit.config();
            // An atom packet, after the first Trace On.
            let packets = opencsd::packets(&source.unit, &source.trace);
            let atoms = packets.iter().filter(|packet| packet.bytes[0] >= 0xC0);
            let offsets: Vec<usize> = atoms.map(|packet| packet.offset).collect();
            if offsets.is_empty() {
                continue;
            }
            let offset = random.pick(&offsets);
            let mut trace = source.trace.clone();
            trace[offset] = RESERVED_HEADER;
            let next_sync = sync_points(source).into_iter().find(|&sync| sync > offset);

            let decoded = target.decode(&config, &pieces(&mut random, &trace, 300));
            let tail = target.decode(&config, &[&trace[next_sync.unwrap_or(trace.len())..]]).flow;
            resumes(source, &decoded.flow, GapReason::BadPacket, &tail)?;
            let gaps = decoded.gaps.iter().filter(|gap| gap.reason == GapReason::BadPacket);
            let reported: Vec<u64> = gaps.map(|gap| gap.offset).collect();
            ensure(source, reported == [offset as u64], || {
                format!("damage at {offset} is reported at {reported:?}")
            })?;
        }
        Ok(())
    });
}

/// As when a sink wraps: the driver writes a barrier, and the trace goes on from anywhere.
#[test]
fn a_barrier_is_a_gap_until_the_next_sync_point() {
    check(200, false, |case| {
        let mut target = Target::new(&case.program.code());
        let mut random = Random::new(case.seed);
        for source in &case.sources {
            let (config, id, trace) = (source.unit.config(), source.unit.trace_id, &source.trace);
            let cut = 16 + random.below(trace.len() as u32 - 16) as usize;
            let resume = cut + random.below((trace.len() - cut) as u32) as usize;
            let mut formatter = Formatter::new();
            formatter.push(id, &trace[..cut]);
            formatter.flush();
            formatter.output().extend([0xFF, 0xFF, 0xFF, 0x7F].repeat(4));
            formatter.push(id, &trace[resume..]);
            formatter.flush();
            let next_sync = sync_points(source).into_iter().find(|&sync| sync >= resume);

            let decoded = target.decode_frames(&config, id, Framing::Memory, &[formatter.output()]);
            let tail = target.decode(&config, &[&trace[next_sync.unwrap_or(trace.len())..]]).flow;
            resumes(source, &decoded.flow, GapReason::Lost, &tail)?;
        }
        Ok(())
    });
}

/// Random bytes can be valid packets, so false flow near them cannot be ruled out. But they must
/// not outlast two sync points: the first may be swallowed as the payload of a false packet.
#[test]
fn random_bytes_do_no_lasting_harm() {
    check(300, false, |case| {
        let mut target = Target::new(&case.program.code());
        let mut random = Random::new(case.seed);
        for source in &case.sources {
            let config = source.unit.config();
            let mut trace = source.trace.clone();
            let start = random.below(trace.len() as u32) as usize;
            let end = trace.len().min(start + 1 + random.below(40) as usize);
            trace[start..end].fill_with(|| random.bits() as u8);
            let decoded = target.decode(&config, &[&trace]).flow;
            if let Some(sync) = sync_points(source).into_iter().filter(|&sync| sync >= end).nth(1) {
                let tail = target.decode(&config, &[&trace[sync..]]).flow;
                ensure(source, tail.ends(&decoded), || {
                    format!("damage at {start}..{end} outlasts the sync point at {sync}")
                })?;
            }
        }
        Ok(())
    });
}

/// Calls in the missing code push the unit's return stack unseen, which must not mislead us.
#[test]
fn missing_code_costs_only_its_own_instructions_and_stacked_returns() {
    check(300, false, |case| {
        let mut code = case.program.code();
        let library = code.remove(2);
        let missing = library.address..library.address + library.bytes.len() as u64;
        let mut target = Target::new(&code);
        for source in &case.sources {
            let decoded = target.decode(&source.unit.config(), &[&source.trace]).flow.ranges();
            let truth = source
                .truth
                .only(|step| matches!(step, Step::Range { start, .. } if !missing.contains(start)));
            if source.config.return_stack() {
                let mut ran = halfwords(&truth);
                let invented = halfwords(&decoded).find(|&at| !ran.any(|ran| ran == at));
                ensure(source, invented.is_none(), || format!("{invented:x?} did not run then"))?;
            } else if let Some(difference) = decoded.difference(&truth) {
                return Err(describe(source, &difference));
            }
        }
        Ok(())
    });
}

fn halfwords(flow: &Flow) -> impl Iterator<Item = u64> {
    flow.steps().iter().flat_map(|step| match *step {
        Step::Range { start, end, .. } => (start..end).step_by(2),
        _ => (0..0).step_by(2),
    })
}
