//! Writes folded stacks, which flame graph tools read.

use std::io::{self, Write};

use coretrail_analysis::calls::{CallTree, Link, Visit};

use super::naming::label;

/// Writes one line for each stack. A line lists the functions from the outermost inwards, and ends
/// with the count of the tree's metric.
pub fn folded(tree: &CallTree, out: &mut impl Write) -> io::Result<()> {
    // The format has no way to escape its separator, which appears in the names of Rust's array
    // types.
    let name = |(_, function)| label(function).replace(';', ":");
    let names: Vec<String> = tree.functions.iter().map(name).collect();
    let mut line = String::new();
    let mut lengths = Vec::new();
    for visit in tree.walk() {
        let Visit::Enter(id) = visit else {
            line.truncate(lengths.pop().unwrap_or(0));
            continue;
        };
        let node = &tree[id];
        lengths.push(line.len());
        if node.link == Link::Unknown {
            line.extend([CallTree::UNKNOWN_CALLER, ";"]);
        }
        line += &names[node.function.0 as usize];
        if node.own.weight > 0 {
            writeln!(out, "{line} {}", node.own.weight)?;
        }
        line.push(';');
    }
    Ok(())
}
