//! Reads fixed-size fields from bytes that may be cut short at any point.

/// The byte order of a file's integers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Endian {
    /// The least significant byte comes first.
    Little,
    /// The most significant byte comes first.
    Big,
}

/// Reads fields one after another. A read past the end returns `None`, so no length that comes from
/// a file is ever trusted.
#[derive(Clone, Copy)]
pub struct FieldReader<'a> {
    /// The bytes that have not been read yet.
    pub rest: &'a [u8],
    /// The byte order in which integers are read.
    pub endian: Endian,
}

macro_rules! integers {
    ($($name:ident),*) => {$(
        /// Reads an integer of this type.
        #[inline]
        pub fn $name(&mut self) -> Option<$name> {
            let (&bytes, rest) = self.rest.split_first_chunk()?;
            self.rest = rest;
            Some(match self.endian {
                Endian::Little => $name::from_le_bytes(bytes),
                Endian::Big => $name::from_be_bytes(bytes),
            })
        }
    )*};
}

impl<'a> FieldReader<'a> {
    /// Starts reading at the first byte of `rest`.
    pub fn new(rest: &'a [u8], endian: Endian) -> Self {
        Self { rest, endian }
    }

    integers!(u8, u16, u32, u64);

    /// Reads the next `len` bytes.
    #[inline]
    pub fn bytes(&mut self, len: u64) -> Option<&'a [u8]> {
        let (bytes, rest) = self.rest.split_at_checked(usize::try_from(len).ok()?)?;
        self.rest = rest;
        Some(bytes)
    }

    /// Skips the next `len` bytes.
    #[inline]
    pub fn skip(&mut self, len: u64) -> Option<()> {
        self.bytes(len).map(drop)
    }

    /// Takes the next `len` bytes, and returns a separate reader for them.
    #[inline]
    pub fn part(&mut self, len: u64) -> Option<Self> {
        Some(Self::new(self.bytes(len)?, self.endian))
    }

    /// Reads text up to the next NUL, which is skipped. Without a NUL, it reads all that is left.
    pub fn c_string(&mut self) -> Option<String> {
        let mut parts = self.rest.splitn(2, |&byte| byte == 0);
        let text = String::from_utf8_lossy(parts.next()?).into_owned();
        self.rest = parts.next().unwrap_or_default();
        Some(text)
    }
}
