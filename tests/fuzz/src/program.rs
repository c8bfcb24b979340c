//! A small A64 program and its trace, from which seeds are built.

use coretrail_encoder::{Config, Context, Encoder, Formatter, Location, a64, exception};

use crate::parts;

pub const BASE: u64 = 0x1000;
pub const PID: u32 = 42;
pub const TRACE_ID: u8 = 0x10;

const CODE: [u32; 6] = [
    0x9400_0004, // 1000 bl 1010
    0xf100_0400, // 1004 subs x0, x0, #1
    0x54ff_ffc1, // 1008 b.ne 1000
    0xd400_0001, // 100c svc #0
    0xd503_201f, // 1010 nop
    0xd65f_03c0, // 1014 ret
];

pub fn code() -> Vec<u8> {
    parts::words(&CODE)
}

/// Returns configurations of trace units, with and without each option.
pub fn units() -> [Config; 4] {
    let timed = Config::TIMESTAMPS | Config::CONTEXT_ID;
    [(timed, 0), (Config::RETURN_STACK, 0), (timed | Config::BRANCH_BROADCAST, 0), (timed, 6)].map(
        |(trcconfigr, trcidr8)| Config {
            trcconfigr,
            trcidr8,
            sync_period: 64,
            ..Config::default()
        },
    )
}

pub fn trace(unit: Config) -> Vec<u8> {
    const TURNS: u64 = 24;
    let mut encoder = Encoder::new(unit);
    encoder.trace_on(Location::a64(BASE), Context::user(PID));
    for turn in 1..=TURNS {
        for (from, to) in [(0, 16), (20, 4), (8, if turn < TURNS { 0 } else { 12 })] {
            let branch = a64::classify(CODE[from as usize / 4], BASE + from).unwrap();
            encoder.waypoint(branch.executed(BASE + from, BASE + to).unwrap());
        }
        if turn == TURNS / 2 {
            encoder.exception(exception::IRQ, Location::a64(BASE));
            encoder.trace_on(Location::a64(BASE), Context::user(PID));
            encoder.timestamp(1000);
        }
    }
    encoder.exception(exception::CALL, Location::a64(BASE + 16));
    encoder.stop();
    encoder.output().to_vec()
}

pub fn framed(unit: Config, mut formatter: Formatter) -> Vec<u8> {
    for piece in trace(unit).chunks(40) {
        formatter.push(TRACE_ID, piece);
        formatter.push(TRACE_ID + 1, &[0; 3]);
    }
    formatter.flush();
    formatter.output().to_vec()
}
