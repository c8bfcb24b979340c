//! Shared, immutable bytes: a mapped file, a buffer, or a part of either.

pub mod compression;
pub mod fields;

use std::{
    fmt,
    fs::File,
    io,
    ops::{Deref, Range},
    path::Path,
    sync::Arc,
};

use memmap2::Mmap;

enum Store {
    Mapped(Mmap),
    Owned(Vec<u8>),
}

/// A view of shared, immutable bytes. Cloning or slicing it copies no data.
#[derive(Clone)]
pub struct Bytes {
    store: Arc<Store>,
    range: Range<usize>,
}

impl Bytes {
    /// Maps a file into memory. Anything but a regular file is refused without being opened,
    /// because paths come from inputs, and opening a device or a FIFO can block or have side
    /// effects.
    #[allow(unsafe_code)]
    pub fn map(path: &Path) -> io::Result<Self> {
        let metadata = path.metadata()?;
        if metadata.is_dir() {
            return Err(io::ErrorKind::IsADirectory.into());
        } else if !metadata.is_file() {
            return Err(io::Error::new(io::ErrorKind::InvalidInput, "not a regular file"));
        } else if metadata.len() == 0 {
            return Ok(Vec::new().into());
        }
        // SAFETY: the mapping is read-only and every parser checks what it reads. Recorders only
        // append to a capture, and replace one by renaming.
        Ok(unsafe { Mmap::map(&File::open(path)?)? }.into())
    }

    /// Returns a part of these bytes, or `None` if `range` is not within them.
    pub fn slice(&self, range: Range<usize>) -> Option<Self> {
        let len = self.get(range.clone())?.len();
        let start = self.range.start + range.start;
        Some(Self { store: self.store.clone(), range: start..start + len })
    }

    /// Returns `part` as `Bytes`. It is copied only if it does not lie within these bytes.
    pub fn share(&self, part: &[u8]) -> Self {
        let start = part.as_ptr().addr().checked_sub(self.as_ptr().addr());
        let shared = start.and_then(|start| self.slice(start..start + part.len()));
        shared.unwrap_or_else(|| part.to_vec().into())
    }
}

impl From<Mmap> for Bytes {
    fn from(map: Mmap) -> Self {
        Self { range: 0..map.len(), store: Arc::new(Store::Mapped(map)) }
    }
}

impl From<Vec<u8>> for Bytes {
    fn from(bytes: Vec<u8>) -> Self {
        Self { range: 0..bytes.len(), store: Arc::new(Store::Owned(bytes)) }
    }
}

impl Default for Bytes {
    fn default() -> Self {
        Vec::new().into()
    }
}

impl Deref for Bytes {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match &*self.store {
            Store::Mapped(map) => &map[self.range.clone()],
            Store::Owned(bytes) => &bytes[self.range.clone()],
        }
    }
}

impl AsRef<[u8]> for Bytes {
    fn as_ref(&self) -> &[u8] {
        self
    }
}

impl fmt::Debug for Bytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} bytes", self.len())
    }
}
