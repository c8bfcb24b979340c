use super::*;

fn assorted() -> Vec<NewSample<'static>> {
    let first = NewSample { pid: 7, tid: 8, time: 1000, period: 250, ..Default::default() };
    let registers = CopiedRegisters::Frame { pc: 0x410, sp: 0x7000, fp: 0x7010, lr: 0x500 };
    let copy = StackCopy { registers, bytes: b"stack" };
    vec![
        NewSample { user: &[0x410, 0x500], ..first },
        NewSample { user: &[0x414, 0x500], time: 1250, link: 0x480, ..first },
        NewSample { kernel: &[u64::MAX - 9], user: &[0x410, 0x500], cpu: 1, time: 900, ..first },
        NewSample { user: &[0x410, 0x500], cut: true, time: 1499, period: 200, ..first },
        NewSample { event: 1, user: &[0x410], copy: Some(copy), time: 1500, ..first },
    ]
}

fn encode(samples: &[NewSample<'_>]) -> Vec<u8> {
    let mut encoder = SampleEncoder::default();
    // A batch owes nothing to the one before it.
    assorted().iter().rev().for_each(|sample| encoder.push(sample));
    encoder.clear();
    samples.iter().for_each(|sample| encoder.push(sample));
    assert_eq!(encoder.count() as usize, samples.len());
    encoder.data().to_vec()
}

fn assert_holds(data: &[u8], samples: &[NewSample<'_>]) {
    let batch = SampleBatch::decode(data).unwrap();
    assert_eq!(batch.samples.len(), samples.len());
    for (read, given) in batch.samples.iter().zip(samples) {
        let side = |kernel| -> Vec<_> {
            batch.stack(read.frame).filter(|f| f.kernel == kernel).map(|f| f.address).collect()
        };
        let BatchSample { event, cpu, pid, tid, time, period, link, .. } = *read;
        let (kernel, user) = (&side(true), &side(false));
        let cut = batch.frames[read.frame as usize].cut;
        let copy = read.copy.map(|index| batch.copies[index as usize]);
        let branches = &batch.branches[read.branches[0] as usize..read.branches[1] as usize];
        let read = NewSample {
            event,
            cpu,
            pid,
            tid,
            time,
            period,
            kernel,
            user,
            cut,
            link,
            copy,
            branches,
        };
        assert_eq!(format!("{read:?}"), format!("{given:?}"));
    }
}

#[test]
fn released_bytes_still_read() {
    const GOLDEN: &str = "010000070805f4030700028014df0306d00f0b80120702010808f40301000107080903\
        01bb100abb05030005630bff110701029414df030e0101010007080564070001000d900880e00190e001800a05737461636b1002";
    let data = encode(&assorted());
    assert_eq!(crate::text::hex(&data), GOLDEN);
    assert_holds(&data, &assorted());
}

#[test]
fn released_bytes_with_all_registers_still_read() {
    const GOLDEN: &str =
        "01000000000700010a0f0081400573702d76616c756570632d76616c7565737461636b0400";
    let registers =
        CopiedRegisters::All { is_64_bit: false, mask: 0x2001, values: b"sp-valuepc-value" };
    let copy = Some(StackCopy { registers, bytes: b"stack" });
    let samples = [NewSample { user: &[5], copy, ..Default::default() }];
    let data = encode(&samples);
    assert_eq!(crate::text::hex(&data), GOLDEN);
    assert_holds(&data, &samples);
}

#[test]
fn released_bytes_with_branch_stacks_still_read() {
    const GOLDEN: &str = "01000000000700010a1102f60f40014f1f000400040011012020000400";
    let taken = |from, to, mispredicted| TakenBranch { from, to, mispredicted };
    let plain = NewSample { user: &[5], ..Default::default() };
    let (two, one) =
        ([taken(0x420, 0x400, true), taken(0x3e8, 0x3f8, false)], [taken(0x408, 0x3f8, false)]);
    let samples =
        [NewSample { branches: &two, ..plain }, plain, NewSample { branches: &one, ..plain }];
    let data = encode(&samples);
    assert_eq!(crate::text::hex(&data), GOLDEN);
    assert_holds(&data, &samples);
}

#[test]
fn a_steady_loop_takes_about_three_bytes_a_sample() {
    let stacks: Vec<_> = (0..20).map(|i| [0x5555_0000_1100 + 4 * i, 0x5555_0000_1200, 9]).collect();
    let samples: Vec<_> = (0..2000u64)
        .map(|i| NewSample {
            time: (1 << 50) + i * 250_000 + i * i * 7919 % 3000,
            period: 250_000,
            user: &stacks[(i * i % 20) as usize],
            ..Default::default()
        })
        .collect();
    let data = encode(&samples);
    assert_holds(&data, &samples);
    assert!(data.len() < 3 * samples.len() + 100, "{}", data.len());
}

#[test]
fn many_threads_and_stacks_survive() {
    let stacks: Vec<_> = (0..5000u64).map(|i| [i.wrapping_mul(u64::MAX / 77), i % 50]).collect();
    let samples: Vec<_> = (0..10_000u32)
        .map(|i| NewSample { tid: i % 700, user: &stacks[i as usize % 5000], ..Default::default() })
        .collect();
    assert_holds(&encode(&samples), &samples);
}

#[test]
fn damaged_data_never_points_outside_the_batch() {
    let sound = encode(&assorted());
    for at in 0..sound.len() {
        for byte in 0..=u8::MAX {
            let mut data = sound.clone();
            data[at] = byte;
            let Ok(batch) = SampleBatch::decode(&data) else { continue };
            for sample in &batch.samples {
                assert!((1..=batch.frames.len()).contains(&batch.stack(sample.frame).count()));
                assert!(sample.copy.is_none_or(|copy| (copy as usize) < batch.copies.len()));
            }
        }
    }
}
