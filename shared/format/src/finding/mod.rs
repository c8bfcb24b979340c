//! Findings: whatever makes a result incomplete or doubtful.

mod code;

use std::fmt;

use serde::{Deserialize, Serialize};

pub use code::{FindingCode, UnknownCode};

use crate::text::Plain;

/// One reason to doubt a result, and what to do about it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Finding {
    /// A stable name for scripts, listed in `docs/findings.md`.
    pub code: FindingCode,
    /// What happened, with the numbers.
    pub message: String,
    /// What the user can do.
    pub fix: String,
}

impl Finding {
    /// The finding for trace that a filter limited to `code`.
    pub fn filtered(code: &str) -> Self {
        let fix = "other code may have run too; leave out --filter to see it";
        Finding::new(FindingCode::TraceFiltered, format!("only this code was traced: {code}"), fix)
    }

    /// The finding for branch stacks that hold only some kinds of branch.
    pub fn branches_filtered() -> Self {
        Finding::new(
            FindingCode::BranchesFiltered,
            "the branch stacks hold only some kinds of branch, so they do not show which code ran \
             between two of them",
            "for the AutoFDO, BOLT and lcov exports, record with -b or -j any",
        )
    }

    /// The finding for `programs` that lost their perf events at `exec`.
    pub fn detached(programs: &str) -> Self {
        let message = format!(
            "what {programs} did is missing: the kernel stops observing a program that gains \
             privileges at exec, as by set-user-ID, or that this user cannot read"
        );
        Finding::new(
            FindingCode::ExecPrivileged,
            message,
            "run it as its owner, or observe its CPUs with -a",
        )
    }

    /// Creates a finding from its three parts.
    pub fn new(code: FindingCode, message: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { code, message: message.into(), fix: fix.into() }
    }
}

/// Prints two lines that are safe for a terminal.
impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "[{}] {}\n  fix: {}", self.code, Plain(&self.message), Plain(&self.fix))
    }
}
