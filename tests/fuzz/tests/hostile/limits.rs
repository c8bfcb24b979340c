//! Runs the program with little memory on files that exceed the limits in `docs/limits.md`.

use std::{fs, path::Path, process::Command};

use coretrail_e2e::{Run, RunExt, coretrail_path, finding, have};
use coretrail_format::{
    capture::Record,
    records::{self, Samples, SymbolText, TraceData},
};
use coretrail_fuzz::{
    parts::{self, longs, words},
    program::BASE,
    targets::{capture, perf, snapshot},
};
use serde_json::Value;

/// Runs `coretrail analyze ARGUMENTS` in `folder` with resource limits. If it reaches a limit, a
/// signal ends it.
fn analyze_in(folder: &Path, arguments: &str) -> Run {
    let script = format!(
        "ulimit -d 262144; ulimit -t 60; exec \"$0\" analyze --jobs 1 --format json {arguments}"
    );
    Command::new("sh").args(["-ec", &script]).arg(coretrail_path()).current_dir(folder).run()
}

fn analyze(file: &[u8]) -> Run {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("input"), file).unwrap();
    analyze_in(folder.path(), "input")
}

#[track_caller]
fn assert_finding(report: &Value, code: &str, phrase: &str) {
    let finding = finding(report, code);
    assert!(finding["message"].as_str().unwrap().contains(phrase), "{finding}");
}

/// Returns a zstd frame with this `header`. Each of its four-byte blocks unpacks to 128 KiB of
/// zeros.
fn zstd_zeros(header: &[u8], mebibytes: usize) -> Vec<u8> {
    let blocks = words(&[128 << 13 | 2]).repeat(8 * mebibytes);
    [b"\x28\xb5\x2f\xfd", header, &blocks, &[1, 0, 0]].concat()
}

const SMALL_WINDOW: &[u8] = &[0, 7 << 3];

/// Returns a valid recording with `more` parts appended.
fn perf_data(more: impl IntoIterator<Item = Vec<u8>>) -> Vec<u8> {
    perf::file(&parts::join([perf::samples()].into_iter().chain(more)))
}

fn compressed_records(stream: &[u8]) -> Vec<u8> {
    perf_data(stream.chunks(60_000).map(|piece| perf::part(perf::COMPRESSED, 0, &[piece])))
}

#[test]
fn zstd_bombs_in_perf_data_are_refused() {
    let refused = |file: &[u8], why| analyze(file).exits(1).says(&[why, "without compression"]);
    refused(&compressed_records(&zstd_zeros(SMALL_WINDOW, 300)), "the limit for its size");
    refused(&compressed_records(&zstd_zeros(SMALL_WINDOW, 16 << 10)), "does not fit in memory");

    // Each payload is within the limit, but together they exceed it.
    let payload = perf::part(perf::AUXTRACE, 0, &[&[0; 32], &zstd_zeros(SMALL_WINDOW, 8)]);
    let by_simpleperf = perf::part(0, 129, &[]);
    let file = perf_data(vec![payload; 50].into_iter().chain([by_simpleperf]));
    refused(&file, "the limit for its size");
}

/// A zstd decoder allocates its whole window before it returns the first byte.
#[test]
fn a_zstd_window_of_a_terabyte_is_damage() {
    for header in [vec![0, 30 << 3], [&[0xe0], &longs(&[1 << 40])[..]].concat()] {
        let report = analyze(&compressed_records(&zstd_zeros(&header, 1024))).ok().json();
        assert_finding(&report, "capture-damaged", "compressed records");
    }
}

#[test]
fn huge_counts_in_perf_data_cost_their_records() {
    let most = u32::MAX;
    let file = perf_data([
        perf::part(9, 2, &[&longs(&[BASE, perf::THREAD, 9, 1 << 60])]), // a call chain
        perf::part(69, 0, &[&longs(&[u64::MAX])]),                      // the index of IDs
        perf::part(70, 0, &[&longs(&[3, 1, most.into(), 0])]),          // trace units
        perf::part(0, 7, &[&words(&[most, most])]),                     // CPUs
        perf::part(0, 11, &[&words(&[most, most])]),                    // the command line
        perf::part(0, 12, &[&words(&[most, 0, most, 0])]),              // descriptions of events
    ]);
    assert_finding(&analyze(&file).ok().json(), "capture-damaged", "6 malformed records");

    analyze(&perf_data(vec![perf::attr(0, 3); 16_383])).ok();
    let file = perf_data(vec![perf::attr(0, 3); 20_000]);
    analyze(&file).exits(1).says(&["more than 16,384 events", "fewer events"]);
}

/// Returns a valid capture with more frames appended. Each is given as its kind, flags, record and
/// data.
fn capture_with(frames: &[(u16, u8, &[u8], &[u8])]) -> Vec<u8> {
    let more = frames.iter().flat_map(|&(kind, flags, record, data)| {
        [[&kind.to_le_bytes()[..], &[1, flags], record].concat(), data.into()]
    });
    capture::file(&parts::join([capture::parts_of(capture::GOLDEN[1])].into_iter().chain(more)))
}

/// Returns an LZ4 block that repeats `byte` `len` times, and claims to hold `claimed` bytes.
fn lz4_run(byte: u8, len: usize, claimed: u32) -> Vec<u8> {
    let more = len - 1 - 19 - 5;
    let length = [vec![255; more / 255], vec![(more % 255) as u8]].concat();
    [&words(&[claimed])[..], &[0x1f, byte, 1, 0], &length, &[0x50], &[byte; 5]].concat()
}

#[test]
fn lz4_bombs_in_a_capture_cost_their_frames() {
    const MOST: u32 = 16 << 20;
    let honest = lz4_run(b'x', MOST as usize, MOST);
    let boastful = lz4_run(b'x', 999, u32::MAX);
    let trace = [1, b's', 0, 0, 0, 0, 0, 0];
    let file = capture_with(&[
        (SymbolText::KIND, capture::LZ4, &[1], &boastful),
        (Samples::KIND, capture::LZ4, &[1], &honest),
        (TraceData::KIND, capture::LZ4, &trace, &honest),
    ]);
    assert_finding(&analyze(&file).ok().json(), "capture-damaged", "3 malformed records");

    let file = capture_with(&[(SymbolText::KIND, capture::LZ4, &[1][..], &honest[..]); 20]);
    assert_finding(&analyze(&file).ok().json(), "symbols-dropped", "could be kept");
}

#[test]
fn a_frame_of_four_gigabytes_is_damage() {
    let header = [b"\xc7FRM", &words(&[records::End::KIND.into(), 0, u32::MAX, 0, 0])[..]].concat();
    let file = [capture::GOLDEN[1], &header, &crc32fast::hash(&header).to_le_bytes()].concat();
    assert_finding(&analyze(&file).ok().json(), "capture-damaged", "28 B");
}

/// Stacks share their callers, so this batch of 160 KB stands for 800 million frames.
#[test]
fn a_sample_at_each_depth_of_a_deep_stack_is_refused() {
    const DEPTH: u32 = 40_000;
    let number = |n: u32| [n as u8 | 0x80, (n >> 7) as u8 | 0x80, (n >> 14) as u8];
    let new_source = [1, 0, 0, 1, 1];
    let user_frames = [7, 0];
    let mut batch = [&new_source[..], &user_frames, &number(DEPTH), &[8; DEPTH as usize]].concat();
    let sample = |frame: u32| [&number(2 * (frame + 2))[..], &[0]].concat();
    let deepest = [batch.clone(), sample(DEPTH - 1)].concat();
    let report = analyze(&capture_with(&[(Samples::KIND, 0, &[1], &deepest)])).ok();
    assert!(!report.stdout.contains("capture-damaged"), "{report}");

    batch.extend((0..DEPTH).flat_map(sample));
    let report = analyze(&capture_with(&[(Samples::KIND, 0, &[1], &batch)])).ok().json();
    assert_finding(&report, "capture-damaged", "1 malformed record");
}

#[test]
fn bombs_in_place_of_code_and_symbols_are_named() {
    if !(have("xz") && have("gcc") && have("objcopy")) {
        return;
    }
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("zstd.ko.zst"), zstd_zeros(SMALL_WINDOW, 1024)).unwrap();
    let script = "head -c 260M /dev/zero | xz -0 -T1 >xz.ko.xz
        echo 'int f(void) { return 1; }' | gcc -xc -shared -nostdlib -s -o lib.so -
        objcopy --add-section .gnu_debugdata=xz.ko.xz lib.so";
    Command::new("sh").args(["-ec", script]).current_dir(&folder).run().ok();
    for name in ["zstd.ko.zst", "xz.ko.xz", "lib.so"] {
        let sample = perf::part(9, 2, &[&longs(&[BASE, perf::THREAD])]);
        let records = [perf::attr(0, 3), perf::map(&format!("/nonexistent/{name}")), sample];
        fs::write(folder.path().join("input"), perf::file(&parts::join(records))).unwrap();
        let report = analyze_in(folder.path(), "input --symfs .").ok().json();
        assert_finding(&report, "image-unreadable", &format!("{name} unpacks to more than 16"));
    }
}

/// Analyzes a valid snapshot after `change` has altered its folder.
fn analyze_snapshot(flags: &str, change: impl Fn(&Path)) -> Run {
    let folder = tempfile::tempdir().unwrap();
    snapshot::write(folder.path(), &(snapshot::TARGET.seeds)()[0]);
    change(folder.path());
    analyze_in(folder.path(), &format!(". {flags}"))
}

#[test]
fn a_snapshot_of_endless_text_is_refused() {
    let grow = |folder: &Path| {
        fs::File::create(folder.join("cpu1.ini")).unwrap().set_len(1 << 30).unwrap();
    };
    analyze_snapshot("", grow).exits(1).says(&["cpu1.ini", "exceed 32", "not a memory dump"]);

    let repeat = |folder: &Path| {
        let text = fs::read_to_string(folder.join("snapshot.ini")).unwrap();
        let text = text.replace("cpu1.ini,", &"cpu1.ini,".repeat(1_000_000));
        fs::write(folder.join("snapshot.ini"), text).unwrap();
    };
    analyze_snapshot("", repeat).exits(1).says(&["snapshot.ini:6:", "more than 4,096 devices"]);
}

#[test]
fn endless_recursion_in_trace_is_cut() {
    let recurse = |folder: &Path| {
        // The code is `bl .+8; nop; bl .-8`.
        fs::write(folder.join("code.bin"), words(&[0x9400_0002, 0xd503_201f, 0x97ff_fffe]))
            .unwrap();
        let start = [&[0; 11][..], &[0x80, 1, 0, 0x82, 0, 8, 0, 0, 0x30]].concat();
        // Each byte of this trace holds 24 E atoms.
        fs::write(folder.join("trace.bin"), [start, vec![0xd4; 10_000]].concat()).unwrap();
    };
    assert_finding(
        &analyze_snapshot("--tree", recurse).ok().json(),
        "stacks-too-deep",
        "65536 frames",
    );
}

#[test]
fn an_endless_stream_of_no_known_kind_is_refused_by_its_head() {
    analyze_in("/".as_ref(), "- </dev/zero").exits(1).says(&["standard input is not a capture"]);
}
