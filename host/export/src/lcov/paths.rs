//! Chooses the source files that a tracefile covers.

/// Rust links its standard library, and its own copy of musl, into a program with their line
/// tables. They have these paths, which do not exist on the host.
const TOOLCHAIN: [&str; 5] = [
    "/rustc/",
    "/rust/deps/",
    "/checkout/library/",
    "/checkout/src/llvm-project/",
    "/build/musl-cross-make/",
];
/// If the library's sources are installed, its generic functions have paths below this folder.
const INSTALLED_SOURCES: &str = "/lib/rustlib/src/";

/// Selects source files by patterns. A pattern matches any part of a path, and `*` in it stands for
/// any text.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SourceFilter {
    /// A file must match one of these. If there is none, every file passes except those of Rust's
    /// standard library.
    pub include: Vec<String>,
    /// A file must match none of these.
    pub exclude: Vec<String>,
}

impl SourceFilter {
    pub(super) fn admits(&self, path: &str) -> bool {
        let matches = |pattern: &String| {
            let mut parts = pattern.split('*');
            parts.try_fold(path, |rest, part| Some(rest.split_once(part)?.1)).is_some()
        };
        let is_included = match self.include.is_empty() {
            true => {
                !path.contains(INSTALLED_SOURCES)
                    && !TOOLCHAIN.iter().any(|folder| path.starts_with(folder))
            }
            false => self.include.iter().any(matches),
        };
        is_included && !self.exclude.iter().any(matches)
    }
}

/// Removes `.` and `..` from a path, so that a header that was included from several folders has
/// one name.
pub(super) fn without_dots(path: &str) -> String {
    let mut parts = Vec::new();
    for part in path.split('/') {
        match part {
            "." if !parts.is_empty() => {}
            ".." if parts.last().is_some_and(|last| !["", ".", ".."].contains(last)) => {
                _ = parts.pop()
            }
            _ => parts.push(part),
        }
    }
    parts.join("/")
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_header_has_one_path() {
        let paths = ["/p/o1/../src/../inc/h.h", "/p/o2/./../inc/h.h", "../../h.h", "./a/../h.h"];
        let expected = ["/p/inc/h.h", "/p/inc/h.h", "../../h.h", "./h.h"];
        assert_eq!(paths.map(super::without_dots), expected);
    }

    #[test]
    fn patterns_match_any_part_of_a_path() {
        let paths = ["/p/src/a.rs", "/p/tests/a.rs", "/rustc/1234/library/core/src/b.rs"];
        let admitted = |include: &[&str], exclude: &[&str]| {
            let [include, exclude] =
                [include, exclude].map(|it| it.iter().map(|&s| s.into()).collect());
            let filter = super::SourceFilter { include, exclude };
            paths.map(|path| filter.admits(path))
        };
        assert_eq!(admitted(&[], &[]), [true, true, false]);
        assert_eq!(admitted(&["src/*.rs"], &[]), [true, false, true]);
        assert_eq!(admitted(&["*"], &["/tests/"]), [true, false, true]);
    }
}
