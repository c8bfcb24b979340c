//! Sums a profile's rows by the keys that a report shows.

use std::cmp::Reverse;

use coretrail_input::{Input, model::Metric};
use indexmap::IndexMap;
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::{Counts, FunctionId, Profile, Row};

/// Something by which a report can divide its counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Key {
    /// The function.
    Function,
    /// The binary or library.
    Image,
    /// The thread.
    Thread,
    /// The process.
    Process,
    /// The name of the thread.
    Comm,
    /// The CPU.
    Cpu,
    /// The kind of CPU, such as `big`.
    Cluster,
    /// The sampled instruction, together with its function.
    Instruction,
    /// The address that a load or a store accessed.
    DataAddress,
    /// The cache line that holds that address.
    CacheLine,
    /// The variable that holds that address.
    DataSymbol,
}

impl Key {
    /// Returns whether only the loads and stores that SPE sampled have this key.
    pub fn is_about_data(self) -> bool {
        matches!(self, Self::DataAddress | Self::CacheLine | Self::DataSymbol)
    }

    /// Returns whether this key needs a profile from [`Profile::of_details`].
    pub fn is_detail(self) -> bool {
        self == Self::Instruction || self.is_about_data()
    }
}

/// Identifies a line of a report. A field is `None` if it is unknown, or if no key asks for it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Group<'a> {
    /// What the line measures.
    pub metric: Metric,
    /// The name of the function.
    pub name: Option<&'a str>,
    /// The path of the image.
    pub image: Option<&'a str>,
    /// Names the build, if the input is a sum that has several builds of the image's path.
    pub build: Option<&'a str>,
    /// The start of the function, which tells apart local functions with the same name.
    pub start: Option<u64>,
    /// Whether the line is for the inlined copies of a function.
    pub inlined: bool,
    /// The name of the cluster.
    pub cluster: Option<&'a str>,
    /// The number of the CPU.
    pub cpu: Option<u32>,
    /// The ID of the process.
    pub pid: Option<u32>,
    /// The ID of the thread.
    pub tid: Option<u32>,
    /// The name of the thread.
    pub comm: Option<&'a str>,
    /// The link-time address of the instruction.
    pub instruction: Option<u64>,
    /// The address of the data.
    pub data_address: Option<u64>,
    /// The start of the data's cache line.
    pub cache_line: Option<u64>,
    /// The name of the variable.
    pub data_symbol: Option<&'a str>,
}

impl Group<'_> {
    /// Returns a number that orders names by their first bytes, without a look at their text.
    fn name_prefix(&self) -> u64 {
        let name = self.name.unwrap_or_default().as_bytes();
        u64::from_be_bytes(std::array::from_fn(|index| name.get(index).copied().unwrap_or(0)))
    }
}

impl Profile {
    /// Returns the sums for each distinct value of `keys` and each metric, with the largest `own`
    /// first. Totals can be added only within one function, so they are 0 unless `keys` has
    /// [`Key::Function`].
    pub fn grouped<'a>(&'a self, input: &'a Input, keys: &[Key]) -> Vec<(Group<'a>, Counts)> {
        // A line has hundreds of bytes. So the hash table holds only indices, and the sort moves
        // each line only once, within its list.
        let has_functions = keys.contains(&Key::Function);
        let room = if has_functions { self.functions.count() } else { 0 };
        let mut sums =
            IndexMap::<Group<'a>, Counts, _>::with_capacity_and_hasher(room, FxBuildHasher);
        // A function has a row for each thread and CPU, and those mostly go to one line. Trying that
        // line first saves hashing its names, and a miss of the cache in a large table.
        let mut last_lines = vec![usize::MAX; self.functions.count()];
        for row in &self.rows {
            let (group, line) =
                (self.group(input, row, keys), &mut last_lines[row.function.0 as usize]);
            if sums.get_index(*line).is_none_or(|(last, _)| *last != group) {
                let entry = sums.entry(group);
                *line = entry.index();
                entry.or_default();
            }
            sums[*line] +=
                Counts { total: if has_functions { row.counts.total } else { 0 }, ..row.counts };
        }
        let mut lines: Vec<_> = sums.into_iter().filter(|it| it.1 != Counts::default()).collect();
        let rank = |(group, counts): &(Group<'a>, Counts)| {
            (Reverse((counts.own, counts.total)), group.metric, group.name_prefix(), group.name)
        };
        lines.sort_by_cached_key(rank);
        for tied in lines.chunk_by_mut(|a, b| rank(a) == rank(b)) {
            tied.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        }
        lines
    }

    /// Returns the counts of each function for `metric` over all scopes, with the largest `own`
    /// first.
    pub fn by_function(&self, metric: Metric) -> Vec<(FunctionId, Counts)> {
        let mut sums: FxHashMap<FunctionId, Counts> = FxHashMap::default();
        for row in self.rows.iter().filter(|row| row.metric == metric) {
            *sums.entry(row.function).or_default() += row.counts;
        }
        let mut sums: Vec<_> = sums.into_iter().collect();
        sums.sort_unstable_by_key(|&(id, counts)| {
            (Reverse(counts.own), &self.functions[id].name, id)
        });
        sums
    }

    fn group<'a>(&'a self, input: &'a Input, row: &Row, keys: &[Key]) -> Group<'a> {
        let function = &self.functions[row.function];
        let thread = row.scope.thread.map(|id| input.tasks.thread(id));
        let comm = thread.map(|thread| thread.name.as_str()).filter(|name| !name.is_empty());
        let pid = thread.map(|thread| thread.pid);
        let mut group = Group { metric: row.metric, ..Group::default() };
        let detail = row.detail.map(|index| self.details[index as usize]).unwrap_or_default();
        for key in keys {
            match key {
                Key::Function | Key::Instruction => {
                    group.instruction = detail.instruction;
                    group.name = Some(&function.name);
                    group.image = Some(&function.image_path);
                    group.inlined = function.is_inlined();
                    group.start = function.symbol.as_ref().map(|symbol| symbol.start.0);
                }
                Key::Image => group.image = Some(&function.image_path),
                Key::Thread => {
                    group.pid = pid;
                    group.tid = thread.map(|thread| thread.tid);
                    group.comm = comm;
                }
                Key::Process => group.pid = pid,
                Key::Comm => group.comm = comm,
                Key::Cpu => group.cpu = row.scope.cpu,
                Key::Cluster => group.cluster = input.cluster_of(row.scope.cpu),
                Key::DataAddress => group.data_address = detail.data_address,
                Key::CacheLine => group.cache_line = detail.cache_line,
                Key::DataSymbol => {
                    group.data_symbol =
                        detail.data_symbol.map(|id| &*self.data_symbols[id as usize])
                }
            }
        }
        if group.image.is_some() {
            group.build = function.image.and_then(|id| input.builds.get(&id)).map(String::as_str);
        }
        group
    }
}
