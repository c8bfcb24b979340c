//! Reads the fields of one packet.

/// The reason why no packet could be read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Stop {
    /// The bytes end inside the packet.
    Incomplete,
    /// The byte just read cannot be part of it.
    Malformed,
}

pub(crate) struct Reader<'a> {
    bytes: &'a [u8],
    position: usize,
}

impl<'a> Reader<'a> {
    #[inline]
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { bytes, position: 0 }
    }

    /// The bytes read so far.
    #[inline]
    pub fn consumed(&self) -> &'a [u8] {
        &self.bytes[..self.position]
    }

    #[inline]
    pub fn byte(&mut self) -> Result<u8, Stop> {
        let byte = *self.bytes.get(self.position).ok_or(Stop::Incomplete)?;
        self.position += 1;
        Ok(byte)
    }

    /// A little-endian value of `len` bytes, at most 8.
    #[inline]
    pub fn little_endian(&mut self, len: u32) -> Result<u64, Stop> {
        (0..len).try_fold(0, |value, index| Ok(value | u64::from(self.byte()?) << (8 * index)))
    }

    /// Reads a value that has seven bits in each byte. Bit 7 says that another byte follows.
    #[inline]
    pub fn continued(&mut self) -> Result<u32, Stop> {
        let mut value = 0;
        for shift in [0, 7, 14, 21, 28] {
            let byte = self.byte()?;
            value |= u32::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok(value);
            }
        }
        Err(Stop::Malformed)
    }

    /// Reads a timestamp of `width` bits. The packet gives only the low bits, and the others come
    /// from `previous`.
    pub fn timestamp(&mut self, previous: u64, width: u32) -> Result<u64, Stop> {
        let mut value = 0;
        let mut bits = 0;
        while width - bits > 8 {
            let byte = self.byte()?;
            value |= u64::from(byte & 0x7f) << bits;
            bits += 7;
            if byte < 0x80 {
                return Ok(replace_low_bits(previous, value, bits));
            }
        }
        Ok(replace_low_bits(0, value | u64::from(self.byte()?) << bits, width))
    }
}

/// Returns `base` with its lowest `bits` bits replaced by those of `low`. `bits` must be from 1 to
/// 64.
#[inline]
pub(crate) fn replace_low_bits(base: u64, low: u64, bits: u32) -> u64 {
    let mask = u64::MAX >> (64 - bits);
    base & !mask | low & mask
}
