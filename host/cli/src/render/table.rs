//! Writes tables as aligned text, as Markdown or as CSV.

use std::io::{self, Write};

use coretrail_format::text::{Count, inert_cell, plain};
use unicode_width::UnicodeWidthStr;

/// A cell that is wider than this shifts the rest of its own row, and does not widen the column.
const MAX_WIDTH: usize = 60;

#[derive(Clone, Debug)]
pub enum Cell {
    /// Text that may come from a device or a file, and is escaped when it is written.
    Text(String),
    /// A CPU, thread or process number.
    Id(u32),
    Count(u64),
    /// A number that we have written out ourselves, such as a time with its unit.
    Figure(String),
    /// A quotient, such as instructions per cycle.
    Ratio(f64),
    /// A part of a whole.
    Share(u64, u64),
    Delta(i128),
    /// A difference and its baseline, which are shown as a percentage.
    Growth(i128, u64),
    Empty,
}

impl From<&str> for Cell {
    fn from(text: &str) -> Self {
        Self::Text(text.into())
    }
}

impl<T: Into<Cell>> From<Option<T>> for Cell {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Empty, T::into)
    }
}

/// Returns the spaces that make `text` fill `width` terminal columns. `format!` cannot do this,
/// because it counts characters, and some characters take two columns or none.
pub fn padding(text: &str, width: usize) -> String {
    " ".repeat(width.saturating_sub(text.width()))
}

/// Returns `text` as a Markdown code span, in which no link, mention or markup has any effect.
pub fn markdown_code(text: &str) -> String {
    let longest_run = text.split(|c| c != '`').map(str::len).max().unwrap_or(0);
    let fence = "`".repeat(longest_run + 1);
    let space = if longest_run > 0 { " " } else { "" };
    format!("{fence}{space}{}{space}{fence}", plain(text))
}

fn percent(part: impl Into<i128>, whole: u64) -> f64 {
    part.into() as f64 * 100.0 / whole.max(1) as f64
}

impl Cell {
    fn text(&self) -> String {
        match *self {
            Self::Text(ref text) => plain(text).into_owned(),
            Self::Id(id) => id.to_string(),
            Self::Count(count) => Count(count).to_string(),
            Self::Figure(ref text) => text.clone(),
            Self::Ratio(ratio) => format!("{ratio:.2}"),
            Self::Share(part, whole) => format!("{:.2}%", percent(part, whole)),
            Self::Delta(delta) => {
                format!(
                    "{}{}",
                    if delta < 0 { '-' } else { '+' },
                    Count(delta.unsigned_abs() as u64)
                )
            }
            Self::Growth(delta, from) => format!("{:+.2}%", percent(delta, from)),
            Self::Empty => "-".into(),
        }
    }

    fn csv(&self) -> String {
        match *self {
            Self::Text(ref text) => inert_cell(text).into_owned(),
            Self::Id(id) => id.to_string(),
            Self::Count(count) => count.to_string(),
            Self::Figure(ref text) => text.clone(),
            Self::Ratio(ratio) => format!("{ratio:.4}"),
            Self::Share(part, whole) => format!("{:.4}", percent(part, whole)),
            Self::Delta(delta) => delta.to_string(),
            Self::Growth(delta, from) => format!("{:.4}", percent(delta, from)),
            Self::Empty => String::new(),
        }
    }
}

pub struct Table {
    headings: Vec<&'static str>,
    rows: Vec<Vec<Cell>>,
}

impl Table {
    pub fn new(headings: impl IntoIterator<Item = &'static str>) -> Self {
        Self { headings: headings.into_iter().collect(), rows: Vec::new() }
    }

    pub fn push(&mut self, row: impl IntoIterator<Item = Cell>) {
        self.rows.push(row.into_iter().collect());
    }

    /// Writes the table indented, with numbers aligned to the right. Columns that are wholly empty
    /// are left out.
    pub fn write_text(&self, out: &mut impl Write) -> io::Result<()> {
        let mut lines = vec![String::new(); self.rows.len() + 1];
        for (column, heading) in self.headings.iter().enumerate() {
            let cells = || self.rows.iter().map(|row| &row[column]);
            if cells().all(|cell| matches!(cell, Cell::Empty)) {
                continue;
            }
            let left = cells().any(|cell| matches!(cell, Cell::Text(_)));
            let texts: Vec<_> =
                [heading.to_string()].into_iter().chain(cells().map(Cell::text)).collect();
            let width = texts.iter().map(|text| text.width()).max().unwrap_or(0).min(MAX_WIDTH);
            for (line, text) in lines.iter_mut().zip(texts) {
                let pad = padding(&text, width);
                *line += &if left { format!("  {text}{pad}") } else { format!("  {pad}{text}") };
            }
        }
        lines.iter().try_for_each(|line| writeln!(out, "{}", line.trim_end()))
    }

    /// Writes the table in GitHub's Markdown. Columns that are wholly empty are left out.
    pub fn write_markdown(&self, out: &mut impl Write) -> io::Result<()> {
        let mut lines = vec![String::from("|"); self.rows.len() + 2];
        for (column, heading) in self.headings.iter().enumerate() {
            let cells = || self.rows.iter().map(|row| &row[column]);
            if cells().all(|cell| matches!(cell, Cell::Empty)) {
                continue;
            }
            let rule =
                if cells().any(|cell| matches!(cell, Cell::Text(_))) { "---" } else { "--:" };
            let texts = cells().map(|cell| match cell {
                // A bar ends a cell even inside a code span.
                Cell::Text(text) => markdown_code(text).replace('|', "\\|"),
                number => number.text(),
            });
            let texts = [heading.to_string(), rule.into()].into_iter().chain(texts);
            lines.iter_mut().zip(texts).for_each(|(line, text)| *line += &format!(" {text} |"));
        }
        lines.iter().try_for_each(|line| writeln!(out, "{line}"))
    }

    pub fn write_csv(&self, out: &mut impl Write) -> io::Result<()> {
        let mut csv = csv::Writer::from_writer(Vec::new());
        csv.write_record(&self.headings)?;
        for row in &self.rows {
            csv.write_record(row.iter().map(Cell::csv))?;
        }
        csv.flush()?;
        out.write_all(csv.get_ref())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn table() -> Table {
        let mut table = Table::new(["self", "cpu", "function"]);
        table.push([Cell::Count(1_234_567), Cell::Empty, "=cmd(a,b)".into()]);
        table.push([Cell::Count(1), Cell::Empty, "\x1b[2J".into()]);
        table
    }

    #[test]
    fn text_is_aligned_and_inert() {
        let mut out = Vec::new();
        table().write_text(&mut out).unwrap();
        let expected = "       self  function\n  1,234,567  =cmd(a,b)\n          1  \\u{1b}[2J\n";
        assert_eq!(String::from_utf8(out).unwrap(), expected);
    }

    #[test]
    fn wide_characters_keep_the_columns_aligned() {
        let mut table = Table::new(["comm", "self"]);
        table.push(["描画線".into(), Cell::Count(1)]);
        table.push(["e\u{301}".into(), Cell::Count(2)]);
        let mut out = Vec::new();
        table.write_text(&mut out).unwrap();
        let expected = "  comm    self\n  描画線     1\n  e\u{301}          2\n";
        assert_eq!(String::from_utf8(out).unwrap(), expected);
    }

    #[test]
    fn markdown_keeps_names_as_text() {
        let mut table = Table::new(["self", "function"]);
        table.push([Cell::Count(1000), "operator|(`<b>@all)".into()]);
        let mut out = Vec::new();
        table.write_markdown(&mut out).unwrap();
        let expected =
            "| self | function |\n| --: | --- |\n| 1,000 | `` operator\\|(`<b>@all) `` |\n";
        assert_eq!(String::from_utf8(out).unwrap(), expected);
    }

    #[test]
    fn csv_holds_no_formula() {
        let mut out = Vec::new();
        table().write_csv(&mut out).unwrap();
        let expected = "self,cpu,function\n1234567,,\"'=cmd(a,b)\"\n1,,\\u{1b}[2J\n";
        assert_eq!(String::from_utf8(out).unwrap(), expected);
    }
}
