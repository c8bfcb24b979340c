//! Turns a recording that [`coretrail_input`] has read into symbolized profiles.
//!
//! Each module uses only those above it:
//!
//! - [`flow`]: decodes trace, and says which thread ran it.
//! - [`profile`]: counts flow and samples by function.
//! - [`calls`]: call trees, timelines and the last calls before a crash.
//! - [`report`]: a profile with its health and findings.
//! - [`counts`]: reduces a recording to counts that can be added up.
//! - [`diff`]: compares two reports.

#[warn(missing_docs)]
pub mod calls;
pub mod counts;
pub mod diff;
#[warn(missing_docs)]
pub mod flow;
#[warn(missing_docs)]
pub mod profile;
pub mod report;
