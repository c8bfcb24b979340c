//! Demangles symbol names, and recognizes special kinds of function by their names.

mod outline;
mod short;

use std::{borrow::Cow, fmt};

pub use short::{is_form_of, shortened};

/// The kind of code that a symbol names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum SymbolKind {
    /// An ordinary function.
    Function,
    /// A PLT stub such as `puts@plt`, or the dynamic resolver's stub, `.plt`.
    Plt,
    /// A stub that the linker added for a branch whose target is out of range.
    Veneer,
    /// A rarely run part that the compiler split from a function.
    Cold,
    /// A function without a symbol, whose bounds come from an unwind table.
    Unnamed,
    /// A function without a symbol or exact bounds. It lasts until the next known start of a
    /// function, so it can include others that nothing is known to call.
    Estimated,
    /// The copies of a function that the compiler placed inside other functions. DWARF describes
    /// them, and no symbol has this kind.
    Inlined,
}

impl SymbolKind {
    /// Returns whether the code has a real name, and not one that was made from its offset.
    pub fn is_named(self) -> bool {
        !matches!(self, Self::Unnamed | Self::Estimated)
    }
}

/// The longest demangled name. A mangled name can refer to its own parts, so every few bytes of it
/// can double the length of the result.
const MAX_DEMANGLED: usize = 1 << 20;

/// Returns a C++ or Rust name as it is written in the source. Any other name is returned unchanged.
pub fn demangle(name: &str) -> Cow<'_, str> {
    // What follows `@` is `plt` or a version.
    match name.split_once('@').filter(|_| name.starts_with('_')) {
        Some((symbol, suffix)) => format!("{}@{suffix}", demangle_whole(symbol)).into(),
        None => demangle_whole(name),
    }
}

fn demangle_whole(name: &str) -> Cow<'_, str> {
    // Android's dynamic linker adds this prefix to its own symbols.
    if let Some(inner) = name.strip_prefix("__dl_") {
        return format!("[linker]{}", demangle_plain(inner)).into();
    }
    demangle_plain(name)
}

fn demangle_plain(name: &str) -> Cow<'_, str> {
    // Names in Rust's older mangling scheme are valid C++ names too. Only the hash at their end
    // tells them apart.
    let is_rust = name.starts_with("_R") || name.starts_with("_ZN") && name.contains("17h");
    if is_rust && let Ok(rust) = rustc_demangle::try_demangle(name) {
        return format!("{rust:#}").into();
    }
    // Clang's control-flow integrity appends a hash.
    let is_hash =
        |text: &str| text.len() == 32 && text.bytes().all(|byte| byte.is_ascii_hexdigit());
    let name =
        name.rsplit_once('$').filter(|(_, hash)| is_hash(hash)).map_or(name, |(name, _)| name);
    if !name.starts_with("_Z") && !name.starts_with("___Z") {
        return name.into();
    }
    demangle_cpp(name).or_else(|| qualified_name(name)).map_or(name.into(), Cow::from)
}

fn demangle_cpp(name: &str) -> Option<String> {
    let options = cpp_demangle::DemangleOptions::new().no_return_type();
    let mut text = Bounded(String::new());
    cpp_demangle::Symbol::new(name).ok()?.structured_demangle(&mut text, &options).ok()?;
    Some(text.0)
}

/// Returns the name of a C++ function whose symbol cannot be demangled as a whole. It has `...`
/// for its parameters, and also for its template arguments unless those can be demangled.
fn qualified_name(symbol: &str) -> Option<String> {
    let (symbol, clone) = symbol.split_at(symbol.find('.').unwrap_or(symbol.len()));
    let name = outline::simpler_symbols(symbol).iter().find_map(|simple| {
        // The demangler knows a constructor only as a function, so each gets an empty list.
        let function = demangle_cpp(&format!("{simple}v"));
        let parts = function.as_deref().and_then(|function| function.rsplit_once("()"));
        parts.map(|(name, rest)| format!("{name}(...){rest}")).or_else(|| demangle_cpp(simple))
    })?;
    Some(if clone.is_empty() { name } else { format!("{name} [clone {clone}]") })
}

/// A string that refuses to grow beyond `MAX_DEMANGLED`.
struct Bounded(String);

impl fmt::Write for Bounded {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        if self.0.len() + text.len() > MAX_DEMANGLED {
            return Err(fmt::Error);
        }
        self.0.write_str(text)
    }
}

/// Returns the function that `name.cold` or `name.cold.1` was split from.
pub(super) fn hot_part(name: &str) -> Option<&str> {
    let unnumbered = name.trim_end_matches(|it: char| it.is_ascii_digit());
    name.strip_suffix(".cold").or_else(|| unnumbered.strip_suffix(".cold."))
}

pub(super) fn kind(name: &str) -> SymbolKind {
    let starts = |prefixes: &[&str]| prefixes.iter().any(|prefix| name.starts_with(prefix));
    let ends = |suffixes: &[&str]| suffixes.iter().any(|suffix| name.ends_with(suffix));
    let gnu = starts(&["__"]) && ends(&["_veneer", "_from_thumb", "_from_arm"]);
    let lld = starts(&["__AArch64", "__ARM", "__Thumb"]) && name.contains("Thunk_");
    if ends(&["@plt"]) || name == ".plt" {
        SymbolKind::Plt
    } else if gnu || lld || starts(&["e843419@", "__CortexA53843419_"]) {
        SymbolKind::Veneer
    } else if hot_part(name).is_some() {
        SymbolKind::Cold
    } else {
        SymbolKind::Function
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_read_as_their_source() {
        assert_eq!(demangle("_ZN3art6Thread3RunEv"), "art::Thread::Run()");
        assert_eq!(demangle("_Znwm@plt"), "operator new(unsigned long)@plt");
        assert_eq!(demangle("_ZN4core3fmt5write17h0123456789abcdefE"), "core::fmt::write");
        assert_eq!(demangle("_RNvCs1234_4demo4main"), "demo::main");
        assert_eq!(demangle("_Z1fv$09bf97eb2c0d684adb6d215f7005036e"), "f()");
        assert_eq!(demangle("f"), "f");
    }

    #[test]
    fn a_name_that_doubles_again_and_again_loses_its_parameters() {
        // Each parameter is a template whose two arguments are the previous parameter.
        let name = |doublings: u32| {
            let twice = |number| format!("S_IS{0}_S{0}_E", char::from_digit(number, 36).unwrap());
            format!("_Z1f1aIiiE{}", (0..doublings).map(twice).collect::<String>().to_uppercase())
        };
        assert_eq!(demangle(&name(1)), "f(a<int, int>, a<a<int, int>, a<int, int> >)");
        assert_eq!(demangle(&name(30)), "f(...)");
    }

    #[test]
    fn a_name_that_the_demangler_cannot_read_is_reduced() {
        let destructor = "_ZN5UnionIJiEED2EvQoontu7trivialT_Entu7trivialNS_IJDpT0_EEEE";
        assert_eq!(demangle(destructor), "Union<int>::~Union(...)");
        assert_eq!(demangle("_ZN1a1fIiEEv?.cold"), "a::f<int>(...) [clone .cold]");
        assert_eq!(demangle("_Z1fv@GLIBCXX_3.4"), "f()@GLIBCXX_3.4");
        assert_eq!(demangle("_Z9short"), "_Z9short");
    }

    #[test]
    fn kinds_come_from_names() {
        assert_eq!(kind("main.cold.12"), SymbolKind::Cold);
        assert_eq!(kind("main.colder"), SymbolKind::Function);
        assert_eq!(kind("__far_veneer"), SymbolKind::Veneer);
        assert_eq!(kind("__AArch64ADRPThunk_far"), SymbolKind::Veneer);
    }
}
