//! Gives each function that was seen a small ID, and demangles it once.

use std::{
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
    ops::{Index, Range},
};

use coretrail_code::{
    images::Images,
    symbols::{JavaRole, SymbolKind, demangle},
    unwind::SampledStack,
};
use coretrail_decode::{Address, FileOffset, ImageId};
use rustc_hash::FxHashMap;

/// An index into [`Functions`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct FunctionId(pub u32);

/// A function, or some code that stands for one because it has no symbol.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Function {
    /// Demangled. Without a symbol it is `[unknown]`, `IMAGE+0xOFFSET` or an address.
    pub name: String,
    /// The image that holds the code, if an image was mapped there.
    pub image: Option<ImageId>,
    /// The path of the image, or `[kernel]` or `[unknown]`.
    pub image_path: String,
    /// Its bounds, if a symbol, an unwind table or the targets of calls give them.
    pub symbol: Option<Range<FileOffset>>,
    /// The kind of code within those bounds.
    pub kind: Option<SymbolKind>,
}

impl Function {
    /// The name that stands for a wait whose stack was not recorded.
    pub const UNRECORDED: &str = "[wait without a stack]";

    /// Returns whether this stands for the copies of a function that lie inside other functions.
    pub fn is_inlined(&self) -> bool {
        self.kind == Some(SymbolKind::Inlined)
    }

    /// Returns whether the function has a real name, and not one that was made from its place.
    pub fn is_named(&self) -> bool {
        self.kind.is_some_and(SymbolKind::is_named)
    }

    /// Whether `name` is the path or the base name of the function's image.
    pub fn is_in(&self, name: &str) -> bool {
        self.image_path == name || self.image_name() == name
    }

    /// Returns the base name of the function's image.
    pub fn image_name(&self) -> &str {
        Self::base_name(&self.image_path)
    }

    /// The last part of an image's path.
    pub fn base_name(path: &str) -> &str {
        path.rsplit('/').next().unwrap_or_default()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Identity {
    Symbol(ImageId, FileOffset),
    RestOfImage(ImageId),
    /// The number is a hash of the name.
    Inlined(ImageId, u64),
    /// A Java or Kotlin method in any of its forms. The number is a hash of the name.
    Method(u64),
    Offset(ImageId, FileOffset),
    Unmapped {
        address: Address,
        kernel: bool,
    },
}

/// The functions that have been seen.
#[derive(Clone, Debug, Default)]
pub struct Functions {
    list: Vec<Function>,
    ids: FxHashMap<Identity, FunctionId>,
}

impl Functions {
    /// Returns the function of a traced instruction. All the code of an image that has no symbol
    /// counts as one function.
    pub fn traced(&mut self, images: &Images, image: ImageId, offset: FileOffset) -> FunctionId {
        self.symbol(images, image, offset).unwrap_or_else(|| {
            self.intern(Identity::RestOfImage(image), || {
                in_image(images, image, "[unknown]".into())
            })
        })
    }

    /// The function of a sampled instruction, which stands alone if it has no symbol.
    pub fn sampled(&mut self, images: &Images, image: ImageId, offset: FileOffset) -> FunctionId {
        self.method(images, image, offset)
            .or_else(|| self.symbol(images, image, offset))
            .unwrap_or_else(|| {
                self.intern(Identity::Offset(image, offset), || {
                    let found = images.get(image);
                    let at = found.kernel_address(offset).unwrap_or(offset.0);
                    in_image(images, image, format!("{}+{at:#x}", found.name()))
                })
            })
    }

    /// Stands for an address that no mapping holds.
    pub fn unmapped(&mut self, address: Address, kernel: bool) -> FunctionId {
        self.intern(Identity::Unmapped { address, kernel }, || Function {
            name: match address {
                SampledStack::UNRECORDED => Function::UNRECORDED.into(),
                _ => format!("{:#x}", address.0),
            },
            image: None,
            image_path: if kernel { "[kernel]" } else { "[unknown]" }.into(),
            symbol: None,
            kind: None,
        })
    }

    /// Renumbers the functions of trace by their positions, so that their IDs do not depend on the
    /// order in which they were found. Returns the new ID for each old one.
    pub(crate) fn sort(&mut self) -> Vec<FunctionId> {
        let mut list: Vec<_> = std::mem::take(&mut self.list).into_iter().enumerate().collect();
        let place = |it: &Function| (it.image, it.symbol.as_ref().map(|symbol| symbol.start));
        list.sort_by(|(_, a), (_, b)| (place(a), &a.name).cmp(&(place(b), &b.name)));
        let mut new_ids = vec![FunctionId(0); list.len()];
        for (id, (old, function)) in (0..).map(FunctionId).zip(list) {
            new_ids[old] = id;
            self.list.push(function);
        }
        self.ids.values_mut().for_each(|id| *id = new_ids[id.0 as usize]);
        new_ids
    }

    /// Makes room for so many more functions.
    pub(crate) fn reserve(&mut self, more: usize) {
        self.list.reserve(more);
        self.ids.reserve(more);
    }

    /// Returns the number of functions.
    pub fn count(&self) -> usize {
        self.list.len()
    }

    /// Lists the functions in the order of their IDs.
    pub fn iter(&self) -> impl Iterator<Item = (FunctionId, &Function)> {
        (0..).map(FunctionId).zip(&self.list)
    }

    /// Returns the one function that stands for all inlined copies of `name` in an image.
    pub fn inlined(&mut self, images: &Images, image: ImageId, name: &str) -> FunctionId {
        let name = demangle(name);
        let hash = BuildHasherDefault::<DefaultHasher>::default().hash_one(&name);
        self.intern(Identity::Inlined(image, hash), || Function {
            kind: Some(SymbolKind::Inlined),
            ..in_image(images, image, name.into_owned())
        })
    }

    /// Adds the functions of `other`, and returns the ID here for each of its IDs.
    pub(crate) fn adopt(&mut self, other: &Self) -> Vec<FunctionId> {
        let mut known: Vec<_> = other.ids.iter().map(|(&identity, &id)| (id, identity)).collect();
        known.sort_unstable_by_key(|&(id, _)| id);
        known
            .into_iter()
            .map(|(id, identity)| self.intern(identity, || other[id].clone()))
            .collect()
    }

    /// The interpreted, JIT-compiled and compiled forms of a method lie in different images.
    fn method(
        &mut self,
        images: &Images,
        image: ImageId,
        offset: FileOffset,
    ) -> Option<FunctionId> {
        let found = images.get(image);
        let symbol = (JavaRole::of(&found.path) == JavaRole::Methods)
            .then(|| found.symbols().at(offset))??;
        let name = symbol.demangled();
        let name = images.java.restored(&name);
        let identity = match images.java.hides_runtime && symbol.kind.is_named() {
            true => {
                Identity::Method(BuildHasherDefault::<DefaultHasher>::default().hash_one(&name))
            }
            false => Identity::Symbol(image, symbol.start),
        };
        Some(self.intern(identity, || Function {
            symbol: Some(symbol.start..symbol.end),
            kind: Some(symbol.kind),
            ..in_image(images, image, name.into_owned())
        }))
    }

    fn symbol(
        &mut self,
        images: &Images,
        image: ImageId,
        offset: FileOffset,
    ) -> Option<FunctionId> {
        let symbol = images.get(image).symbols().at(offset)?;
        Some(self.intern(Identity::Symbol(image, symbol.start), || Function {
            symbol: Some(symbol.start..symbol.end),
            kind: Some(symbol.kind),
            ..in_image(images, image, symbol.demangled().into_owned())
        }))
    }

    fn intern(&mut self, identity: Identity, make: impl FnOnce() -> Function) -> FunctionId {
        *self.ids.entry(identity).or_insert_with(|| {
            self.list.push(make());
            FunctionId(self.list.len() as u32 - 1)
        })
    }
}

fn in_image(images: &Images, image: ImageId, name: String) -> Function {
    let image_path = images.get(image).path.clone();
    Function { name, image: Some(image), image_path, symbol: None, kind: None }
}

impl Index<FunctionId> for Functions {
    type Output = Function;

    fn index(&self, id: FunctionId) -> &Function {
        &self.list[id.0 as usize]
    }
}
