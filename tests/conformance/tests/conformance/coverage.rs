//! The generated traces hold all that the other tests are meant to exercise. OpenCSD does the
//! parsing here, so the encoder is not taken at its word.

use std::collections::{BTreeSet, HashSet};

use coretrail_conformance::program::{Effect, Offset};
use coretrail_conformance::{Case, Registers, Step, opencsd};
use coretrail_decode::Isa;
use coretrail_encoder::Config;

use crate::seeds::BLOCKS;

fn cases() -> impl Iterator<Item = Case> {
    (0..300).map(|seed| Case::new(seed, BLOCKS, false))
}

#[test]
fn every_packet_header_occurs() {
    let mut seen = BTreeSet::new();
    for source in cases().flat_map(|case| case.sources) {
        let packets = opencsd::packets(&source.unit, &source.trace);
        seen.extend(packets.iter().map(|packet| packet.bytes[0]));
    }
    let missing: Vec<u8> = [
        0x00..=0x04, // extension, Trace Info, Timestamp, Trace On
        0x06..=0x07, // Exception, Exception Return
        0x0A..=0x1F, // transactions, cycle counts
        0x2D..=0x3F, // Commit, Cancel, Mispredict
        0x71..=0x7F, // Event
        0x81..=0x83, // Context, alone and with a 32-bit address
        0x85..=0x86, // and with a 64-bit address
        0x90..=0x92, // exact match
        0x95..=0x96, // short address
        0x9A..=0x9B, // 32-bit address
        0x9D..=0x9D, // 64-bit address, which T32 never needs
        0xA0..=0xA2, // Q
        0xA5..=0xA6,
        0xAA..=0xAC,
        0xAF..=0xAF,
        0xB0..=0xB2, // Source Address
        0xB4..=0xB8,
        0xD4..=0xE8, // atoms, but for the longer runs, which `examples` covers
        0xF5..=0xFF,
    ]
    .into_iter()
    .flatten()
    .filter(|header| !seen.contains(header))
    .collect();
    assert!(missing.is_empty(), "no packet starts with {missing:x?}");
}

#[test]
fn every_hard_situation_occurs() {
    let mut seen = BTreeSet::new();
    for source in cases().flat_map(|case| case.sources) {
        let config = source.config;
        let packets = opencsd::packets(&source.unit, &source.trace);
        for pair in packets.windows(2) {
            seen.extend(match (&pair[0].bytes[..], &pair[1].bytes[..]) {
                ([0x00, 0x03], _) => Some("discard"),
                ([0x00, 0x05], _) => Some("overflow"),
                ([0x01, ..], [0xC0..=0xFF]) => Some("atoms between a sync and its address"),
                ([0x01, ..], [0x2E..=0x3F, ..]) => Some("a sync on a wrong path"),
                ([0x01, _, info, ..], _) if info & 0x40 != 0 => Some("a sync in a transaction"),
                ([0x06, 0x31, _], _) => Some("transaction failure"),
                ([0x06, info], _) if info & 0x40 != 0 => Some("an exception at a branch's target"),
                ([0x10..=0x1F], _) if config.trcidr0 >> 29 & 1 == 0 => Some("a committing count"),
                ([0x02, _, _, _, _, _, _, _, _, _], _) => Some("a 64-bit timestamp"),
                _ => None,
            });
        }
        if config.return_stack() && config.trcidr8 != 0 {
            seen.insert("the return stack under speculation");
        }
    }
    assert_eq!(seen.len(), 10, "only {seen:#?}");
}

#[test]
fn the_return_stack_saves_addresses() {
    let mut saved = 0;
    for case in cases().take(30) {
        for source in case.sources.iter().filter(|source| source.config.return_stack()) {
            let mut unit = source.unit;
            if let Registers::Etm4(registers) | Registers::Ete(registers) = &mut unit.registers {
                registers.trcconfigr &= !Config::RETURN_STACK;
            }
            let without = opencsd::decode(&unit, &case.program.code(), None, &source.trace);
            saved += usize::from(without.instructions() < source.truth.instructions());
        }
    }
    assert!(saved >= 10, "only {saved} traces need their return stack");
}

#[test]
fn every_effect_runs_in_every_instruction_set() {
    let mut seen = HashSet::new();
    for case in cases().take(40) {
        let ranges: Vec<_> = (case.sources[0].truth.steps().iter())
            .filter_map(|step| match *step {
                Step::Range { start, end, .. } => Some(start..end),
                _ => None,
            })
            .collect();
        for function in &case.program.functions {
            for instruction in &case.program.instructions[function.instructions.clone()] {
                if ranges.iter().any(|range| range.contains(&instruction.location.address)) {
                    seen.insert((function.isa, instruction.effect, instruction.conditional));
                }
            }
        }
    }
    let mut expected = vec![
        (Isa::A64, Effect::ExceptionReturn, false),
        (Isa::A64, Effect::TransactionStart, false),
        (Isa::A64, Effect::Jump(Offset::A64(5, 9)), true),
        (Isa::A32, Effect::Call(Offset::A32), true),
        (Isa::A32, Effect::Call(Offset::A32Exchange), false),
        (Isa::A32, Effect::Return, true),
        (Isa::T32, Effect::Call(Offset::WideExchange), false),
        (Isa::T32, Effect::Jump(Offset::NarrowCompare), true),
        (Isa::T32, Effect::Jump(Offset::WideConditional), true),
        // These two are conditional by an IT instruction.
        (Isa::T32, Effect::Call(Offset::Wide), true),
        (Isa::T32, Effect::Return, true),
    ];
    for isa in [Isa::A64, Isa::A32, Isa::T32] {
        use Effect::{Barrier, IndirectCall, IndirectJump, Return, SystemCall, Wait};
        let effects = [Barrier, IndirectCall, IndirectJump, Return, SystemCall, Wait];
        expected.extend(effects.map(|effect| (isa, effect, false)));
    }
    expected.retain(|entry| !seen.contains(entry));
    assert!(expected.is_empty(), "never ran: {expected:?}");
}
