//! Tells one build of a file from another.

use std::{
    fs::File,
    io::{self, Read},
    path::Path,
};

/// Returns the CRC-32 and the size of a file on the host.
pub fn checksum(path: &Path) -> io::Result<(u32, u64)> {
    let mut hasher = crc32fast::Hasher::new();
    let mut block = vec![0; 64 << 10];
    let mut size = 0;
    let mut file = File::open(path)?;
    while let len @ 1.. = file.read(&mut block)? {
        hasher.update(&block[..len]);
        size += len as u64;
    }
    Ok((hasher.finalize(), size))
}
