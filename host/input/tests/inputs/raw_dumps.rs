//! Tests raw dumps, which the user describes with options.

use std::{fs, path::Path};

use coretrail_input::{OpenOptions, RawFraming};

use crate::{snapshots, support::*};

fn described(registers: &str, code: &Path, address: &str) -> OpenOptions {
    OpenOptions {
        registers: registers.split(',').map(|register| register.parse().unwrap()).collect(),
        elf: vec![format!("{}{address}", code.display()).parse().unwrap()],
        ..OpenOptions::default()
    }
}

#[test]
fn a_wrapped_dump_finds_its_frames() {
    let Some(corpus) = corpus() else { return };
    let case = corpus.join("perfdata/board-per-thread");
    let recording = open(&case.join("perf.data"));
    let frames = &recording.trace.unwrap().buffers[0].chunks[0].parts[0];
    let registers = "TRCCONFIGR=0,TRCIDR0=0x28000ea1,TRCIDR1=0x4100f403,TRCIDR2=0x488";
    let options = described(registers, &case.join("symfs/bin/work"), "");
    for stale in 0..16 {
        let dump = [&frames[frames.len() - stale..], frames].concat();
        assert_eq!(instructions(&open_bytes(&dump, &options).unwrap())["leaf"], 6000, "{stale}");
    }
}

#[test]
fn unformatted_trace_runs_over_a_bare_memory_image() {
    let code = tempfile::NamedTempFile::new().unwrap();
    fs::write(&code, snapshots::LOOP).unwrap();
    let mut options =
        described("trcconfigr=0,TRCIDR0=0x28000ea1,TRCIDR2=0x488", code.path(), "@0x1000");
    options.framing = Some(RawFraming::None);
    assert_eq!(total(&open_bytes(&snapshots::TRACE, &options).unwrap()), 6);

    options.registers.pop();
    assert!(
        open_bytes(&snapshots::TRACE, &options).err().unwrap().cause.contains("has no TRCIDR2")
    );
}

#[test]
fn a_probes_dump_is_not_taken_for_memory() {
    let Some(corpus) = corpus() else { return };
    let dump = corpus.join("snapshots/a55-test-tpiu/DSTREAM_0.bin");
    let mut options =
        described("TRCCONFIGR=1,TRCIDR0=0x08000CA1,TRCIDR2=0x20001088", &dump, "@0x0");
    let dump = fs::read(dump).unwrap();
    assert!(open_bytes(&dump, &options).err().unwrap().remedy.contains("--framing dstream"));
    options.framing = Some(RawFraming::Dstream);
    let sources = open_bytes(&dump, &options).unwrap().trace.unwrap().sources;
    assert_eq!(sources.iter().map(|source| &source.name).collect::<Vec<_>>(), ["id-0x01"]);
}
