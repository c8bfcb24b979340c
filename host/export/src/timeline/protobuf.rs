//! Writes the few parts of the Protocol Buffers wire format that the exports need.

/// The wire type of a field that holds a number.
const VARINT: u64 = 0;
/// The wire type of a field that holds eight bytes.
const FIXED_64: u64 = 1;
/// The wire type of a field that holds a length and then that many bytes.
const LENGTH_DELIMITED: u64 = 2;

/// The bytes of a message that is being written.
#[derive(Default)]
pub(super) struct ProtobufMessage(pub Vec<u8>);

impl ProtobufMessage {
    #[inline]
    fn varint(&mut self, mut value: u64) {
        while value >= 0x80 {
            self.0.push(value as u8 | 0x80);
            value >>= 7;
        }
        self.0.push(value as u8);
    }

    #[inline]
    pub fn number(&mut self, field: u32, value: impl Into<u64>) -> &mut Self {
        self.varint(u64::from(field) << 3 | VARINT);
        self.varint(value.into());
        self
    }

    pub fn fixed(&mut self, field: u32, value: u64) -> &mut Self {
        self.varint(u64::from(field) << 3 | FIXED_64);
        self.0.extend(value.to_le_bytes());
        self
    }

    pub fn text(&mut self, field: u32, text: &str) -> &mut Self {
        self.message(field, |inner| inner.0.extend(text.as_bytes()))
    }

    pub fn packed(&mut self, field: u32, values: impl IntoIterator<Item = u64>) -> &mut Self {
        self.message(field, |inner| values.into_iter().for_each(|value| inner.varint(value)))
    }

    /// Appends a field that holds whatever `fill` writes.
    #[inline]
    pub fn message(&mut self, field: u32, fill: impl FnOnce(&mut Self)) -> &mut Self {
        self.varint(u64::from(field) << 3 | LENGTH_DELIMITED);
        // Most lengths fit in one byte. For a longer one, the contents are moved afterwards.
        self.0.push(0);
        let start = self.0.len();
        fill(self);
        match self.0.len() - start {
            len @ ..0x80 => self.0[start - 1] = len as u8,
            len => {
                let mut prefix = Self::default();
                prefix.varint(len as u64);
                self.0.splice(start - 1..start, prefix.0);
            }
        }
        self
    }
}
