//! perf's event syntax, before any name is looked up.

use coretrail_format::Failure;

/// One event as it was written.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct EventSpec<'a> {
    /// Events in one pair of braces share a group; every other event has its own.
    pub group: u32,
    /// Everything but the modifiers.
    pub body: &'a str,
    /// An event, a tracepoint, or the PMU before the slashes.
    pub head: &'a str,
    /// What stands between the slashes.
    pub terms: Option<&'a str>,
    /// The event's own modifiers, followed by those of its group.
    pub modifiers: String,
}

const MODIFIERS: &str = "ukhpDGHI";

/// An event's name in reports.
pub fn name(body: &str, modifiers: &str) -> String {
    let bare = modifiers.is_empty() || body.ends_with('/');
    format!("{body}{}{modifiers}", if bare { "" } else { ":" })
}

/// Parses the values of every `-e`.
pub fn parse(lists: &[String]) -> Result<Vec<EventSpec<'_>>, Failure> {
    let mut events = Vec::new();
    let mut group = 0;
    for list in lists {
        for item in split(list)? {
            let (members, shared) = match item.strip_prefix('{').and_then(|s| s.split_once('}')) {
                Some((members, "")) => (split(members)?, ""),
                Some((members, rest)) => (split(members)?, modifiers(item, rest)?),
                None => (vec![item], ""),
            };
            for member in members {
                events.push(event(member, group, shared)?);
            }
            group += 1;
        }
    }
    Ok(events)
}

fn malformed(text: &str, fault: &str) -> Failure {
    Failure::usage(
        format!("cannot read the event `{text}`: {fault}"),
        "write NAME[:uk], PMU/TERM=VALUE/, rHEX or SUBSYSTEM:TRACEPOINT, with commas between \
         events and braces around a group",
    )
}

/// Cuts at the commas that lie outside braces and slashes.
fn split(list: &str) -> Result<Vec<&str>, Failure> {
    let mut items = Vec::new();
    let mut start = 0;
    let mut braces = false;
    let mut slashes = false;
    for (at, byte) in list.bytes().enumerate() {
        match byte {
            b'/' => slashes = !slashes,
            b'{' if braces => return Err(malformed(list, "groups do not nest")),
            b'}' if !braces => return Err(malformed(list, "a `}` has no `{`")),
            b'{' | b'}' => braces = !braces,
            b',' if !braces && !slashes => {
                items.push(list[start..at].trim());
                start = at + 1;
            }
            _ => {}
        }
    }
    items.push(list[start..].trim());
    if slashes {
        Err(malformed(list, "its terms lack their closing `/`"))
    } else if braces {
        Err(malformed(list, "a `{` has no `}`"))
    } else if items.contains(&"") {
        Err(malformed(list, "a name is missing"))
    } else {
        Ok(items)
    }
}

/// The letters of `suffix`, which may start with a colon.
fn modifiers<'a>(text: &str, suffix: &'a str) -> Result<&'a str, Failure> {
    let letters = suffix.strip_prefix(':').unwrap_or(suffix);
    if are_modifiers(letters) { Ok(letters) } else { Err(bad_modifiers(text, letters)) }
}

fn are_modifiers(letters: &str) -> bool {
    letters.chars().all(|letter| MODIFIERS.contains(letter))
}

/// The failure for the event `text`, whose `letters` are not all modifiers.
pub fn bad_modifiers(text: &str, letters: &str) -> Failure {
    Failure::usage(
        format!("`{letters}` in the event `{text}` is not a modifier"),
        "use u (user), k (kernel), h (hypervisor), p (precise), D (pinned), G (guest), H (host) or \
         I (not idle)",
    )
}

fn event<'a>(text: &'a str, group: u32, shared: &str) -> Result<EventSpec<'a>, Failure> {
    if text.contains(['{', '}']) {
        return Err(malformed(text, "braces go around whole events"));
    }
    let (body, head, terms, own) =
        match text.split_once('/').and_then(|(head, rest)| Some((head, rest.split_once('/')?))) {
            Some((head, (terms, rest))) => {
                (&text[..text.len() - rest.len()], head, Some(terms), modifiers(text, rest)?)
            }
            None => match text.rsplit_once(':') {
                Some((head, own)) if head.contains(':') || are_modifiers(own) => {
                    (head, head, None, modifiers(text, own)?)
                }
                _ => (text, text, None, ""),
            },
        };
    if head.is_empty() {
        return Err(malformed(text, "a name is missing"));
    }
    let mut modifiers = own.to_owned();
    modifiers.extend(shared.chars().filter(|&letter| !own.contains(letter)));
    Ok(EventSpec { group, body, head, terms, modifiers })
}

/// The code of `rNNN`.
pub fn raw_code(name: &str) -> Option<u64> {
    let digits = name.strip_prefix('r')?;
    u64::from_str_radix(digits.strip_prefix("0x").unwrap_or(digits), 16).ok()
}

/// Whether `name` fits `pattern`, in which `*` stands for anything.
pub fn matches(pattern: &str, name: &str) -> bool {
    let Some((first, rest)) = pattern.split_once('*') else { return pattern == name };
    let (middle, last) = rest.rsplit_once('*').unwrap_or(("", rest));
    let inner = name.strip_prefix(first).and_then(|name| name.strip_suffix(last));
    middle.split('*').fold(inner, |left, piece| Some(left?.split_once(piece)?.1)).is_some()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parsed(list: &str) -> Result<Vec<String>, String> {
        let describe =
            |e: &EventSpec<'_>| format!("{} {} {}", e.group, e.head, name(e.body, &e.modifiers));
        Ok(parse(&[list.into()]).map_err(|f| f.cause)?.iter().map(describe).collect())
    }

    #[test]
    fn groups_terms_and_modifiers() {
        let list = "{cycles,pmu/a=1,b/k}:u, sched:sched_switch,sched:sched_switch:k,{r1a:pp}";
        let expected = [
            "0 cycles cycles:u",
            "0 pmu pmu/a=1,b/ku",
            "1 sched:sched_switch sched:sched_switch",
            "2 sched:sched_switch sched:sched_switch:k",
            "3 r1a r1a:pp",
        ];
        assert_eq!(parsed(list).unwrap(), expected);
    }

    #[test]
    fn mistakes_are_named() {
        for (list, fault) in [
            ("{a,b", "has no `}`"),
            ("a}", "has no `{`"),
            ("{a,{b}}", "do not nest"),
            ("{a}{b}", "is not a modifier"),
            ("a{b}", "around whole events"),
            ("a,,b", "missing"),
            ("{}", "missing"),
            (":u", "missing"),
            ("pmu/a=1", "closing `/`"),
            ("pmu/a=1/z", "is not a modifier"),
        ] {
            assert!(parsed(list).unwrap_err().contains(fault), "{list}: {:?}", parsed(list));
        }
    }

    #[test]
    fn stars_match_anything() {
        assert!(
            matches("sched:*", "sched:sched_switch") && matches("*:sys_*_read", "s:sys_x_read")
        );
        assert!(!matches("ab*ba", "aba") && !matches("a*x*c", "abc") && !matches("a", "ab"));
    }
}
