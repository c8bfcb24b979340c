//! The jobs with which the host finds, reads and writes files on the device.

use std::{
    fs::{self, File, OpenOptions, Permissions},
    io::{self, Read, Seek, SeekFrom},
    os::unix::fs::{FileExt, PermissionsExt},
    path::Path,
};

use coretrail_format::Failure;
use coretrail_protocol::control::{FILE_PART, Locate, ReadFile, WriteFile};

use crate::kernel::{Kernel, tasks::process_folder};

const LIBRARY_PATH: &str = "/system/lib64:/apex/com.android.runtime/lib64/bionic:/vendor/lib64:\
    /lib/aarch64-linux-gnu:/lib64:/lib/arm-linux-gnueabihf:/system/lib:/lib:/usr/lib";

pub fn locate(kernel: &dyn Kernel, Locate { name, pid }: &Locate) -> Result<String, Failure> {
    let folder = pid.map(|pid| process_folder(kernel, pid));
    let resolved = |path: &str| {
        let path = fs::canonicalize(path).ok().filter(|path| path.is_file())?;
        path.into_os_string().into_string().ok()
    };
    let search = || {
        let maps = folder.as_ref().and_then(|it| fs::read_to_string(format!("{it}/maps")).ok());
        let mut mapped =
            maps.iter().flat_map(|maps| maps.lines()).filter_map(|l| l.get(l.find('/')?..));
        let variables = ["PATH", "LD_LIBRARY_PATH"].map(|v| std::env::var(v).unwrap_or_default());
        let lists = [&variables[0], &variables[1], LIBRARY_PATH];
        let mut folders = lists.into_iter().flat_map(|list| list.split(':'));
        (mapped.find(|path| path.rsplit('/').next() == Some(name)).map(String::from))
            .or_else(|| folders.find_map(|folder| resolved(&format!("{folder}/{name}"))))
    };
    let found = match pid.zip(folder.as_ref()) {
        // Unlike its name, the link still leads to a program that was deleted or replaced.
        Some((pid, folder)) if *name == format!("/proc/{pid}/exe") => {
            let link = format!("{folder}/exe");
            resolved(&link).or_else(|| Path::new(&link).is_file().then_some(link))
        }
        _ if name.contains('/') => resolved(name),
        _ => search(),
    };
    let remedy = "give the full path of the program or library on the device";
    found.ok_or_else(|| Failure::new(format!("the device has no file {name}"), remedy))
}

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
        if job.path.ends_with('/') {
            return fs::create_dir_all(path);
        }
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
