//! Tests snapshots in the many forms in which people save them.

use std::{fs, path::Path};

use coretrail_analysis::report::Report;
use coretrail_encoder::Formatter;
use coretrail_format::{Failure, Finding};
use coretrail_input::{Input, OpenOptions, model::Filter};

use crate::support::*;

const FILES: [(&str, &str); 4] = [
    (
        "snapshot.ini",
        "[snapshot]\nversion=1.0\n[device_list]\ndevice0=cpu.ini\ndevice1=etm.ini\n[clusters]\nbig=cpu_5\n[trace]\nmetadata=trace.ini\n",
    ),
    (
        "trace.ini",
        "[trace_buffers]\nbuffers=buffer0\n[buffer0]\nname=etb\nfile=trace.bin\nformat=source_data\n[source_buffers]\netm_0=etb\n[core_trace_sources]\ncpu_5=etm_0\n",
    ),
    (
        "cpu.ini",
        "[device]\nname=cpu_5\nclass=core\ntype=Cortex-A53\n[dump1]\nfile=mémoire/code.bin\naddress=0x1000\noffset=4\nspace=EL1N\n",
    ),
    (
        "etm.ini",
        "[device]\nname=etm_0\nclass=trace_source\ntype=ETM4.2\n[regs]\nTRCCONFIGR(0x004)=0x0\nTRCIDR0(id:0x78)=0x28000EA1\nTRCIDR1=0x4100F420\nTRCIDR2=0x20001088\n",
    ),
];

/// The code of a loop: `subs x0, x0, #1; b.ne .-4`.
pub const LOOP: [u8; 8] = [0x00, 0x04, 0x00, 0xf1, 0xe1, 0xff, 0xff, 0x54];
/// A trace of six instructions: A-sync, Trace Info, address 0x1000 at non-secure EL0, and three
/// atoms.
pub const TRACE: [u8; 21] =
    [0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0x80, 1, 0, 0x82, 0, 8, 0, 0, 0x30, 0xfb];

fn saved_with(change: impl Fn(&str) -> Vec<u8>, then: impl Fn(&Path)) -> Result<Input, Failure> {
    let folder = tempfile::Builder::new().prefix("снимок №1 ").tempdir().unwrap();
    let write = |name, bytes: &[u8]| fs::write(folder.path().join(name), bytes).unwrap();
    fs::create_dir(folder.path().join("mémoire")).unwrap();
    write("mémoire/code.bin", &[&[0; 4][..], &LOOP].concat());
    write("trace.bin", &TRACE);
    FILES.iter().for_each(|&(name, text)| write(name, &change(text)));
    then(folder.path());
    Input::open(folder.path(), &OpenOptions::default())
}

fn replacing(old: &str, new: &str) -> Result<Input, Failure> {
    saved_with(|text| text.replace(old, new).into(), |_| {})
}

#[test]
fn every_spelling_gives_the_clean_result() {
    let changes: [fn(&str) -> Vec<u8>; 12] = [
        |text| text.into(),
        |text| text.replace('\n', "\r\n").into(),
        |text| text.replace('\n', "\r").into(),
        |text| format!("\u{feff}{text}").into(),
        |text| format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect(),
        |text| text.to_uppercase().into(),
        |text| text.to_lowercase().trim_end().into(),
        |text| text.replace('=', " =\t").replace('[', "  [ ").replace('\n', "\u{a0} \n\n").into(),
        |text| format!("; saved\n# by hand\n{}", text.replace('\n', " ; a = b\n")).into(),
        |text| text.replace("mémoire/", ".\\mémoire\\").replace("=buffer0", "=buffer0,").into(),
        |text| text.replace("mémoire/code.bin", "\"C:\\Users\\me\\mémoire\\code.bin\"").into(),
        |text| text.replace("[dump1]", "[dump.text]").replace("0x1000", "4096").into(),
    ];
    for (index, change) in changes.into_iter().enumerate() {
        let input = saved_with(change, |_| {}).unwrap();
        assert_eq!((total(&input), &input.findings[..]), (6, &[][..]), "change {index}");
        assert_eq!(input.cluster_of(Some(5)).unwrap().to_lowercase(), "big");
    }
}

#[test]
fn a_mistake_is_shown_with_its_file_and_line() {
    for (old, new, place) in [
        ("0x28000EA1", "28000EA1", "etm.ini:7: TRCIDR0(id:0x78) is `28000EA1`"),
        ("0x1000", "01000", "cpu.ini:7: address is `01000`"),
        ("address=0x1000\n", "", "cpu.ini:5: [dump1] has no `address`"),
        ("source_data", "raw", "trace.ini:6: unknown format `raw`"),
        ("version=1.0", "version 1.0", "snapshot.ini:2: `version 1.0`"),
        ("=trace.ini", "=gone.ini", "snapshot.ini:9:"),
    ] {
        let failure = replacing(old, new).err().unwrap();
        assert!(failure.cause.contains(place), "{failure}");
    }
}

#[test]
fn what_is_absent_is_skipped_with_a_finding() {
    for (file, code) in [
        ("cpu.ini", "snapshot-incomplete"),
        ("etm.ini", "snapshot-incomplete"),
        ("mémoire/code.bin", "snapshot-incomplete"),
        ("trace.bin", "trace-data-missing"),
    ] {
        for script in [format!("rm {file}"), format!("rm {file}; mkfifo {file}")] {
            let input =
                saved_with(|text| text.into(), |folder| drop(shell(folder, &script))).unwrap();
            assert_eq!((total(&input), codes(&input)), (0, vec![code.into()]), "{script}");
            assert!(input.findings[0].message.contains(file));
        }
    }
}

#[test]
fn a_dump_is_seen_only_from_its_memory_space() {
    for (space, instructions) in [("N", 6), ("ANY", 6), ("S", 0), ("EL2", 0)] {
        assert_eq!(total(&replacing("EL1N", space).unwrap()), instructions, "{space}");
    }
}

#[test]
fn a_buffer_that_ends_inside_a_packet_is_reported() {
    for (len, is_cut) in [(TRACE.len(), false), (TRACE.len() - 3, true)] {
        let cut = |folder: &Path| fs::write(folder.join("trace.bin"), &TRACE[..len]).unwrap();
        let input = saved_with(|text| text.into(), cut).unwrap();
        assert_eq!(
            findings(&input).iter().any(|finding| finding.code.as_str() == "trace-cut"),
            is_cut
        );
    }
}

/// Returns the findings, other than the one which says that a dump of memory has no names.
fn findings(input: &Input) -> Vec<Finding> {
    let mut findings = Report::of(input, &Filter::default(), 1, &|_| {}).findings;
    findings.retain(|finding| finding.code.as_str() != "symbols-missing");
    findings
}

/// Opens a snapshot whose trace is in formatter frames, together with the bytes of one more source.
fn with_source(ini: &str) -> Input {
    let change = |text: &str| {
        text.replace("source_data", "coresight")
            .replace("device1=", "device2=other.ini\ndevice1=")
            .replace("etm_0=etb", "etm_0=etb\nother=etb")
            .replace("[regs]", "[regs]\nTRCTRACEIDR=0x10")
            .into()
    };
    let add = |folder: &Path| {
        let mut formatter = Formatter::new();
        formatter.push(0x10, &TRACE);
        formatter.push(0x20, b"printf");
        formatter.flush();
        fs::write(folder.join("trace.bin"), formatter.output()).unwrap();
        fs::write(folder.join("other.ini"), format!("[device]\nname=other\n{ini}")).unwrap();
    };
    saved_with(change, add).unwrap()
}

#[test]
fn a_buffer_may_start_and_end_anywhere_in_a_frame() {
    let mut formatter = Formatter::new();
    for _ in 0..40 {
        // Another source takes turns with ours, so that the frames say whose bytes they hold.
        formatter.push(0x10, &TRACE);
        formatter.push(0x20, b"a");
    }
    formatter.flush();
    let frames = formatter.output();
    let instructions = |buffer: &[u8]| {
        let change = |text: &str| {
            text.replace("source_data", "coresight")
                .replace("[regs]", "[regs]\nTRCTRACEIDR=0x10")
                .into()
        };
        let write = |folder: &Path| fs::write(folder.join("trace.bin"), buffer).unwrap();
        total(&saved_with(change, write).unwrap())
    };
    let whole = instructions(&frames[16..]);
    assert_eq!(whole, 39 * 6);
    for start in 1..16 {
        assert_eq!(instructions(&frames[start..]), whole, "{start}");
        assert_eq!(instructions(&[&frames[start..], &frames[..start]].concat()), whole, "{start}");
    }
}

#[test]
fn the_bytes_of_an_stm_or_an_itm_are_named() {
    for (kind, register) in [("STM", "STMTCSR"), ("ITM", "ITMTCR"), ("ITM", "ITM_TCR(id:0x3a0)")] {
        let input = with_source(&format!("type={kind}\n[regs]\n{register}=0x00a00005"));
        let [finding] = &findings(&input)[..] else { panic!("{:?}", findings(&input)) };
        assert_eq!((total(&input), finding.code.as_str()), (6, "source-not-decoded"));
        assert!(finding.message.contains(&format!("other ({kind}) (ID 0x20, 6 B)")), "{finding}");
    }
}

#[test]
fn with_every_source_skipped_only_remedies_that_apply_are_given() {
    let whole_frames = |folder: &Path| fs::write(folder.join("trace.bin"), [0x21; 16]).unwrap();
    for format in ["source_data", "coresight"] {
        let change = |text: &str| text.replace("TRCIDR2", "NONE").replace("source_data", format);
        let found = findings(&saved_with(|text| change(text).into(), whole_frames).unwrap());
        let [unit, empty] = &found[..] else { panic!("{found:?}") };
        assert_eq!(
            [unit.code.as_str(), empty.code.as_str()],
            ["trace-unit-unsupported", "no-instructions"]
        );
        assert!(unit.message.contains("etm.ini) has no TRCIDR2"), "{unit}");
        assert!(empty.message.contains("no trace unit is left"), "{empty}");
    }
}
