//! Folded stacks, as flame graph tools read them.

use std::io::{self, Write};

use coretrail_analysis::calls::{CallTree, Link, Visit};

/// A line for each stack: its frames from the outermost, then its instructions or its periods.
pub fn folded(tree: &CallTree, out: &mut impl Write) -> io::Result<()> {
    // The format cannot escape its separator, which Rust's array types contain.
    let name = |(_, function)| super::label(function).replace(';', ":");
    let names: Vec<String> = tree.functions.iter().map(name).collect();
    let (mut line, mut lengths) = (String::new(), Vec::new());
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
