//! A capture on disk, and the earlier ones of its name.

use std::{
    ffi::OsString,
    fs::{self, File},
    io::{self, BufReader, Read, Write},
    path::{Path, PathBuf},
};

use coretrail_format::{
    Failure,
    capture::{FrameHeader, Preamble, Record},
    records::{End, Samples, TraceData},
};

use super::CaptureSummary;

/// A capture that has its final name from its first byte.
///
/// An earlier file of that name becomes `NAME.old`. That leaves one file too many, which waits as
/// `NAME.old.1` (or `.2`, and so on) and goes only once this recording has succeeded.
#[derive(Debug)]
pub struct CaptureFile {
    file: File,
    path: PathBuf,
    spare: Option<Spare>,
}

#[derive(Debug)]
enum Spare {
    /// The file that was `NAME.old`.
    Oldest(PathBuf),
    /// The file that was `NAME`. It is a failed recording, which must not replace a good one in
    /// `NAME.old`.
    Failed(PathBuf),
}

impl CaptureFile {
    /// Checks that `path` can be created, before anything runs. It changes nothing.
    pub fn check(path: &Path) -> Result<(), Failure> {
        if path == Path::new("-") {
            let cause = "a capture cannot go to standard output, where the command writes";
            return Err(Failure::usage(cause, "name a file or a named pipe with -o"));
        }
        refuse_if_being_written(path)?;
        let outcome = match fs::metadata(path) {
            Ok(found) if found.is_dir() => Err(io::ErrorKind::IsADirectory.into()),
            Ok(found) if !found.is_file() => Ok(()),
            _ => {
                let probe = suffixed(path, &format!(".{}", std::process::id()));
                File::create_new(&probe).and_then(|_| fs::remove_file(&probe))
            }
        };
        outcome.map_err(|error| Failure::file("create", path, &error))
    }

    /// Sets an earlier file at `path` aside, and creates the new one.
    pub fn create(path: &Path) -> Result<Self, Failure> {
        refuse_if_being_written(path)?;
        let spare = set_aside(path).map_err(|e| Failure::file("keep the earlier", path, &e))?;
        let file = create_locked(path).map_err(|error| Failure::file("create", path, &error))?;
        Ok(Self { file, path: path.into(), spare })
    }

    /// Hands `bytes` to the system at once, so that they outlive a killed process.
    pub fn write(&mut self, bytes: &[u8]) -> Result<(), Failure> {
        self.file.write_all(bytes).map_err(|error| {
            let mut failure = Failure::file("write", &self.path, &error);
            failure.cause += "; what was written before is kept";
            failure
        })
    }

    /// Ends the file, whose contents `tally` has counted.
    pub fn close(self, tally: &CaptureSummary) {
        // If either of these fails, a spare file stays behind, and nothing is lost.
        let _ = match self.spare {
            Some(Spare::Oldest(spare)) if tally.complete && !tally.is_empty() => {
                fs::remove_file(spare)
            }
            Some(Spare::Failed(spare)) if tally.complete && !tally.is_empty() => {
                fs::rename(spare, suffixed(&self.path, ".old"))
            }
            _ => Ok(()),
        };
    }
}

/// Creates a file that other recorders can see to be in use, until it is closed.
#[cfg(unix)]
fn create_locked(path: &Path) -> io::Result<File> {
    let file = File::create(path)?;
    if file.metadata()?.is_file() {
        // A file system without locks gives an error, and can still hold a capture.
        let _ = rustix::fs::flock(&file, rustix::fs::FlockOperation::LockExclusive);
    }
    Ok(file)
}

/// Windows refuses to rename a file that is shared only for reading. A lock would keep readers out.
#[cfg(windows)]
fn create_locked(path: &Path) -> io::Result<File> {
    use std::os::windows::fs::OpenOptionsExt;
    const FILE_SHARE_READ: u32 = 1;
    File::options().write(true).create(true).truncate(true).share_mode(FILE_SHARE_READ).open(path)
}

#[cfg(unix)]
fn is_being_written(path: &Path) -> bool {
    use rustix::{
        fs::{FlockOperation, flock},
        io::Errno,
    };
    File::open(path).is_ok_and(|file| {
        flock(&file, FlockOperation::NonBlockingLockShared) == Err(Errno::WOULDBLOCK)
    })
}

#[cfg(windows)]
fn is_being_written(path: &Path) -> bool {
    const ERROR_SHARING_VIOLATION: i32 = 32;
    File::options()
        .write(true)
        .open(path)
        .is_err_and(|error| error.raw_os_error() == Some(ERROR_SHARING_VIOLATION))
}

fn refuse_if_being_written(path: &Path) -> Result<(), Failure> {
    if path.is_file() && is_being_written(path) {
        let cause = format!("another recording is writing {}", path.display());
        return Err(Failure::new(cause, "wait for it to end, or choose another name with -o"));
    }
    Ok(())
}

fn suffixed(path: &Path, suffix: &str) -> PathBuf {
    let mut name = OsString::from(path);
    name.push(suffix);
    name.into()
}

fn set_aside(path: &Path) -> io::Result<Option<Spare>> {
    // Pipes and devices are written in place.
    if !fs::metadata(path).is_ok_and(|found| found.is_file()) {
        return Ok(None);
    }
    let old = suffixed(path, ".old");
    if fs::symlink_metadata(&old).is_err() {
        return fs::rename(path, old).map(|()| None);
    }
    let mut names = (1..).map(|number| suffixed(&old, &format!(".{number}")));
    let spare = names.find(|name| fs::symlink_metadata(name).is_err()).unwrap_or_default();
    if is_failed_recording(path) {
        fs::rename(path, &spare)?;
        return Ok(Some(Spare::Failed(spare)));
    }
    fs::rename(&old, &spare)?;
    fs::rename(path, old)?;
    Ok(Some(Spare::Oldest(spare)))
}

/// Whether `path` is a capture that was cut short, or that holds neither trace nor samples.
fn is_failed_recording(path: &Path) -> bool {
    let Ok(file) = File::open(path) else { return false };
    let mut file = BufReader::new(file);
    let mut preamble = [0; Preamble::LEN];
    if file.read_exact(&mut preamble).is_err() {
        return true;
    }
    if Preamble::parse(&preamble).is_err() {
        return false;
    }
    let (mut has_data, mut bytes) = (false, [0; FrameHeader::LEN]);
    while let Some(header) = file.read_exact(&mut bytes).ok().and(FrameHeader::parse(&bytes).ok()) {
        match header.kind {
            End::KIND => return !has_data,
            TraceData::KIND | Samples::KIND => has_data = true,
            _ => {}
        }
        if file.seek_relative(header.payload_len() as i64).is_err() {
            break;
        }
    }
    true
}
