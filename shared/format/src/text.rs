//! Formats numbers for display, and makes text from a device or a file safe to show.

use std::{
    borrow::Cow,
    fmt::{self, Write},
};

/// Whether a terminal would act on `c`, or reorder text around it.
fn is_active(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Returns `text` with its control characters escaped, so that it is one harmless line.
pub fn plain(text: &str) -> Cow<'_, str> {
    if !text.contains(is_active) {
        return text.into();
    }
    let mut safe = String::new();
    for c in text.chars() {
        if is_active(c) { safe.extend(c.escape_default()) } else { safe.push(c) }
    }
    safe.into()
}

/// Displays text from a device or a file through [`plain`].
pub struct Plain<'a>(pub &'a str);

impl fmt::Display for Plain<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&plain(self.0))
    }
}

/// Returns `text` as a CSV cell that no spreadsheet treats as a formula. The caller adds the
/// quotes.
pub fn inert_cell(text: &str) -> Cow<'_, str> {
    let text = plain(text);
    if text.trim_start().starts_with(['=', '+', '-', '@']) {
        format!("'{text}").into()
    } else {
        text
    }
}

/// Displays a count as `1,234,567`.
pub struct Count(pub u64);

impl fmt::Display for Count {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let digits = self.0.to_string();
        let mut grouped = String::new();
        for (i, digit) in digits.chars().enumerate() {
            if i > 0 && (digits.len() - i).is_multiple_of(3) {
                grouped.push(',');
            }
            grouped.push(digit);
        }
        f.pad(&grouped)
    }
}

/// Displays a size as `512 B` or `1.5 MiB`.
pub struct Size(pub u64);

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let power = (self.0.max(1).ilog2() / 10).min(4);
        let unit = ["B", "KiB", "MiB", "GiB", "TiB"][power as usize];
        // Integer arithmetic keeps float formatting out of the agent.
        let tenths = (u128::from(self.0) * 10) >> (10 * power);
        match power {
            0 => f.pad(&format!("{} {unit}", self.0)),
            _ => f.pad(&format!("{}.{} {unit}", tenths as u64 / 10, tenths as u64 % 10)),
        }
    }
}

/// Displays nanoseconds as `850 ns`, `12.3 us`, `83.1 ms` or `1.25 s`.
pub struct Nanoseconds(pub u64);

impl fmt::Display for Nanoseconds {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let power = (self.0.max(1).ilog10() / 3).min(3);
        let unit = ["ns", "us", "ms", "s"][power as usize];
        let scale = 1000_u64.pow(power);
        let (whole, rest) = (self.0 / scale, self.0 % scale);
        f.pad(&match whole {
            _ if power == 0 || whole >= 100 => format!("{whole} {unit}"),
            10.. => format!("{whole}.{} {unit}", rest * 10 / scale),
            _ => format!("{whole}.{:02} {unit}", rest * 100 / scale),
        })
    }
}

/// Formats a count with its noun, as in `1 gap` or `2 gaps`.
pub fn counted(count: u64, noun: &str) -> String {
    format!("{} {noun}{}", Count(count), if count == 1 { "" } else { "s" })
}

/// The first few of `items`, and how many more there are.
pub fn some_of(items: impl IntoIterator<Item = String>) -> String {
    const SHOWN: usize = 8;
    let mut items = items.into_iter();
    let shown = items.by_ref().take(SHOWN).collect::<Vec<_>>().join(", ");
    match items.count() {
        0 if shown.is_empty() => "none".into(),
        0 => shown,
        more => format!("{shown} and {more} more"),
    }
}

/// Lower-case hexadecimal, as build IDs are written.
pub fn hex(bytes: &[u8]) -> String {
    bytes.iter().fold(String::new(), |mut text, byte| {
        let _ = write!(text, "{byte:02x}");
        text
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn foreign_text_stays_text() {
        assert_eq!(plain("a\x1b[2Jb\n\u{202e}é"), r"a\u{1b}[2Jb\n\u{202e}é");
        assert_eq!(inert_cell("=cmd()"), "'=cmd()");
        assert_eq!(inert_cell("operator="), "operator=");
    }

    #[test]
    fn numbers_are_readable() {
        assert_eq!(format!("{:>10}", Count(1_234_567)), " 1,234,567");
        assert_eq!(Count(999).to_string(), "999");
        assert_eq!(Size(1023).to_string(), "1023 B");
        assert_eq!(Size(3 << 19).to_string(), "1.5 MiB");
        assert_eq!(counted(1, "gap"), "1 gap");
        let times = [0, 850, 12_345, 1_050_000, 150_900_000, 4_000_000_000_000];
        let shown = ["0 ns", "850 ns", "12.3 us", "1.05 ms", "150 ms", "4000 s"];
        assert_eq!(times.map(|time| Nanoseconds(time).to_string()), shown);
    }
}
