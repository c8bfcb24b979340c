//! What `coretrail dump --ranges` says was executed.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use crate::{RunExt, coretrail};

pub(super) enum Item {
    Range { start: u64, end: u64, thread: Option<u32> },
    Gap,
    TraceOn,
}

/// The ranges and gaps of each CPU, in order.
pub struct Decoded {
    pub(super) cpus: BTreeMap<usize, Vec<Item>>,
    notes: Vec<String>,
}

impl Decoded {
    /// Decodes a capture or a perf.data file from the board.
    #[track_caller]
    pub fn of(input: &Path) -> Self {
        Self::parse(&coretrail().arg("dump").arg(input).arg("--ranges").run().ok().stdout)
    }

    /// Reads the output of `dump --ranges`.
    pub fn parse(text: &str) -> Self {
        let mut decoded = Self { cpus: BTreeMap::new(), notes: Vec::new() };
        for line in text.lines() {
            let mut words = line.split(' ');
            let mut word =
                || words.next().unwrap_or_else(|| panic!("a column is missing in {line:?}"));
            let (source, item) = match word() {
                "#" => {
                    let source = word();
                    decoded.notes.push(line[source.len() + 3..].to_owned());
                    match word() {
                        "gap" => (source, Item::Gap),
                        "trace-on" => (source, Item::TraceOn),
                        _ => continue,
                    }
                }
                source => {
                    let [start, end] =
                        [word(), word()].map(|text| u64::from_str_radix(text, 16).unwrap());
                    assert_eq!(word().parse(), Ok((end - start) / 4), "{line}");
                    (source, Item::Range { start, end, thread: word().parse().ok() })
                }
            };
            decoded.cpus.entry(cpu_of(source)).or_default().push(item);
        }
        decoded
    }

    /// The threads that have a range.
    pub fn threads(&self) -> BTreeSet<Option<u32>> {
        let thread = |item: &Item| match item {
            Item::Range { thread, .. } => Some(*thread),
            Item::Gap | Item::TraceOn => None,
        };
        self.cpus.values().flatten().filter_map(thread).collect()
    }

    /// The rest of each note of one kind, such as `gap`, `cycles` or `exception`.
    pub fn notes<'a>(&'a self, kind: &'a str) -> impl Iterator<Item = &'a str> {
        self.notes.iter().filter_map(move |note| note.strip_prefix(kind)?.strip_prefix(' '))
    }
}

/// A source's name contains `cpu` and the CPU's number.
fn cpu_of(source: &str) -> usize {
    let number = source
        .split_once("cpu")
        .and_then(|(_, rest)| rest.split(|c: char| !c.is_ascii_digit()).next());
    number
        .and_then(|digits| digits.parse().ok())
        .unwrap_or_else(|| panic!("the source {source} names no CPU"))
}
