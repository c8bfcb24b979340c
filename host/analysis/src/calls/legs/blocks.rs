//! Works out the legs of each block, when it first runs.

use std::{collections::BTreeMap, mem, slice, sync::Mutex};

use coretrail_code::symbols::SymbolKind;
use coretrail_decode::{BlockId, BranchKind, Edge, FileOffset, Graph, ImageId, Target};
use coretrail_input::Input;
use coretrail_jobs::lock;

use super::{
    leg::{Departure, Leg},
    role::Role,
};
use crate::{
    calls::moves::Move,
    profile::{
        Functions,
        shares::{Divider, FunctionNumbers, Share},
    },
};

/// The legs of one block. Most have only one, which then takes no second cache miss.
#[derive(Clone, Copy)]
enum Entry {
    Unknown,
    One(Leg),
    /// A range of [`BlockLegs::legs`].
    Several(u32, u32),
}

/// The legs of each block, as if its branch were taken.
pub(super) struct BlockLegs<'a> {
    pub input: &'a Input,
    functions: &'a Mutex<Functions>,
    divider: Divider<'a>,
    /// This is indexed by block.
    entries: Vec<Entry>,
    /// The legs of the blocks that have several.
    legs: Vec<Leg>,
    /// For each function, a leg with the fields that depend only on the function.
    known: Vec<Leg>,
    numbers: FunctionNumbers,
    shares: Vec<Share>,
    cold_parents: BTreeMap<ImageId, BTreeMap<FileOffset, FileOffset>>,
}

impl<'a> BlockLegs<'a> {
    pub fn new(input: &'a Input, functions: &'a Mutex<Functions>) -> Self {
        Self {
            input,
            functions,
            divider: Divider::new(input),
            entries: Vec::new(),
            legs: Vec::new(),
            known: Vec::new(),
            numbers: FunctionNumbers::default(),
            shares: Vec::new(),
            cold_parents: BTreeMap::new(),
        }
    }

    /// Appends the legs of some edges to `out`.
    pub fn append(&mut self, graph: &Graph, edges: &[Edge], out: &mut Vec<Leg>) {
        self.entries.resize(graph.block_count(), Entry::Unknown);
        let mut open: Option<Leg> = None;
        for edge in edges {
            if let Entry::Unknown = self.entries[edge.block().index()] {
                self.learn(graph, edge.block());
            }
            let legs = match &self.entries[edge.block().index()] {
                Entry::One(leg) => slice::from_ref(leg),
                &Entry::Several(start, end) => &self.legs[start as usize..end as usize],
                Entry::Unknown => &[],
            };
            for mut leg in legs.iter().copied() {
                if !edge.taken() {
                    leg.set_departure(Departure::Direct);
                    leg.run = leg.run.without_branches();
                }
                match open.and_then(|open| open.joined(&leg)) {
                    Some(joined) => open = Some(joined),
                    None => out.extend(open.replace(leg)),
                }
            }
        }
        out.extend(open);
    }

    #[cold]
    fn learn(&mut self, graph: &Graph, id: BlockId) {
        let block = graph.block(id);
        let mut shares = mem::take(&mut self.shares);
        shares.clear();
        self.divider.divide(block, &mut shares);
        let starts_program = self.input.images.get(block.image).entry() == Some(block.offset);
        let flags = if starts_program { Leg::STARTS_PROGRAM } else { 0 };
        // A barrier has an atom too, but it is not a branch.
        let branches = block.branch.is_some_and(|branch| branch.target != Target::Next);

        let start = self.legs.len() as u32;
        for (count, share) in (1..).zip(&shares) {
            let mut leg = Leg { offset: block.offset, ..self.leg_in(block.image, share) };
            let chain = share.inlined.and_then(|at| self.input.inline_chain(block.image, at));
            for name in chain.iter().flat_map(|chain| chain.iter()) {
                let function = lock(self.functions).inlined(&self.input.images, block.image, name);
                let run = Move::running(function, 0, false);
                self.legs.push(Leg { run, role: Role::Inlined, flags: Leg::INLINED, ..leg });
                leg.flags |= Leg::INLINED;
            }
            // The decoder ends every block within 8 KiB.
            let (instructions, len) = (share.instructions as u16, block.len as i16);
            let run =
                Move::running(leg.function(), instructions, branches && count == shares.len());
            self.legs.push(Leg {
                run: run.marked(share.enters, leg.role.is_stub()),
                extent: len | i16::from(block.last_size == 2),
                flags: leg.flags | flags,
                ..leg
            });
        }
        let last = self.legs.last_mut().expect("a block has an instruction");
        let departure = match block.branch.map(|branch| (branch.kind, branch.target)) {
            _ if last.role == Role::HardenedVectors => Departure::Direct,
            Some((BranchKind::Call, _)) => Departure::Call,
            Some((BranchKind::Return, _)) => Departure::Return,
            Some((BranchKind::ExceptionReturn, _)) => Departure::ExceptionReturn,
            Some((_, Target::Indirect)) => Departure::Indirect,
            _ if shares.last().is_some_and(|share| share.loops) => Departure::Loop,
            _ => Departure::Direct,
        };
        last.set_departure(departure);
        let end = self.legs.len() as u32;
        let only = self.legs.pop_if(|_| end == start + 1);
        self.entries[id.index()] = only.map_or(Entry::Several(start, end), Entry::One);
        self.shares = shares;
    }

    /// Returns an empty leg in the function of a share.
    fn leg_in(&mut self, id: ImageId, share: &Share) -> Leg {
        let number = self.numbers.of(id, share, || {
            let (images, start) = (&self.input.images, share.function);
            let image = images.get(id);
            let symbol = image.symbols().at(start);
            let parent = symbol.filter(|symbol| symbol.kind == SymbolKind::Cold).and_then(|cold| {
                let parents = self.cold_parents.entry(id);
                parents.or_insert_with(|| image.symbols().cold_parents()).get(&cold.start).copied()
            });
            let function_at = |offset| lock(self.functions).traced(images, id, offset);
            let function = function_at(start);
            self.known.push(Leg {
                run: Move::running(function, 0, false),
                home: parent.map_or(function, function_at),
                role: Role::of(symbol),
                flags: if image.is_kernel() { Leg::KERNEL } else { 0 },
                ..Leg::NONE
            });
            self.known.len() as u32 - 1
        });
        self.known[number as usize]
    }
}
