//! Reads fixed-size fields from bytes that may end anywhere.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Endian {
    Little,
    Big,
}

/// A cursor. Every read is checked, so no length from a file is ever trusted.
#[derive(Clone, Copy)]
pub struct FieldReader<'a> {
    pub rest: &'a [u8],
    pub endian: Endian,
}

macro_rules! integers {
    ($($name:ident),*) => {$(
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
    pub fn new(rest: &'a [u8], endian: Endian) -> Self {
        Self { rest, endian }
    }

    integers!(u8, u16, u32, u64);

    #[inline]
    pub fn bytes(&mut self, len: u64) -> Option<&'a [u8]> {
        let (bytes, rest) = self.rest.split_at_checked(usize::try_from(len).ok()?)?;
        self.rest = rest;
        Some(bytes)
    }

    #[inline]
    pub fn skip(&mut self, len: u64) -> Option<()> {
        self.bytes(len).map(drop)
    }

    /// The next `len` bytes, as a cursor of their own.
    #[inline]
    pub fn part(&mut self, len: u64) -> Option<Self> {
        Some(Self::new(self.bytes(len)?, self.endian))
    }

    /// Text up to a NUL, which is skipped, or up to the end.
    pub fn c_string(&mut self) -> Option<String> {
        let mut parts = self.rest.splitn(2, |&byte| byte == 0);
        let text = String::from_utf8_lossy(parts.next()?).into_owned();
        self.rest = parts.next().unwrap_or_default();
        Some(text)
    }
}
