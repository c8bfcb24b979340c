//! Moves files over the link, so that every transport can.

use std::{
    fs::{self, File},
    io::{Read, Write},
    path::Path,
};

use coretrail_shared::{
    Failure,
    control::{FILE_PART, ReadFile, WriteFile},
};
use tempfile::NamedTempFile;

use crate::Agent;

impl Agent {
    /// Copies a regular file of the device to `to`, which appears only when it is whole.
    pub async fn pull(&mut self, from: &str, to: &Path) -> Result<(), Failure> {
        let failed = |error| Failure::file("write", to, &error);
        let folder = to.parent().filter(|dir| !dir.as_os_str().is_empty()).unwrap_or(".".as_ref());
        fs::create_dir_all(folder).map_err(failed)?;
        let (mut file, mut offset) = (NamedTempFile::new_in(folder).map_err(failed)?, 0);
        loop {
            let (size, part) = self.ask(&ReadFile { path: from.into(), offset }, &[]).await?;
            file.write_all(&part).map_err(failed)?;
            offset += part.len() as u64;
            if offset >= size || part.is_empty() {
                return file.persist(to).map(drop).map_err(|error| failed(error.error));
            }
        }
    }

    /// Copies a file to the device, and makes the folders above `to`.
    pub async fn push(&mut self, from: &Path, to: &str) -> Result<(), Failure> {
        let failed = |error| Failure::file("read", from, &error);
        let file = File::open(from).map_err(failed)?;
        let mut job = WriteFile { path: to.into(), offset: 0, last: false, executable: false };
        while !job.last {
            let mut part = Vec::new();
            (&file).take(FILE_PART as u64).read_to_end(&mut part).map_err(failed)?;
            // By content, since Windows and archives keep no execute bit.
            job.executable |=
                job.offset == 0 && (part.starts_with(b"\x7fELF") || part.starts_with(b"#!"));
            job.last = part.len() < FILE_PART;
            self.ask(&job, &part).await?;
            job.offset += part.len() as u64;
        }
        Ok(())
    }
}
