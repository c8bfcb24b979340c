//! Reads the ini files of a snapshot, in the forms in which debuggers write them and editors save
//! them.

use std::{
    fmt::Display,
    fs,
    path::{Path, PathBuf},
};

use coretrail_code::bytes::Bytes;
use coretrail_format::{
    Failure,
    text::{Count, Size},
};

use crate::trace_unit::number;

/// The most bytes that all ini files of a snapshot may have together. The file of a core with every
/// register takes about 50 KiB.
const MAX_TEXT: usize = 32 << 20;
/// The most devices that a snapshot may list, and also the most buffers.
const MAX_LISTED: usize = 4096;

pub(super) struct Ini {
    pub path: PathBuf,
    pub sections: Vec<IniSection>,
}

pub(super) struct IniSection {
    /// The section's name in lower case.
    pub name: String,
    pub line: usize,
    /// The entries in file order. A key may occur more than once.
    pub entries: Vec<IniEntry>,
}

pub(super) struct IniEntry {
    pub key: String,
    pub value: String,
    pub line: usize,
}

impl Ini {
    /// Reads one file. `read_so_far` is the total size of the snapshot's ini files so far, and is
    /// updated.
    pub fn read(path: &Path, read_so_far: &mut usize) -> Result<Self, Failure> {
        let bytes = Bytes::map(path).map_err(|error| Failure::file("read", path, &error))?;
        *read_so_far = read_so_far.saturating_add(bytes.len());
        if *read_so_far > MAX_TEXT {
            let path = path.display();
            let limit = Size(MAX_TEXT as u64);
            let cause = format!("{path}: with this file, the snapshot's ini files exceed {limit}");
            return Err(Failure::new(cause, "check that it is an ini file, and not a memory dump"));
        }
        let mut ini = Self { path: path.into(), sections: Vec::new() };
        let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
        for (line, text) in (1..).zip(text.replace("\r\n", "\n").split(['\n', '\r'])) {
            let text =
                without_comment(text).trim_matches(|c: char| c.is_whitespace() || c == '\x1a');
            if let Some(name) = text.strip_prefix('[').and_then(|text| text.strip_suffix(']')) {
                ini.sections.push(IniSection {
                    name: name.trim().to_lowercase(),
                    line,
                    entries: Vec::new(),
                });
            } else if let Some((key, value)) = text.split_once('=')
                && let Some(section) = ini.sections.last_mut()
            {
                let value = value.trim().trim_matches(['"', '\'']).into();
                section.entries.push(IniEntry { key: key.trim().into(), value, line });
            } else if !text.is_empty() {
                let shown: String = text.chars().take(60).collect();
                let cause = format!("`{shown}` is neither a [section] nor a key=value under one");
                return Err(ini.fault(line, cause, "fix the line, or start it with `;`"));
            }
        }
        Ok(ini)
    }

    /// Lists the entries of every section with this name.
    pub fn entries(&self, name: &str) -> impl Iterator<Item = &IniEntry> {
        let named = move |section: &&IniSection| section.name.eq_ignore_ascii_case(name);
        self.sections.iter().filter(named).flat_map(|section| &section.entries)
    }

    pub fn get(&self, section: &str, key: &str) -> Option<&IniEntry> {
        self.entries(section).filter(|entry| entry.is(key)).last()
    }

    pub fn require(&self, section: &str, key: &str) -> Result<&IniEntry, Failure> {
        self.get(section, key).ok_or_else(|| {
            let found = self.sections.iter().find(|found| found.name.eq_ignore_ascii_case(section));
            self.lacks(found.map_or(1, |found| found.line), section, key)
        })
    }

    /// Returns the comma-separated items of all `entries`. `what` says what the items are, for the
    /// message if there are too many.
    pub fn listed<'a>(
        &self,
        entries: impl IntoIterator<Item = &'a IniEntry>,
        what: &str,
    ) -> Result<Vec<&'a str>, Failure> {
        let mut items = Vec::new();
        for entry in entries {
            items.extend(entry.list().take(MAX_LISTED + 1));
            if items.len() > MAX_LISTED {
                let cause = format!("there are more than {} {what}", Count(MAX_LISTED as u64));
                return Err(self.fault(entry.line, cause, "list only those that the trace needs"));
            }
        }
        Ok(items)
    }

    pub fn lacks(&self, line: usize, section: &str, key: &str) -> Failure {
        self.fault(
            line,
            format!("[{section}] has no `{key}`"),
            "add it, or save the snapshot again",
        )
    }

    pub fn number(&self, entry: &IniEntry) -> Result<u64, Failure> {
        number(entry.value.trim_end_matches(',')).ok_or_else(|| {
            let cause = format!("{} is `{}`, which is not a number", entry.key, entry.value);
            self.fault(
                entry.line,
                cause,
                "write hexadecimal with 0x, and decimal with no leading 0",
            )
        })
    }

    pub fn fault(&self, line: usize, cause: impl Display, remedy: &str) -> Failure {
        Failure::new(format!("{}:{line}: {cause}", self.path.display()), remedy)
    }
}

impl IniSection {
    pub fn get(&self, key: &str) -> Option<&IniEntry> {
        self.entries.iter().rfind(|entry| entry.is(key))
    }
}

impl IniEntry {
    /// Returns the key without the remark in parentheses that it has in `TRCIDR0(id:0x78)`.
    pub fn name(&self) -> &str {
        self.key.split('(').next().unwrap_or_default().trim()
    }

    pub fn is(&self, key: &str) -> bool {
        self.name().eq_ignore_ascii_case(key) && !self.value.is_empty()
    }

    pub fn list(&self) -> impl Iterator<Item = &str> {
        let items = self.value.split(',').map(|item| item.trim().trim_matches(['"', '\'']));
        items.filter(|item| !item.is_empty())
    }
}

/// Removes a comment from the end of a line. `#` also occurs in names, so it starts a comment only
/// at the start of a word.
fn without_comment(line: &str) -> &str {
    let starts = |&(at, mark): &(usize, &str)| {
        mark == ";" || line[..at].chars().next_back().is_none_or(char::is_whitespace)
    };
    line.match_indices([';', '#']).find(starts).map_or(line, |(at, _)| &line[..at])
}

/// Finds the file that a snapshot in `folder` refers to as `name`. The name may have been written
/// on Windows, with backslashes and in another letter case.
pub(super) fn locate(folder: &Path, name: &str) -> Option<PathBuf> {
    let name = name.replace('\\', "/");
    let step = |at: PathBuf, part: &str| {
        if at.join(part).exists() {
            return Some(at.join(part));
        }
        let same = |entry: &fs::DirEntry| {
            entry.file_name().to_string_lossy().to_lowercase() == part.to_lowercase()
        };
        Some(fs::read_dir(at).ok()?.flatten().find(same)?.path())
    };
    let plain = folder.join(&name);
    let parts: Vec<&str> = name.split('/').filter(|part| !part.is_empty()).collect();
    // An absolute path dates from before the folder was moved, so each of its endings is tried
    // inside the folder.
    let tails = if name.starts_with('/') || name.contains(":/") { parts.len() } else { 1 };
    let found = |skip| parts[skip..].iter().try_fold(folder.to_owned(), |at, part| step(at, part));
    if plain.exists() { Some(plain) } else { (0..tails).find_map(found) }
}
