//! The address spaces that the decoder looks up code in.

use coretrail_decode::{Address, Context, ImageId, Region, Security, SpaceId};
use rustc_hash::FxHashMap;

use crate::{
    Input,
    model::{Dump, SourceId},
    tasks::{Mapping, View},
};

/// The top half of a 64-bit address space is the kernel's.
const KERNEL_HALF: u64 = 1 << 63;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Space {
    /// A process at some unknown moment from one view to a later one.
    Process { from: View, to: View, kernel_traced: bool },
    /// The dumps of a source that this context sees.
    Dumps(SourceId, Context),
}

impl Space {
    pub fn dumps(source: SourceId, el: Option<u8>, security: Security) -> Self {
        let mut context = Context::default();
        (context.el, context.security) = (el, security);
        Self::Dumps(source, context)
    }
}

/// Why an address has no code.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum NoCode {
    /// The image was not found, or is too short.
    Image(ImageId),
    Unmapped,
    /// This image replaced another during the chunk, and nothing says which of them ran.
    Ambiguous(ImageId),
    /// A stray kernel address in user-only trace.
    Untraced,
}

pub(super) struct Spaces<'a> {
    input: &'a Input,
    list: Vec<Space>,
    ids: FxHashMap<Space, SpaceId>,
}

impl<'a> Spaces<'a> {
    pub fn new(input: &'a Input) -> Self {
        Self { input, list: Vec::new(), ids: FxHashMap::default() }
    }

    pub fn id(&mut self, space: Space) -> SpaceId {
        *self.ids.entry(space).or_insert_with(|| {
            self.list.push(space);
            SpaceId(self.list.len() as u32 - 1)
        })
    }

    pub fn code(&self, image: ImageId) -> &'a [u8] {
        self.input.images.get(image).code().unwrap_or_default()
    }

    pub fn locate(&self, space: SpaceId, address: Address) -> Result<Region, NoCode> {
        let Mapping { start, end, image, file_offset } = match self.list[space.0 as usize] {
            Space::Process { kernel_traced: false, .. } if address.0 >= KERNEL_HALF => {
                Err(NoCode::Untraced)
            }
            Space::Process { from, to, .. } => self.in_process(from, to, address),
            Space::Dumps(source, context) => {
                let trace = self.input.trace.as_ref();
                let dumps = trace.and_then(|trace| trace.source(source).memory.as_deref());
                in_dumps(dumps.unwrap_or_default(), &context, address).ok_or(NoCode::Unmapped)
            }
        }?;
        Ok(Region { start, end, image, file_offset })
    }

    fn in_process(&self, from: View, to: View, address: Address) -> Result<Mapping, NoCode> {
        let mut mappings = self.input.tasks.resolve_during(from, to, address);
        let latest = mappings.pop().ok_or(NoCode::Unmapped)?;
        let image = |mapping: &Mapping| self.input.images.get(mapping.image);
        // Loaders map a whole file's span and then fill its holes, which is no conflict.
        let conflicts = |old: &Mapping| {
            !old.agrees_with(&latest)
                && image(old).has_code(old.file_offset..old.offset_of(old.end))
                && !(image(old).is_anonymous() && image(&latest).is_anonymous())
        };
        if mappings.iter().any(conflicts) {
            Err(NoCode::Ambiguous(latest.image))
        } else {
            Ok(latest)
        }
    }
}

fn in_dumps(dumps: &[Dump], context: &Context, address: Address) -> Option<Mapping> {
    let (mut low, mut high) = (Address(0), Address(u64::MAX));
    for Dump { mapping, .. } in dumps.iter().filter(|dump| (dump.visible)(context)) {
        if mapping.contains(address) {
            return Some(mapping.clipped(low, high));
        } else if mapping.end <= address {
            low = low.max(mapping.end);
        } else {
            high = high.min(mapping.start);
        }
    }
    None
}
