//! Findings: whatever makes a result incomplete or doubtful.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::text::Plain;

/// One reason to doubt a result, and what to do about it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Finding {
    /// A stable name for scripts, listed in `docs/findings.md`.
    pub code: String,
    /// What happened, with the numbers.
    pub message: String,
    /// What the user can do.
    pub fix: String,
}

impl Finding {
    pub fn new(code: &str, message: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { code: code.into(), message: message.into(), fix: fix.into() }
    }
}

/// Two lines, safe to print on a terminal.
impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (code, message, fix) = (Plain(&self.code), Plain(&self.message), Plain(&self.fix));
        write!(f, "[{code}] {message}\n  fix: {fix}")
    }
}
