//! Everything that one seed stands for.

use coretrail_decode::{Etm4Registers, Framing, Profile};
use coretrail_encoder::{Config, Formatter, Random};

use crate::program::Program;
use crate::{Flow, Registers, Unit, execution};

/// One core's trace, and what the core really did.
#[derive(Clone, Debug)]
pub struct Source {
    pub config: Config,
    pub unit: Unit,
    pub trace: Vec<u8>,
    pub truth: Flow,
}

/// A program, and its runs on up to three differently configured cores.
#[derive(Clone, Debug)]
pub struct Case {
    pub seed: u64,
    pub program: Program,
    pub sources: Vec<Source>,
}

impl Case {
    /// The case for `seed`, with runs of about `blocks` blocks. A shorter run is the start of a
    /// longer one. For `rare_sequences`, see [`Config::rare_sequences`].
    pub fn new(seed: u64, blocks: u32, rare_sequences: bool) -> Self {
        let mut random = Random::new(seed);
        let ete = random.one_in(2);
        let program = Program::new(&mut random, ete);
        let first_id = 1 + random.below(0x6D) as u8;
        let sources = (first_id..=first_id + random.below(3) as u8)
            .map(|trace_id| {
                let config = Config { rare_sequences, ..random_config(&mut random, ete) };
                let (trace, truth) = execution::run(&program, config, blocks);
                Source { config, unit: unit(&config, trace_id), trace, truth }
            })
            .collect();
        Self { seed, program, sources }
    }

    /// The traces of all sources, interleaved in frames.
    pub fn frames(&self) -> (Framing, Vec<u8>) {
        let mut random = Random::new(self.seed.rotate_left(32));
        let (framing, mut formatter) = match random.below(3) {
            0 => (Framing::Port, Formatter::with_sync_words(random.pick(&[1, 5, 64]))),
            _ => (Framing::Memory, Formatter::new()),
        };
        let burst = random.pick(&[2, 9, 200]);
        let mut waiting: Vec<_> =
            self.sources.iter().map(|source| (source.unit.trace_id, &source.trace[..])).collect();
        while !waiting.is_empty() {
            let index = random.below(waiting.len() as u32) as usize;
            let (trace_id, rest) = waiting[index];
            let (now, later) = rest.split_at(rest.len().min(1 + random.below(burst) as usize));
            formatter.push(trace_id, now);
            waiting[index].1 = later;
            waiting.retain(|(_, rest)| !rest.is_empty());
            if random.one_in(30) {
                formatter.flush();
            }
        }
        formatter.flush();
        (framing, std::mem::take(formatter.output()))
    }
}

fn random_config(random: &mut Random, ete: bool) -> Config {
    let mut trcconfigr = 1;
    for (feature, period) in [
        (Config::BRANCH_BROADCAST, 6),
        (Config::CYCLE_COUNTS, 2),
        (Config::CONTEXT_ID, 2),
        (Config::VMID, 2),
        (Config::TIMESTAMPS, 2),
        (Config::RETURN_STACK, 2),
        (Config::Q_ELEMENTS, 4),
    ] {
        if random.one_in(period) {
            trcconfigr |= feature;
        }
    }
    let minor = random.pick(&[0, 2, 3, 5]);
    let (commopt, commtrans) = (random.below(2), random.below(2) & u32::from(ete));
    let wfx = random.below(2) & u32::from(ete || minor >= 3);
    let vmid_bytes = if ete || minor > 0 { random.pick(&[1, 2, 4]) } else { 1 };
    Config {
        trcidr0: 0x0801_8EA1 | commopt << 29 | commtrans << 30,
        trcidr1: if ete { 0x4100_FFF0 } else { 0x4100_F400 | minor << 4 },
        trcidr2: 0x88 | vmid_bytes << 10 | random.pick(&[0, 4, 8]) << 25 | wfx << 31,
        trcidr8: random.pick(&[0, 0, 0, 1, 2, 6, 6, 20, 78, 200]),
        trcconfigr,
        trcccctlr: random.pick(&[1, 4, 4, 256]),
        sync_period: random.pick(&[0, 64, 256, 256, 4096]),
        seed: random.bits(),
        wrong_path_period: random.pick(&[3, 24]),
        rare_sequences: false,
    }
}

fn unit(config: &Config, trace_id: u8) -> Unit {
    let Config { trcconfigr, trcidr0, trcidr1, trcidr2, trcidr8, .. } = *config;
    let registers = Etm4Registers { trcconfigr, trcidr0, trcidr1, trcidr2, trcidr8, trcdevarch: 0 };
    let registers = match config.is_ete() {
        true => Registers::Ete(Etm4Registers { trcdevarch: 0x4770_5A13, ..registers }),
        false => Registers::Etm4(registers),
    };
    Unit { trace_id, registers, profile: Profile::A }
}
