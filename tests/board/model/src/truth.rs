//! Logs what each CPU executes, whatever its trace unit is doing. `coretrail_board::truth` has
//! the protocol and the format.

use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;

use coretrail_board::truth::{self, Entry, Scope};
use coretrail_encoder::exception;

use crate::cpu::{Exception, Run, Step};
use crate::machine::{Machine, now};
use crate::qemu::Register;

pub struct Log {
    file: io::Result<BufWriter<File>>,
    scope: Scope,
    /// The context ID of the last run, unless an exception has come since.
    running: Option<u32>,
}

impl Log {
    fn create(path: &Path, scope: Scope) -> Self {
        let file = File::create(path).map(|file| BufWriter::with_capacity(1 << 16, file));
        Self { file, scope, running: None }
    }

    pub fn includes_kernel(&self) -> bool {
        self.scope == Scope::All
    }

    pub fn step(&mut self, step: &Step) {
        if let Some(run) = &step.run {
            self.append(run);
        }
        if step.exception.as_ref().is_some_and(is_exec) {
            self.write(Entry::Exec);
        }
        // After an exception the thread may have run elsewhere, so its next run needs a time.
        if step.run.is_none() || step.exception.is_some() {
            self.running = None;
        }
    }

    fn append(&mut self, run: &Run) {
        if run.code.is_empty() || run.context.exception_level != 0 && !self.includes_kernel() {
            return;
        }
        let context_id = run.context.context_id;
        if self.running.replace(context_id) != Some(context_id) {
            self.write(Entry::Time(now()));
        }
        let instructions = ((run.code.end - run.code.start) / 4) as u32;
        self.write(Entry::Run { start: run.code.start, instructions, context_id });
    }

    fn write(&mut self, entry: Entry) {
        if let Ok(file) = &mut self.file
            && let Err(error) = file.write_all(&entry.to_bytes())
        {
            self.file = Err(error);
        }
    }

    fn finish(self) -> io::Result<()> {
        self.file?.flush()
    }
}

fn is_exec(exception: &Exception) -> bool {
    const EXECVE: u64 = 221;
    exception.number == exception::CALL && Register::X(8).read() == EXECVE
}

/// Serves one client at a time, on a thread of its own.
pub fn serve(machine: &'static Machine, folder: &Path) -> io::Result<()> {
    let listener = UnixListener::bind(folder.join(truth::SOCKET))?;
    let folder = folder.to_owned();
    std::thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            // A client that has gone needs no answer.
            let _ = match log_for(machine, &folder, &client) {
                Ok(()) => writeln!(client, "{}", truth::OK),
                Err(error) => writeln!(client, "{error}"),
            };
        }
    });
    Ok(())
}

fn log_for(machine: &Machine, folder: &Path, mut client: &UnixStream) -> io::Result<()> {
    let mut lines = BufReader::new(client).lines();
    let scope = lines.next().and_then(|line| Scope::from_word(&line.ok()?));
    let scope = scope.ok_or(io::ErrorKind::InvalidInput)?;
    for cpu in 0..machine.cpus() {
        machine.replace_truth(cpu, Some(Log::create(&truth::log_path(folder, cpu), scope)));
    }
    if writeln!(client, "{}", truth::OK).is_ok() {
        lines.next();
    }
    let logs: Vec<_> =
        (0..machine.cpus()).filter_map(|cpu| machine.replace_truth(cpu, None)).collect();
    logs.into_iter().try_for_each(Log::finish)
}
