//! Shortens C++ and Rust names for text reports, and recognizes the shortened names again.

use std::borrow::Cow;

/// A name of at most this many bytes is shown whole.
const SHORT_ENOUGH: usize = 60;

/// Stands for what was left out.
const ELLIPSIS: &str = "...";

/// The steps in which a long name is shortened. Each gives the depth at which template arguments
/// are left out. All of them leave out the parameters.
const DEPTHS: [usize; 3] = [usize::MAX, 2, 1];

/// Returns a demangled name with as much left out as is needed to make it fit a line of a report.
/// The parameters go first, then nested template arguments, and then all template arguments.
pub fn shortened(name: &str) -> Cow<'_, str> {
    if name.len() <= SHORT_ENOUGH || !name.contains("::") && !name.contains('<') {
        return name.into();
    }
    let mut short = String::new();
    for depth in DEPTHS {
        short = abridged(name, depth);
        if short.len() <= SHORT_ENOUGH {
            break;
        }
    }
    short.into()
}

/// Returns whether `text` is the demangled `name`, whole or with its parameters or its template arguments
/// left out, either as [`shortened`] does it or without a trace.
pub fn is_form_of(text: &str, name: &str) -> bool {
    // All forms begin alike, which rules out nearly every name at once.
    let stem = &text[..text.find(['<', '(', ':']).unwrap_or(text.len())];
    text == name
        || name.starts_with(stem)
            && DEPTHS.into_iter().map(|depth| abridged(name, depth)).any(|short| {
                let call = short.rfind('(').map(|at| short.split_at(at));
                let call = call.filter(|(_, rest)| !rest.contains(['[', '@', ':']));
                let function = call.map_or(&*short, |(function, _)| function);
                let bare = function.replace("::<...>", "").replace("<...>", "");
                text == short || text == function || text == bare
            })
}

/// Leaves out the parameters of `name`, and the template arguments from `depth` inward.
fn abridged(name: &str, depth: usize) -> String {
    let mut short = String::new();
    let mut open = 0;
    let mut rest = name;
    while let Some(first) = rest.chars().next() {
        // Rust's `<T as Trait>` and C++'s `(anonymous namespace)` do not follow a name.
        let follows_name = short.ends_with(|last: char| !" :(<,".contains(last))
            || short.trim_end_matches([' ', '<', ',']).ends_with("operator");
        let is_turbofish = short.ends_with("::") && first == '<' && !rest.starts_with("<impl ");
        let is_left_out = match first {
            '(' => follows_name && open == 0,
            '<' => (follows_name || is_turbofish) && open + 1 >= depth,
            _ => false,
        };
        let mut len = token_len(rest);
        match is_left_out.then(|| group_len(rest)) {
            // The brackets do not match, so this is not a C++ or Rust name.
            Some(None) => return name.into(),
            Some(Some(whole)) => {
                len = whole;
                let inside = if len > 2 { ELLIPSIS } else { "" };
                short.extend([&rest[..1], inside, &rest[len - 1..len]]);
            }
            None => {
                match &rest[..len] {
                    "<" => open += 1,
                    ">" => open = open.saturating_sub(1),
                    _ => {}
                }
                short += &rest[..len];
            }
        }
        rest = &rest[len..];
    }
    short
}

/// Returns the length of the first token. The brackets in an operator's name are part of it.
fn token_len(text: &str) -> usize {
    const OPERATORS: [&str; 12] =
        ["<=>", "<<=", ">>=", "->*", "<<", ">>", "<=", ">=", "->", "()", "<", ">"];
    match text.strip_prefix("operator") {
        Some(rest) => {
            let symbol = OPERATORS.iter().find(|&&symbol| rest.starts_with(symbol));
            let symbol = symbol.map_or(0, |symbol| symbol.len());
            "operator".len() + symbol
        }
        None if text.starts_with("->") => 2,
        None => text.chars().next().map_or(0, char::len_utf8),
    }
}

/// Returns the length of the brackets that `text` begins with, and of what is between them.
fn group_len(text: &str) -> Option<usize> {
    let is_angled = text.starts_with('<');
    let mut parentheses = 0_usize;
    let mut angles = 0_usize;
    let mut len = 0;
    while len < text.len() {
        let token = &text[len..len + token_len(&text[len..])];
        len += token.len();
        // Within parentheses, `<` and `>` can be comparisons.
        match token {
            "(" => parentheses += 1,
            ")" => parentheses = parentheses.checked_sub(1)?,
            "<" if is_angled && parentheses == 0 => angles += 1,
            ">" if is_angled && parentheses == 0 => angles = angles.checked_sub(1)?,
            _ => {}
        }
        if parentheses == 0 && angles == 0 {
            return Some(len);
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    const STRING: &str = "std::basic_string<char, std::char_traits<char>, std::allocator<char> >";

    #[test]
    fn a_long_name_loses_no_more_than_is_needed() {
        let cases = [
            ("art::Thread::Run(int) const", "art::Thread::Run(int) const"),
            ("parse<int>($) [clone .cold]", "parse<int>(...) [clone .cold]"),
            ("std::vector<$>::clear()", "std::vector<std::basic_string<...>>::clear()"),
            ("std::map<$, $, $>::operator[]($&&)", "std::map<...>::operator[](...)"),
            ("operator<< <int>(std::ostream&, $)@plt", "operator<< <int>(...)@plt"),
            (
                "(anonymous namespace)::Less::operator()($)",
                "(anonymous namespace)::Less::operator()(...)",
            ),
            (
                "f($)::{lambda(int)#1}::operator()(int) const",
                "f(...)::{lambda(...)#1}::operator()(...) const",
            ),
            (
                "<alloc::vec::Vec<alloc::boxed::Box<dyn Fn() -> u8>> as core::ops::Drop>::drop",
                "<alloc::vec::Vec<...> as core::ops::Drop>::drop",
            ),
            (
                "core::ptr::drop_in_place::<std::collections::HashMap<alloc::string::String, u8>>",
                "core::ptr::drop_in_place::<std::collections::HashMap<...>>",
            ),
        ];
        for (name, short) in cases {
            let name = name.replace('$', STRING);
            assert_eq!(shortened(&name), short);
            assert!(is_form_of(short, &name), "{short}");
        }
    }

    #[test]
    fn a_name_is_recognized_without_its_parameters_or_template_arguments() {
        let name = "std::vector<int>::size() const";
        for text in ["std::vector<int>::size", "std::vector::size", "std::vector<...>::size"] {
            assert!(is_form_of(text, name), "{text}");
        }
        assert!(!is_form_of("std::vector<long>::size", name) && !is_form_of("std::vector", name));
        assert!(!is_form_of("f", "f(int) [clone .cold]") && !is_form_of("f", "f(int)@plt"));
    }
}
