//! Where the decoder finds the traced code.

use std::fmt;

use crate::Context;

/// A run-time (virtual) address.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Address(pub u64);

/// A position in the bytes of an image.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct FileOffset(pub u64);

/// Identifies bytes of code that never change, such as a file, the vDSO or one version of JIT code.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ImageId(pub u32);

/// Identifies a map from addresses to images. The map must never change, so a changed map needs a
/// new ID.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SpaceId(pub u32);

macro_rules! show_in_hex {
    ($($name:ty),*) => {$(
        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                write!(f, "{:#x}", self.0)
            }
        }

        impl fmt::LowerHex for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                fmt::LowerHex::fmt(&self.0, f)
            }
        }
    )*};
}
show_in_hex!(Address, FileOffset);

/// Addresses that map to consecutive bytes of one image.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Region {
    /// The first address.
    pub start: Address,
    /// The address after the last. The region may be longer than its image.
    pub end: Address,
    /// The image that is mapped.
    pub image: ImageId,
    /// The offset in the image of `start`.
    pub file_offset: FileOffset,
}

impl Region {
    /// The number to add to a file offset to get its address. The addition may wrap around.
    pub fn bias(&self) -> u64 {
        self.start.0.wrapping_sub(self.file_offset.0)
    }

    /// The address at which `offset` is mapped.
    pub fn address(&self, offset: FileOffset) -> Address {
        Address(offset.0.wrapping_add(self.bias()))
    }

    /// Whether `address` lies in the region.
    pub fn contains(&self, address: Address) -> bool {
        self.start <= address && address < self.end
    }
}

/// What is known at a point where the address space may have changed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Resume {
    /// The context in which execution resumes.
    pub context: Context,
    /// The address of the first instruction.
    pub address: Address,
    /// The preferred return address of the last exception, if there was one since the previous
    /// [`Memory::select`].
    pub return_address: Option<Address>,
    /// The number of that exception.
    pub exception: Option<u16>,
    /// The latest timestamp of this chunk.
    pub timestamp: Option<u64>,
    /// The position in the source's bytes.
    pub offset: u64,
}

/// The address spaces and the code of the traced system.
///
/// A [`Graph`](crate::Graph) caches the answers, so all its decoders must use the same IDs.
pub trait Memory {
    /// Chooses the address space for the instructions that follow.
    ///
    /// It is called before the first instruction after each change of context and each break in the
    /// flow, even if an exception keeps that instruction from running. The sink has by then received
    /// all earlier flow, and next receives [`Event::Resume`](crate::Event::Resume).
    fn select(&mut self, resume: &Resume) -> SpaceId;

    /// The region of `space` that holds `address`.
    fn locate(&mut self, space: SpaceId, address: Address) -> Option<Region>;

    /// Returns the bytes of an image, indexed by [`FileOffset`]. Return an empty slice if they are
    /// not available.
    fn code(&mut self, image: ImageId) -> &[u8];

    /// Whether `space` has no code at all, and would be selected for any address in its context, as
    /// for a process that is of no interest. The decoder then reports one
    /// [gap](crate::GapReason::NoImage), and passes over the flow until the context changes. That is
    /// far faster than a gap for each address.
    fn ignores(&mut self, space: SpaceId) -> bool {
        let _ = space;
        false
    }
}

/// A [`Memory`] with a single address space, as for firmware.
#[derive(Clone, Debug, Default)]
pub struct FlatMemory {
    images: Vec<(Region, Vec<u8>)>,
}

impl FlatMemory {
    /// An empty address space.
    pub fn new() -> Self {
        Self::default()
    }

    /// Maps `code` at `start`. Add all images before decoding, and do not let them overlap.
    pub fn add(&mut self, start: Address, code: impl Into<Vec<u8>>) -> ImageId {
        let code = code.into();
        let image = ImageId(self.images.len() as u32);
        let end = Address(start.0.saturating_add(code.len() as u64));
        self.images.push((Region { start, end, image, file_offset: FileOffset(0) }, code));
        image
    }
}

impl Memory for FlatMemory {
    fn select(&mut self, _: &Resume) -> SpaceId {
        SpaceId(0)
    }

    fn locate(&mut self, _: SpaceId, address: Address) -> Option<Region> {
        self.images.iter().map(|(region, _)| *region).find(|region| region.contains(address))
    }

    fn code(&mut self, image: ImageId) -> &[u8] {
        self.images.get(image.0 as usize).map_or(&[], |(_, code)| code)
    }
}
