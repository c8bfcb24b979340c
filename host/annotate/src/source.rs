//! Reads source files from the host's disk.

use std::path::{Component, Path, PathBuf};

use coretrail_code::bytes::Bytes;

/// Only files with these extensions are read. The path comes from an input, which may be untrusted,
/// and the text can end up in a report that is shared with others.
const EXTENSIONS: [&str; 24] = [
    "asm", "c", "c++", "cc", "cpp", "cxx", "d", "f", "f90", "go", "h", "h++", "hh", "hpp", "hxx",
    "inc", "inl", "m", "mm", "rs", "s", "swift", "tcc", "zig",
];

/// Returns the lines of `file`, or no lines if it is not found. Each of `dirs` is tried with the
/// whole path and then with shorter and shorter ends of it. The path itself is tried last.
pub(crate) fn read(file: &str, dirs: &[PathBuf]) -> Vec<String> {
    let path = Path::new(file);
    let extension = path.extension().map(|extension| extension.to_string_lossy().to_lowercase());
    if !extension.is_some_and(|extension| EXTENSIONS.contains(&extension.as_str())) {
        return Vec::new();
    }
    let parts: Vec<Component<'_>> =
        path.components().filter(|part| matches!(part, Component::Normal(_))).collect();
    let tails = || (0..parts.len()).map(|skip| parts[skip..].iter().collect::<PathBuf>());
    let moved = dirs.iter().flat_map(|dir| tails().map(|tail| dir.join(tail)));
    let Some(bytes) = moved.chain([path.into()]).find_map(|path| Bytes::map(&path).ok()) else {
        return Vec::new();
    };
    String::from_utf8_lossy(&bytes).lines().map(|line| line.replace('\t', "    ")).collect()
}
