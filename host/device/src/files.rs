//! Copies files over the control protocol, so that it works with every transport.

use std::{fs::File, io::Read, path::Path};

use coretrail_format::Failure;
use coretrail_protocol::control::{FILE_PART, ReadFile, WriteFile};

use crate::Agent;

impl Agent {
    /// Returns the contents of a regular file on the device.
    pub async fn pull(&mut self, from: &str) -> Result<Vec<u8>, Failure> {
        let mut bytes = Vec::new();
        loop {
            let job = ReadFile { path: from.into(), offset: bytes.len() as u64 };
            let (size, part) = self.ask(&job, &[]).await?;
            bytes.extend_from_slice(&part);
            if bytes.len() as u64 >= size || part.is_empty() {
                return Ok(bytes);
            }
        }
    }

    /// Creates a folder on the device, and the folders above it.
    pub async fn make_folder(&mut self, path: &str) -> Result<(), Failure> {
        let job = WriteFile { path: format!("{path}/"), offset: 0, last: true, executable: false };
        self.ask(&job, &[]).await.map(drop)
    }

    /// Copies a file to the device, and creates the folders above `to`. Returns the CRC-32 of the
    /// bytes that were sent.
    pub async fn push(&mut self, from: &Path, to: &str) -> Result<u32, Failure> {
        let mut hasher = crc32fast::Hasher::new();
        let failed = |error| Failure::file("read", from, &error);
        let file = File::open(from).map_err(failed)?;
        let mut job = WriteFile { path: to.into(), offset: 0, last: false, executable: false };
        while !job.last {
            let mut part = Vec::new();
            (&file).take(FILE_PART as u64).read_to_end(&mut part).map_err(failed)?;
            // The content decides whether the file is executable, because Windows and archives do
            // not keep the execute bit.
            job.executable |=
                job.offset == 0 && (part.starts_with(b"\x7fELF") || part.starts_with(b"#!"));
            job.last = part.len() < FILE_PART;
            self.ask(&job, &part).await?;
            job.offset += part.len() as u64;
            hasher.update(&part);
        }
        Ok(hasher.finalize())
    }
}
