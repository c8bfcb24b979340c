//! Tells one build of a file from another.

use std::{
    fs::File,
    io::{self, Read},
    path::Path,
};

/// The CRC-32 and the size of a file on the host, which tell one build of it from another.
pub fn checksum(path: &Path) -> io::Result<(u32, u64)> {
    let (mut hasher, mut block, mut size) = (crc32fast::Hasher::new(), vec![0; 64 << 10], 0);
    let mut file = File::open(path)?;
    while let len @ 1.. = file.read(&mut block)? {
        hasher.update(&block[..len]);
        size += len as u64;
    }
    Ok((hasher.finalize(), size))
}
