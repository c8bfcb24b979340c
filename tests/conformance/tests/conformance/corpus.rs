//! Real traces decode as OpenCSD 1.8 decodes them.

use std::{fs, path::PathBuf};

use coretrail_conformance::{Code, Flow, Step, snapshot};
use coretrail_decode::{GapReason, Protocol};
use coretrail_input::{Input, OpenOptions, model::SourceId};

fn snapshots() -> Option<Vec<PathBuf>> {
    let folder = fs::read_dir(coretrail_skip::corpus()?.join("snapshots")).expect("a corpus");
    let mut paths: Vec<_> = folder.map(|entry| entry.unwrap().path()).collect();
    paths.sort();
    Some(paths)
}

/// What both decoders must agree on, in order.
fn comparable(flow: &Flow, protocol: Protocol) -> Flow {
    let events = without_unconfirmed_state(flow).only(|step| !matches!(step, Step::Gap(_)));
    if let Protocol::Etm4 | Protocol::Ete = protocol {
        return events;
    }
    // ETMv3 reports each instruction, so time passes inside our blocks, and is compared apart.
    let untimed = events.only(|step| !matches!(step, Step::Timestamp { .. } | Step::Cycles(_)));
    untimed.without_repeated_contexts().steps().iter().copied().chain(times(flow)).collect()
}

/// OpenCSD holds back a context, a Trace On or an exception return until the next P0 element, and
/// drops it if the trace ends or breaks first. We deliver it.
fn without_unconfirmed_state(flow: &Flow) -> Flow {
    let mut confirmed = false;
    let mut steps: Vec<Step> = flow.steps().iter().rev().copied().collect();
    steps.retain(|step| {
        match step {
            Step::Context(_) | Step::TraceOn | Step::ExceptionReturn => return confirmed,
            Step::Range { .. } | Step::Exception { .. } | Step::Gap(GapReason::NoImage) => {
                confirmed = true;
            }
            Step::Gap(_) => confirmed = false,
            _ => {}
        }
        true
    });
    steps.into_iter().rev().collect()
}

/// The timestamps, with the sum of the cycles between each two. OpenCSD drops the cycles of atoms
/// that it cannot follow, so a stretch with a gap in or just before it has no sum.
fn times(flow: &Flow) -> Vec<Step> {
    let (mut times, mut sum, mut following) = (Vec::new(), None, false);
    for &step in flow.steps() {
        match step {
            Step::Range { .. } | Step::Context(_) => following = true,
            Step::Gap(_) => (sum, following) = (None, false),
            Step::Cycles(cycles) => sum = sum.map(|sum| sum + cycles),
            Step::Timestamp { .. } => {
                times.extend(sum.map(Step::Cycles));
                times.push(step);
                sum = following.then_some(0);
            }
            _ => {}
        }
    }
    times
}

/// In `ete_ip`, the return at 0x1aa944 is taken and no address follows it before an exception.
/// OpenCSD then lists the 9,131 instructions from 0x1aa948 to that exception's return address, as
/// if neither the return nor any of the branches among them had been there.
fn without_invented_range(flow: &Flow, code: &[Code]) -> Flow {
    let opcode = |address: u64| {
        code.iter().find_map(|code| {
            let rest = code.bytes.get(address.checked_sub(code.address)? as usize..)?;
            Some(u32::from_le_bytes(*rest.first_chunk()?))
        })
    };
    let is_unconditional_branch = |opcode: u32| matches!(opcode >> 24, 0xEA | 0xEB);
    let mut invented = (0x1A_A948..0x1B_37F4).step_by(4).filter_map(opcode);
    assert!(invented.any(is_unconditional_branch), "the range could have run after all");

    let mend = |&step| match step {
        Step::Range { start: start @ 0x1A_A93C, end: 0x1B_37F4, .. } => {
            Step::Range { start, end: 0x1A_A948, instructions: 3 }
        }
        step => step,
    };
    flow.steps().iter().map(mend).collect()
}

#[test]
fn every_snapshot_decodes_as_in_opencsd() {
    let Some(snapshots) = snapshots() else { return };
    let (mut failures, mut compared) = (Vec::new(), Flow::default());
    for path in snapshots {
        let name = path.file_name().unwrap().display();
        let input = Input::open(&path, &OpenOptions::default())
            .unwrap_or_else(|error| panic!("{name}: {error}"));
        let flows = snapshot::our_flows(&input).into_iter().zip(snapshot::opencsd_flows(&input));
        for (source, (ours, theirs)) in snapshot::trace(&input).sources.iter().zip(flows) {
            let theirs = match path.ends_with("ete_ip") {
                true => without_invented_range(&theirs, &snapshot::code(&input, SourceId(0))),
                false => theirs,
            };
            let [ours, theirs] =
                [ours, theirs].map(|flow| comparable(&flow, source.config.protocol()));
            if let Some(difference) = ours.difference(&theirs) {
                failures.push(format!("{name}, {} ({}): {difference}", source.name, source.config));
            }
            theirs.steps().iter().for_each(|&step| compared.push(step));
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));

    let occurs = |kind: fn(&Step) -> bool| compared.steps().iter().any(kind);
    assert!(compared.instructions() > 1_000_000);
    assert!(occurs(|step| matches!(step, Step::Exception { .. })));
    assert!(occurs(|step| matches!(step, Step::Context(_))));
    assert!(occurs(|step| matches!(step, Step::Timestamp { .. })));
    assert!(occurs(|step| matches!(step, Step::Cycles(_))));
}
