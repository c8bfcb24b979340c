//! What each block means for a stack, worked out when it first runs.

use std::{collections::BTreeMap, ops::Range};

use coretrail_code::symbols::{Symbol, SymbolKind};
use coretrail_decode::{BlockId, BranchKind, Edge, FileOffset, Graph, ImageId, Target};
use coretrail_input::Input;

use crate::profile::{
    FunctionId, Functions,
    shares::{Share, divide},
};

/// How a function bends the rules of call and return.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Role {
    Plain,
    /// All of an image's code without symbols, so a jump into it may be an entry.
    Unnamed,
    /// A PLT stub or a veneer.
    Stub,
    /// The stub that leads to the lazy binder.
    BinderStub,
    /// The lazy binder, which ends by jumping to the function that was called.
    Binder,
    SetJump,
    LongJump,
    /// It "returns" to a landing pad.
    Unwinder,
    /// Likewise, after a cleanup, so the frame that called it is done with.
    Resumer,
    /// It leaves on another stack.
    Switcher,
    /// What a signal handler returned into.
    Trampoline,
}

impl Role {
    #[inline]
    pub fn is_stub(self) -> bool {
        matches!(self, Self::Stub | Self::BinderStub)
    }

    fn of(symbol: Option<&Symbol>) -> Self {
        let Some(symbol) = symbol.filter(|it| it.kind.is_named()) else { return Self::Unnamed };
        if matches!(symbol.kind, SymbolKind::Plt | SymbolKind::Veneer) {
            return if symbol.name == ".plt" { Self::BinderStub } else { Self::Stub };
        }
        match symbol.name.trim_start_matches('_').split('@').next().unwrap_or_default() {
            name if name.starts_with("dl_runtime_resolve") => Self::Binder,
            "setjmp" | "sigsetjmp" => Self::SetJump,
            "longjmp" | "siglongjmp" | "longjmp_chk" => Self::LongJump,
            "Unwind_RaiseException" | "Unwind_Resume_or_Rethrow" | "Unwind_ForcedUnwind" => {
                Self::Unwinder
            }
            "Unwind_Resume" => Self::Resumer,
            "swapcontext" | "setcontext" | "jump_fcontext" | "ontop_fcontext" => Self::Switcher,
            _ => Self::Plain,
        }
    }
}

/// The instructions of a block that lie in one function.
#[derive(Clone, Copy)]
pub(super) struct Part {
    pub function: FunctionId,
    /// Whose frame it runs in: for a cold part the function that it was split from, else its own.
    pub home: FunctionId,
    pub instructions: u32,
    /// It begins with the function's first instruction.
    pub enters: bool,
    pub role: Role,
}

/// What a block's branch does when it is taken.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Departure {
    Direct,
    /// A jump back to the function's first instruction.
    Loop,
    Indirect,
    Call,
    Return,
    ExceptionReturn,
}

#[derive(Clone)]
pub(super) struct Shape {
    pub offset: u64,
    pub len: u32,
    pub first: Part,
    /// Its further parts, in [`Code::parts`].
    pub rest: Range<u32>,
    pub departure: Departure,
    pub kernel: bool,
    /// It begins at its image's entry point.
    pub starts_program: bool,
}

/// All that is needed of an edge which stays inside one function.
#[derive(Clone, Copy)]
pub(super) struct Inner {
    /// [`Inner::OTHER`] for every other edge, and for those not yet seen.
    pub function: u32,
    pub instructions: u32,
}

impl Inner {
    pub const OTHER: u32 = u32::MAX;
}

pub(super) struct Code<'a> {
    input: &'a Input,
    pub functions: Functions,
    /// By edge.
    pub inner: Vec<Inner>,
    parts: Vec<Part>,
    /// By block.
    shapes: Vec<Option<Shape>>,
    shares: Vec<Share>,
    cold_parents: BTreeMap<ImageId, BTreeMap<FileOffset, FileOffset>>,
}

impl<'a> Code<'a> {
    pub fn new(input: &'a Input, functions: Functions) -> Self {
        let (inner, parts, shapes, shares, cold_parents) = Default::default();
        Self { input, functions, inner, parts, shapes, shares, cold_parents }
    }

    #[inline]
    pub fn grow(&mut self, graph: &Graph) {
        if self.shapes.len() < graph.block_count() {
            self.shapes.resize(graph.block_count(), None);
            self.inner
                .resize(graph.edge_count(), Inner { function: Inner::OTHER, instructions: 0 });
        }
    }

    /// A block's shape, and the parts that [`Shape::rest`] indexes.
    #[inline]
    pub fn shape(&mut self, graph: &Graph, id: BlockId) -> (&Shape, &[Part]) {
        if self.shapes[id.index()].is_none() {
            self.learn(graph, id);
        }
        (self.shapes[id.index()].as_ref().expect("it has been learned"), &self.parts)
    }

    #[cold]
    fn learn(&mut self, graph: &Graph, id: BlockId) {
        let (block, images) = (graph.block(id), &self.input.images);
        let image = images.get(block.image);
        self.shares.clear();
        divide(self.input, block, &mut self.shares);
        let mut parts = self.shares.iter().map(|share| {
            let symbol = image.symbols().at(share.function);
            let parent = symbol.filter(|symbol| symbol.kind == SymbolKind::Cold).and_then(|cold| {
                let parents = self.cold_parents.entry(block.image);
                parents.or_insert_with(|| image.symbols().cold_parents()).get(&cold.start).copied()
            });
            let mut function_at = |offset| self.functions.traced(images, block.image, offset);
            let function = function_at(share.function);
            Part {
                function,
                home: parent.map_or(function, function_at),
                instructions: share.instructions,
                enters: share.enters,
                role: Role::of(symbol),
            }
        });
        let first = parts.next().expect("a block has an instruction");
        let start = self.parts.len() as u32;
        self.parts.extend(parts);
        let rest = start..self.parts.len() as u32;

        let departure = match block.branch.map(|branch| (branch.kind, branch.target)) {
            Some((BranchKind::Call, _)) => Departure::Call,
            Some((BranchKind::Return, _)) => Departure::Return,
            Some((BranchKind::ExceptionReturn, _)) => Departure::ExceptionReturn,
            Some((_, Target::Indirect)) => Departure::Indirect,
            _ if self.shares.last().is_some_and(|share| share.loops) => Departure::Loop,
            _ => Departure::Direct,
        };
        if rest.is_empty() && !first.enters {
            let inner = Inner { function: first.function.0, instructions: first.instructions };
            self.inner[Edge::new(id, false).index()] = inner;
            if departure == Departure::Direct {
                self.inner[Edge::new(id, true).index()] = inner;
            }
        }
        self.shapes[id.index()] = Some(Shape {
            offset: block.offset.0,
            len: block.len,
            first,
            rest,
            departure,
            kernel: image.is_kernel(),
            starts_program: image.entry() == Some(block.offset),
        });
    }
}
