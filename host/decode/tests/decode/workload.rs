//! Random A64 programs that loop, call and return, and their encoded trace.

use coretrail_decode::{Address, Config, Etm4Registers, FlatMemory};
use coretrail_encoder::{self as encoder, Context, Encoder, Location, Random, a64, exception};

use crate::support::{BASE, etm4, words};

const WORDS: u32 = 96;
const RET: u32 = 0xd65f_03c0;

pub struct Workload {
    pub config: Config,
    pub memory: FlatMemory,
    pub trace: Vec<u8>,
    pub instructions: u64,
}

fn address(index: u32) -> u64 {
    BASE + 4 * u64::from(index)
}

fn program(random: &mut Random) -> Vec<u32> {
    let mut word = |index: u32| {
        let words = random.below(WORDS).wrapping_sub(index);
        match random.below(12) {
            _ if index == WORDS - 1 => RET,
            0..=3 => 0x5400_0001 | (words & 0x7_ffff) << 5, // b.ne
            4 => 0x9400_0000 | words & 0x3ff_ffff,          // bl
            5 => RET,
            _ => 0xd503_201f, // nop
        }
    };
    (0..WORDS).map(&mut word).collect()
}

impl Workload {
    pub fn new(seed: u64, steps: u32) -> Self {
        let random = &mut Random::new(seed);
        let code = program(random);
        let options = [
            encoder::Config::BRANCH_BROADCAST,
            encoder::Config::CONTEXT_ID,
            encoder::Config::CYCLE_COUNTS,
            encoder::Config::TIMESTAMPS,
            encoder::Config::RETURN_STACK,
        ];
        let unit = encoder::Config {
            trcconfigr: options.into_iter().filter(|_| random.below(3) == 0).sum(),
            trcidr8: [0, 0, 6, 32][random.below(4) as usize],
            sync_period: 200,
            trcccctlr: 40,
            seed,
            ..Default::default()
        };

        let mut encoder = Encoder::new(unit);
        let (mut pc, mut stack, mut instructions) = (BASE, Vec::new(), 0);
        encoder.trace_on(Location::a64(pc), Context::user(1));
        for step in 0..steps {
            if random.below(300) == 0 {
                encoder.exception(exception::IRQ, Location::a64(pc));
                pc = address(random.below(WORDS));
                encoder.trace_on(Location::a64(pc), Context::user(random.below(3)));
                encoder.timestamp(step.into());
            }
            instructions += 1;
            encoder.cycles(1);
            let word = code[(pc - BASE) as usize / 4];
            let Some(branch) = a64::classify(word, pc) else {
                pc += 4;
                continue;
            };
            let ahead = |words: i32| pc.wrapping_add_signed(4 * i64::from(words));
            let next = match word >> 24 {
                0x54 if random.below(4) == 0 => ahead((word << 8) as i32 >> 13),
                0x54 => pc + 4,
                0xd6 => stack.pop().unwrap_or_else(|| address(random.below(WORDS))),
                _ => {
                    stack.push(pc + 4);
                    ahead((word << 6) as i32 >> 6)
                }
            };
            encoder.waypoint(branch.executed(pc, next).unwrap());
            pc = next;
        }
        encoder.exception(exception::CALL, Location::a64(pc));
        encoder.stop();

        // Two images, so that the flow changes region now and then.
        let (mut memory, split) = (FlatMemory::new(), WORDS - 8);
        memory.add(Address(BASE), words(&code[..split as usize]));
        memory.add(Address(address(split)), words(&code[split as usize..]));
        let encoder::Config { trcconfigr, trcidr0, trcidr1, trcidr2, trcidr8, .. } = unit;
        let registers =
            Etm4Registers { trcconfigr, trcidr0, trcidr1, trcidr2, trcidr8, trcdevarch: 0 };
        let config = etm4(registers).with_code_checks(seed.is_multiple_of(2));
        Self { config, memory, trace: encoder.output().to_vec(), instructions }
    }
}

pub fn noise(random: &mut Random, len: u32) -> Vec<u8> {
    (0..len).map(|_| random.below(256) as u8).collect()
}

/// Flips, overwrites, drops, repeats and inserts bytes in a few places.
pub fn mutate(random: &mut Random, bytes: &mut Vec<u8>) {
    for _ in 0..=random.below(12) {
        let at = random.below(bytes.len() as u32) as usize;
        let end = bytes.len().min(at + 1 + random.below(20) as usize);
        match random.below(5) {
            _ if bytes.is_empty() => {}
            0 => bytes[at] ^= 1 << random.below(8),
            1 => bytes[at..end].fill([0, 0x80, 0xff][random.below(3) as usize]),
            2 => drop(bytes.drain(at..end)),
            3 => drop(bytes.splice(at..at, bytes[at..end].to_vec())),
            _ => drop(bytes.splice(at..at, noise(random, 4))),
        }
    }
}

/// The trace of an odd seed is damaged.
pub fn workload(seed: u64) -> Workload {
    let mut workload = Workload::new(seed / 2, 6000);
    if seed % 2 == 1 {
        mutate(&mut Random::new(seed), &mut workload.trace);
    }
    workload
}
