//! Gives a function a name that stays the same from one build to the next.

use crate::profile::Function;

/// Compilers append these words, usually with a number, to the name of a function that they split.
const PARTS: [&str; 2] = ["cold", "part"];
/// They append these to the name of a copy, or of a local function that they made global.
const COPIES: [&str; 12] = [
    "llvm",
    "__uniq",
    "lto_priv",
    "constprop",
    "isra",
    "clone",
    "localalias",
    "specialized",
    "argprom",
    "argelim",
    "cfi",
    "org",
];

/// The name by which a function is matched with those of another build.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct StableName {
    pub name: String,
    /// Whether this is a part that was split from the function. Entering it is not a call.
    pub is_part: bool,
}

impl StableName {
    pub fn of(function: &Function) -> Self {
        match function.is_named() {
            true => Self::parse(&function.name),
            // Offsets move from build to build, so code without symbols is matched by its image.
            false => {
                Self { name: format!("[unknown] in {}", function.image_name()), is_part: false }
            }
        }
    }

    /// Removes compilers' suffixes and Rust's hash from a demangled name.
    pub fn parse(mut name: &str) -> Self {
        let mut is_part = false;
        while let Some((stem, suffix)) = split_suffix(name).filter(|(stem, _)| !stem.is_empty()) {
            is_part |= suffix.split('.').any(|word| PARTS.contains(&word));
            name = stem;
        }
        Self { name: name.into(), is_part }
    }
}

fn split_suffix(name: &str) -> Option<(&str, &str)> {
    // This is how a demangled C++ name shows its suffix.
    if let Some(split) = name.strip_suffix(']').and_then(|name| name.rsplit_once(" [clone ")) {
        return Some(split);
    }
    let is_hash = |text: &str| text.len() == 16 && text.bytes().all(|it| it.is_ascii_hexdigit());
    if let Some(split) = name.rsplit_once("::h").filter(|(_, hash)| is_hash(hash)) {
        return Some(split);
    }
    let (stem, last) = name.rsplit_once('.')?;
    let is_number = !last.is_empty() && last.bytes().all(|byte| byte.is_ascii_digit());
    let is_llvm_hash = stem.ends_with(".llvm") && last.bytes().all(|it| it.is_ascii_hexdigit());
    // A name from Go or Java has dots of its own, so a word such as `clone` needs its number.
    let is_word = |word| PARTS.contains(&word) || COPIES.contains(&word);
    match stem.rsplit_once('.') {
        Some((stem, word)) if (is_number || is_llvm_hash) && is_word(word) => Some((stem, word)),
        // A name with a space is a label, such as that of a library with its version.
        _ if is_number && !stem.contains(' ') && !stem.contains(".so") => Some((stem, last)),
        _ => ["cold", "localalias", "cfi", "argprom", "argelim"]
            .contains(&last)
            .then_some((stem, last)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn suffixes_and_hashes_are_not_part_of_a_name() {
        for (name, stable, is_part) in [
            ("hot.llvm.10238572385723857", "hot", false),
            ("hot.__uniq.3343.llvm.12AB", "hot", false),
            ("hot.constprop.0.isra.0", "hot", false),
            ("hot.lto_priv.0.cold", "hot", true),
            ("hot.part.3", "hot", true),
            ("hot.12", "hot", false),
            ("A::f(int) [clone .isra.0] [clone .cold]", "A::f(int)", true),
            ("demo::main::h0123456789abcdef", "demo::main", false),
            ("demo::hash", "demo::hash", false),
            ("java.lang.Object.clone", "java.lang.Object.clone", false),
            ("main.main", "main.main", false),
            (".plt", ".plt", false),
        ] {
            assert_eq!(StableName::parse(name), StableName { name: stable.into(), is_part });
        }
    }
}
