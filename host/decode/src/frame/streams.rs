//! Deframed bytes, gathered by trace ID.

/// The bytes of one source.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Stream {
    pub(super) bytes: Vec<u8>,
    pub(super) losses: Vec<usize>,
}

impl Stream {
    /// The bytes, in order.
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// The positions in [`Self::bytes`] before which trace was lost, in rising order.
    pub fn losses(&self) -> &[usize] {
        &self.losses
    }
}

/// A [`Stream`] for each trace ID, filled by [`Deframer::split`](crate::Deframer::split).
#[derive(Clone, Debug, Default)]
pub struct Streams(Vec<Stream>);

impl Streams {
    /// Empty streams.
    pub fn new() -> Self {
        Self::default()
    }

    /// The list grows only as far as it must, because a caller may make one for each small buffer.
    #[inline]
    pub(super) fn of(&mut self, id: u8) -> &mut Stream {
        let index = usize::from(id);
        if self.0.len() <= index {
            self.0.resize_with(index + 1, Stream::default);
        }
        &mut self.0[index]
    }

    /// The streams that hold bytes, with their trace IDs, in the order of those.
    pub fn iter(&self) -> impl Iterator<Item = (u8, &Stream)> {
        (0..).zip(&self.0).filter(|(_, stream)| !stream.bytes.is_empty())
    }

    /// Moves out the stream of one trace ID.
    pub fn take(&mut self, id: u8) -> Stream {
        self.0.get_mut(usize::from(id)).map(std::mem::take).unwrap_or_default()
    }

    /// Empties every stream, keeping its allocation.
    pub fn clear(&mut self) {
        for stream in &mut self.0 {
            stream.bytes.clear();
            stream.losses.clear();
        }
    }
}
