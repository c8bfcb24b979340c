//! Results that the agent produces and that either program prints.

pub mod doctor;
pub mod list;
pub mod stat;

use std::io::{self, Write};

use coretrail_format::text::inert_cell;

/// Writes one CSV row. Cells stay text in a spreadsheet.
fn csv_row(out: &mut dyn Write, cells: &[&str]) -> io::Result<()> {
    for (i, cell) in cells.iter().enumerate() {
        let cell = inert_cell(cell);
        let comma = if i > 0 { "," } else { "" };
        if cell.contains([',', '"']) {
            write!(out, "{comma}\"{}\"", cell.replace('"', "\"\""))?;
        } else {
            write!(out, "{comma}{cell}")?;
        }
    }
    writeln!(out)
}
