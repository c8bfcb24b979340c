//! Merges the call trees of two builds by the stable names of their functions.

use std::collections::{BTreeMap, HashMap};

use super::identity::StableName;
use crate::calls::{CallTree, Link};

/// The index of the baseline in the arrays that hold a value for each side.
pub(super) const BEFORE: usize = 0;
/// The index of the other side.
pub(super) const AFTER: usize = 1;

/// One chain of calls, with what its last function cost on each side.
#[derive(Debug)]
pub struct CallPath {
    /// The index of the last function in [`CallPaths::names`].
    pub name: usize,
    /// The index of the path without the last function. It is lower than this path's own.
    pub parent: Option<usize>,
    /// The cost of the last function itself.
    pub own: [u64; 2],
    /// How often it was entered.
    pub calls: [u64; 2],
    pub(super) instructions: [u64; 2],
}

/// The call paths of both sides.
#[derive(Debug, Default)]
pub struct CallPaths {
    /// The stable names of the functions.
    pub names: Vec<String>,
    /// The paths, each after its parent.
    pub list: Vec<CallPath>,
    name_ids: HashMap<String, usize>,
    ids: HashMap<(Option<usize>, usize), usize>,
}

impl CallPaths {
    /// Adds the tree of one side. With `below`, it adds only the calls of that function and what
    /// ran inside them.
    pub(super) fn add(&mut self, side: usize, tree: &CallTree, below: Option<&str>) {
        let functions = tree.functions.iter().map(|(_, function)| {
            let StableName { name, is_part } = StableName::of(function);
            let is_start = below.is_none_or(|wanted| is_named(&name, wanted));
            (self.name_id(name), is_part, is_start)
        });
        let functions: Vec<_> = functions.collect();
        let mut paths: Vec<Option<usize>> = Vec::new();
        for (_, node) in tree.nodes() {
            let (name, is_part, is_start) = functions[node.function.0 as usize];
            let parent = node.parent.and_then(|parent| paths[parent.0 as usize]);
            let is_same_call = |&parent: &usize| {
                self.list[parent].name == name && (is_part || node.link == Link::Jump)
            };
            let id = match parent.filter(is_same_call) {
                Some(parent) => Some(parent),
                None => (parent.is_some() || is_start).then(|| self.path_id(parent, name)),
            };
            if let Some(path) = id.map(|id| &mut self.list[id]) {
                path.own[side] = path.own[side].saturating_add(node.own.weight);
                path.instructions[side] += node.own.count;
                path.calls[side] += if is_part { 0 } else { node.calls };
            }
            paths.push(id);
        }
    }

    fn name_id(&mut self, name: String) -> usize {
        *self.name_ids.entry(name).or_insert_with_key(|name| {
            self.names.push(name.clone());
            self.names.len() - 1
        })
    }

    fn path_id(&mut self, parent: Option<usize>, name: usize) -> usize {
        *self.ids.entry((parent, name)).or_insert_with(|| {
            self.list.push(CallPath {
                name,
                parent,
                own: [0; 2],
                calls: [0; 2],
                instructions: [0; 2],
            });
            self.list.len() - 1
        })
    }

    pub(super) fn name(&self, path: &CallPath) -> &str {
        &self.names[path.name]
    }

    /// Lists the paths that lead to `path`, from its caller outward.
    pub(super) fn callers<'a>(
        &'a self,
        path: &CallPath,
    ) -> impl Iterator<Item = &'a CallPath> + use<'a> {
        let caller = |path: &CallPath| Some(&self.list[path.parent?]);
        std::iter::successors(caller(path), move |path| caller(path))
    }

    /// Returns the cost of each function together with what it called. Recursion counts once.
    pub(super) fn totals(&self) -> BTreeMap<&str, [u64; 2]> {
        let mut inclusive: Vec<[u64; 2]> = self.list.iter().map(|path| path.own).collect();
        let mut totals = BTreeMap::<&str, [u64; 2]>::new();
        let add = |sum: [u64; 2], more: [u64; 2]| [0, 1].map(|at| sum[at].saturating_add(more[at]));
        for (index, path) in self.list.iter().enumerate().rev() {
            if let Some(parent) = path.parent {
                inclusive[parent] = add(inclusive[parent], inclusive[index]);
            }
            if self.callers(path).all(|caller| caller.name != path.name) {
                let total = totals.entry(self.name(path)).or_default();
                *total = add(*total, inclusive[index]);
            }
        }
        totals
    }
}

/// Returns whether a user's `wanted` name, with or without parameters, means the function `name`.
pub(super) fn is_named(name: &str, wanted: &str) -> bool {
    coretrail_code::symbols::is_form_of(wanted, name)
}
