//! How a command ends.

use std::{fmt, process::ExitCode};

use serde::{Deserialize, Serialize};

use crate::text::Plain;

/// The exit codes of both programs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Exit {
    Done = 0,
    Failed = 1,
    Usage = 2,
    /// The input holds no instructions or samples to report.
    Empty = 3,
    /// The measured command failed or was killed.
    WorkloadFailed = 4,
}

impl From<Exit> for ExitCode {
    fn from(exit: Exit) -> Self {
        Self::from(exit as u8)
    }
}

/// An error for a person: its cause, and its remedy.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Failure {
    pub cause: String,
    pub remedy: String,
    pub exit: Exit,
}

impl Failure {
    pub fn new(cause: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self { cause: cause.into(), remedy: remedy.into(), exit: Exit::Failed }
    }

    /// A mistake on the command line.
    pub fn usage(cause: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self { exit: Exit::Usage, ..Self::new(cause, remedy) }
    }

    /// A failure to `action` (such as "read") the file at `path`.
    pub fn file(action: &str, path: &std::path::Path, error: &std::io::Error) -> Self {
        use std::io::ErrorKind;
        let remedy = match error.kind() {
            ErrorKind::NotFound => "check the path",
            // Windows does not replace a file that is open elsewhere. 32 is a sharing violation.
            kind if cfg!(windows)
                && (kind == ErrorKind::PermissionDenied || error.raw_os_error() == Some(32)) =>
            {
                "close any program that has the file open, and check its permissions"
            }
            ErrorKind::PermissionDenied => "check the permissions of the file and of its folder",
            ErrorKind::StorageFull | ErrorKind::QuotaExceeded | ErrorKind::FileTooLarge => {
                "free some space, or choose a path on another disk"
            }
            ErrorKind::ReadOnlyFilesystem => "choose a path on a writable file system",
            ErrorKind::IsADirectory => "name a file, not a folder",
            _ => "check the path and the disk",
        };
        Self::new(format!("cannot {action} {}: {error}", path.display()), remedy)
    }
}

/// Two lines, safe to print on a terminal.
impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}\n  fix: {}", Plain(&self.cause), Plain(&self.remedy))
    }
}

impl std::error::Error for Failure {}
