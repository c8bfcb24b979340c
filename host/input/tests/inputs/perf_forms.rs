//! Tests the forms of perf.data that the corpus lacks.

use std::fs;

use coretrail_decode::{Deframer, Framing, Streams};
use coretrail_input::{Input, OpenOptions};

use crate::{support::*, writer::*};

const USER_CONTEXT: u64 = -512_i64 as u64;
const KERNEL_CONTEXT: u64 = -128_i64 as u64;
const TEXT: u64 = 0xffff_8000_1000_0000;

fn read(bytes: &[u8]) -> Input {
    open_bytes(bytes, &OpenOptions::default()).unwrap()
}

#[test]
fn byte_order_attribute_size_and_form_do_not_matter() {
    for (big_endian, attr_len) in [(false, 64), (true, 64), (true, 96), (false, 160)] {
        let sample_type = IP_TID | TIME | ID | CALLCHAIN | BRANCH_STACK;
        let mut writer =
            Writer { big_endian, attr_len, sample_type, ids: vec![7, 8], ..Writer::new() };
        let mispredicted = if big_endian { 1 << 63 } else { 1 };
        writer.map(KERNEL, [TEXT, 0x10000, TEXT], "[kernel.kallsyms]_text").map(
            USER,
            [0x8000, 0x1000, 0x3000],
            "/no/app",
        );
        writer.sample(
            KERNEL,
            TEXT + 4,
            &[
                50,
                8,
                5,
                KERNEL_CONTEXT,
                TEXT + 4,
                USER_CONTEXT,
                0x8010,
                0x8024,
                1,
                0x8020,
                0x8000,
                mispredicted,
            ],
        );
        for input in [read(&writer.file()), read(&writer.pipe())] {
            assert_eq!(
                named(&input),
                ["[kernel.kallsyms]+0xffff800010000004<app+0x3010<app+0x3023"]
            );
            let batch = input.sample_batches(&|_| {}).next().unwrap();
            let sample = &batch.list[0];
            assert_eq!((sample.time, sample.period, sample.tid), (50, 1000, PID));
            assert_eq!(input.samples.event(sample.event).name, "instructions");
            let [branch] = batch.branches_of(sample) else { panic!() };
            assert_eq!((branch.from.0, branch.to.0, branch.mispredicted), (0x8020, 0x8000, true));
            assert!(input.findings.is_empty());
        }
    }
}

#[test]
fn without_times_the_order_of_records_is_the_clock() {
    let mut writer = Writer::new();
    writer.map(USER, [0x8000, 0x1000, 0], "/no/first").sample(USER, 0x8004, &[]);
    writer.map(USER, [0x8000, 0x1000, 0], "/no/second").sample(USER, 0x8004, &[]);
    writer.exec("third").sample(USER, 0x8004, &[]);
    assert_eq!(named(&read(&writer.file())), ["first+0x4", "second+0x4", "0x8004"]);
}

#[test]
fn a_leader_samples_for_its_group() {
    let mut writer = Writer {
        sample_type: IP_TID | ID | READ,
        read_format: 0b1100,
        ids: vec![7, 8],
        ..Writer::new()
    };
    writer.sample(USER, 4, &[7, 2, 100, 7, 30, 8]).sample(USER, 4, &[7, 2, 250, 7, 30, 8]);
    let periods: Vec<_> = samples(&read(&writer.file()))
        .iter()
        .map(|(sample, _)| (sample.event.0, sample.period))
        .collect();
    assert_eq!(periods, [(0, 100), (1, 30), (0, 150)]);
}

#[test]
fn deferred_user_frames_join_their_sample() {
    let mut writer = Writer { sample_type: IP_TID | CALLCHAIN, ..Writer::new() };
    writer.sample(KERNEL, TEXT, &[4, KERNEL_CONTEXT, TEXT, -640_i64 as u64, 99]);
    writer.record(22, USER, &[&writer.words(&[99, 2, 0x10, 0x24])]);
    assert_eq!(named(&read(&writer.file())), ["[kernel.kallsyms]+0xffff800010000000<0x10<0x23"]);
}

#[test]
fn a_kernel_map_from_address_zero_takes_no_user_sample() {
    let mut writer = Writer::new();
    writer.map(KERNEL, [0, u64::MAX, 0], "[kernel.kallsyms]").sample(KERNEL, TEXT, &[]).sample(
        USER,
        0x8000,
        &[],
    );
    assert_eq!(named(&read(&writer.file())), ["[kernel.kallsyms]+0xffff800010000000", "0x8000"]);
}

#[test]
fn a_sample_of_no_known_event_is_kept() {
    let mut writer = Writer { sample_type: IP_TID | ID, ids: vec![7, 8], ..Writer::new() };
    let input = read(&writer.sample(USER, 4, &[7]).sample(USER, 4, &[9]).file());
    let events: Vec<_> =
        samples(&input).iter().map(|(sample, _)| &input.samples.event(sample.event).name).collect();
    assert_eq!(events, ["cycles", "[unknown event]"]);
}

#[test]
fn a_folder_of_per_thread_streams_is_one_recording() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(
        folder.path().join("data"),
        Writer::new().map(USER, [0, 0x1000, 0], "/no/app").file(),
    )
    .unwrap();
    for index in 0..2 {
        fs::write(
            folder.path().join(format!("data.{index}")),
            &Writer::new().sample(USER, index, &[]).records,
        )
        .unwrap();
    }
    assert_eq!(named(&open(folder.path())), ["app+0x0", "app+0x1"]);
}

#[test]
fn the_file_of_a_killed_recorder_is_recovered() {
    let Some(corpus) = corpus() else { return };
    for (case, samples) in [("q-callgraph-3.8", 1768), ("ms-zstd", 8), ("board-cpu-wide", 0)] {
        let mut file = fs::read(corpus.join("perfdata").join(case).join("perf.data")).unwrap();
        let word = |at: usize| u64::from_le_bytes(file[at..at + 8].try_into().unwrap()) as usize;
        file.truncate(word(40) + word(48));
        file[48..56].fill(0);
        let input =
            open_bytes(&file, &with_symfs(&corpus.join("perfdata/board-cpu-wide/symfs"))).unwrap();
        assert_eq!(
            (input.samples.count(), codes(&input)),
            (samples, vec!["capture-truncated".into()])
        );
        if samples == 0 {
            assert_eq!(instructions(&input)["leaf"], 12_000);
        }
    }
}

#[test]
fn lost_and_throttled_samples_are_counted_once() {
    let mut writer = Writer::new();
    let lost = writer.words(&[1, 70]);
    let throttle = writer.words(&[0, 1, 1]);
    let again = writer.words(&[70]);
    let input = read(
        &writer.record(2, 0, &[&lost]).record(5, 0, &[&throttle]).record(13, 0, &[&again]).file(),
    );
    let messages: Vec<&str> = input.findings.iter().map(|finding| &*finding.message).collect();
    assert_eq!(
        messages,
        [
            "cycles lost 70 samples to a full ring",
            "the kernel paused cycles 1 time for firing too fast"
        ]
    );
}

/// The board's recording is rewritten with the headers that other recorders would have written.
#[test]
fn every_header_version_and_both_formats_decode() {
    const ETM4: u64 = 0x4040_4040_4040_4040;
    const ETE: u64 = 0x5050_5050_5050_5050;
    let Some(corpus) = corpus() else { return };
    let case = corpus.join("perfdata/board-per-thread");
    let original = open(&case.join("perf.data"));
    let framed = original.trace.as_ref().unwrap().buffers[0].chunks[0].parts[0].to_vec();
    let mut streams = Streams::new();
    Deframer::new(Framing::Memory).split(&framed, &mut streams);
    let mut raw = streams.take(0x16).bytes().to_vec();
    let raw_len = raw.len();
    raw.resize(raw_len.next_multiple_of(8), 0);
    let thread = original.tasks.threads().last().unwrap().0;
    let text = original.tasks.mappings(original.tasks.view(Some(thread), u64::MAX))[0];

    let ids = [0x2800_0ea1, 0x4100_f403, 0x488, 0, 0xcc];
    for (version, unit, format) in [
        // Here the event's `config`, which asks for timestamps and cycle counts, is stored in place
        // of TRCCONFIGR.
        (0, [&[ETM4, 3, 0x1000_1000, 0x16][..], &ids].concat(), 0),
        (1, [&[ETM4, 3, 10, 0, 0x8000_0016][..], &ids, &[1, 2, 3]].concat(), 0),
        (1, [&[ETE, 3, 8, 0, 0x16][..], &ids, &[0x4772_4a13]].concat(), 0),
        (2, [&[ETM4, 3, 8, 0, 0][..], &ids, &[0]].concat(), 0x100),
    ] {
        let (data, len) = if format == 0 { (&framed, framed.len()) } else { (&raw, raw_len) };
        let mut writer = Writer::new();
        let info = writer.words(&[&[3, version, 8 << 32 | 1, 0][..], &unit].concat());
        let burst = writer.words(&[0, len as u64, format]);
        let saved = writer.words(&[data.len() as u64, 0, 0, u64::from(PID) << 32, u32::MAX.into()]);
        writer.record(70, 0, &[&info]).exec("work");
        writer.map(
            USER,
            [text.start.0, text.end.0 - text.start.0, text.file_offset.0],
            "/bin/work",
        );
        writer.record(11, 0, &[&burst]).record(71, 0, &[&saved]).records.extend(data);
        let input = open_bytes(&writer.pipe(), &with_symfs(&case.join("symfs"))).unwrap();
        assert_eq!(instructions(&input)["leaf"], 6000, "version {version}");
        assert!(!input.trace.unwrap().sources[0].config.return_stack());
    }
}

#[test]
fn deferred_frames_and_the_order_of_records_reach_across_batches() {
    let mut writer = Writer { sample_type: IP_TID | CALLCHAIN, ..Writer::new() };
    let kernel = !0xfff;
    let in_kernel = -128_i64 as u64;
    let deferred = -640_i64 as u64;
    let cookie = 77;
    writer.sample(KERNEL, kernel, &[4, in_kernel, kernel, deferred, cookie]);
    for _ in 0..40 {
        writer.record(68, 0, &[&[0; 60_000]]);
    }
    writer.sample(USER, 0x30, &[0]);
    let chain = writer.words(&[cookie, 2, 0x10, 0x20]);
    let input = read(&writer.record(22, USER, &[&chain]).file());
    assert_eq!(input.sample_batches(&|_| {}).count(), 2);
    let [(first, stack), (second, _)] = &samples(&input)[..] else { panic!() };
    assert_eq!(Vec::from_iter(stack.frames.iter().map(|frame| frame.0)), [kernel, 0x10, 0x20]);
    assert_eq!((stack.cut, first.time, second.time), (None, 1, 2));
}
