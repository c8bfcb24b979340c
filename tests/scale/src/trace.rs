//! Trace, with its switches and losses.

use std::io::{self, Write};

use coretrail_encoder::{Config, Context, Encoder, Formatter, Location, Random, a64, exception};
use coretrail_format::{
    capture::MAX_DATA,
    records::{LossReason, Switch, TraceData, TraceLoss, TraceUnit},
};

use crate::{
    CPUS, KIB, Recipe, Truth,
    capture::Capture,
    program::{self, LOOP, address},
    tasks::ids,
};

/// Longer chunks are made of several pieces, each of which begins with sync points.
const LONGEST_PIECE: u64 = 64 * KIB;
const FIRST_TRACE_ID: u8 = 0x10;

/// Formatted trace of one sink.
#[derive(Default)]
struct Piece {
    bytes: Vec<u8>,
    /// The CPU and the thread of each visit.
    visits: Vec<(u32, u32)>,
    instructions: u64,
    calls: u64,
}

struct Core<'a> {
    recipe: &'a Recipe,
    config: Config,
    code: Vec<u32>,
    random: Random,
    visits: u32,
}

impl Core<'_> {
    fn piece(&mut self, cpus: &[u32]) -> Piece {
        let (mut piece, mut formatter) = (Piece::default(), Formatter::new());
        let mut encoders: Vec<_> = cpus.iter().map(|_| None).collect();
        while (formatter.output().len() as u64)
            < self.recipe.chunk.min(LONGEST_PIECE) - self.recipe.visit
        {
            let thread = self.visits % self.recipe.threads;
            self.visits += 1;
            // Threads mostly stay on their CPUs.
            let place = (thread as usize / 2 + usize::from(self.random.one_in(8))) % cpus.len();
            let encoder = encoders[place].get_or_insert_with(|| Encoder::new(self.config));
            encoder.timestamp(u64::from(self.visits) * 1000);
            let top = Location::a64(address(0, LOOP));
            encoder.trace_on(top, Context::user(ids(thread).1));
            while (encoder.output().len() as u64) < self.recipe.visit {
                self.go_round(encoder, &mut piece);
            }
            encoder.exception(exception::IRQ, top);
            encoder.timestamp(u64::from(self.visits) * 1000 + 900);
            encoder.flush();
            formatter.push(FIRST_TRACE_ID + cpus[place] as u8, &std::mem::take(encoder.output()));
            piece.visits.push((cpus[place], thread));
        }
        formatter.flush();
        Piece { bytes: std::mem::take(formatter.output()), ..piece }
    }

    /// Runs `main`'s loop once.
    fn go_round(&mut self, encoder: &mut Encoder, piece: &mut Piece) {
        let (mut pc, mut returns) = (address(0, LOOP), Vec::new());
        loop {
            let (index, here) = ((pc - address(0, 0)) % program::MAP_LEN / 4, pc);
            piece.instructions += 1;
            pc += 4;
            let Some(branch) = a64::classify(self.code[index as usize], here) else { continue };
            if branch.link {
                piece.calls += 1;
                returns.push(pc);
            }
            // As in real code, most branches mostly go one way. Those around calls do not.
            let odds = if branch.target == Some(here + 8) { 6 } else { 1 };
            pc = match branch.target {
                Some(_) if branch.conditional && self.random.below(16) >= odds => pc,
                Some(target) => target,
                None if branch.link => {
                    address(self.random.below(self.recipe.maps), program::start_of(1))
                }
                None => returns.pop().expect("only a callee returns"),
            };
            encoder.waypoint(branch.executed(here, pc).expect("the branch leads there"));
            if pc == address(0, LOOP) {
                return;
            }
        }
    }
}

pub fn write(
    recipe: &Recipe,
    capture: &mut Capture<impl Write>,
    truth: &mut Truth,
) -> io::Result<()> {
    if recipe.trace == 0 {
        return Ok(());
    }
    let cpus: Vec<u32> = (0..CPUS).collect();
    let (little, big) = cpus.split_at(cpus.len() / 2);
    let (sinks, timestamps) = match recipe.by_cluster {
        true => (vec![("tmc_etf0", little), ("tmc_etf1", big)], Config::TIMESTAMPS),
        false => (vec![("tmc_etr0", &cpus[..])], 0),
    };
    let config = Config { trcconfigr: 1 | Config::CONTEXT_ID | timestamps, ..Config::default() };
    for &(sink, cpus) in &sinks {
        cpus.iter().try_for_each(|&cpu| capture.push(&unit(&config, cpu, sink), &[]))?;
    }

    let mut core =
        Core { recipe, config, code: program::code(), random: Random::new(1), visits: 0 };
    let (mut pools, mut made) = (Vec::from_iter(sinks.iter().map(|_| Vec::new())), 0);
    while made < recipe.unique.min(recipe.trace) || core.visits < recipe.threads {
        for (pool, &(_, cpus)) in pools.iter_mut().zip(&sinks) {
            let piece = core.piece(cpus);
            made += piece.bytes.len() as u64;
            pool.push(piece);
        }
    }

    let mut pools: Vec<_> = pools.iter().map(|pool| pool.iter().cycle()).collect();
    let (end, mut chunk) = (capture.written + recipe.trace, Vec::new());
    while capture.written < end {
        for (pool, &(sink, cpus)) in pools.iter_mut().zip(&sinks) {
            let len = recipe.chunk.min(end.saturating_sub(capture.written));
            for piece in pool.take(len.div_ceil(LONGEST_PIECE) as usize) {
                chunk.extend_from_slice(&piece.bytes);
                truth.instructions += piece.instructions;
                truth.calls += piece.calls;
                switch(&piece.visits, capture)?;
            }
            let lost = recipe.by_cluster && core.random.one_in(4);
            drain(sink, cpus, &chunk, lost, capture)?;
            chunk.clear();
        }
    }
    capture.send_sideband()
}

fn unit(config: &Config, cpu: u32, sink: &str) -> TraceUnit {
    let registers = [
        ("TRCCONFIGR", config.trcconfigr),
        ("TRCIDR0", config.trcidr0),
        ("TRCIDR1", config.trcidr1),
        ("TRCIDR2", config.trcidr2),
    ];
    TraceUnit {
        cpu,
        sink: sink.into(),
        trace_id: FIRST_TRACE_ID + cpu as u8,
        registers: registers.map(|(name, value)| (name.into(), value.into())).into(),
        traces_kernel: false,
        traces_user: true,
    }
}

fn switch(visits: &[(u32, u32)], capture: &mut Capture<impl Write>) -> io::Result<()> {
    for &(cpu, thread) in visits {
        for out in [false, true] {
            let (time, (pid, tid)) = (capture.tick(), ids(thread));
            capture.sideband.switches.push(Switch { time, cpu, pid, tid, out });
        }
    }
    capture.send_sideband_if_full()
}

fn drain(
    sink: &str,
    cpus: &[u32],
    chunk: &[u8],
    follows_loss: bool,
    capture: &mut Capture<impl Write>,
) -> io::Result<()> {
    let (time, chunk_len) = (capture.tick(), chunk.len() as u64);
    if follows_loss {
        let (reason, sink, cpus) = (LossReason::WRAP, sink.into(), cpus.into());
        capture
            .push(&TraceLoss { reason, sink, cpus, bytes: None, nanoseconds: None, time }, &[])?;
    }
    for (offset, data) in (0..).step_by(MAX_DATA).zip(chunk.chunks(MAX_DATA)) {
        let (sink, raw_cpu, tid) = (sink.into(), None, None);
        capture
            .push(&TraceData { sink, raw_cpu, offset, chunk_len, time, tid, follows_loss }, data)?;
    }
    Ok(())
}
