//! Turns call trees into the page's tables of functions, scopes, trees and measures.

use coretrail_analysis::{
    calls::{self, CallTree, Cost, Link, NodeId},
    diff::Diff,
    profile::Function,
    report::{Unit, accuracy},
};
use coretrail_code::{symbols::shortened, tasks::ThreadId};
use coretrail_decode::{FileOffset, ImageId};
use coretrail_input::{
    Input,
    model::{Filter, Metric, Scope},
};
use rustc_hash::FxHashMap;
use serde::Serialize;

/// The index of the function that stands for missing callers.
const UNKNOWN_CALLER: usize = 0;

type Identity<'a> = (&'a str, Option<ImageId>, Option<FileOffset>, bool);

#[derive(Default, Serialize)]
struct FunctionTable<'a> {
    name: Vec<&'a str>,
    /// What to show instead of the name, where that differs.
    label: Vec<Option<String>>,
    image: Vec<usize>,
    inlined: Vec<usize>,
}

#[derive(Serialize)]
struct PageThread<'a> {
    pid: u32,
    tid: u32,
    name: &'a str,
}

#[derive(Serialize)]
struct PageScope<'a> {
    thread: Option<usize>,
    cluster: Option<&'a str>,
    group: usize,
}

/// The nodes are in depth-first order. A part is the cost of one node in one scope.
#[derive(Default, Serialize)]
struct PageTree {
    depth: Vec<usize>,
    function: Vec<usize>,
    /// For each part, the distance of its node from that of the part before.
    step: Vec<usize>,
    scope: Vec<usize>,
    columns: Vec<Vec<u64>>,
    #[serde(skip)]
    last_node: usize,
}

impl PageTree {
    fn add_node(&mut self, depth: usize, function: usize) {
        self.depth.push(depth);
        self.function.push(function);
    }

    /// Gives the last node a part that has counted nothing, and returns its index.
    fn add_part(&mut self, scope: usize) -> usize {
        let node = self.depth.len() - 1;
        self.step.push(node - std::mem::replace(&mut self.last_node, node));
        self.scope.push(scope);
        self.columns.iter_mut().for_each(|column| column.push(0));
        self.scope.len() - 1
    }

    fn add_column(&mut self, values: impl Iterator<Item = u64>) -> usize {
        self.columns.push(values.collect());
        self.columns.len() - 1
    }
}

/// `values`, `calls` and `samples` are columns of the tree.
#[derive(Serialize)]
struct Measure<'a> {
    name: &'a str,
    unit: &'a str,
    accuracy: String,
    traced: bool,
    tree: usize,
    values: usize,
    calls: Option<usize>,
    samples: Option<usize>,
    #[serde(skip)]
    metric: Metric,
}

/// What the code of a function needs to be listed.
pub(super) struct ListedFunction<'a> {
    pub function: &'a Function,
    /// The function's largest share of the own cost in any measure.
    pub heat: f64,
}

#[derive(Serialize)]
pub(super) struct Stacks<'a> {
    images: Vec<&'a str>,
    functions: FunctionTable<'a>,
    threads: Vec<PageThread<'a>>,
    scopes: Vec<PageScope<'a>>,
    trees: Vec<PageTree>,
    measures: Vec<Measure<'a>>,
    /// This has an entry for each of the page's functions that is a function of the input.
    #[serde(skip)]
    pub listed: Vec<Option<ListedFunction<'a>>>,
    #[serde(skip)]
    function_ids: FxHashMap<Identity<'a>, usize>,
    #[serde(skip)]
    image_ids: FxHashMap<&'a str, usize>,
    #[serde(skip)]
    thread_ids: FxHashMap<ThreadId, usize>,
    #[serde(skip)]
    scope_ids: FxHashMap<(Option<ThreadId>, Option<&'a str>), usize>,
}

impl Default for Stacks<'_> {
    fn default() -> Self {
        let mut stacks = Self {
            images: Vec::new(),
            functions: FunctionTable::default(),
            threads: Vec::new(),
            scopes: Vec::new(),
            trees: Vec::new(),
            measures: Vec::new(),
            listed: Vec::new(),
            function_ids: FxHashMap::default(),
            image_ids: FxHashMap::default(),
            thread_ids: FxHashMap::default(),
            scope_ids: FxHashMap::default(),
        };
        stacks.add_function(CallTree::UNKNOWN_CALLER, CallTree::UNKNOWN_CALLER, "");
        stacks
    }
}

impl<'a> Stacks<'a> {
    /// Makes one tree, with a measure for each side.
    pub fn of_comparison(diff: &'a Diff) -> Self {
        let mut stacks = Self::default();
        let paths = &diff.stacks;
        let ids: Vec<usize> =
            paths.names.iter().map(|name| stacks.add_function(name, name, "")).collect();
        let mut children = vec![Vec::new(); paths.list.len()];
        let mut ahead = Vec::new();
        for (index, path) in paths.list.iter().enumerate() {
            match path.parent {
                Some(parent) => children[parent].push(index),
                None => ahead.push((index, 0)),
            }
        }
        let mut tree = PageTree::default();
        let mut order = Vec::new();
        while let Some((index, depth)) = ahead.pop() {
            order.push(&paths.list[index]);
            tree.add_node(depth, ids[paths.list[index].name]);
            tree.add_part(0);
            ahead.extend(children[index].iter().map(|&child| (child, depth + 1)));
        }
        let traced = diff.functions.iter().any(|change| change.calls_before.is_some());
        for (side, name) in
            ["before", "after"].into_iter().enumerate().filter(|_| !order.is_empty())
        {
            stacks.measures.push(Measure {
                name,
                unit: &diff.unit,
                accuracy: String::new(),
                traced,
                tree: 0,
                values: tree.add_column(order.iter().map(|path| path.own[side])),
                calls: traced.then(|| tree.add_column(order.iter().map(|path| path.calls[side]))),
                samples: None,
                metric: Metric::default(),
            });
        }
        stacks.scopes.push(PageScope { thread: None, cluster: None, group: 0 });
        stacks.trees.push(tree);
        stacks
    }

    /// Adds the functions of some trees, and a measure for everything that each has counted. That is
    /// all that the listing of code needs, so it can run beside [`Self::add_trees`].
    pub fn of_measures(input: &'a Input, trees: &[&'a CallTree], exactness: &str) -> Self {
        let mut stacks = Self::default();
        for (index, tree) in trees.iter().enumerate() {
            let mut sums = vec![None::<Cost>; tree.functions.count()];
            for (_, node) in tree.nodes() {
                *sums[node.function.0 as usize].get_or_insert_default() += node.own;
            }
            let (whole, metrics) = (tree.total(), metrics_of(tree));
            for ((_, function), own) in tree.functions.iter().zip(sums) {
                let Some(own) = own else { continue };
                let id = stacks.function_id(function);
                let shares = metrics.iter().map(|&it| own.of(it) as f64 / whole.of(it) as f64);
                let heat = shares.fold(0.0, f64::max);
                stacks.listed[id].iter_mut().for_each(|it| it.heat = it.heat.max(heat));
            }
            let traced = tree.metric.is_traced();
            stacks.measures.extend(metrics.into_iter().zip(1..).map(|(metric, values)| Measure {
                name: metric.name(input),
                unit: Unit::of(input, metric).name(),
                accuracy: if traced {
                    accuracy(input, metric, exactness)
                } else {
                    "sampled".into()
                },
                traced,
                tree: index,
                values,
                calls: traced.then_some(0),
                samples: (!traced).then_some(0),
                metric,
            }));
        }
        stacks
    }

    /// Adds the trees that the measures were made from.
    pub fn add_trees(&mut self, input: &'a Input, trees: &[&'a CallTree], groups: &[Filter]) {
        self.trees = trees.iter().map(|tree| self.page_tree(input, tree, groups)).collect();
    }

    /// The first column has the calls or the samples, and each further one a measure.
    fn page_tree(&mut self, input: &'a Input, tree: &'a CallTree, groups: &[Filter]) -> PageTree {
        let mut ids = vec![None; tree.functions.count()];
        let metrics = metrics_of(tree);
        let columns = vec![Vec::new(); 1 + metrics.len()];
        let mut page_tree = PageTree { columns, ..PageTree::default() };
        let mut last_scope = None;
        // `None` is the frame that is put below the nodes whose callers are unknown.
        let mut ahead: Vec<(Option<NodeId>, usize)> = Vec::new();
        let queue = |ahead: &mut Vec<_>, children: &[NodeId], depth: usize| {
            let those = |is_cut: bool| {
                children.iter().rev().filter(move |&&id| (tree[id].link == Link::Unknown) == is_cut)
            };
            ahead.extend(those(true).map(|&id| (Some(id), depth + 1)));
            ahead.extend(those(true).next().map(|_| (None, depth)));
            ahead.extend(those(false).map(|&id| (Some(id), depth)));
        };
        queue(&mut ahead, &tree.roots, 0);
        while let Some((id, depth)) = ahead.pop() {
            let Some(id) = id else {
                page_tree.add_node(depth, UNKNOWN_CALLER);
                continue;
            };
            let node = &tree[id];
            let function = *ids[node.function.0 as usize]
                .get_or_insert_with(|| self.function_id(&tree.functions[node.function]));
            page_tree.add_node(depth, function);
            let first = page_tree.scope.len();
            for part in
                tree.parts_of(id).filter(|part| part.own != Cost::default() || part.calls > 0)
            {
                let known = last_scope.filter(|&(scope, _)| scope == part.scope);
                let scope =
                    known.map_or_else(|| self.scope_id(input, part.scope, groups), |it| it.1);
                last_scope = Some((part.scope, scope));
                // The CPUs of a cluster share a scope, and the parts of one CPU are together.
                let known = page_tree.scope[first..].iter().rposition(|&known| known == scope);
                let at = known.map_or_else(|| page_tree.add_part(scope), |at| first + at);
                let times = if tree.metric.is_traced() { part.calls } else { part.own.count };
                let values = [times].into_iter().chain(metrics.iter().map(|&it| part.own.of(it)));
                for (column, value) in page_tree.columns.iter_mut().zip(values) {
                    column[at] = column[at].saturating_add(value);
                }
            }
            queue(&mut ahead, &node.children, depth + 1);
        }
        page_tree
    }

    /// Returns the page's index of a function, which is the same in every tree.
    pub fn function_id(&mut self, function: &'a Function) -> usize {
        let start =
            function.symbol.as_ref().map(|symbol| symbol.start).filter(|_| !function.is_inlined());
        let identity = (function.name.as_str(), function.image, start, function.is_inlined());
        if let Some(&id) = self.function_ids.get(&identity) {
            return id;
        }
        let id = self.add_function(&function.name, &calls::label(function), &function.image_path);
        self.functions.inlined.extend(function.is_inlined().then_some(id));
        self.listed[id] = Some(ListedFunction { function, heat: 0.0 });
        self.function_ids.insert(identity, id);
        id
    }

    fn add_function(&mut self, name: &'a str, label: &str, image: &'a str) -> usize {
        let images = &mut self.images;
        let image = *self.image_ids.entry(image).or_insert_with(|| {
            images.push(image);
            images.len() - 1
        });
        self.functions.name.push(name);
        self.functions.label.push(Some(shortened(label)).filter(|it| it != name).map(Into::into));
        self.functions.image.push(image);
        self.listed.push(None);
        self.listed.len() - 1
    }

    fn scope_id(&mut self, input: &'a Input, scope: Scope, groups: &[Filter]) -> usize {
        let cluster = input.cluster_of(scope.cpu);
        *self.scope_ids.entry((scope.thread, cluster)).or_insert_with(|| {
            let thread = scope.thread.map(|id| {
                *self.thread_ids.entry(id).or_insert_with(|| {
                    let thread = input.tasks.thread(id);
                    self.threads.push(PageThread {
                        pid: thread.pid,
                        tid: thread.tid,
                        name: &thread.name,
                    });
                    self.threads.len() - 1
                })
            });
            let group = groups.iter().position(|group| group.admits(input, scope)).unwrap_or(0);
            self.scopes.push(PageScope { thread, cluster, group });
            self.scopes.len() - 1
        })
    }

    /// Lists the metric of each measure.
    pub fn metrics(&self) -> Vec<Metric> {
        self.measures.iter().map(|measure| measure.metric).collect()
    }
}

/// Lists the metrics that a tree has counted.
fn metrics_of(tree: &CallTree) -> Vec<Metric> {
    use Metric::{Branches, Cycles, Instructions, OffCpu, Time, Wall};
    let mut metrics = match tree.metric.is_traced() {
        true => vec![Instructions, Cycles, Branches, Time, OffCpu, Wall],
        false => vec![tree.metric],
    };
    let whole = tree.total();
    metrics.retain(|&metric| whole.of(metric) > 0);
    metrics
}
