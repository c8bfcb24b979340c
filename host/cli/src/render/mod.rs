//! Tables and documents on standard output.

pub mod annotation;
pub mod calls;
mod names;
pub mod operations;
mod table;

use std::io::{self, BufWriter, Write};

use coretrail_format::Finding;

pub use names::NameStyle;
pub use table::{Cell, Table, markdown_code, padding};

/// Returns buffered standard output. The caller must flush it, so that a failed write is not lost.
pub fn stdout() -> impl Write {
    BufWriter::with_capacity(64 << 10, io::stdout().lock())
}

pub fn json(out: &mut impl Write, value: &impl serde::Serialize) -> io::Result<()> {
    serde_json::to_writer_pretty(&mut *out, value)?;
    writeln!(out)
}

/// Writes the findings as a section of a text report, if there are any.
pub fn findings(out: &mut impl Write, findings: &[Finding]) -> io::Result<()> {
    if !findings.is_empty() {
        writeln!(out, "\nFindings")?;
    }
    for finding in findings {
        finding.to_string().lines().try_for_each(|line| writeln!(out, "  {line}"))?;
    }
    Ok(())
}

/// Writes the findings to standard error, for output that has no place for them.
pub fn warn(findings: &[Finding]) {
    // `eprintln!` would panic if standard error is a closed pipe.
    let _ = findings.iter().try_for_each(|finding| writeln!(io::stderr(), "coretrail: {finding}"));
}
