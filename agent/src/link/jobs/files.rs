//! Files that the host fetches and brings.

use std::{
    fs::{self, File, OpenOptions, Permissions},
    io::{self, Read, Seek, SeekFrom},
    os::unix::fs::{FileExt, PermissionsExt},
    path::Path,
};

use coretrail_shared::{
    Failure,
    control::{FILE_PART, ReadFile, WriteFile},
};

/// Appends the part that `job` asks for to `part`, and returns the size of the file.
pub fn read(job: &ReadFile, part: &mut Vec<u8>) -> Result<u64, Failure> {
    let mut read = || {
        // The path may come from a capture, and merely opening a device can have effects.
        let metadata = fs::metadata(&job.path)?;
        if !metadata.is_file() {
            return Err(io::Error::other("it is not a regular file"));
        }
        let mut file = File::open(&job.path)?;
        file.seek(SeekFrom::Start(job.offset))?;
        file.take(FILE_PART as u64).read_to_end(part)?;
        Ok(metadata.len())
    };
    read().map_err(|error| Failure::file("read the device's", job.path.as_ref(), &error))
}

pub fn write(job: &WriteFile, part: &[u8]) -> Result<(), Failure> {
    let path = Path::new(&job.path);
    // Renaming also replaces a program that is running.
    let draft = format!("{}.{}.part", job.path, std::process::id());
    let write = || {
        fs::create_dir_all(path.parent().unwrap_or(path))?;
        let file = OpenOptions::new().write(true).create_new(job.offset == 0).open(&draft)?;
        file.write_all_at(part, job.offset)?;
        if job.last {
            file.set_permissions(Permissions::from_mode(if job.executable {
                0o755
            } else {
                0o644
            }))?;
            fs::rename(&draft, path)?;
        }
        Ok(())
    };
    write().map_err(|error: io::Error| {
        let _ = fs::remove_file(&draft);
        Failure::file("write the device's", path, &error)
    })
}
