//! Small cases, each with its code, its packets and its flow.

use std::collections::BTreeSet;

use coretrail_conformance::ours::Target;
use coretrail_conformance::{Code, Flow, Registers, Step, Unit, opencsd};
use coretrail_decode::{Etm4Registers, Profile};
use coretrail_encoder::{Config, Context, Encoder, Location, a64};

const NOP: u32 = 0xD503_201F;
const RET: u32 = 0xD65F_03C0;
const E: u8 = 0xF7;
const SYNC: [u8; 14] = [0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0x80, 0x01, 0x00];
const START_IN_A64: [u8; 6] = [0x82, 0x00, 0x08, 0x00, 0x00, 0x30];
const START_IN_A32: [u8; 6] = [0x82, 0x00, 0x08, 0x00, 0x00, 0x20];

/// `b` or `bl`, that many instructions ahead.
const fn branch(link: bool, ahead: u32) -> u32 {
    0x1400_0000 | (link as u32) << 31 | ahead
}

fn ete(trcconfigr: u32, trcidr8: u32) -> Unit {
    let registers = Registers::Ete(Etm4Registers {
        trcconfigr,
        trcidr0: 0x2801_8EA1,
        trcidr1: 0x4100_FFF0,
        trcidr2: 0x1088,
        trcidr8,
        trcdevarch: 0x4770_5A13,
    });
    Unit { trace_id: 1, registers, profile: Profile::A }
}

/// The ranges that we and OpenCSD find, with the code at 0x1000.
fn decode(unit: &Unit, opcodes: &[u32], trace: &[u8]) -> [Flow; 2] {
    let bytes: Vec<u8> = opcodes.iter().flat_map(|opcode| opcode.to_le_bytes()).collect();
    let code = [Code { address: 0x1000, bytes: &bytes }];
    let ours = Target::new(&code).decode(&unit.config(), &[trace]).flow;
    [ours.ranges(), opencsd::decode(unit, &code, None, trace).ranges()]
}

/// If a later OpenCSD fails this, it has been mended, and the sequence can join the others.
#[track_caller]
fn only_we_are_right(unit: &Unit, opcodes: &[u32], packets: &[&[u8]], ran: &[(u64, u64, u64)]) {
    let truth: Flow = ran
        .iter()
        .map(|&(start, end, instructions)| Step::Range { start, end, instructions })
        .collect();
    let [ours, theirs] = decode(unit, opcodes, &[&SYNC, &packets.concat()[..]].concat());
    assert_ne!(theirs, truth);
    assert_eq!(ours, truth);
}

/// OpenCSD pops the stack only before an atom or an exception, so it never finds the `nop`.
#[test]
fn a_source_address_after_a_stacked_return() {
    only_we_are_right(
        &ete(Config::RETURN_STACK, 0),
        &[branch(true, 4), NOP, branch(false, 1), NOP, RET],
        &[&START_IN_A64, &[E, E], &[0xB4, 0x02]],
        &[(0x1000, 0x1004, 1), (0x1010, 0x1014, 1), (0x1004, 0x100C, 2)],
    );
}

/// The first `ret` goes elsewhere, as the Exception packet says. OpenCSD pops the stack all the
/// same, and has nothing left for the second.
#[test]
fn an_exception_at_the_target_of_an_unstacked_return() {
    only_we_are_right(
        &ete(Config::RETURN_STACK, 0),
        &[branch(true, 3), branch(false, 1), NOP, RET, NOP, RET],
        &[&START_IN_A64, &[E, E], &[0x06, 0x5C, 0x95, 0x04], &[0x95, 0x05], &[E, E]],
        &[(0x1000, 0x1004, 1), (0x100C, 0x1010, 1), (0x1014, 0x1018, 1), (0x1004, 0x1008, 1)],
    );
}

/// OpenCSD takes the Q element off its queue twice, and so drops the atom that waits behind it.
#[test]
fn an_atom_behind_an_uncommitted_q_element() {
    only_we_are_right(
        &ete(Config::Q_ELEMENTS, 6),
        &[NOP, NOP, branch(false, 1), NOP],
        &[&START_IN_A64, &[0xA5, 0x02, 2], &[E], &[0x2D, 2]],
        &[(0x1000, 0x100C, 3)],
    );
}

/// OpenCSD goes back to the instruction set of the last address packet, although `blx` has left it.
#[test]
fn a_context_packet_after_blx() {
    only_we_are_right(
        &ete(0, 0),
        // blx 0x1008; then, in T32: nop; b .
        &[0xFA00_0000, 0, 0xE7FE_BF00, 0xEAFF_FFFE],
        &[&START_IN_A32, &[E], &[0x81, 0x20], &[E]],
        &[(0x1000, 0x1004, 1), (0x1008, 0x100C, 2)],
    );
}

#[test]
fn every_atom_packet_is_emitted_and_decoded() {
    // Each instruction is a `b.ne` to the first.
    let opcodes: Vec<u32> =
        (0..16).map(|back: u32| 0x5400_0001 | (back.wrapping_neg() & 0x7FFFF) << 5).collect();
    let short = (1..=7).flat_map(|length| (0..1 << length).map(move |bits| (bits, length)));
    let runs = (1..=50).flat_map(|run| [((1u64 << run) - 1, run), ((1 << run) - 1, run + 1)]);
    let mut headers = BTreeSet::new();
    for (bits, length) in short.chain(runs) {
        let mut encoder = Encoder::new(Config::default());
        encoder.trace_on(Location::a64(0x1000), Context::user(0));
        let (mut pc, mut truth, atoms_start) = (0x1000, Flow::default(), encoder.output().len());
        for index in 0..length {
            let next = if bits >> index & 1 != 0 { 0x1000 } else { pc + 4 };
            let branch = a64::classify(opcodes[(pc as usize - 0x1000) / 4], pc).unwrap();
            encoder.waypoint(branch.executed(pc, next).unwrap());
            truth.push(Step::Range { start: pc, end: pc + 4, instructions: 1 });
            pc = next;
        }
        encoder.stop();
        headers.extend(encoder.output()[atoms_start..].iter().copied());
        assert_eq!(decode(&ete(0, 0), &opcodes, encoder.output()), [truth.clone(), truth]);
    }
    assert_eq!(headers, (0xC0..=0xFF).collect());
}
