//! The address spaces that the decoder looks up code in.

use std::sync::{Arc, Mutex};

use coretrail_code::tasks::{Mapping, MappingView};
use coretrail_decode::{Address, Context, FileOffset, ImageId, Region, Security, SpaceId};
use coretrail_format::records::CodeRange;
use coretrail_input::{
    Input,
    model::{MemoryDump, SourceId},
};
use coretrail_jobs::lock;
use rustc_hash::FxHashMap;

/// The top half of a 64-bit address space is the kernel's.
const KERNEL_HALF: u64 = 1 << 63;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Space {
    /// A process at an unknown moment between two views of its mappings.
    Process { from: MappingView, to: MappingView, kernel_traced: bool, ownerless: bool },
    /// The dumps of a source that this context sees.
    Dumps(SourceId, Context),
    /// A process that is not a part of the target. Its flow is left out.
    Foreign,
}

impl Space {
    pub fn dumps(source: SourceId, el: Option<u8>, security: Security) -> Self {
        let mut context = Context::default();
        context.el = el;
        context.security = security;
        Self::Dumps(source, context)
    }
}

/// Why an address has no code.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum NoCode {
    /// The image was not found, or is too short.
    Image(ImageId),
    Unmapped,
    /// A user address, and nothing says which process ran it.
    Ownerless,
    /// The second image replaced the first during the chunk, and nothing says which of them ran
    /// here.
    Ambiguous(ImageId, ImageId),
    /// A stray kernel address in user-only trace, or an address in a process that was not recorded.
    Untraced,
}

#[derive(Default)]
struct Table {
    list: Vec<Space>,
    ids: FxHashMap<Space, SpaceId>,
}

/// Gives each space the same ID for all workers, so that one worker can take over a decoder from
/// another.
#[derive(Clone, Default)]
pub(crate) struct SpaceIds(Arc<Mutex<Table>>);

pub(crate) struct Spaces<'a> {
    input: &'a Input,
    shared: SpaceIds,
    /// A copy of the entries of the shared table that this worker has needed.
    known: Table,
}

impl<'a> Spaces<'a> {
    pub fn new(input: &'a Input, shared: SpaceIds) -> Self {
        Self { input, shared, known: Table::default() }
    }

    pub fn id(&mut self, space: Space) -> SpaceId {
        *self.known.ids.entry(space).or_insert_with(|| {
            let Table { list, ids } = &mut *lock(&self.shared.0);
            *ids.entry(space).or_insert_with(|| {
                list.push(space);
                SpaceId(list.len() as u32 - 1)
            })
        })
    }

    fn get(&mut self, id: SpaceId) -> Option<Space> {
        let list = &mut self.known.list;
        let index = id.0 as usize;
        if index >= list.len() {
            let shared = lock(&self.shared.0);
            list.extend_from_slice(&shared.list[list.len()..]);
        }
        list.get(index).copied()
    }

    pub fn is_foreign(&mut self, space: SpaceId) -> bool {
        self.get(space) == Some(Space::Foreign)
    }

    pub fn code(&self, image: ImageId) -> &'a [u8] {
        self.input.images.get(image).code().unwrap_or_default()
    }

    pub fn locate(&mut self, space: SpaceId, address: Address) -> Result<Region, NoCode> {
        let space = self.get(space).ok_or(NoCode::Unmapped)?;
        let mapping = match space {
            Space::Process { kernel_traced: false, .. } if address.0 >= KERNEL_HALF => {
                Err(NoCode::Untraced)
            }
            Space::Process { from, to, ownerless, .. } => {
                match self.in_process(from, to, address) {
                    Err(NoCode::Unmapped) if ownerless && address.0 < KERNEL_HALF => {
                        Err(NoCode::Ownerless)
                    }
                    found => found,
                }
            }
            Space::Foreign => Err(NoCode::Untraced),
            Space::Dumps(source, context) => {
                let trace = self.input.trace.as_ref();
                let dumps = trace.and_then(|trace| trace.source(source).memory.as_deref());
                in_dumps(dumps.unwrap_or_default(), &context, address).ok_or(NoCode::Unmapped)
            }
        };
        mapping.map(Region::from)
    }

    /// The kernel runs a copy of the instruction that a uprobe has replaced, in a page that nobody can
    /// read. This maps the original to the `address` of that copy.
    fn probed_instruction(&self, view: MappingView, address: Address) -> Option<Mapping> {
        let code = CodeRange::parse(self.input.trace.as_ref()?.probed_code()?)?;
        let mut images = self.input.tasks.mappings(view).into_iter().map(|mapping| mapping.image);
        let image = images.find(|&id| self.input.images.get(id).path == code.image)?;
        let end = Address(address.0.checked_add(8)?);
        Some(Mapping { start: address, end, image, file_offset: FileOffset(code.offset) })
    }

    fn in_process(
        &self,
        from: MappingView,
        to: MappingView,
        address: Address,
    ) -> Result<Mapping, NoCode> {
        let mut mappings = self.input.tasks.resolve_during(from, to, address);
        let latest = mappings.pop().ok_or(NoCode::Unmapped)?;
        if self.input.images.get(latest.image).is_probe_page() {
            return Ok(self.probed_instruction(to, address).unwrap_or(latest));
        }
        match mappings.iter().rfind(|old| conflicts(self.input, old, &latest)) {
            Some(old) => Err(NoCode::Ambiguous(old.image, latest.image)),
            None => Ok(latest),
        }
    }
}

/// Whether `new` has replaced code. A loader maps the whole span of a file, and then maps other
/// things into its holes. That is not a conflict.
pub(super) fn conflicts(input: &Input, old: &Mapping, new: &Mapping) -> bool {
    let image = |mapping: &Mapping| input.images.get(mapping.image);
    !old.agrees_with(new)
        && image(old).has_code(old.file_offset..old.offset_of(old.end))
        && !(image(old).is_anonymous() && image(new).is_anonymous())
}

fn in_dumps(dumps: &[MemoryDump], context: &Context, address: Address) -> Option<Mapping> {
    let mut low = Address(0);
    let mut high = Address(u64::MAX);
    for MemoryDump { mapping, .. } in dumps.iter().filter(|dump| (dump.visible)(context)) {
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
