//! Decides whether the files of this machine are the ones that a recording mapped.
//!
//! A build ID answers that for any machine. Without one, a file is used only on the machine that
//! made the recording, and only if it is still the same file and has not been written since.

use std::{
    path::Path,
    time::{Duration, SystemTime},
};

use coretrail_code::images::OwnFile;

use crate::{Input, host::Host, model::FileIdentity};

/// A time after which the recording's files cannot have been mapped.
#[derive(Clone, Copy)]
#[cfg_attr(not(target_os = "linux"), allow(dead_code))]
enum RecordingEnd {
    /// The recording's own file was last written then.
    Known(SystemTime),
    /// The recording came through a pipe, and this is worked out from the times of its records.
    Estimated(SystemTime),
}

/// How far the clock of perf's records is assumed to differ from the monotonic clock.
const CLOCK_TOLERANCE: Duration = Duration::from_secs(2);

impl Input {
    /// Offers this machine's files to the images that have no build ID. `written` is when the
    /// recording's file was last written.
    pub(crate) fn offer_own_files(&mut self, host: Host<'_>, written: Option<SystemTime>) {
        let files = std::mem::take(&mut self.mapped_files);
        if files.is_empty() || !host.is(&self.device) {
            return;
        }
        let end = written.map_or_else(
            || RecordingEnd::Estimated(self.estimated_end(&files)),
            RecordingEnd::Known,
        );
        for file in files {
            let path = &self.images.get(file.image).path;
            if path == "[vdso]" {
                host.offer_vdso(&file, &mut self.images);
            } else if let Some(relative) = path.strip_prefix('/') {
                let path = host.root.join(relative);
                if let Some(state) = compare(&path, &file, end) {
                    self.images.offer_own_file(file.image, path, state);
                }
            }
        }
    }

    fn estimated_end(&self, files: &[FileIdentity]) -> SystemTime {
        let last_mapped = files.iter().filter_map(|file| file.mapped).max();
        let after_boot = |time| {
            let ago = time_since_boot()?.checked_sub(Duration::from_nanos(time))?;
            SystemTime::now().checked_sub(ago)?.checked_add(CLOCK_TOLERANCE)
        };
        let started = SystemTime::UNIX_EPOCH + Duration::from_nanos(self.session.wall_time);
        last_mapped.and_then(after_boot).unwrap_or(started)
    }
}

#[cfg(target_os = "linux")]
fn compare(path: &Path, recorded: &FileIdentity, end: RecordingEnd) -> Option<OwnFile> {
    use std::os::unix::fs::MetadataExt;

    let file = path.metadata().ok().filter(|file| file.is_file())?;
    // overlayfs can put the number of a layer into the top bits of an inode's number.
    let is_replaced = recorded.inode.is_some_and(|inode| inode as u32 != file.ino() as u32)
        || recorded.size.is_some_and(|size| size != file.len())
        || recorded.generation.is_some_and(|old| generation(path).is_some_and(|new| new != old));
    // The time of the last change to the inode is used, because tools can set the other times.
    let changed = Duration::new(file.ctime().try_into().ok()?, file.ctime_nsec() as u32);
    let changed = SystemTime::UNIX_EPOCH.checked_add(changed)?;
    Some(match end {
        _ if is_replaced => OwnFile::Changed,
        RecordingEnd::Known(end) if changed > end => OwnFile::Changed,
        RecordingEnd::Estimated(end) if changed > end => OwnFile::Doubtful,
        _ => OwnFile::Unchanged,
    })
}

/// Returns the number that tells apart the files that have had one inode, if the file system has it.
#[cfg(target_os = "linux")]
#[allow(unsafe_code)]
fn generation(path: &Path) -> Option<u32> {
    use std::os::fd::AsRawFd;

    let file = std::fs::File::open(path).ok()?;
    let mut generation = [0_u32; 2];
    // SAFETY: the request writes an `int`, or at most a `long`, and the array has room for either.
    let status =
        unsafe { libc::ioctl(file.as_raw_fd(), libc::FS_IOC_GETVERSION, generation.as_mut_ptr()) };
    (status == 0).then_some(generation[0])
}

#[cfg(target_os = "linux")]
#[allow(unsafe_code)]
fn time_since_boot() -> Option<Duration> {
    let mut time = std::mem::MaybeUninit::<libc::timespec>::uninit();
    // SAFETY: the call fills in `time` if it returns 0, and `time` is read only then.
    let time = unsafe {
        let status = libc::clock_gettime(libc::CLOCK_MONOTONIC, time.as_mut_ptr());
        (status == 0).then(|| time.assume_init())?
    };
    Some(Duration::new(time.tv_sec.try_into().ok()?, time.tv_nsec as u32))
}

/// Recordings are made only on Linux.
#[cfg(not(target_os = "linux"))]
fn compare(_: &Path, _: &FileIdentity, _: RecordingEnd) -> Option<OwnFile> {
    None
}

#[cfg(not(target_os = "linux"))]
fn time_since_boot() -> Option<Duration> {
    None
}
