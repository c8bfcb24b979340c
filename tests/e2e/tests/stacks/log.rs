//! Reads `dump --calls`.

use std::path::Path;

use coretrail_e2e::*;

pub struct Frame {
    pub name: String,
    /// What the log says in brackets, such as `jump`.
    pub mark: String,
}

/// The entry to a function.
pub struct Entry {
    pub tid: u32,
    /// How many of its thread's instructions ran before.
    pub instruction: u64,
    /// Outermost first.
    pub stack: Vec<Frame>,
}

/// Every entry to `function`, and all the notes, such as `gap: lost`.
pub fn entries(capture: &Path, function: &str) -> (Vec<Entry>, Vec<String>) {
    let text = coretrail().arg("dump").arg(capture).arg("--calls").run().ok().stdout;
    let mut lines = text.lines();
    let columns = lines.next().unwrap().find("function").unwrap();
    let mut stacks = std::collections::HashMap::<u32, Vec<&str>>::new();
    let (mut tid, mut entries, mut notes) = (0, Vec::new(), Vec::new());
    for line in lines {
        if let Some(heading) = line.strip_prefix("# thread ") {
            tid = heading.split(' ').next().unwrap().parse().unwrap();
            continue;
        }
        let (indented, stack) = (&line[columns..], stacks.entry(tid).or_default());
        let call = indented.trim_start();
        if ["[gap", "[unwound", "[landing", "[system call"]
            .iter()
            .any(|note| call.starts_with(note))
        {
            notes.push(call.trim_matches(['[', ']']).to_owned());
            continue;
        }
        let deep = call.strip_prefix('(').and_then(|rest| rest.split_once(") "));
        let deep = deep.and_then(|(depth, call)| Some((depth.parse().ok()?, call)));
        let (depth, call) = deep.unwrap_or(((indented.len() - call.len()) / 2, call));
        // A stub has no line.
        stack.resize(depth, "stub");
        stack.push(call);
        if frame(call).name == function {
            let instruction = line[..12].trim().parse().unwrap();
            entries.push(Entry {
                tid,
                instruction,
                stack: stack.iter().copied().map(frame).collect(),
            });
        }
    }
    (entries, notes)
}

fn frame(text: &str) -> Frame {
    let marked = text.strip_suffix(']').and_then(|text| text.rsplit_once(" ["));
    let (name, mark) = marked.filter(|(_, mark)| !mark.starts_with("clone")).unwrap_or((text, ""));
    Frame { name: name.into(), mark: mark.into() }
}
