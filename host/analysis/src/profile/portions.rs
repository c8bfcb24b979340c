//! Works out once what each block and each path adds to the counts of functions.

use std::sync::Mutex;

use coretrail_decode::{Block, Edge, FileOffset, Graph, ImageId, PathId};
use coretrail_input::Input;
use coretrail_jobs::lock;
use rustc_hash::FxHashMap;

use super::shares::{Divider, FunctionNumbers, Share};

/// Identifies a function before it has a name, by its image and the start of its symbol. For
/// inlined code, the third part is the [`Share::inlined`] offset.
pub(super) type Site = (ImageId, FileOffset, Option<FileOffset>);

/// Numbers the sites for all workers.
#[derive(Default)]
pub(super) struct Sites {
    pub list: Vec<Site>,
    functions: FunctionNumbers,
    inlined: FxHashMap<Site, u32>,
}

impl Sites {
    fn number(&mut self, image: ImageId, share: &Share) -> u32 {
        let site = (image, share.function, share.inlined);
        let fresh = || {
            self.list.push(site);
            self.list.len() as u32 - 1
        };
        match share.inlined {
            Some(_) => *self.inlined.entry(site).or_insert_with(fresh),
            None => self.functions.of(image, share, fresh),
        }
    }
}

/// What one execution adds to one site. It is small, because a large program has a million of them.
#[derive(Clone, Copy)]
pub(super) struct Portion {
    pub site: u32,
    pub instructions: u32,
    /// How often it runs the function's first instruction, and how often it jumps back there.
    pub entries: u8,
    pub loops: u8,
}

/// How a block or a path divides among sites.
#[derive(Clone, Copy)]
enum Division {
    Unknown,
    Whole {
        site: u32,
        instructions: u32,
        entries: u8,
        loops: u8,
    },
    /// A range of [`Divisions::portions`].
    Split {
        start: u32,
        len: u32,
    },
}

const _: () = assert!(size_of::<Division>() == 12);

/// The portions of blocks or of paths, by their indices.
#[derive(Default)]
struct Divisions {
    list: Vec<Division>,
    portions: Vec<Portion>,
}

impl Divisions {
    /// Passes each portion to `each`. The first time, `divide` must append them to a list.
    #[inline]
    fn visit(
        &mut self,
        index: usize,
        divide: impl FnOnce(&mut Vec<Portion>),
        each: impl FnMut(&Portion),
    ) {
        if let Division::Unknown = self.list[index] {
            let start = self.portions.len();
            divide(&mut self.portions);
            self.list[index] = match self.portions[start..] {
                [Portion { site, instructions, entries, loops }] => {
                    self.portions.pop();
                    Division::Whole { site, instructions, entries, loops }
                }
                ref all => Division::Split { start: start as u32, len: all.len() as u32 },
            };
        }
        let portions: &[Portion] = match self.list[index] {
            Division::Whole { site, instructions, entries, loops } => {
                &[Portion { site, instructions, entries, loops }]
            }
            Division::Split { start, len } => &self.portions[start as usize..][..len as usize],
            Division::Unknown => &[],
        };
        portions.iter().for_each(each);
    }
}

/// The portions of one worker's graph.
pub(super) struct Portions<'a> {
    pub blocks: BlockPortions<'a>,
    paths: Divisions,
}

impl<'a> Portions<'a> {
    pub fn new(input: &'a Input, sites: &'a Mutex<Sites>) -> Self {
        let divider = Divider::new(input);
        let finder = SiteFinder { divider, sites, shares: Vec::new(), last: None };
        let blocks = BlockPortions { divisions: Divisions::default(), finder };
        Self { blocks, paths: Divisions::default() }
    }

    /// Makes room for all the blocks and paths of a graph.
    pub fn grow(&mut self, graph: &Graph) {
        self.blocks.divisions.list.resize(graph.block_count(), Division::Unknown);
        self.paths.list.resize(graph.path_count(), Division::Unknown);
    }

    pub fn forget_paths(&mut self) {
        self.paths = Divisions::default();
    }

    #[inline]
    pub fn of_path(&mut self, graph: &Graph, path: PathId, mut each: impl FnMut(Portion)) {
        let divide = |portions: &mut Vec<Portion>| {
            let start = portions.len();
            for &edge in graph.path(path) {
                self.blocks.of_edge(graph, edge, |next| match portions[start..].last_mut() {
                    // A path has so few edges that the sums fit.
                    Some(last) if last.site == next.site => {
                        last.instructions += next.instructions;
                        last.entries += next.entries;
                        last.loops += next.loops;
                    }
                    _ => portions.push(next),
                });
            }
        };
        self.paths.visit(path.index(), divide, |&portion| each(portion));
    }
}

pub(super) struct BlockPortions<'a> {
    divisions: Divisions,
    finder: SiteFinder<'a>,
}

impl BlockPortions<'_> {
    #[inline]
    pub fn of_edge(&mut self, graph: &Graph, edge: Edge, mut each: impl FnMut(Portion)) {
        self.divisions.visit(
            edge.block().index(),
            |portions| self.finder.divide(graph.block(edge.block()), portions),
            |&portion| each(Portion { loops: portion.loops & u8::from(edge.taken()), ..portion }),
        );
    }
}

struct SiteFinder<'a> {
    divider: Divider<'a>,
    sites: &'a Mutex<Sites>,
    /// This is only room to work in.
    shares: Vec<Share>,
    /// The next new block is usually in the same function.
    last: Option<(Site, u32)>,
}

impl SiteFinder<'_> {
    /// Appends the portions of a block, as if its branch were taken.
    fn divide(&mut self, block: &Block, portions: &mut Vec<Portion>) {
        self.divider.divide(block, &mut self.shares);
        for share @ Share { function, instructions, enters, loops, inlined, .. } in
            self.shares.drain(..)
        {
            let site = (block.image, function, inlined);
            let known = self.last.filter(|(last, _)| *last == site);
            let (_, number) =
                known.unwrap_or_else(|| (site, lock(self.sites).number(block.image, &share)));
            self.last = Some((site, number));
            let (entries, loops) = (enters.into(), loops.into());
            portions.push(Portion { site: number, instructions, entries, loops });
        }
    }
}
