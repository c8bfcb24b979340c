//! Times the agent's path from an AUX ring to the spool, beside a plain copy of the same ring to a
//! file, which is what `perf record` does. `scripts/bench spool` runs it.
//!
//! usage: spool-speed FOLDER TRACE_FILE...
//!
//! A scripted kernel fills the ring with the files' bytes as fast as the agent empties it, and the
//! link takes nothing until the end. The time of that kernel is left out.

#[allow(dead_code)]
#[path = "../tests/devices/soc.rs"]
mod soc;

use std::{
    cell::Cell,
    fs::{self, File},
    io::{self, Write},
    path::Path,
    process::Command,
    rc::Rc,
    sync::mpsc,
    time::{Duration, Instant},
};

use clap::{Args, FromArgMatches};
use coretrail_agent::{
    kernel::{
        abi::flag,
        played::{KernelCall, errno},
    },
    link::Link,
};
use coretrail_protocol::options::record::RecordOptions;
use rustix::thread::{CpuSet, sched_getcpu, sched_setaffinity};

const CHUNK: usize = 4 << 20;
const CHUNKS: usize = 256;
const MEMORY_MIB: u64 = 256;
/// What the agent may use beside its spool: the scripted kernel's rings, the input, and itself.
const OTHER_MIB: u64 = 64;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [folder, files @ ..] = &arguments[..] else {
        return Err("see the top of this file".into());
    };
    let trace = files.iter().map(fs::read).collect::<io::Result<Vec<_>>>()?.concat();
    let chunk: Vec<u8> = trace.iter().cycle().take(CHUNK).copied().collect();
    let mut one_core = CpuSet::new();
    one_core.set(sched_getcpu());
    sched_setaffinity(None, &one_core)?;

    let (mut copy, start) = (tempfile::tempfile_in(folder)?, Instant::now());
    (0..CHUNKS).try_for_each(|_| copy.write_all(&chunk))?;
    let theirs = rate(start.elapsed());
    drop(copy);
    let ours = rate(spool(folder, chunk)?);
    let status = fs::read_to_string("/proc/self/status")?;
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).ok_or("no VmHWM")?;
    let peak = peak.trim_end_matches("kB").trim().parse::<u64>()? >> 10;
    println!(
        "ring to spool  {ours:.0} MB/s, {:.2} of a plain copy to a file ({theirs:.0} MB/s)",
        ours / theirs
    );
    println!("peak memory    {peak} MiB, with a budget of {MEMORY_MIB} MiB for the spool");
    if ours < 400.0 || peak > MEMORY_MIB + OTHER_MIB {
        return Err("the target of 400 MB/s within the budget is missed".into());
    }
    Ok(())
}

fn rate(time: Duration) -> f64 {
    (CHUNK * CHUNKS) as f64 / 1e6 / time.as_secs_f64()
}

/// Returns the agent's own time from the first chunk until it has spooled the last.
fn spool(folder: &str, chunk: Vec<u8>) -> Result<Duration, Box<dyn std::error::Error>> {
    let fifo = Path::new(folder).join("link");
    Command::new("mkfifo").arg(&fifo).status()?;
    let (resume, resumed) = mpsc::channel();
    let reader = std::thread::spawn({
        let fifo = fifo.clone();
        move || {
            let mut link = File::open(fifo)?;
            let _ = resumed.recv();
            io::copy(&mut link, &mut io::sink())
        }
    });

    let kernel = soc::big_little().boot_silent();
    let (pid, made, spent) = (std::process::id(), Cell::new(0), Rc::new(Cell::new(Duration::ZERO)));
    let (since, total) = (Cell::new(None::<Instant>), spent.clone());
    kernel.on(move |kernel, call| {
        match call {
            // Without switch records, the target always counts as busy.
            KernelCall::Open(event) if event.attr.has(flag::CONTEXT_SWITCH) => {
                return errno(libc::EINVAL);
            }
            KernelCall::Filter(event, _) if event.cpu == 0 && made.get() <= CHUNKS => {
                total.set(total.get() + since.get().map_or(Duration::ZERO, |it| it.elapsed()));
                if made.replace(made.get() + 1) < CHUNKS {
                    soc::emit(kernel, event, &chunk, 0);
                } else {
                    kernel.file(&format!("/proc/{pid}/status"), "");
                    let _ = resume.send(());
                }
                since.set(Some(Instant::now()));
            }
            _ => {}
        }
        Ok(())
    });
    let flags = format!(
        "record --etm --no-embed --buffer-size 16M --flush-interval 1us --spool-memory {MEMORY_MIB}M -t {pid} --spool-dir"
    );
    let command = RecordOptions::augment_args(clap::Command::new("record"));
    let options = RecordOptions::from_arg_matches(
        &command.try_get_matches_from(flags.split(' ').chain([folder]))?,
    )?;
    let link = Link::to_file(&fifo)?;
    coretrail_agent::record::run(&kernel, &options, &link)?;
    let summary = link.finish()?;
    reader.join().map_err(|_| "the reader failed")??;
    if summary.trace_bytes() != (CHUNK * CHUNKS) as u64 {
        return Err(format!("only {} bytes were kept", summary.trace_bytes()).into());
    }
    Ok(spent.get())
}
