//! Captures that released versions wrote. These files are never rewritten: every later version must
//! read them as it says here.

use std::fmt::Debug;

use coretrail_format::{
    Finding, FindingCode,
    capture::{CaptureItem, CaptureReader, Record},
    records::*,
};

fn golden(name: &str) -> Vec<u8> {
    std::fs::read(format!("{}/tests/golden/{name}", env!("CARGO_MANIFEST_DIR"))).unwrap()
}

/// Holds the records of a capture, in order, against what they must be.
struct Expect<'a>(CaptureReader<'a>);

impl Expect<'_> {
    fn next<R: Record + Debug + PartialEq>(&mut self, record: R, data: &[u8]) {
        let Some(CaptureItem::Frame(frame)) = self.0.next() else {
            panic!("no frame for {record:?}")
        };
        assert_eq!((frame.record(), frame.data().as_deref()), (Ok(record), Ok(data)));
    }
}

#[test]
fn every_record_of_format_1_0_keeps_its_meaning() {
    let bytes = golden("1.0-records.trail");
    let mut expect = Expect(CaptureReader::new(&bytes).unwrap());
    let s = String::from;
    let cpus = vec![Cpu { cpu: 1, cluster: s("big"), core: s("Cortex-A78") }];
    expect.next(
        Device {
            model: s("m"),
            kernel: s("k"),
            machine: s("aarch64"),
            agent_version: s("v"),
            cpus,
        },
        &[],
    );
    expect.next(
        Session { command: vec![s("a"), s("b")], target: s("t"), wall_time: 1, snapshot: true },
        &[],
    );
    expect.next(Finding::new(FindingCode::from_name("code"), "message", "fix"), &[]);
    let signal = Some(s("SIGSEGV"));
    expect.next(
        WorkloadEnd {
            pid: 1,
            exit_code: Some(-2),
            signal,
            core_dumped: true,
            stopped_by_agent: false,
        },
        &[],
    );

    let registers = vec![(s("TRCIDR0"), 0x2800_0ea1)];
    expect.next(
        TraceUnit {
            cpu: 1,
            sink: s("s"),
            trace_id: 2,
            registers,
            traces_kernel: false,
            traces_user: true,
        },
        &[],
    );
    expect.next(TraceId { cpu: 1, trace_id: 2 }, &[]);
    let (raw_cpu, tid) = (Some(1), Some(5));
    expect.next(
        TraceData {
            sink: s("s"),
            raw_cpu,
            offset: 2,
            chunk_len: 3,
            time: 4,
            tid,
            follows_loss: true,
        },
        b"t",
    );
    let (reason, bytes, nanoseconds) = (LossReason::FLUSH_PAUSE, Some(2), Some(3));
    expect
        .next(TraceLoss { reason, sink: s("s"), cpus: vec![1], bytes, nanoseconds, time: 4 }, &[]);
    expect.next(
        TraceClock { time_zero: 1, time_mult: 2, time_shift: 3, time_cycles: 4, time_mask: 5 },
        &[],
    );
    expect.next(Triggered { code: s("f"), time: 1, pid: 2, tid: 3 }, &[]);

    let sideband = Sideband {
        maps: vec![Map { time: 1, pid: 2, start: 3, len: 4, file_offset: 5, image: 6 }],
        forks: vec![Fork { time: 1, pid: 2, tid: 3, parent_pid: 4, parent_tid: 5 }],
        comms: vec![Comm { time: 1, pid: 2, tid: 3, name: s("n"), exec: true }],
        exits: vec![ThreadExit { time: 1, pid: 2, tid: 3 }],
        switches: vec![Switch { time: 1, cpu: 2, pid: 3, tid: 4, out: true }],
        lost: 7,
    };
    expect.next(sideband, &[]);
    expect.next(Image { id: 1, path: s("/p"), build_id: vec![2, 3], size: 4 }, &[]);
    expect.next(ImageData { image: 1, part: 2, offset: 3, last: true }, &[7; 100]);
    expect.next(SymbolText { pid: 1 }, b"10 4 f\n");

    expect.next(
        SampledEvent { id: 1, name: s("n"), unit: s("u"), frequency: 2, period: 3, stacks: true },
        &[],
    );
    expect.next(Samples { count: 0 }, &[]);
    expect.next(SampledTotal { event: 1, count: Some(2) }, &[]);
    expect.next(SampleLoss { event: 1, full_ring: 2, slow_link: 3, throttled: 4 }, &[]);
    expect.next(End { time: 1 }, &[]);
    assert!(expect.0.next().is_none());
}

#[test]
fn the_records_that_format_1_1_added_keep_their_meaning() {
    let bytes = golden("1.1-records.trail");
    let reader = CaptureReader::new(&bytes).unwrap();
    assert_eq!(reader.preamble().map(|preamble| preamble.minor), Some(1));
    let mut expect = Expect(reader);
    expect.next(TraceWidened { time: 1 }, &[]);
    expect.next(TraceRequest { flags: vec!["a".into()], trigger: Some("b".into()) }, &[]);
    expect.next(DistinctImage { id: 2 }, &[]);
    expect.next(End { time: 3 }, &[]);
    assert!(expect.0.next().is_none());

    let bytes = golden("1.1-debug-file.trail");
    let mut expect = Expect(CaptureReader::new(&bytes).unwrap());
    expect.next(DebugFile { id: 1, image: 2, size: 3 }, &[]);
    expect.next(End { time: 4 }, &[]);

    let bytes = golden("1.1-waits.trail");
    let mut expect = Expect(CaptureReader::new(&bytes).unwrap());
    expect.next(
        CrashSignal { time: 1, pid: 2, tid: 3, signal: "SIGSEGV".into(), is_handled: true },
        &[],
    );
    expect.next(TriggerTiming { code: "a".into(), limit: 4, calls: 5, longest: 6 }, &[]);
    let causes = WaitCauses {
        marks_preemptions: true,
        stopped: 7,
        preemptions: vec![Preemption { time: 8, cpu: 9 }],
        wakeups: vec![
            Wakeup { time: 10, tid: 11, waker: Some(12) },
            Wakeup { time: 13, tid: 14, waker: None },
        ],
        system_calls: vec![SystemCall { time: 15, tid: 16, number: 17, is_64_bit: true }],
    };
    expect.next(causes, &[]);
    expect.next(End { time: 18 }, &[]);

    let bytes = golden("1.1-android.trail");
    let mut expect = Expect(CaptureReader::new(&bytes).unwrap());
    expect.next(JitSymbols { pid: 1, image: 2, time: 3, since: 4 }, &[]);
    expect.next(BootClock { time: 5, boot_time: 6 }, &[]);
    expect.next(End { time: 7 }, &[]);
}
