//! What must hold for any trace, whole or damaged.

use coretrail_decode::{
    Address, Config, Decoder, Etm4Registers, Event, FlatMemory, Graph, Profile, Protocol,
};
use coretrail_encoder::Random;

use crate::legacy::{etm3, ptm};
use crate::support::{Log, Step, decode, etm4, hex, instructions, listing, memory, registers};
use crate::workload::{Workload, noise, workload};

#[test]
fn parts_that_are_decoded_apart_join_to_the_serial_flow() {
    const RUN_UP: usize = 500;
    let (mut guesses, mut right) = (0, 0);
    for seed in 0..200 {
        let Workload { config, mut memory, trace, .. } = workload(seed);
        let (random, memory) = (&mut Random::new(seed), &mut memory);
        let (mut before, mut joined, mut start) = (Decoder::new(&config), Log::default(), 0);
        while start < trace.len() {
            let end = trace.len().min(start + 1 + random.below(600) as usize);
            let from = start.saturating_sub(RUN_UP);
            let (mut graph, mut log) = (Graph::new(), Log::default());
            let mut decoder = Decoder::new(&config).with_offset(from as u64);
            decoder.decode(&trace[from..start], &mut graph, memory, &mut log);

            guesses += u32::from(from > 0);
            if decoder.agrees_with(&before) {
                right += u32::from(from > 0);
                before = decoder;
            }
            before.decode(&trace[start..end], &mut graph, memory, &mut joined);
            start = end;
        }
        before.finish(&mut Graph::new(), memory, &mut joined);
        assert!(joined.steps == decode(&config, memory, [&trace[..]]), "seed {seed}");
    }
    assert!(right * 2 > guesses && right < guesses, "{right} of {guesses} guesses were right");
}

fn any_config(random: &mut Random) -> Config {
    let mut word = || random.below(1 << 16) << 16 | random.below(1 << 16);
    let registers = Etm4Registers {
        trcconfigr: word() & !6,
        trcidr0: word(),
        trcidr1: word(),
        trcidr2: word(),
        trcidr8: word().checked_shr(word() % 64).unwrap_or(0),
        trcdevarch: word(),
    };
    let etmcr = word() & !0x10_000c;
    let config = match random.below(4) {
        0 => Config::etm4(registers).unwrap(),
        1 => Config::ete(registers).unwrap(),
        2 => etm3(etmcr),
        _ => ptm(etmcr),
    };
    let profile = [Profile::A, Profile::M][random.below(2) as usize];
    config.with_profile(profile).with_code_checks(random.below(2) == 0)
}

/// Short stretches of noise, each after a start that leads into the code in any protocol.
fn wild_trace(random: &mut Random, config: &Config) -> Vec<u8> {
    let starts: &[&str] = match config.protocol() {
        Protocol::Etm3 => &["08 09 00100000", "08 09 01100000"],
        Protocol::Ptm => &["08 00100000 09", "08 01100000 09"],
        _ => &[
            "0100 82 00080000 30",
            "0100 82 00080000 20",
            "0100 83 00100000 20",
            "0100 85 007fffffffffffff 31",
        ],
    };
    let mut trace = Vec::new();
    for _ in 0..40 {
        let start = starts[random.below(starts.len() as u32) as usize];
        trace.extend(hex(&format!("0000000000000000000000 80 {start}")));
        for _ in 0..random.below(40) {
            let likely = [0x95, 0xf7, 0xfe, 0x06, 0x2d, 0xb4, 0xa5, 0x84, 0x72, 0x03];
            let choice = likely.get(random.below(16) as usize).copied();
            trace.push(choice.unwrap_or(random.below(256) as u8));
        }
    }
    trace
}

#[test]
fn noise_decodes_alike_however_it_is_split() {
    let mut blocks = 0;
    for seed in 0..600 {
        let random = &mut Random::new(seed);
        let config = any_config(random);
        let mut memory = memory(&noise(random, 701));
        memory.add(Address(u64::MAX - 511), noise(random, 600));
        let trace = wild_trace(random, &config);
        let size = 1 + random.below(9) as usize;

        let steps = decode(&config, &mut memory, [&trace[..]]);
        assert!(steps == decode(&config, &mut memory, trace.chunks(size)), "seed {seed}");
        assert_eq!(listing(&config, [&trace[..]]), listing(&config, trace.chunks(size)));
        blocks += steps.iter().filter(|step| matches!(step, Step::Block { .. })).count();
    }
    assert!(blocks > 10_000, "the noise hardly reached the walker");
}

#[test]
fn code_without_branches_takes_few_blocks_wherever_it_is_entered() {
    let mut memory = FlatMemory::new();
    memory.add(Address(0), vec![0; 1 << 20]);
    let mut trace = hex("0000000000000000000000 80 0100 8130");
    (0..100).for_each(|word| trace.extend([0x9a, word, 0, 0, 0, 0xf7]));

    let (mut graph, mut log) = (Graph::new(), Log::default());
    let config = etm4(registers());
    Decoder::new(&config).decode(&trace, &mut graph, &mut memory, &mut log);
    assert_eq!(instructions(&log.steps), (0..100).map(|word| (1 << 18) - word).sum::<u64>());
    assert!(graph.block_count() < 300);
}

#[test]
fn an_atom_does_not_run_through_any_amount_of_zeros() {
    let mut memory = FlatMemory::new();
    memory.add(Address(0), vec![0; 40 << 20]);
    let trace = hex("0000000000000000000000 80 0100 8130 9a00000000 f7");
    let steps = decode(&etm4(registers()), &mut memory, [&trace[..]]);
    let gap = steps.iter().find_map(|step| match step {
        Step::Event(Event::Gap(gap)) => Some((gap.reason.name(), gap.address)),
        _ => None,
    });
    assert_eq!(gap, Some(("code-mismatch", Some(Address(4097 * 8192)))));
}

#[test]
fn elements_that_are_never_resolved_do_not_pile_up() {
    let registers = Etm4Registers { trcidr8: u32::MAX, ..registers() };
    let mut trace = hex("0000000000000000000000 80 0100");
    trace.extend([0xf7, 0x71].repeat(10_000));
    let steps = decode(&etm4(registers), &mut FlatMemory::new(), [&trace[..]]);
    assert!(steps.iter().any(|step| matches!(step, Step::Event(Event::Gap(_)))));
}
