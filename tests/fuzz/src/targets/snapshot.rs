//! Fuzzes the reading of snapshot folders and their reports. Each part is one of `FILES`.

use std::{fs, path::Path};

use coretrail_encoder::Formatter;
use coretrail_input::{Input, OpenOptions};
use tempfile::TempDir;

use crate::{Target, analysis, parts, program};

pub const TARGET: Target = Target { name: "snapshot", run, seeds };

const FILES: [&str; 8] = [
    "snapshot.ini",
    "trace.ini",
    "cpu.ini",
    "etm.ini",
    "cpu1.ini",
    "stm.ini",
    "trace.bin",
    "code.bin",
];

fn run(input: &[u8]) -> bool {
    thread_local! {
        static FOLDER: TempDir = tempfile::tempdir().unwrap();
    }
    FOLDER.with(|folder| {
        write(folder.path(), input);
        analysis::of(Input::open(folder.path(), &OpenOptions::default()))
    })
}

pub fn write(folder: &Path, input: &[u8]) {
    for (name, part) in FILES.into_iter().zip(parts::first::<8>(input)) {
        // Comparing is much quicker than writing, and most mutations change one file.
        if fs::read(folder.join(name)).ok().as_deref() != Some(part) {
            fs::write(folder.join(name), part).unwrap();
        }
    }
}

fn seeds() -> Vec<Vec<u8>> {
    let unit = program::units()[0];
    let seed = |format: &str, trace: Vec<u8>| {
        let texts = [
            "[snapshot]\nversion=1.0\n[device_list]\na=cpu.ini\nb=etm.ini\nc=cpu1.ini,stm.ini\n\
             [clusters]\nbig=cpu_0,cpu_1\n[trace]\nmetadata=trace.ini"
                .into(),
            format!(
                "[trace_buffers]\nbuffers=b0\n[b0]\nname=etb\nfile=trace.bin\nformat={format}\n\
                 [source_buffers]\netm_0=etb\nstm=etb\n[core_trace_sources]\ncpu_0=etm_0"
            ),
            "[device]\nname=cpu_0\nclass=core\ntype=Cortex-A53\n\
             [dump1]\nfile=code.bin\naddress=0x1000\noffset=0\nlength=24\nspace=EL1N"
                .into(),
            format!(
                "[device]\nname=etm_0\nclass=trace_source\ntype=ETM4.2\n[regs]\nTRCTRACEIDR={}\n\
                 TRCCONFIGR(0x004)={:#x}\nTRCIDR0={:#x}\nTRCIDR1={:#x}\nTRCIDR2={:#x}",
                program::TRACE_ID,
                unit.trcconfigr,
                unit.trcidr0,
                unit.trcidr1,
                unit.trcidr2
            ),
            "[device]\nname=cpu_1\nclass=core\ntype=ARMv7-M ; a comment\nlocation=x".into(),
            "[device]\nname=stm\ntype=STM\n[regs]\nSTMTCSR=0x110000".into(),
        ];
        parts::join(texts.map(String::into_bytes).into_iter().chain([trace, program::code()]))
    };
    vec![
        seed("source_data", program::trace(unit)),
        seed("coresight", program::framed(unit, Formatter::new())),
        seed("dstream_coresight", program::framed(unit, Formatter::with_sync_words(4))),
    ]
}
