//! The device, its images, and the beginnings and ends of its threads.

use std::io::{self, Write};

use coretrail_encoder::program::BASE;
use coretrail_format::records::{
    Comm, Cpu, Device, Fork, Image, ImageData, Map, ThreadExit, Triggered,
};

use crate::{CPUS, Recipe, capture::Capture, program};

pub const FIRST_TID: u32 = 1000;
const THREADS_OF_A_PROCESS: u32 = 4;

/// The process and thread IDs of the thread with this number.
pub fn ids(thread: u32) -> (u32, u32) {
    (FIRST_TID + thread - thread % THREADS_OF_A_PROCESS, FIRST_TID + thread)
}

pub fn path_of(image: u32) -> String {
    format!("/system/lib64/lib{image}.so")
}

pub fn begin(recipe: &Recipe, capture: &mut Capture<impl Write>) -> io::Result<()> {
    let cluster = |cpu| if cpu < CPUS / 2 { "little" } else { "big" }.into();
    let cpus = (0..CPUS).map(|cpu| Cpu { cpu, cluster: cluster(cpu), core: String::new() });
    capture.push(
        &Device { machine: "aarch64".into(), cpus: cpus.collect(), ..Device::default() },
        &[],
    )?;
    let elf = program::elf();
    for id in 0..recipe.images {
        let (path, size) = (path_of(id), elf.len() as u64);
        capture.push(&Image { id, path, build_id: Vec::new(), size }, &[])?;
        capture.push(&ImageData { image: id, part: 0, offset: 0, last: true }, &elf)?;
    }
    let mut images = (0..recipe.images).cycle();
    for (pid, tid) in (0..recipe.threads).map(ids) {
        let (time, parent) = (capture.tick(), if pid == tid { 1 } else { pid });
        capture.sideband.forks.push(Fork {
            time,
            pid,
            tid,
            parent_pid: parent,
            parent_tid: parent,
        });
        let (time, name) = (capture.tick(), format!("worker{tid}"));
        capture.sideband.comms.push(Comm { time, pid, tid, name, exec: pid == tid });
        let maps = if pid == tid { u64::from(recipe.maps) } else { 0 };
        for (map, image) in (0..maps).zip(&mut images) {
            let (time, len) = (capture.tick(), program::MAP_LEN);
            let start = BASE + map * len;
            capture.sideband.maps.push(Map { time, pid, start, len, file_offset: 0, image });
            capture.send_sideband_if_full()?;
        }
    }
    capture.send_sideband()
}

pub fn end(recipe: &Recipe, capture: &mut Capture<impl Write>) -> io::Result<()> {
    for (pid, tid) in (0..recipe.threads).map(ids) {
        let time = capture.tick();
        if recipe.trigger == Some(tid) {
            capture.push(&Triggered { code: "main".into(), time, pid, tid }, &[])?;
        }
        capture.sideband.exits.push(ThreadExit { time, pid, tid });
        capture.send_sideband_if_full()?;
    }
    capture.send_sideband()
}
