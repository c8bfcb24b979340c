//! Samples with stacks, as `record -g` takes them on AArch64.

use std::io::{self, Write};

use coretrail_encoder::Random;
use coretrail_format::records::{NewSample, SampleEncoder, SampledEvent, Samples};

use crate::{
    CPUS, Recipe, Truth,
    capture::Capture,
    program::{AFTER_CALL, CALLS, FUNCTION_LEN, FUNCTIONS, address, start_of},
    tasks::ids,
};

/// 4 kHz.
const PERIOD: u64 = 250_000;
/// A thread leaves its CPU after this many samples.
const VISIT: u32 = 16;

/// Innermost first.
fn stack(map: u32, random: &mut Random) -> Vec<u64> {
    // As in real profiles, a few functions are hot, and a few instructions in each.
    let hot = !random.one_in(8);
    let mut function =
        if hot { 100 + random.below(4) } else { 1 + random.below(FUNCTIONS as u32) } as usize;
    let index = random.below(if hot { 4 } else { FUNCTION_LEN as u32 }) as usize;
    let mut stack = vec![address(map, start_of(function) + index)];
    while function > 1 {
        stack.push(address(map, start_of(function / 2) + CALLS[function % 2] + 1));
        function /= 2;
    }
    stack.push(address(0, AFTER_CALL));
    stack
}

pub fn write(
    recipe: &Recipe,
    capture: &mut Capture<impl Write>,
    truth: &mut Truth,
) -> io::Result<()> {
    if recipe.samples == 0 {
        return Ok(());
    }
    let (name, unit) = ("cpu-clock".into(), "ns".into());
    capture
        .push(&SampledEvent { id: 0, name, unit, frequency: 4000, period: 0, stacks: true }, &[])?;

    let (mut encoder, mut random) = (SampleEncoder::default(), Random::new(2));
    let (mut pool, mut made, mut taken) = (Vec::new(), 0, 0);
    while made < recipe.unique.min(recipe.samples) || taken / VISIT < recipe.threads {
        while (encoder.data().len() as u64) < recipe.batch {
            let thread = taken / VISIT % recipe.threads;
            let ((pid, tid), user) = (ids(thread), &stack(random.below(recipe.maps), &mut random));
            capture.time += PERIOD + u64::from(random.below(2000));
            let (cpu, time, period, link) = (thread % CPUS, capture.time, PERIOD, user[1]);
            encoder.push(&NewSample {
                cpu,
                pid,
                tid,
                time,
                period,
                user,
                link,
                ..NewSample::default()
            });
            taken += 1;
        }
        made += encoder.data().len() as u64;
        pool.push((encoder.count(), encoder.data().to_vec()));
        encoder.clear();
    }

    let end = capture.written + recipe.samples;
    for (count, data) in pool.iter().cycle() {
        if capture.written >= end {
            break;
        }
        capture.push(&Samples { count: *count }, data)?;
        truth.samples += u64::from(*count);
        truth.period += u64::from(*count) * PERIOD;
    }
    Ok(())
}
